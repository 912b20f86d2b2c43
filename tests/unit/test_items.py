"""What each reason needs, and what it pays."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refund_agent.agent.unfinished import unfinished
from refund_agent.books.balance import Books, balance
from refund_agent.books.granting import AutoApprovedLeg, PaymentShare, PolicyInputs, Request
from refund_agent.books.policy import decide, judge_again
from refund_agent.core.effects import HOLDS_MONEY, State
from refund_agent.core.grants import COMPLAINTS, total_minor
from refund_agent.core.shop import Principal
from refund_agent.core.terms import Limits
from refund_agent.core.transcript import Transcript
from refund_agent.profiles import load_profiles
from refund_agent.replies.case_file import CaseFile
from tests.support.goods import LINES, goods, items
from tests.support.money import ACCOUNT, NOW, POLICY, payment, refund, seeded

BUNDLED = load_profiles(None)["refund"].file.policy
RELEASED = POLICY.model_copy(update={"limits": BUNDLED.limits})
WIDE = Limits(without_approval="1000", cap="99999", daily_total="99999", return_fee="50")
WITH_FEE = BUNDLED.model_copy(update={"limits": {"INR": WIDE}})
BACK = [("L1", 1, "received")]


def shop(**changes):
    return goods(now=NOW, **changes)


def by_staff(amount, reason=None, **quantities):
    return refund("pay_1", amount, reason=reason, items=items(**quantities))


def ask(records, reason, legs=(), policy=BUNDLED, part=None, others=(), **quantities):
    """Each request is another run's."""
    wanted = Request("x", "c", ACCOUNT, reason, part, items=items(**quantities), can_cancel=True)
    inputs = PolicyInputs(f"r{len(legs)}", NOW, records, list(legs), [], 0, list(others))
    return decide(wanted, policy, inputs, NOW)


def outcome(grant):
    return grant.denial or (total_minor(grant.legs), grant.legs[0].needs_approval)


def again(grant, records, legs=(), policy=BUNDLED):
    approved = [leg.model_copy(update={"state": State.APPROVED}) for leg in grant.legs]
    inputs = PolicyInputs(grant.run_id, NOW, records, [*legs, *approved], approved)
    return judge_again(grant.model_copy(update={"legs": approved}), [policy], inputs)[0]


@seeded
@given(
    st.integers(1, 10**6),
    st.integers(1, 9),
    st.lists(st.tuples(st.sampled_from(COMPLAINTS), st.integers(1, 4), st.integers(-9, 4))),
)
def test_any_sequence_sums_to_the_line_and_refunds_no_unit_twice(total, quantity, steps):
    """Some grants are rejected later, and give their units back."""
    lines = {"A": ("A", quantity, total + quantity), "B": ("B", 1, 500)}
    records, legs = shop(lines=lines), []
    for reason, units, rejects in [*steps, *[("damaged", 1, -1)] * quantity]:
        grant = ask(records, reason, legs, WITH_FEE, A=units)
        legs += [] if isinstance(grant, Books) else grant.legs
        if 0 <= rejects < len(legs) and legs[rejects].state in HOLDS_MONEY:
            legs[rejects] = legs[rejects].model_copy(update={"state": State.REJECTED})
        held = [leg for leg in legs if leg.state in HOLDS_MONEY]
        assert sum(leg.items[0].quantity for leg in held) <= quantity
    assert total_minor(held) == total + quantity


@pytest.mark.parametrize(
    "records, reason, quantities, expected",
    [
        (shop(), "damaged", {"L3": 1}, (33_333, True)),
        (shop(refunds=[by_staff(66_666, L3=2)]), "damaged", {"L3": 1}, (33_334, True)),
        (shop(), "damaged", {"L1": 1, "L2": 1, "L3": 3}, (327_000, True)),
        (shop(), "customer_request", {"L1": 1, "L2": 1, "L3": 3}, (319_000, True)),
        (shop(), "damaged", {"L9": 1}, "unknown_line"),
        (shop(), "damaged", {"L3": 4}, "not_left"),
        (shop(), "damaged", {}, "needs_items"),
        (shop(parcels=()), "missing", {"L1": 1}, "not_left"),
        (shop(parcels=(), status="delivered"), "missing", {"L1": 1}, (39_000, True)),
        (shop(lines={}, total_minor=500), "damaged", {}, (500, True)),
        (shop(returns=BACK), "returned", {}, (39_000, False)),
        (shop(returns=BACK), "returned", {"L2": 1}, "not_left"),
        (shop(returns=BACK, parcels=()), "returned", {}, "not_owed"),
        (shop(returns=[("L1", 1, "requested")]), "returned", {"L1": 1}, "not_left"),
        (shop(returns=BACK, total_minor=300_000), "returned", {}, (39_000, True)),
        (shop(returns=BACK, refunds=[by_staff(9_000)]), "returned", {}, (30_000, True)),
        (shop(returns=BACK, refunds=[by_staff(39_000)]), "returned", {}, "maybe_refunded"),
        (shop(returns=BACK, refunds=[by_staff(39_000, L1=1)]), "returned", {}, "not_owed"),
        (shop(parcels=["delivered", ("lost", items(L1=1))]), "lost", {}, "not_owed"),
        (shop(parcels=[("lost", items(L1=1))]), "lost", {}, (39_000, False)),
        (shop(parcels=["lost"], lines={"L1": LINES["L1"]}), "lost", {}, (47_000, False)),
        (shop(parcels=["lost"], lines={}, total_minor=500), "lost", {}, (500, False)),
        (shop(parcels=["in_transit"]), "lost", {"L1": 1}, "not_left"),
        (shop(parcels=()), "unshipped", {}, (327_000, True)),
        (shop(), "unshipped", {}, "shipped"),
        (shop(parcels=(), status="cancelled"), "unshipped", {}, "already_cancelled"),
    ],
)
def test_each_reason_has_its_proof_and_its_price(records, reason, quantities, expected):
    grant = ask(records, reason, **quantities)
    assert outcome(grant) == expected
    assert grant.denial or not again(grant, records).denial


