"""What the shop shows as refunded, beside other refunds at the gateway."""

import pytest

from refund_agent.books.balance import balance
from tests.support.money import refund, shop


@pytest.mark.parametrize("as_a_list", [False, True])
@pytest.mark.parametrize(
    ("in_shop", "at_gateway", "owed", "doubts"),
    [
        (200, [300], 400, ["books_differ"]),
        (250, [100, 300], 350, ["books_differ"]),
        (500, [300], 400, ["books_differ"]),
        (300, [300], 600, []),
        (400, [100, 300], 500, []),
        (300, [100, 300], 500, []),
        (300, [100, 200, 400], 200, []),
    ],
)
def test_store_credit_is_not_taken_for_part_of_a_gateways_refund(
    as_a_list, in_shop, at_gateway, owed, doubts
):
    shown = {"order": {"refunded_amount_minor": in_shop}}
    if as_a_list:
        shown = {"shop_refunds": [refund("p0", in_shop, refund_id="the_shops")]}
    refunds = [refund("p0", amount) for amount in at_gateway]
    books = balance(shop(900, (900,), "cancelled", refunds, **shown), [], None)
    assert (books.owed["cancelled"], [doubt.code for doubt in books.doubts]) == (owed, doubts)
