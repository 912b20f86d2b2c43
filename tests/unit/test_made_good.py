"""Money goes out unattended only if nothing suggests that the customer was made good already."""

from datetime import UTC, datetime, timedelta

import pytest

from refund_agent.books.balance import balance, over_refunded
from refund_agent.books.granting import PolicyInputs, Request, Requester, lowered
from refund_agent.books.policy import decide
from refund_agent.core.days import shop_day
from refund_agent.core.effects import State
from refund_agent.core.grants import total_minor
from refund_agent.core.money import format_money
from refund_agent.core.shop import UnpaidOrder
from tests.support.goods import changed, items, with_lines
from tests.support.money import ACCOUNT, NOW, listed, payment
from tests.unit.test_items import BACK, BUNDLED, again, ask, by_staff, codes, outcome, shop

PAIR = {"L1": ("Lamp", 1, 30_000), "L2": ("Mug", 1, 30_000)}
ROOM = {"L1": ("Lamp", 1, 60_000), "L2": ("Rug", 1, 30_000)}


def staff_ask(records, amount, reason, **quantities):
    asker = Requester("lena", amount, 0)
    wanted = Request("y", "c", ACCOUNT, reason, items=items(**quantities), requester=asker)
    return decide(wanted, BUNDLED, PolicyInputs("staff", NOW, records, [], []), NOW)


def cancelled(**of_records):
    records = shop(lines=PAIR, parcels=(), status="cancelled", cancelled_at=NOW - timedelta(days=3))
    return records.model_copy(update=of_records)


def unpaid(days_ago, total=0):
    placed = NOW - timedelta(days=days_ago)
    return [UnpaidOrder(order_id="2", placed_at=placed, total_minor=total, currency="INR")]


def edited(paid=(90_000,), lines=ROOM, total=60_000, removed="L2", **changes):
    records = with_lines(shop(lines=lines, shipping=0, **changes), **{removed: {"removed": 1}})
    payments = [
        payment(n, amount, **({} if n else {"payment_id": "pay_1"}))
        for n, amount in enumerate(paid)
    ]
    return changed(records, total_minor=total).model_copy(update={"payments": payments})


def approved(grant):
    return [leg.model_copy(update={"state": State.APPROVED}) for leg in grant.legs]


def doubt_of(grant):
    [doubt] = grant.doubts
    return doubt


@pytest.mark.parametrize(
    "records, needs_a_person",
    [
        (cancelled(), False),
        (cancelled(unpaid_orders=unpaid(3.9)), True),
        (cancelled(unpaid_orders=unpaid(1, 68_000)), True),
        (cancelled(unpaid_orders=unpaid(4.1)), False),
        (cancelled(in_customers_favour_minor=0), True),
        (cancelled(in_customers_favour_minor=68_000), False),
    ],
)
def test_a_cancelled_order_may_have_been_reissued_or_credited(records, needs_a_person):
    grant = ask(records, "cancelled")
    assert outcome(grant) == (68_000, needs_a_person)
    if needs_a_person:
        assert doubt_of(grant).code == "settled_otherwise"
        assert "nothing is owed. If not, INR 680.00 is." in doubt_of(grant).detail


@pytest.mark.parametrize(
    "parcels, needs_a_person",
    [
        ([("delivered", items(L1=1, L2=1))], False),
        ([("delivered", items(L1=1)), ("delivered", items(L2=1))], False),
        (["delivered", "delivered"], False),
        ([("delivered", items(L1=1, L2=1)), ("in_transit", items(L1=1))], True),
        ([("lost", items(L2=1)), ("delivered", items(L1=1, L2=1))], True),
    ],
)
def test_a_return_needs_a_person_once_more_units_were_sent_than_bought(parcels, needs_a_person):
    records = shop(lines=PAIR, parcels=parcels, returns=BACK)
    assert outcome(ask(records, "returned")) == (30_000, needs_a_person)


def test_a_return_that_was_closed_with_no_money_needs_a_person():
    records = shop(returns=BACK)
    closed = records.order.returns[0].model_copy(update={"closed_unpaid": True})
    assert outcome(ask(changed(records, returns=[closed]), "returned")) == (39_000, True)
    never_seen = closed.model_copy(update={"status": "requested"})
    assert codes(changed(records, returns=[never_seen])) == {"settled_otherwise": "unless_decided"}