@pytest.mark.parametrize(
    "earlier, reason, proved",
    [("damaged", "returned", 0), ("damaged", "lost", 33_333), ("missing", "lost", 0)],
)
def test_a_person_decides_on_units_that_may_be_those_of_an_earlier_refund(earlier, reason, proved):
    parcels = [("delivered", items(L1=1, L2=1, L3=2)), ("lost", items(L3=1))]
    returns = [("L3", 1, "received")] * (reason == "returned")
    records = shop(parcels=parcels, returns=returns, refunds=[by_staff(33_333, earlier, L3=1)])
    assert balance(records, [], None).owed.get(reason, 0) == proved
    assert outcome(ask(records, reason)) == (33_333, not proved)


def test_the_return_fee_and_an_earlier_refund_are_each_taken_off_once():
    records = shop(returns=[*BACK, ("L2", 1, "received")], refunds=[by_staff(1_000)])
    first = ask(records, "returned", policy=WITH_FEE, L1=1)
    second = ask(records, "returned", first.legs, WITH_FEE)
    assert [total_minor(grant.legs) for grant in (first, second)] == [33_000, 180_000]
    cheap = shop(lines={"L1": ("Pin", 1, 4_000)}, returns=BACK)
    assert ask(cheap, "returned", policy=WITH_FEE).denial == "not_owed"


@pytest.mark.parametrize(
    "changes, reason, bundled, released",
    [
        ({"days": 33}, "damaged", None, "outside_window"),
        ({"days": 35}, "damaged", "outside_window", "outside_window"),
        ({"days": 33, "transit_days": None}, "damaged", "no_delivery_date", "outside_window"),
        ({"days": 99, "returns": BACK}, "returned", None, "outside_window"),
    ],
)
def test_only_a_profile_that_says_so_has_the_new_windows(changes, reason, bundled, released):
    grants = [ask(shop(**changes), reason, policy=one, L1=1) for one in (BUNDLED, RELEASED)]
    assert [grant.denial for grant in grants] == [bundled, released]


def test_a_cancellation_starts_its_own_window():
    records = shop(parcels=(), days=40, status="cancelled", cancelled_at=NOW - timedelta(days=1))
    denials = [ask(records, "cancelled", policy=one).denial for one in (BUNDLED, RELEASED)]
    assert denials == [None, "outside_window"]


def test_a_released_profile_neither_cancels_nor_pays_a_new_reason_alone():
    assert outcome(ask(shop(returns=BACK), "returned", policy=RELEASED)) == (39_000, True)
    new, old = (ask(shop(parcels=()), "customer_request", policy=p) for p in (BUNDLED, RELEASED))
    assert [(one.reason, one.cancels_order) for one in (new, old)] == [
        ("unshipped", True),
        ("customer_request", False),
    ]
    assert ask(shop(parcels=()), "customer_request", L1=1).reason == "customer_request"


def test_the_model_gives_no_figure_for_items():
    for reason in ("damaged", "returned"):
        assert (
            ask(shop(returns=BACK), reason, part=PaymentShare("pay_1", 100)).denial == "needs_items"
        )


def test_a_second_ticket_for_the_last_unit_is_told_of_the_first():
    first = ask(shop(), "damaged", L1=1)
    assert isinstance(ask(shop(), "missing", first.legs, L1=1), Books)


def test_what_changed_while_it_waited_stops_it():
    lamp, stop = ask(shop(), "damaged", L1=1), ask(shop(parcels=()), "unshipped")
    cheaper = LINES | {"L1": ("Lamp", 1, 30_000)}
    assert again(lamp, shop(refunds=[by_staff(39_000, L1=1)])).denial == "not_left"
    assert again(lamp, shop(refunds=[by_staff(5_000)])).denial == "not_owed"
    assert again(lamp, shop(lines=cheaper)).denial == "not_owed"
    assert again(stop, shop(parcels=["in_transit"])).denial == "shipped"
    assert again(stop, shop(parcels=(), status="cancelled")).denial is None


