"""What policy grants, denies and puts before a person."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refund_agent.books.balance import Books
from refund_agent.books.policy import judge_again
from refund_agent.core.effects import State
from refund_agent.core.grants import Grant, intent_id_of, total_minor
from tests.support.money import (
    NOW,
    POLICY,
    ask,
    leg,
    listed,
    payment,
    policy_inputs,
    refund,
    seeded,
    shop,
)

amounts = st.sampled_from([300, 500, 1000, 2000, 4000])
WINDOW_ENDS = NOW + timedelta(days=30, seconds=1)  # for the second payment


def twins(**changes):
    return shop(paid=[payment(n, 1000, **changes) for n in (0, 1)])


def parts(grant):
    return [(one.payment_id, one.amount_minor) for one in grant.legs]


@pytest.mark.parametrize(
    ("records", "asked", "denial"),
    [
        (shop(), {}, None),
        (shop(), {"received_at": WINDOW_ENDS}, None),
        (shop(), {"received_at": WINDOW_ENDS + timedelta(days=1)}, "outside_window"),
        (shop(), {"part": ("p9", 1000)}, "wrong_payment"),
        (shop(not_theirs=[payment(9, 1000)]), {"part": ("p9", 1000)}, "wrong_payment"),
        (twins(disputed=True), {}, "disputed"),
        (twins(captured_at=None), {}, "not_captured"),
        (twins(currency="USD"), {}, "mixed_currency"),
        (shop(), {"policy": POLICY.model_copy(update={"limits": {}})}, "no_limits"),
        (shop(), {"legs": [leg(state=State.REJECTED)]}, "already_rejected"),
        (shop(), {"part": ("p1", 0)}, "not_positive"),
        (shop(), {"part": ("p1", 1001)}, "not_owed"),
        (shop(total=2000), {}, "not_owed"),  # a split payment
        (shop(total=0), {}, "not_owed"),
        (shop(paid=(1000, 1500)), {}, "not_owed"),
        (shop(paid=()), {}, "not_owed"),
        (shop(), {"reason": "cancelled"}, "not_owed"),
        (shop(paid=(1000,) * 3), {"part": ("p1", 2000)}, "exceeds_payment"),
        (shop(5000, (5000, 5000)), {}, None),
        (shop(5001, (5001, 5001)), {}, "over_cap"),
    ],
)
def test_each_denial(records, asked, denial):
    assert ask(records, **asked).denial == denial


@pytest.mark.parametrize(
    ("records", "reason", "expected"),
    [
        (shop(), "duplicate", [("p1", 1000)]),
        (shop(paid=(1000,) * 3), "duplicate", [("p2", 1000), ("p1", 1000)]),
        (
            shop(refunds=[refund("p1", 300, reason="damaged")]),
            "duplicate",
            [("p1", 700), ("p0", 300)],
        ),
        (shop(1300, (1000, 300, 1000)), "duplicate", [("p2", 1000)]),
        (shop(paid=(1000, payment(1, 1000, tender="manual"))), "duplicate", [("p0", 1000)]),
        (shop(status="cancelled"), "cancelled", [("p0", 1000)]),
        (shop(100, (900,), "cancelled"), "cancelled", [("p0", 100)]),
        (
            shop(900, (400, payment(1, 300, tender="gift_card"), 200)),
            "customer_request",
            [("p1", 300), ("p0", 400), ("p2", 200)],
        ),
    ],
)
def test_code_works_out_the_amount_and_the_payments(records, reason, expected):
    assert parts(ask(records, reason)) == expected


def test_a_grants_first_leg_has_the_id_that_the_first_release_would_give_it():
    first, second = ask(shop(paid=(1000,) * 3)).legs
    assert (
        first.intent_id
        == intent_id_of("here", "r", "call_0")
        == "ri_0afffbb41f022f0052ba9fd2411b1399"
    )
    assert second.intent_id != first.intent_id


def needs_approval(grant):
    assert not grant.denial
    return bool(grant.waiting)


def test_the_threshold_binds_a_runs_refunds_on_different_orders_in_sum():
    records, elsewhere = shop(600, (600, 600)), [leg(600, "q1", order_id="another")]
    assert needs_approval(ask(records, legs=elsewhere))
    assert not needs_approval(ask(records, legs=elsewhere, run_id="next"))


def test_a_later_request_does_not_push_an_earlier_one_over_the_threshold():
    records = shop(800, (800, 800, 800))
    earlier = ask(records, part=("p1", 800))
    later = leg(800, "p2", State.PROCESSING, created_at=NOW + timedelta(seconds=1), run_id="next")
    records.refunds.append(listed(later))
    assert not judge_again(earlier, [POLICY], policy_inputs(records, [*earlier.legs, later]))[
        0
    ].needs_approval


def test_a_failed_leg_does_not_stop_the_others_of_its_grant_but_does_the_next_grant():
    records = shop(300, (300, 300, 300))
    first, second = ask(records).legs
    legs = [first.model_copy(update={"state": State.FAILED}), second]
    records.refunds.append(listed(legs[0], "failed"))
    assert not judge_again(Grant.of(legs), [POLICY], policy_inputs(records, legs))[0].needs_approval
    assert needs_approval(ask(records, legs=legs, run_id="next"))


def test_a_doubt_needs_a_person_only_for_a_refund_that_it_bears_on():
    records = shop(400, (400, 400), "cancelled", order={"goods_left": True})
    assert needs_approval(ask(records, "cancelled"))
    assert not needs_approval(ask(records, "duplicate"))
    assert not needs_approval(ask(shop(searched=False)))


def test_what_another_run_is_refunding_is_reported_and_what_this_one_has_is_denied():
    assert isinstance(ask(shop(), legs=[leg(run_id="other")]), Books)
    assert ask(shop(), legs=[leg()]).denial == "not_owed"
    assert ask(shop(), "cancelled", legs=[leg(run_id="other")]).denial == "not_owed"


asks = st.fixed_dictionaries(
    {
        "part": st.none() | st.tuples(st.sampled_from(["p0", "p1", "p2"]), amounts),
        "reason": st.sampled_from(["duplicate", "duplicate", "cancelled", "customer_request"]),
        "run_id": st.sampled_from("ab"),
    }
)


@seeded
@given(
    amounts,
    st.lists(amounts, min_size=1, max_size=4),
    st.sampled_from(["paid", "cancelled"]),
    st.sampled_from([0, 0, 300, 1000]),
    st.lists(st.tuples(asks, st.booleans()), max_size=8),
)
def test_no_sequence_of_grants_passes_what_was_captured_or_is_owed_the_cap_or_the_threshold(
    total, paid, status, by_staff, steps
):
    by_staff = min(by_staff, paid[0])
    records = shop(total, paid, status, [refund("p0", by_staff)] * bool(by_staff))
    granted, alone = [], 0
    for asked, gateway_lists_it in steps:
        grant = ask(records, legs=granted, **asked)
        if isinstance(grant, Books) or grant.denial:
            continue
        granted += grant.legs
        records.refunds.extend(map(listed, grant.legs * gateway_lists_it))
        alone += total_minor(grant.legs) * (not grant.waiting)
        assert grant.waiting or asked["reason"] != "customer_request"

    for_duplicates = total_minor([one for one in granted if one.reason == "duplicate"])
    assert total_minor(granted) <= min(5000, sum(paid) - by_staff)
    assert for_duplicates <= max(0, sum(paid) - total)
    assert total_minor(granted) - for_duplicates <= total
    assert alone <= 1000
    for one in records.payments:
        back = total_minor([each for each in granted if each.payment_id == one.payment_id])
        assert back + by_staff * (one.payment_id == "p0") <= one.amount_minor