def test_a_sign_of_settling_holds_up_no_duplicate_and_no_order_that_we_stopped():
    twice = cancelled(unpaid_orders=unpaid(1), payments=[payment(n, 68_000) for n in (0, 1)])
    assert outcome(ask(twice, "duplicate")) == (68_000, False)
    stop = ask(shop(lines=PAIR, parcels=()), "unshipped")
    assert not again(stop, cancelled(in_customers_favour_minor=0)).has_new_doubt


def test_a_resent_parcel_is_no_doubt_until_somebody_asks_for_money():
    records = shop(parcels=[("lost", items(L1=1)), ("delivered", items(L1=1, L2=1, L3=3))])
    assert codes(records) == {}
    assert doubt_of(ask(records, "not_received", L1=1)).code == "settled_otherwise"


def test_a_shared_out_price_needs_a_person_unless_the_whole_order_comes_back():
    def returning(*line_ids):
        records = shop(lines=PAIR, returns=[(key, 1, "received") for key in line_ids])
        return ask(with_lines(records, L1={"total_between_minor": (20_000, 40_000)}), "returned")

    assert [outcome(returning(*keys))[1] for keys in (["L1"], ["L2"], PAIR)] == [True, False, False]
    assert "from INR 200.00 to INR 400.00" in doubt_of(returning("L1")).detail


def test_a_part_that_is_priced_at_zero_goes_to_a_person():
    kit = {"L1": ("Kit", 1, 80_000), "L2": ("Teapot", 1, 0)}
    parcels = [("delivered", items(L1=1)), ("lost", items(L2=1))]
    assert codes(shop(lines=kit, parcels=parcels)) == {"estimated_price": "always"}
    assert ask(shop(lines=kit), "damaged", L2=1).denial == "priced_at_zero"
    assert codes(shop(lines=kit)) == {}


@pytest.mark.parametrize(
    "records, owed",
    [
        (edited(), {"edited": 30_000}),
        (edited(refunds=[by_staff(30_000)]), {}),
        (edited(refunds=[by_staff(10_000)]), {"edited": 20_000}),
        (edited(refunds=[by_staff(30_000, L2=1)]), {}),
        (edited(refunds=[by_staff(60_000, "damaged", L1=1)]), {"edited": 30_000}),
        (edited(paid=(90_000, 90_000)), {"edited": 30_000, "duplicate": 90_000}),
        (edited(paid=(45_000,) * 2), {"edited": 30_000}),
        (edited(lines=ROOM | {"L3": ("Blue lamp", 1, 60_000)}, total=90_000, removed="L1"), {}),
    ],
)
def test_an_edit_is_owed_the_difference_and_raises_no_doubt(records, owed):
    books = balance(records, [], None)
    assert {r: n for r, n in books.owed.items() if n and r != "customer_request"} == owed
    assert not books.doubts


def test_an_edit_is_paid_alone_once_and_takes_nothing_from_the_other_goods():
    grant = ask(edited(), "edited")
    assert outcome(grant) == (30_000, False) and not grant.stop_by_hand
    paid = grant.legs[0].model_copy(update={"state": State.SUCCEEDED})
    after = edited(refunds=[listed(paid)])
    assert (
        balance(after, [paid], None).proved_owed,
        over_refunded(balance(after, [paid], None)),
    ) == (0, 0)
    assert outcome(ask(after, "damaged", [paid], L1=1)) == (60_000, True)
    assert outcome(ask(edited(refunds=[by_staff(30_000)]), "damaged", L1=1)) == (60_000, True)
    assert ask(edited(), "damaged", L2=1).denial == "not_left"


@pytest.mark.parametrize(
    "records",
    [
        edited(total=50_000),
        edited(paid=(30_000,) * 2, lines=PAIR, total=30_000),
        edited(parcels=[("delivered", items(L1=1, L2=1))]),
        edited(refunds=[by_staff(30_000, "customer_request")]),
        edited(refunds=[by_staff(30_000, "goodwill")]),
        edited().model_copy(update={"unpaid_orders": unpaid(1)}),
    ],
)
def test_an_edit_that_could_mean_two_things_needs_a_person(records):
    assert outcome(ask(records, "edited"))[1]


def test_a_line_that_never_ships_is_not_goods():
    def with_tip(**changes):
        records = shop(lines={"L1": PAIR["L1"], "T": ("Tip", 1, 5_000)}, **changes)
        return with_lines(records, T={"ships": False})

    assert outcome(ask(with_tip(parcels=["lost"]), "lost")) == (38_000, False)
    assert ask(with_tip(), "damaged", T=1).denial == "not_goods"
    whole = ask(with_tip(parcels=()), "customer_request", L1=1)
    assert (whole.reason, total_minor(whole.legs)) == ("unshipped", 43_000)
    assert not staff_ask(with_tip(), 5_000, "goodwill", T=1).denial


