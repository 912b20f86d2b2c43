"""A payment that bears the order's number is the customer's only on a positive match."""

from dataclasses import dataclass

import pytest

from refund_agent.backends.paired import PairedShop
from refund_agent.backends.shop import CheckedShop
from refund_agent.backends.store import ShopRows
from refund_agent.core.shop import Principal
from tests.support.fakes.razorpay import FakeRazorpay
from tests.support.fakes.stripe import FakeStripe
from tests.support.money import leg, payment, shop

ANN = "ann@example.com"
NO_CARD = {"payment_method_details": None}
ANOTHER_CHECKOUT = {"razorpay_order": "order_again", "contact": None}


def card(fingerprint, kind="card"):
    return {"payment_method_details": {"type": kind, kind: {"fingerprint": fingerprint}}}


@dataclass
class Books:
    held: ShopRows

    async def rows(self, principal, order_id):
        return self.held


async def read(fake, *fields, customer="c", origins=("shop",)):
    """The places of the payments that are unmatched, and of those left out. The shop lists the
    first payments, one for each of `origins`."""
    async with fake:
        ids = [fake.add_payment("o", 1000, "INR", **own) for own in fields]
        listed = [payment(0, 1000, payment_id=ids[n], origin=o) for n, o in enumerate(origins)]
        books = Books(ShopRows([shop(order={"customer_id": customer}).order], listed))
        # A later read names what the search found, which must not make it the shop's own.
        grant = leg(customer_id=customer, order_payments=ids)
        door = CheckedShop("s", PairedShop(books, fake.gateway(), own_books=books))
        records = await door.reread(30, grant)
        _, first = await door.payments(Principal(customer_id=customer), "o")
    assert first.found == records.payments
    left_out = [one.payment_id for one in records.not_theirs]
    return [*map(ids.index, records.unmatched_payments)], [*map(ids.index, left_out)]


@pytest.mark.parametrize(
    ("recorded", "found", "customer", "expected"),
    [
        (NO_CARD, NO_CARD, "c", ([1], [])),
        (card(None), card(None), ANN, ([1], [])),
        (card("a"), card("b"), "c", ([1], [])),
        (card("a"), card("a"), "c", ([], [])),
        (card("a", "sepa_debit"), card("a", "sepa_debit"), "c", ([], [])),
        (NO_CARD | {"customer": "cus_9"}, NO_CARD | {"customer": "cus_9"}, "c", ([], [])),
        (NO_CARD, NO_CARD | {"customer": "cus_9"}, "cus_9", ([], [])),
        (NO_CARD, NO_CARD | {"customer": "cus_9"}, "c", ([1], [])),
        (NO_CARD, NO_CARD | {"receipt_email": ANN}, ANN.upper(), ([], [])),
        (NO_CARD, NO_CARD | {"receipt_email": ANN}, "c", ([1], [])),
        (card("a") | {"receipt_email": ANN}, card("b") | {"receipt_email": ANN}, "c", ([], [])),
        (NO_CARD, NO_CARD | {"receipt_email": "ben@example.com"}, ANN, ([], [1])),
        (NO_CARD, NO_CARD | {"status": "failed"}, "c", ([], [])),
    ],
)
async def test_what_ties_a_stripe_payment_to_the_customer(recorded, found, customer, expected):
    assert await read(FakeStripe(), recorded, found, customer=customer) == expected


@pytest.mark.parametrize(
    ("shared", "unmatched"),
    [
        ({}, [1]),
        ({"email": "void@razorpay.com", "contact": "+919999999999"}, [1]),
        ({"razorpay_order": "order_one"}, []),
        ({"customer_id": "cust_9"}, []),
        ({"contact": "+919876543210"}, []),
        ({"card_id": "card_9"}, []),
        ({"vpa": "ann@okbank"}, []),
    ],
)
async def test_what_ties_a_razorpay_payment_to_the_customer(shared, unmatched):
    payments = {"contact": None} | shared, ANOTHER_CHECKOUT | shared
    assert await read(FakeRazorpay(), *payments) == (unmatched, [])


async def test_a_customer_known_by_phone_matches_without_the_country_code():
    found = ANOTHER_CHECKOUT | {"contact": "9876543210"}
    assert await read(FakeRazorpay(), found, customer="+919876543210", origins=()) == ([], [])


async def test_two_found_payments_do_not_vouch_for_each_other():
    assert await read(FakeStripe(), card("a"), card("a"), origins=()) == ([0, 1], [])


@pytest.mark.parametrize(
    ("payments", "unmatched"),
    [
        ([NO_CARD], []),
        ([card("a"), card("a")], []),
        ([NO_CARD, NO_CARD], [1]),
        ([NO_CARD, NO_CARD | {"receipt_email": ANN}], [0]),
    ],
)
async def test_an_exports_rows_need_a_match_when_there_are_several(payments, unmatched):
    origins = ["export"] * len(payments)
    assert await read(FakeStripe(), *payments, customer=ANN, origins=origins) == (unmatched, [])
