"""Order ids among the other numbers in a ticket."""

import pytest

from refund_agent.deciders.rules.order_ids import find_mentions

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
