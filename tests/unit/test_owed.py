"""What an order is still owed, after refunds that its books did not count."""

import pytest

from refund_agent.books.owed import DecidedRefund, still_owed
from refund_agent.core.effects import State
from refund_agent.core.grants import Grant
from tests.support.money import leg

BOOKS = {"duplicate": 1000, "cancelled": 0, "lost": 500}


def decided(amount, state, reason="duplicate", call_id="call_1"):
    return DecidedRefund(call_id, reason, amount, state)


def totals(owed, earlier=(), later=None):
    """What the customer is told, and what goes to staff. `later` is the latest grant's leg."""
    refunds = [*earlier, *([DecidedRefund.of(later)] if later and not later.denial else [])]
    answer = still_owed(owed, refunds, Grant.of([later]) if later else None)
    return answer.to_tell_minor, answer.to_hand_over_minor


@pytest.mark.parametrize(
    ("state", "left"),
    [
        (State.AWAITING_APPROVAL, 500),
        (State.UNKNOWN, 500),
        (State.SUCCEEDED, 500),
        (State.REJECTED, 500),
        (State.DRAFT, 1500),
        (State.FAILED, 1500),
        (State.EXPIRED, 1500),
    ],
)
def test_only_reserved_money_or_a_persons_rejection_settles_a_debt(state, left):
    assert totals(BOOKS, [decided(1000, state)]) == (left, left)


def test_rejecting_one_reasons_refund_excuses_no_other_debt():
    assert totals(BOOKS, [decided(4000, State.REJECTED)]) == (500, 500)


@pytest.mark.parametrize(("state", "left"), [(State.PROCESSING, 600), (State.REJECTED, 900)])
def test_a_paid_request_comes_off_a_cancelled_order_and_a_rejected_one_does_not(state, left):
    assert totals({"cancelled": 900}, [decided(300, state, "customer_request")]) == (left, left)


def test_what_a_customer_could_ask_for_is_counted_down_and_is_not_called_owed():
    paid = decided(300, State.PROCESSING, "customer_request")
    owed = still_owed({"customer_request": 900}, [paid])
    assert (owed.by_reason_minor, owed.to_tell_minor) == ({"customer_request": 600}, 0)


def test_a_failed_leg_is_told_as_owed_and_goes_to_staff_only_as_its_own_issue():
    assert totals(BOOKS, later=leg(state=State.FAILED, still_owed_minor=500)) == (1500, 500)


@pytest.mark.parametrize(("by_the_gate", "expected"), [(0, (0, 0)), (800, (500, 800))])
def test_when_readings_disagree_the_customer_hears_the_least_and_staff_the_latest(
    by_the_gate, expected
):
    assert totals(BOOKS, later=leg(still_owed_minor=by_the_gate)) == expected


def denied(still_owed_minor):
    """After a rejection, policy denies the run any other refund on that order."""
    return leg(state=State.DENIED, denial="already_rejected", still_owed_minor=still_owed_minor)


def test_lowering_a_refund_excuses_only_the_part_that_was_dropped():
    lowered = [decided(1000, State.REJECTED), decided(600, State.PROCESSING)]
    assert totals(BOOKS, lowered, denied(400 + 500)) == (500, 500)


def test_a_rejected_refund_is_not_told_as_owed_when_the_books_were_never_read():
    assert totals(None, [decided(1000, State.REJECTED)], denied(1000)) == (0, 0)