def test_only_approved_units_complete_an_order_and_the_shipping_is_not_forgotten():
    parcels = [("delivered", items(L1=1)), ("lost", items(L2=1))]
    records = shop(lines=PAIR, parcels=parcels, shipping=20_000)
    lamp = ask(records, "damaged", L1=1)
    mug = ask(records, "lost", lamp.legs)
    assert outcome(mug) == (30_000, False)
    assert outcome(ask(records, "lost", approved(lamp))) == (50_000, False)
    assert codes(records, [*lamp.legs, *mug.legs]) == {}
    assert codes(records, [*approved(lamp), *mug.legs]) == {"shipping_left": "always"}


def test_the_policy_says_whether_a_whole_return_gets_its_shipping_back():
    generous = BUNDLED.model_copy(update={"return_refunds_shipping": True})
    whole = shop(lines=PAIR, returns=[(key, 1, "received") for key in PAIR])
    assert outcome(ask(whole, "returned")) == (60_000, False)
    assert outcome(ask(whole, "returned", policy=generous)) == (68_000, False)
    assert outcome(ask(shop(lines=PAIR, returns=BACK), "returned", policy=generous))[0] == 30_000


def test_goodwill_is_not_taken_off_a_later_claim():
    goodwill = staff_ask(shop(), 15_000, "goodwill").legs
    lamp = ask(shop(), "damaged", goodwill, L1=1)
    assert (outcome(lamp), lamp.doubts) == ((39_000, True), [])
    assert outcome(ask(shop(returns=BACK), "returned", goodwill)) == (39_000, False)
    as_much = staff_ask(shop(), 39_000, "goodwill").legs
    assert outcome(ask(shop(returns=BACK), "returned", as_much)) == (39_000, True)


def test_a_claim_on_units_that_were_paid_in_part_reaches_a_person():
    less = lowered(ask(shop(), "damaged", L1=1, L2=1, L3=3), "390", None, "asha", NOW)
    assert ask(shop(), "damaged", less.legs, L2=1).denial == "paid_in_part"
    assert codes(shop(), less.legs) == {"same_units": "unless_decided"}


def on_a_platform(records, reason, **quantities):
    wanted = Request("x", "c", ACCOUNT, reason, items=items(**quantities), can_stop_units=True)
    return decide(wanted, BUNDLED, PolicyInputs("r", NOW, records, [], []), NOW)


def test_a_refund_of_unshipped_units_stops_them_or_has_staff_stop_them():
    waiting, some_left = shop(parcels=()), shop(parcels=[("delivered", items(L1=1, L3=2))])
    grants = [
        ask(waiting, "customer_request", L1=1),
        on_a_platform(waiting, "customer_request", L1=1),
        ask(some_left, "customer_request", L3=2),
        ask(some_left, "damaged", L3=2),
        ask(some_left, "customer_request"),
        staff_ask(waiting, 327_000, "goodwill"),
        staff_ask(waiting, 327_000, "cancelled"),
        staff_ask(waiting, 15_000, "goodwill"),
        staff_ask(waiting, 39_000, "damaged", L1=1),
    ]
    assert [(grant.to_stop, grant.stop_by_hand) for grant in grants] == [
        (items(L1=1), True),
        (items(L1=1), False),
        (items(L3=1), True),
        ([], False),
        (items(L2=1, L3=1), True),
        (items(L1=1, L2=1, L3=3), True),
        (items(L1=1, L2=1, L3=3), True),
        ([], False),
        (items(L1=1), True),
    ]
    assert again(grants[1], waiting).denial is None
    assert again(grants[1], shop()).denial == "shipped"


def test_a_request_that_stops_goods_cannot_pay_less_than_their_price():
    waiting = shop(parcels=())
    with pytest.raises(ValueError, match="cancels the whole order"):
        lowered(ask(waiting, "unshipped"), "500", None, "asha", NOW)
    two = on_a_platform(waiting, "customer_request", L1=1, L3=1)
    with pytest.raises(ValueError, match="must pay their whole price"):
        lowered(two, "500", None, "asha", NOW)
    assert lowered(two, None, items(L1=1), "asha", NOW).to_stop == items(L1=1)


