"""Order ids among the other numbers in a ticket."""

import pytest

from refund_agent.agent.turns import HISTORY_READ, reads_after_history
from refund_agent.core.transcript import Transcript, observed
from refund_agent.intake.order_ids import find_mentions, orders_named
from tests.support.rules import TERMS, Desk, doubled, order

NOISE = (
    "On 12/03/2026, 3 March 2026 or 2026-03-12 at 10:32pm I paid Rs. 2000, $49.99, 1,500 and 300 "
    "rupees by the card ending in 4421 (pay_5531, rf_9013), 14 days ago. Call 555-123-4567 or "
    "+91 98765 43210, mail a12@example.com, or come to 221 Baker Street, zip 94107."
)


@pytest.mark.parametrize(
    "order_id",
    ["8472", "12", "2024", "ORD-2024-0042", "A1B2C3", "ord_b15", "403-1234567-1234567", "4" * 16],
)
@pytest.mark.parametrize(
    "form", ["order {}", "Order #{}.", "order no. {}", "ORDER ID: {},", "my order number is {}"]
)
def test_an_order_id_is_found_among_other_numbers(order_id: str, form: str) -> None:
    found = find_mentions(f"{NOISE} About {form.format(order_id)} {NOISE}")
    assert [(mention.order_id, mention.certain) for mention in found] == [(order_id, True)]


@pytest.mark.parametrize(
    ("text", "certain"),
    [
        ("orders 101, 102 and 103", ["101", "102", "103"]),
        ("order 8472, 2000 rupees", ["8472"]),
        ("see #1001", ["1001"]),
        ("order8472", ["8472"]),
        ("I placed the order 3 days ago", []),
        ("I wanted to order 2 mugs", []),
        ("I paid for my order. 2000 is a lot", []),
        ("ticket #5512", []),
        ("8472 was charged twice", []),
    ],
)
def test_only_what_the_customer_calls_an_order_is_certain(text: str, certain: list[str]) -> None:
    assert [mention.order_id for mention in find_mentions(text) if mention.certain] == certain


@pytest.mark.parametrize(
    ("text", "theirs", "named"),
    [
        ("Cancelled order 8476 ₹700 please refund", "700 8476", "8476"),
        ("order 8476 Rs 700", "700 8476", "8476"),
        ("order 8476, 700 back please", "700 8476", "8476"),
        ("For order 8476 I paid 1200", "1200 8476", "8476"),
        ("my cancelled order 700 rupees", "700 8476", ""),
        ("order 8476 and also 8477", "8476 8477", "8476 8477"),
        ("order CH-1001", "CH-1001 1001", "CH-1001"),
        ("order 123 item missing", "123 124", "123"),
        ("order 12 item missing", "12", "12"),
        ("I placed the order 3 days ago", "3", ""),
        ("orders 101,102", "101 102", "101 102"),
        ("I paid 101,102", "101 102", ""),
        ("orders 8472/8473", "8472 8473", "8472 8473"),
        ("order 8473-charged twice", "8473", "8473"),
        ("Order-8473, order8472", "8472 8473", "8473 8472"),
        ("ord-501, ord_502 and ord503", "501 502 503", "501 502 503"),
        ("ord-501", "501 ORD-501", "ORD-501"),
        ("440011 came broken", "LH-440011 LH-440012", "LH-440011"),
        ("order lh440011, or #LH 440012", "LH-440011 LH-440012", "LH-440011 LH-440012"),
        ("order 440011", "LH-440011 XY-440011", ""),
        ("order xy-440011", "LH-440011 XY-440011", "XY-440011"),
        ("order 440011", "LH-440011 440011", "440011"),
        ("order XY-440011, 4400110 or 440011-2", "LH-440011", ""),
        ("order 2024/118", "INV/2024/118 118", "INV/2024/118"),
        ("about QWERTY", "QWERTY", "QWERTY"),
        ("the card ending 8473", "8473", ""),
        ("Thanks\n> order 8472", "8472 8473", "8472"),
        ("8473 is late\n> order 8472", "8472 8473", "8473"),
    ],
)
def test_a_ticket_is_matched_against_the_customers_own_ids(text, theirs, named):
    assert orders_named(text, theirs.split()) == named.split()


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Cancelled order 8476 ₹700 please refund", ["8476"]),
        ("order CH-1001 was charged twice", ["CH-1001"]),
        ("order 123 item missing, and charged twice", ["123"]),
        ("orders 101,102 were charged twice", ["101", "102"]),
        ("orders 8472/8473 were charged twice", ["8472", "8473"]),
        ("order 8473-charged twice", ["8473"]),
        ("Order 440011 was charged twice", ["LH-440011"]),
    ],
)
async def test_code_reads_first_and_the_rules_refund_the_same_orders(text, ids):
    def shop():
        return [order("700", status="cancelled"), *(doubled(one, total=300) for one in ids)]

    desk = Desk(shop())
    await desk.play(text)
    history = observed(HISTORY_READ.call_id, "", {"orders": [one.order.row() for one in shop()]})
    opened = Transcript(
        ticket=text, first_reads=[HISTORY_READ], observations={history.call_id: history}
    )

    assert [leg.order_id for leg in desk.legs] == ids
    assert [call.arguments["order_id"] for call in reads_after_history(TERMS, opened)] == ids
