"""Lowering a grant, and amounts as staff type them."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from refund_agent.books.balance import balance, over_refunded
from refund_agent.books.granting import PolicyInputs, Request, Requester, lowered
from refund_agent.books.policy import decide
from refund_agent.core.account import Account
from refund_agent.core.approvals import Lowering, StaffRequest, signed
from refund_agent.core.effects import State
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import total_minor
from refund_agent.core.shop import Refund
from refund_agent.profiles import load_profiles
from refund_ops.typed import typed_amount, typed_item
from tests.support.goods import goods, items

NOW = datetime.now(UTC)
PROFILE = load_profiles(None)["refund"]
POLICY = PROFILE.file.policy


def grant_on(records, reason="damaged", legs=(), policy=POLICY, **wanted):
    request = Request("x", "call_1", Account("main", "sandbox", "test"), reason, **wanted)
    return decide(request, policy, PolicyInputs("r", NOW, records, list(legs), []), NOW)


def by_staff(records, amount, reason="goodwill", refunded=0, **wanted):
    return grant_on(records, reason, requester=Requester("lena", amount, refunded), **wanted)


@seed(13)
@settings(max_examples=60, deadline=None, database=None)
@given(st.integers(100, 99_999), st.integers(2, 9), st.data())
def test_fewer_units_cost_what_they_would_have_if_asked_for(total, quantity, data):
    records = goods(lines={"L1": ("Mug", quantity, total)})
    asked = data.draw(st.integers(2, quantity))
    kept = items(L1=data.draw(st.integers(1, asked - 1)))
    less = lowered(grant_on(records, items=items(L1=asked)), None, kept, "asha", NOW)
    assert total_minor(less.legs) == total_minor(grant_on(records, items=kept).legs)


@pytest.mark.parametrize(
    "lower_to, kept, why",
    [
        ("1056.67", None, "never raised above INR 1,056.66"),
        ("390.01", items(L1=1), "never raised above INR 390.00"),
        (None, items(L3=3), "never added"),
        (None, items(L2=1), "never added"),
        (None, items(L1=1) * 2, "never added"),
        ("0", None, "nothing to refund"),
        ("1.001", None, "never rounded"),
    ],
)
def test_a_request_is_never_raised(lower_to, kept, why):
    with pytest.raises(ValueError, match=why):
        lowered(grant_on(goods(), items=items(L1=1, L3=2)), lower_to, kept, "asha", NOW)


def test_a_lowered_amount_has_new_keys_and_still_uses_up_its_units():
    grant = grant_on(goods(), items=items(L1=1))
    less = lowered(grant, "100", None, "asha", NOW)
    assert less.legs[0].intent_id != grant.legs[0].intent_id
    assert grant_on(goods(), items=items(L1=1), legs=less.legs).denial == "paid_in_part"


def test_staff_need_no_window_and_no_proof_but_never_pass_what_was_captured():
    old = goods(days=400, parcels=())
    assert by_staff(old, 39_000, "returned", items=items(L1=1)).legs[0].state == State.APPROVED
    assert by_staff(old, 39_001, "returned", items=items(L1=1)).denial == "not_owed"
    assert by_staff(old, 100, items=items(L1=2)).denial == "not_left"
    assert by_staff(old, 327_001).denial == "not_owed"
    assert by_staff(old, 100, refunded=1).denial == "stale"
    disputed = [old.payments[0].model_copy(update={"disputed": True})]
    assert by_staff(old.model_copy(update={"payments": disputed}), 100).denial == "disputed"


def test_a_refund_of_some_returned_items_leaves_the_rest_owed():
    records = goods(returns=[("L1", 1, "received"), ("L2", 1, "received")])
    assert by_staff(records, 39_000, "returned", items=items(L1=1)).still_owed_minor == 180_000
    assert by_staff(records, 39_000, "returned").still_owed_minor == 0


def test_only_the_whole_of_an_unshipped_order_is_cancelled():
    def cancels(amount, **shop):
        return by_staff(goods(**shop), amount, "unshipped", can_cancel=True).cancels_order

    assert [cancels(327_000, parcels=()), cancels(100, parcels=()), cancels(327_000)] == [
        True,
        False,
        False,
    ]


def test_the_model_is_neither_offered_goodwill_nor_given_it():
    assert "goodwill" not in PROFILE.terms(None, "rules", None).model_dump_json()
    assert grant_on(goods(), "goodwill").denial == "staff_only"


def test_the_staff_cap_binds_both_in_sum_and_is_raised_only_for_verified_approvers():
    records = goods(lines={"L1": ("Sofa", 2, 900_000)}, shipping=0)
    limits = {"INR": POLICY.limits["INR"].model_copy(update={"staff_cap": "8000"})}
    raised = POLICY.model_copy(update={"limits": limits})
    assert by_staff(records, 600_000, policy=raised.for_approvers(False)).denial == "over_cap"
    paid = by_staff(
        records, 600_000, "damaged", items=items(L1=2), policy=raised.for_approvers(True)
    )
    assert not paid.denial and by_staff(records, 800_001, policy=raised).denial == "over_cap"
    rest = grant_on(records, "customer_request", legs=paid.legs, policy=raised)
    assert (total_minor(rest.legs), rest.denial) == (300_000, "over_cap")


def test_the_reconciler_takes_a_persons_word_for_a_duplicate():
    [leg] = by_staff(goods(), 5_000, "duplicate").legs
    made = Refund(**leg.request.model_dump(), refund_id="rf", status="succeeded", created_at=NOW)
    sent = leg.model_copy(update={"state": State.SUCCEEDED})
    assert over_refunded(balance(goods(refunds=[made]), [sent], None)) == 0
    assert over_refunded(
        balance(goods(refunds=[made]), [sent.model_copy(update={"asked_by": None})], None)
    )


def test_a_proof_covers_every_field():
    request = {"request_id": "r", "profile": "p", "order_id": "1", "reason": "goodwill"}
    request |= {"amount_minor": 1, "refunded_minor": 0}
    ruling = {"intent_id": "i", "payment_id": "p", "amount": "2", "lower_to": "1"}
    for one in (StaffRequest(approver="a", **request), Lowering(approver="a", **ruling)):
        names = type(one).model_fields.keys() - {"proof"}
        changed = [one.model_copy(update={n: items(L1=1) if n == "items" else "7"}) for n in names]
        assert (
            len({signed(each, "approve_less", "t").proof for each in [one, *changed]})
            == len(names) + 1
        )


@pytest.mark.parametrize(
    "text, currency, minor",
    [
        ("1.200,50", "INR", 120_050),
        ("₹1,200", "INR", 120_000),
        (" Rs. 1,00,000.5 ", "INR", 10_000_050),
        ("12,5", "EUR", 1_250),
        ("1.200", "KWD", 1_200),
        ("1,200", "JPY", 1_200),
    ],
)
def test_an_amount_is_read_as_it_is_typed(text, currency, minor):
    assert typed_amount(text, currency) == minor


@pytest.mark.parametrize("text", ["1.200", "$12", "-5", "0.001", "ten", "", "1e3", "9" * 99])
def test_an_amount_that_would_need_a_guess_is_refused(text):
    with pytest.raises(BadInput):
        typed_amount(text, "INR")


def test_an_item_is_one_unit_unless_it_says_more():
    assert [typed_item("L1"), typed_item("a=b=3")] == items(L1=1, **{"a=b": 3})
    with pytest.raises(BadInput, match="whole number"):
        typed_item("L1=-1")
