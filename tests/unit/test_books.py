"""What an order's records prove, and when they are in doubt."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refund_agent.books.balance import balance, over_refunded
from refund_agent.books.granting import split
from refund_agent.core.effects import State
from refund_agent.core.shop import seems_to_be_for_another_order
from tests.support.money import NOW, leg, listed, payment, refund, seeded, shop

MONTH = timedelta(days=30)
CREDIT = {"refunded_amount_minor": 300}


def doubts(records, legs=()):
    return [doubt.code for doubt in balance(records, list(legs), None).doubts]


@pytest.mark.parametrize(
    ("records", "duplicate", "purchase", "codes"),
    [
        (shop(), 1000, 1000, []),
        (shop(1000, (500, 500)), 0, 1000, []),
        (shop(1000, (500, 500, 500)), 500, 1000, []),
        (shop(800, (818, 818)), 818, 800, ["unbalanced"]),
        (shop(100, (900,)), 0, 100, ["unbalanced"]),
        (shop(900, (650,)), 0, 650, ["unbalanced"]),
        (shop(900, (600, 600)), 0, 900, ["unbalanced"]),  # no whole twin is surplus
        (shop(paid=()), 0, 0, ["unbalanced"]),
        (shop(paid=(), status="pending"), 0, 0, []),
        (shop(paid=[payment(0, 1000, status="voided")], status="cancelled"), 0, 0, []),
        (shop(paid=(1000,), order={"outstanding_balance_minor": 1}), 0, 1000, ["unbalanced"]),
        (shop(paid=(1000, payment(1, 5, currency="USD"))), 0, 1000, ["unbalanced"]),
        (shop(refunds=[refund("p0", 1000)]), 0, 1000, []),  # a whole twin
        (shop(refunds=[refund("p0", 200, reason="duplicate")]), 800, 1000, []),
        (shop(refunds=[refund("p0", 1000, reason="damaged")]), 1000, 0, []),
        (shop(refunds=[refund("p0", 200)]), 800, 1000, ["unattributed_refund"]),
        (shop(refunds=[refund("p0", 200)], status="cancelled"), 800, 1000, []),
        (shop(paid=(1000,), refunds=[refund("p0", 200)]), 0, 800, []),
        (shop(refunds=[refund("p0", 1000, status="failed")]), 1000, 1000, []),
        (shop(paid=(1000,), order=CREDIT), 0, 700, ["books_differ"]),
        (shop(paid=(1000,), refunds=[refund("p0", 300)], order=CREDIT), 0, 700, []),
        (shop(paid=(1000,), shop_refunds=[refund("p0", 300)]), 0, 700, ["books_differ"]),
        (shop(paid=(1000, payment(1, 1000, captured_at=NOW + MONTH))), 1000, 1000, ["far_apart"]),
        (shop(1000, (500, payment(1, 500, captured_at=NOW + MONTH))), 0, 1000, []),
        (shop(paid=(1000,), status="cancelled", order={"goods_left": True}), 0, 1000, ["shipped"]),
        (shop(paid=(1000,), status="shipped", order={"goods_left": True}), 0, 1000, []),
        (shop(paid=[payment(0, 1000, marketplace=True)]), 0, 1000, ["marketplace"]),
        (shop(not_theirs=[payment(9, 350)]), 1000, 1000, ["not_theirs"]),
        (
            shop(paid=[payment(n, 1000, origin="export", payer=f"{n}@x.test") for n in (0, 1)]),
            *(1000, 1000, ["not_theirs"]),
        ),
        (shop(order={"origin": "old_export"}), 1000, 1000, ["old_import"]),
        (shop(paid=[payment(0, 1000, origin="stand_in")]), 0, 1000, ["not_searched"]),
        (shop(paid=(1000,), searched=False), 0, 1000, ["not_searched"]),
        (shop(paid=(1000, payment(1, 1000, status="pending"))), 0, 1000, ["unsettled"]),
        (shop(paid=(1000,), twin_orders=["o2"]), 0, 1000, ["twin_order"]),
        (shop(twin_orders=["o2"]), 1000, 1000, []),
    ],
)
def test_what_is_owed_and_what_is_in_doubt(records, duplicate, purchase, codes):
    books = balance(records, [], None)
    assert (books.owed["duplicate"], books.owed["customer_request"]) == (duplicate, purchase)
    assert books.owed["cancelled"] == purchase * (records.order.status == "cancelled")
    assert doubts(records) == codes


def test_a_doubt_gives_its_figures():
    [fee] = balance(shop(80000, (81888, 81888)), [], None).doubts
    [unexplained] = balance(
        shop(70000, (70000, 70000), refunds=[refund("p0", 20000)]), [], None
    ).doubts
    assert all(
        figure in fee.detail for figure in ("800.00", "1,637.76", "818.88", "18.88 too much")
    )
    assert all(figure in unexplained.detail for figure in ("200.00", "500.00", "700.00"))


def test_what_only_the_shop_shows_is_never_booked_to_a_card():
    records = shop(900, (600, payment(1, 300, tender="gift_card")), "cancelled", order=CREDIT)
    assert split(balance(records, [], None), "cancelled", 600) == [("p0", 600)]


@pytest.mark.parametrize(
    "credit", [{"order": {"refunded_amount_minor": 1000}}, {"shop_refunds": [refund("p0", 1000)]}]
)
def test_a_twins_refund_at_the_gateway_does_not_explain_away_store_credit(credit):
    records = shop(status="cancelled", refunds=[refund("p1", 1000)], **credit)
    assert (balance(records, [], None).proved_owed, doubts(records)) == (0, ["books_differ"])


def test_a_refund_that_may_have_gone_to_an_unseen_tender_is_always_followed_up():
    _, differs = balance(shop(900, (600,), "cancelled", order=CREDIT), [], None).doubts
    assert (differs.code, differs.hand_over) == ("books_differ", "always")


def test_our_own_refund_does_not_explain_away_the_shops_store_credit():
    ours = leg(700, "p0", State.SUCCEEDED, reason="cancelled", sends=1)
    records = shop(1000, (1000,), "cancelled", [listed(ours)], order=CREDIT)
    assert balance(records, [ours], None).owed["cancelled"] == 0


@pytest.mark.parametrize(("copied_at", "owed"), [(NOW, 700), (NOW - timedelta(days=1), 400)])
def test_the_shops_copy_of_our_refund_counts_once_unless_it_came_first(copied_at, owed):
    ours = leg(300, "p0", State.SUCCEEDED, reason="customer_request", sends=1)
    copy = refund("p0", 300, refund_id="their_id", created_at=copied_at)
    records = shop(paid=(1000,), refunds=[listed(ours)], shop_refunds=[copy])
    assert balance(records, [ours], None).owed["customer_request"] == owed


def test_the_shop_gives_a_gateways_refund_its_reason():
    records = shop(refunds=[refund("p0", 200)], shop_refunds=[refund("p0", 200, reason="damaged")])
    assert (balance(records, [], None).owed["duplicate"], doubts(records)) == (1000, [])


def test_a_reservation_follows_its_payment():
    renamed, gone = leg(order_id="was_called"), leg(payment_id="of_another_account")
    by_charge = shop(paid=(1000, payment(1, 1000, payment_id="ch_1", other_ids=["pi_1"])))
    assert balance(shop(), [renamed], None).owed["duplicate"] == 0
    assert balance(shop(), [gone], None).owed["duplicate"] == 1000
    assert balance(by_charge, [leg(payment_id="pi_1")], None).left == {"p0": 1000, "ch_1": 0}


def test_what_staff_pay_by_hand_counts_once_and_outlives_its_stand_in():
    paid = leg(300, "p0", State.SUCCEEDED, reason="customer_request", tender="gift_card")
    gift_card = [payment(0, 1000, tender="gift_card")]
    for records in (
        shop(paid=gift_card),
        shop(paid=gift_card, refunds=[refund("p0", 300)]),
        shop(paid=[payment(7, 1000)]),
    ):
        assert balance(records, [paid], None).owed["customer_request"] == 700


@pytest.mark.parametrize(
    ("customer", "changes", "elsewhere"),
    [
        ("Ann@x.test", {"payer": "ann@x.test"}, False),
        ("ann@x.test", {"payer": "bob@x.test"}, True),
        ("ann@x.test", {"payer": "bob@x.test", "origin": "shop"}, False),
        ("ann@x.test", {}, False),
        ("cus_1", {"payer": "bob@x.test"}, True),  # the payment that the shop knows is Ann's
        ("cus_1", {"described_orders": ["O"]}, False),
        ("cus_1", {"described_orders": ["2002"]}, True),
    ],
)
def test_a_payment_joined_by_number_alone_may_point_elsewhere(customer, changes, elsewhere):
    records = shop(paid=[payment(0, 1000, payer="ann@x.test")], order={"customer_id": customer})
    found = payment(1, 1000, **{"origin": "search"} | changes)
    assert seems_to_be_for_another_order(found, records.order, records.payments) == elsewhere


def test_the_reconciler_sees_a_repeat_a_race_and_more_than_the_orders_share():
    ours = leg(300, state=State.SUCCEEDED, reason="customer_request")
    assert over_refunded(balance(shop(refunds=[listed(ours)] * 2), [ours], None)) == 300

    ours = leg(state=State.SUCCEEDED)
    assert (
        over_refunded(balance(shop(refunds=[listed(ours), refund("p0", 1000)]), [ours], None))
        == 1000
    )
    for_damage = refund("p0", 200, reason="damaged")
    assert over_refunded(balance(shop(refunds=[listed(ours), for_damage]), [ours], None)) == 0

    ours = leg(900, "p0", State.SUCCEEDED, reason="cancelled")
    assert (
        over_refunded(balance(shop(100, (900,), "cancelled", [listed(ours)]), [ours], None)) == 800
    )


amounts = st.sampled_from([200, 500, 1000])
names = st.sampled_from(["p0", "p1", "p2"])
reasons = st.sampled_from([None, "duplicate", "customer_request"])
payments = st.lists(
    st.tuples(
        amounts,
        st.sampled_from(["captured", "captured", "pending"]),
        st.sampled_from(["card", "card", "gift_card"]),
        st.sampled_from([NOW, NOW + MONTH]),
    ),
    max_size=4,
)
refunds = st.lists(st.tuples(names, amounts, reasons), max_size=3)


@seeded
@given(
    amounts, payments, refunds, refunds, refunds, st.booleans(), st.randoms(use_true_random=False)
)
def test_the_order_of_rows_changes_nothing(total, paid, at_gateway, at_shop, held, cancelled, dice):
    def rows(prefix, given):
        return [
            refund(to, amount, reason=reason, refund_id=f"{prefix}{n}")
            for n, (to, amount, reason) in enumerate(given)
        ]

    def figures(shuffle):
        captures = [
            payment(n, amount, status=status, tender=tender, captured_at=at)
            for n, (amount, status, tender, at) in enumerate(paid)
        ]
        legs = [
            leg(amount, to, number=n, reason=reason or "cancelled")
            for n, (to, amount, reason) in enumerate(held)
        ]
        records = shop(
            total,
            shuffle(captures),
            "cancelled" if cancelled else "paid",
            shuffle(rows("rf_", at_gateway)),
            shop_refunds=shuffle(rows("shop_", at_shop)),
        )
        books = balance(records, shuffle(legs), None)
        assert books.proved_owed <= max(0, books.captured - books.refunded)
        return books.owed, books.left, books.doubts, [split(books, *o) for o in books.owed.items()]

    assert figures(lambda given: dice.sample(given, len(given))) == figures(list)


@seeded
@given(amounts, names, st.sampled_from(["duplicate", "cancelled"]))
def test_a_refund_counts_once_whether_or_not_the_gateway_lists_it(amount, payment_id, reason):
    ours = leg(amount, payment_id, reason=reason)
    before, after = (
        balance(shop(paid=(1000,) * 3, refunds=r), [ours], None) for r in ([], [listed(ours)])
    )
    assert (before.owed, before.left, before.doubts) == (after.owed, after.left, after.doubts)