@pytest.mark.parametrize(
    "delivered, asked, order_zone, profile_zone, denial",
    [
        ("2026-05-01T00:01Z", "2026-05-31T23:59Z", None, None, None),
        ("2026-05-01T23:59Z", "2026-06-01T00:01Z", None, None, "outside_window"),
        ("2026-05-01T18:30-08:00", "2026-06-01T07:59Z", "-08:00", None, None),
        ("2026-05-01T18:30-08:00", "2026-06-01T08:01Z", "-08:00", None, "outside_window"),
        ("2026-05-01T12:00Z", "2026-05-31T19:00Z", "-08:00", "Asia/Kolkata", "outside_window"),
    ],
)
def test_a_window_counts_whole_days_of_the_shop(delivered, asked, order_zone, profile_zone, denial):
    records = shop(days=40, time_zone=order_zone)
    arrived = {"delivered_at": datetime.fromisoformat(delivered)}
    records = changed(records, shipments=[records.order.shipments[0].model_copy(update=arrived)])
    policy = BUNDLED.model_copy(update={"time_zone": profile_zone})
    inputs = PolicyInputs("r", datetime.fromisoformat(asked), records, [], [])
    wanted = Request("x", "c", ACCOUNT, "damaged", items=items(L1=1))
    assert decide(wanted, policy, inputs, NOW).denial == denial


def test_a_named_zone_follows_daylight_saving():
    late = [datetime(2026, month, 2, 7, 30, tzinfo=UTC) for month in (1, 7)]
    assert [shop_day(moment, None, "America/Los_Angeles").day for moment in late] == [1, 2]


def test_a_negative_amount_keeps_its_sign():
    assert [format_money(n, "INR") for n in (-50, -123_450)] == ["INR -0.50", "INR -1,234.50"]


def test_staff_who_take_a_refunded_unit_off_the_order_leave_nothing_owed():
    records = shop(lines={"L1": ROOM["L1"], "L2": ("Mug", 2, 60_000)}, parcels=(), shipping=0)
    paid = approved(ask(records, "customer_request", L2=1))
    stopped = changed(with_lines(records, L2={"removed": 1}), total_minor=90_000)
    books = balance(stopped, paid, None)
    assert (books.proved_owed, books.doubts) == (0, [])
    assert outcome(ask(stopped, "customer_request", paid, L2=1)) == (30_000, True)

    after_an_edit = approved(ask(stopped, "customer_request", L2=1))
    assert balance(stopped, after_an_edit, None).owed["edited"] == 30_000


def test_a_refund_for_an_edit_hides_no_other_refund():
    refunds = [by_staff(30_000, L2=1), by_staff(20_000)]
    records = edited(refunds=refunds, returns=BACK)
    assert outcome(ask(records, "returned")) == (40_000, True)


def test_a_priced_line_that_never_ships_keeps_the_other_prices_in_doubt():
    shared = {"total_between_minor": (20_000, 40_000)}
    scarf = with_lines(shop(lines=PAIR, returns=BACK), L1=shared, L2={"ships": False})
    assert outcome(ask(scarf, "returned")) == (30_000, True)
    kit = shop(lines={"L1": ("Kit", 1, 80_000), "L2": ("Teapot", 1, 0)}, parcels=["lost"])
    assert codes(with_lines(kit, L1={"ships": False})) == {"estimated_price": "always"}


def test_goodwill_of_one_units_price_puts_a_return_in_doubt():
    records = shop(returns=[("L3", 2, "received")])
    assert outcome(ask(records, "returned", staff_ask(records, 33_333, "goodwill").legs))[1]


def at_stage(stage, parcels=("in_transit",), **changes):
    records = shop(parcels=parcels, **changes)
    first, *rest = records.order.shipments
    return changed(records, shipments=[first.model_copy(update={"stage": stage}), *rest])


def test_staff_are_told_to_stop_goods_whose_price_goes_back_in_any_form():
    grants = [
        staff_ask(shop(parcels=()), 319_000, "customer_request"),
        staff_ask(shop(parcels=()), 100_000, "cancelled"),
        staff_ask(shop(parcels=(), lines={}, total_minor=50_000), 50_000, "goodwill"),
        ask(at_stage("not_left"), "customer_request"),
        on_a_platform(at_stage("not_left"), "customer_request", L1=1),
    ]
    assert all(grant.stop_by_hand for grant in grants)


def test_an_undelivered_parcel_is_no_doubt_once_it_is_made_good():
    assert codes(at_stage("undelivered")) == {"undelivered": "always"}
    assert codes(at_stage("undelivered", ["in_transit", "delivered"])) == {}
    assert codes(at_stage("undelivered", refunds=[by_staff(327_000)])) == {}
