"""Outside text where it enters, is shortened, and is printed."""

import json
from datetime import UTC, datetime
from itertools import islice, product

import pytest

from activities.messages import ToolCall
from refund_agent.agent.context import OBSERVATION_CHARACTERS, shorten
from refund_agent.core.text import printable
from refund_agent.core.transcript import Observation
from refund_agent.intake.cards import mask_cards
from workflows.display import summary_of


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("4242424242424242", "#"),
        ("paid with 4111-1111-1111-1111.", "paid with #."),
        ("amex 3782 822463 10005 exp 12/28", "amex # exp 12/28"),
        ("5555\u00a05555\u00a05555\u00a04444 123 was taken", "# 123 was taken"),
        ("order 8472 4111 1111 1111 1111", "order 8472 #"),
        ("8472 4111 1111 1111 1111 4242 4242 4242 4242", "8472 # #"),
        ("my card number is 4111 1111 1111 1112", "my card number is #"),
        ("I paid for my order 4111 1111 1111 1111", "I paid for my order #"),
        (
            "The card I used for this order is 4111111111111111",
            "The card I used for this order is #",
        ),
        ("card for both orders: 4111 1111 1111 1111", "card for both orders: #"),
        ("about my orders\n4111 1111 1111 1111", "about my orders\n#"),
        ("Orders 8472\n4111 1111 1111 1111", "Orders 8472\n#"),
        ("order no. 8472 4111 1111 1111 1111", "order no. 8472 #"),
        ("tracking 123456, 4111 1111 1111 1111", "tracking 123456, #"),
        ("Card for my order 4111111111111111", "Card for my order #"),
        ("Card used on invoice 4111 1111 1111 1111", "Card used on invoice #"),
        ("Order 4242424242424242 was charged twice", "Order # was charged twice"),
        ("ORD-4111111111111111", "ORD-#"),
        ("Orders 4111, 1111, 1111, 1111, 2000", "Orders #, 2000"),
        ("tracking number: 4111 1111 1111 1111 4284 90", "tracking number: # 4284 90"),
        ("4111x1111x1111x1111", "#"),
        ("4111 X 1111 X 1111 X 1111, 3782a822463b10005", "#, #"),
        ("4111#1111#1111#1111 or 4111 dash 1111 dash 1111 dash 1111", "# or #"),
        ("４１１１１１１１１１１１１１１１", "#"),
    ],
)
def test_a_card_number_is_masked(text, left):
    assert mask_cards(text) == left.replace("#", "[card number removed]")


@pytest.mark.parametrize(
    "text",
    [
        "Orders #6839 #5091 #6755 #6665",
        "ri_4111a1111b1111c1111d9",
        "I typed the security code 3 times for order 737",
        "USPS lost 9400 4111 1111 1111 1111 90",
        "my card\n1234 5678 9012 3456",
        "at 10:41:11 1111-11-11 11:11",
        "403-1234567-1234567 and 1234567890123456 and 5812345678901",
        "call +91 98765 43210 before 2026-12-25 10:30",
    ],
)
def test_a_long_order_id_a_phone_number_and_a_date_are_not(text):
    assert mask_cards(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "cvv 737",
        "CVV2: 737.",
        "cvc737",
        "the security code on the back is 737",
        "the 3 digits on the back are 737",
        "4111 1111 1111 1111 exp 12/28 737 thanks",
        "4111111111111111|12|2028|737",
        "4111 1111 1111 1111 737",
    ],
)
def test_a_security_code_is_masked(text):
    masked = mask_cards(f"Order 8472, {text}")
    assert "737" not in masked and "8472" in masked and "[security code removed]" in masked
    assert mask_cards(masked) == masked


@pytest.mark.parametrize("card", ["4111111111111111", "5555555555554444", "2223003122003222"])
def test_a_card_is_masked_in_any_grouping(card):
    gaps = [*" -‑–.,/_*|:\t\n\u200b\u202f", ", ", " - ", "    ", "\r\n> "]
    for gap, sizes in product(gaps, ["4444", "88", "268", "33334", "22222222", "1" * 16]):
        digits = iter(card)
        spelt = gap.join("".join(islice(digits, int(size))) for size in sizes)
        assert mask_cards(f"I used {spelt} 12/28") == "I used [card number removed] 12/28"


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\x9b\u202eb\r\nc\rd") == "a\\x1b[2J\\x9b\\u202eb\nc\\x0dd".replace(
        "\\x0d", "\\r"
    )


@pytest.mark.parametrize("count", [1, 60, 5000])
def test_shortening_gives_up_prose_before_ids_and_amounts(count):
    rows = [{"refund_id": f"rf_{n}", "amount": "9.00", "note": "x" * 20_000} for n in range(count)]
    seen = Observation(
        call_id="c", ok=True, source="s", observed_at=datetime.now(UTC), data={"rows": rows}
    )
    short = shorten(seen)

    assert (
        len(json.dumps(short["data"], separators=(",", ":"), ensure_ascii=False))
        <= OBSERVATION_CHARACTERS
    )
    kept = [row for row in short["data"]["rows"] if isinstance(row, dict)]
    assert [(row["refund_id"], row["amount"]) for row in kept] == [
        (f"rf_{n}", "9.00") for n in range(min(count, 100))
    ]
    assert ("more cut" in str(short)) == (count > 100)


def test_an_activitys_summary_shows_ids_and_amounts_and_no_markup():
    arguments = {"order_id": "A-31", "amount": "20.50", "a": "[x](y)", "b": "www.example.com"}
    call = ToolCall(run_id="r", call_id="call_4", name="issue_refund", arguments=arguments)
    assert summary_of(call) == "call_4: A-31 20.50"
