"""Policy and money, as pure functions."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refund_agent.core.intents import Intent, State
from refund_agent.core.money import spoken, to_major, to_minor
from refund_agent.core.policy import Ask, Books, judge, over_refunded
from refund_agent.core.shop import Order, OrderRecords, Payment, Refund
from refund_agent.core.terms import Limits, Policy

NOW = datetime(2026, 6, 1, tzinfo=UTC)
POLICY = Policy(
    version="v1",
    window_days=30,
    reasons_without_approval=["duplicate", "cancelled"],
    limits={"INR": Limits(without_approval="10", cap="50", daily_total="1000")},
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
amounts = st.sampled_from([300, 500, 1000, 2000, 4000])


def shop(total=1000, paid=(1000, 1000), status="paid", **payment):
    ours = {"order_id": "o", "currency": "INR"}
    order = Order(**ours, customer_id="c", status=status, total_minor=total, placed_at=NOW)
    captured = ours | {"status": "captured", "captured_at": NOW} | payment
    payments = [Payment(payment_id=f"p{n}", amount_minor=a, **captured) for n, a in enumerate(paid)]
    return OrderRecords(order=order, payments=payments, refunds=[])


def ask(amount=1000, payment_id="p1", reason="duplicate", run_id="r", **changes):
    given = {"customer_id": "c", "received_at": NOW, "currency": "INR"} | changes
    return Ask(run_id=run_id, payment_id=payment_id, amount_minor=amount, reason=reason, **given)


def held(asked, number=0, state=State.UNKNOWN, order_id="o"):
    return Intent(
        **{key: value for key, value in vars(asked).items() if key != "received_at"},
        **{"intent_id": f"i{number}", "call_id": "c", "shop": "s", "gateway": "g", "state": state},
        **{"order_id": order_id, "policy_version": "v1", "created_at": NOW, "expires_at": NOW},
    )


def listed(intent, status="processing"):
    same = intent.model_dump(include={"intent_id", "payment_id", "amount_minor", "currency"})
    return Refund(**same, refund_id=f"rf_{intent.intent_id}", status=status, created_at=NOW)


@pytest.mark.parametrize(
    ("asked", "records", "denial"),
    [
        (ask(), shop(), None),
        (ask(received_at=NOW + timedelta(days=30)), shop(), None),
        (ask(received_at=NOW + timedelta(days=30, seconds=1)), shop(), "outside_window"),
        (ask(customer_id="other"), shop(), "wrong_payment"),
        (ask(payment_id="p9"), shop(), "wrong_payment"),
        (ask(), shop(disputed=True), "disputed"),
        (ask(), shop(captured_at=None), "not_captured"),
        (ask(), shop(currency="USD"), "mixed_currency"),
        (ask(0), shop(), "not_positive"),
        (ask(), shop(total=2000), "not_owed"),  # a split payment
        (ask(), shop(total=0), "not_owed"),
        (ask(), shop(paid=(1000, 1500)), "not_owed"),
        (ask(reason="cancelled"), shop(), "not_owed"),
        (ask(2000, reason="cancelled"), shop(status="cancelled"), "exceeds_payment"),
        (ask(5000), shop(5000, (5000, 5000)), None),
        (ask(5001), shop(5001, (5001, 5001)), "over_cap"),
    ],
)
def test_each_denial(asked, records, denial):
    assert judge(POLICY, asked, records, Books([])).denial == denial


def test_a_currency_with_no_limits_is_not_refunded():
    policy = POLICY.model_copy(update={"limits": {}})
    assert judge(policy, ask(), shop(), Books([])).denial == "no_limits"


def test_the_threshold_binds_a_runs_refunds_on_different_orders_in_sum():
    elsewhere = held(ask(600), order_id="another")
    assert judge(POLICY, ask(600), shop(), Books([elsewhere])).needs_approval
    assert not judge(POLICY, ask(600, run_id="next"), shop(), Books([elsewhere])).needs_approval


def test_a_later_request_does_not_push_an_earlier_one_over_the_threshold():
    records, later = shop(800, (800, 800, 800)), held(ask(800, "p2"), state=State.AWAITING_APPROVAL)
    records.refunds.append(listed(later))
    assert not judge(
        POLICY, ask(800), records, Books([later], later=frozenset({"i0"}))
    ).needs_approval


def test_a_second_refund_under_one_intent_is_an_excess():
    records, intent = shop(), held(ask(300, reason="customer_request"), state=State.SUCCEEDED)
    records.refunds.extend([listed(intent)] * 2)
    assert over_refunded(records, [intent]) == 300


asks = st.builds(
    ask,
    amount=amounts,
    payment_id=st.sampled_from(["p0", "p1", "p2"]),
    reason=st.sampled_from(["duplicate", "duplicate", "cancelled", "customer_request"]),
    run_id=st.sampled_from("ab"),
)


@seeded
@given(
    amounts,
    st.lists(amounts, min_size=1, max_size=4),
    st.sampled_from(["paid", "cancelled"]),
    st.lists(st.tuples(asks, st.booleans()), max_size=12),
)
def test_no_sequence_of_asks_passes_what_is_owed_the_cap_or_the_threshold(
    total, paid, status, steps
):
    records, granted, alone = shop(total, paid, status), [], 0
    for number, (asked, gateway_lists_it) in enumerate(steps):
        verdict = judge(POLICY, asked, records, Books(granted))
        if verdict.denial:
            continue
        granted.append(held(asked, number))
        records.refunds.extend([listed(granted[-1])] * gateway_lists_it)
        alone += asked.amount_minor * (not verdict.needs_approval)
        so_far = sum(intent.amount_minor for intent in granted)
        assert so_far <= min(5000, sum(paid) - total * (asked.reason == "duplicate"))
        assert verdict.needs_approval or asked.reason != "customer_request"
    assert alone <= 1000
    for payment in records.payments:
        of_payment = [i.amount_minor for i in granted if i.payment_id == payment.payment_id]
        assert sum(of_payment) <= payment.amount_minor


@seeded
@given(asks, asks)
def test_a_refund_counts_once_whether_or_not_the_gateway_lists_it(earlier, asked):
    records, intent = shop(1000, (2000, 2000, 2000)), held(earlier)
    with_it = records.model_copy(update={"refunds": [listed(intent)]})
    assert judge(POLICY, asked, records, Books([intent])) == judge(
        POLICY, asked, with_it, Books([intent])
    )


@seeded
@given(st.integers(0, 10**15 - 1), st.sampled_from(["INR", "JPY", "KWD"]))
def test_an_amount_survives_the_round_trip_exactly(minor, currency):
    major = to_major(minor, currency)
    assert to_minor(major, currency) == minor
    assert Decimal(major) == Decimal(minor).scaleb({"INR": -2, "JPY": 0, "KWD": -3}[currency])
    assert spoken(minor, currency).replace(",", "") == f"{currency} {major}"


@seeded
@given(st.text("0123456789.,-+e٣ \n", max_size=8))
def test_text_is_read_exactly_or_refused(text):
    try:
        minor = to_minor(text, "INR")
    except ValueError:
        return
    assert text.isascii()
    assert Decimal(text) * 100 == minor >= 0