def test_items_go_back_to_the_gift_card_first_and_stay_taken_while_one_leg_holds():
    paid = [payment(0, 317_000), payment(1, 10_000, tender="gift_card")]
    records = shop().model_copy(update={"payments": paid})
    gift, card = ask(records, "damaged", L1=1).legs
    assert [(leg.payment_id, leg.amount_minor) for leg in (gift, card)] == [
        ("p1", 10_000),
        ("p0", 29_000),
    ]
    half_failed = [gift, card.model_copy(update={"state": State.FAILED})]
    assert balance(records, half_failed, None).units.refunded() == {"L1": 1}


def test_one_customers_many_small_refunds_come_to_a_person_who_sees_them():
    others = [AutoApprovedLeg(f"i{n}", f"A{n}", 90_000) for n in range(3)]
    assert outcome(ask(shop(returns=BACK), "returned", others=others[:2])) == (39_000, False)
    [leg] = ask(shop(returns=BACK), "returned", others=others).legs
    assert leg.needs_approval and "INR 900.00 on order A2" in leg.verdict


def codes(records, legs=()):
    return {doubt.code: doubt.hand_over for doubt in balance(records, list(legs), None).doubts}


def test_a_waiting_request_does_not_explain_away_a_refund_that_names_no_items():
    records = shop(returns=BACK, refunds=[by_staff(39_000)])
    waiting = ask(records, "damaged", L2=1).legs
    assert outcome(ask(records, "returned", waiting, L1=1)) == (39_000, True)


def test_the_gate_itself_keeps_items_and_figures_from_whole_order_reasons():
    assert (
        outcome(ask(shop(parcels=()), "unshipped", part=PaymentShare("pay_1", 100))) == "not_whole"
    )
    assert {outcome(ask(shop(), one, L1=1)) for one in ("duplicate", "cancelled")} == {"no_items"}


def test_a_lost_parcel_that_the_records_contradict_needs_a_person():
    lost = {"lines": {"L1": LINES["L1"]}, "parcels": ["lost"]}
    assert outcome(ask(shop(**lost), "lost")) == (47_000, False)
    assert outcome(ask(shop(**lost, status="delivered"), "lost")) == (47_000, True)
    assert outcome(ask(shop(**lost, returns=BACK), "returned")) == (39_000, True)
    assert codes(shop(parcels=["delivered", "lost"])) == {"parcels_differ": "always"}


def test_an_earlier_refund_is_held_against_the_price_of_its_units():
    too_much = shop(returns=[("L3", 3, "received")], refunds=[by_staff(100_000, "returned", L3=1)])
    assert outcome(ask(too_much, "returned"))[1] and "unattributed_refund" in codes(too_much)
    too_little = shop(returns=BACK, refunds=[by_staff(5_000, "damaged", L1=1)])
    assert codes(too_little) == {"same_units": "always"}


def test_a_return_on_an_order_cancelled_after_shipping_needs_a_person():
    assert outcome(ask(shop(returns=BACK, status="cancelled"), "returned", L1=1)) == (39_000, True)


def test_goods_still_on_their_way_are_not_refused_as_late_nor_made_up_by_other_items():
    parcels = [("delivered", items(L1=1, L3=2)), ("in_transit", items(L3=1))]
    records = shop(parcels=parcels, days=40, returns=BACK)
    late = ask(records, "not_received", L3=1)
    paid = ask(records, "returned").legs[0]
    paid = paid.model_copy(update={"state": State.PROCESSING, "grant_id": "other"})
    terms = load_profiles(None)["refund"].terms(None, "rules", None)
    assert late.denial == "no_delivery_date"
    assert len(unfinished(terms, CaseFile.of(Transcript(ticket="x"), [*late.legs, paid]))) == 1


def test_a_look_alike_letter_is_another_customer():
    order = shop(customer_id="kate@example.com").order
    assert [Principal(customer_id=f"{k}ate@Example.com").owns(order) for k in "K\u212a"] == [
        True,
        False,
    ]


def test_a_returns_credit_on_two_cards_is_not_doubted_for_its_own_first_leg():
    records = shop(returns=BACK)
    [paid] = records.payments
    small = paid.model_copy(update={"amount_minor": 10_000})
    others = [
        small.model_copy(update={"payment_id": f"pay_{n}"})
        for n in range(paid.amount_minor // 10_000)
    ]
    rest = paid.model_copy(
        update={"payment_id": "rest", "amount_minor": paid.amount_minor % 10_000}
    )
    records = records.model_copy(update={"payments": others + [rest] * bool(rest.amount_minor)})
    wanted = Request("x", "c", ACCOUNT, "returned", items=items(L1=1), paid_to="store_credit")
    grant = decide(wanted, BUNDLED, PolicyInputs("r", NOW, records, [], []), NOW)
    legs = [
        grant.legs[0].model_copy(update={"state": State.SUCCEEDED, "sends": 1}),
        *grant.legs[1:],
    ]
    inputs = PolicyInputs("r", NOW, records, legs, legs)
    [verdict] = judge_again(grant.model_copy(update={"legs": legs}), [BUNDLED], inputs)
    assert len(legs) > 1 and not (verdict.denial or verdict.needs_approval), verdict
