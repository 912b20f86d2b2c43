"""What an order is still owed, once refunds have been decided since its books were read.

`balance` says what an order is owed at one moment. Everything that needs the figure for a later
moment calls `still_owed`: the gate, a reply's facts, a run's closing and the rule-based decider.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from refund_agent.core.effects import HOLDS_MONEY, State
from refund_agent.core.grants import PROVED_REASONS, Grant, Leg
from refund_agent.core.shop import Reason


class DecidedRefund(NamedTuple):
    """A leg that the books did not count when they were read."""

    call_id: str
    reason: Reason
    amount_minor: int
    state: State

    @classmethod
    def of(cls, leg: Leg) -> Self:
        return cls(leg.call_id, leg.reason, leg.amount_minor, leg.state)

    @property
    def settles_a_debt(self) -> bool:
        """Either the money is reserved or paid, or a person decided that it is not owed."""
        was_refused = self.state == State.REJECTED and self.reason in PROVED_REASONS
        return was_refused or self.state in HOLDS_MONEY


@dataclass(frozen=True)
class StillOwed:
    """The two totals differ when a later reading disagrees with the books, or a refund failed."""

    by_reason_minor: dict[Reason, int]  # empty if the books were never read
    # The least that any reading proves, so that the customer is never promised too much.
    to_tell_minor: int
    # What the latest reading proves, so that nothing owed is dropped. It leaves out the latest
    # grant's own amount: a leg that was not paid goes to staff as an issue of its own.
    to_hand_over_minor: int


def still_owed(
    owed_minor: Mapping[Reason, int] | None,
    refunds: Sequence[DecidedRefund],
    later_grant: Grant | None = None,
) -> StillOwed:
    """`owed_minor` is what the books showed for each reason, or None if they were not read.

    The gate reads the books afresh for each grant, but stores only one total: what is owed once
    that grant is paid in full. `later_grant` is the latest grant, if it is newer than `owed_minor`.
    """
    by_reason = _less(owed_minor or {}, refunds)
    by_the_books = _proved_total(by_reason)
    if not later_grant:
        return StillOwed(by_reason, by_the_books, by_the_books)

    of_grant = [refund for refund in refunds if refund.call_id == later_grant.call_id]
    earlier = [refund for refund in refunds if refund.call_id != later_grant.call_id]
    # The gate's total knows nothing of rejections, so the earlier ones are taken off it here.
    rejected = [one for one in earlier if one.settles_a_debt and one.state == State.REJECTED]
    if owed_minor is None:
        excused = sum(refund.amount_minor for refund in rejected)
        by_the_gate = max(0, later_grant.still_owed_minor - excused)
        return StillOwed(by_reason, by_the_gate, by_the_gate)

    # A rejection excuses only what its reason is still owed. A refund that an approver lowered is
    # rejected in full, and then paid in part.
    once_paid = _less(owed_minor, [refund for refund in refunds if refund.state in HOLDS_MONEY])
    excused = _proved_total(once_paid) - _proved_total(_less(once_paid, rejected))
    by_the_gate = max(0, later_grant.still_owed_minor - excused)
    unpaid = sum(refund.amount_minor for refund in of_grant if not refund.settles_a_debt)
    return StillOwed(by_reason, min(by_the_books, by_the_gate + unpaid), by_the_gate)


def _less(owed_minor: Mapping[Reason, int], refunds: Iterable[DecidedRefund]) -> dict[Reason, int]:
    """A refund comes off its own reason alone, so that rejecting it excuses no other debt."""
    left = dict(owed_minor)
    for refund in refunds:
        if not refund.settles_a_debt:
            continue
        reasons: set[Reason] = {refund.reason}
        if refund.reason not in PROVED_REASONS:
            reasons.add("cancelled")  # a cancelled order is owed whatever is left of its price
        for reason in reasons & left.keys():
            left[reason] = max(0, left[reason] - refund.amount_minor)
    return left


def _proved_total(owed_minor: Mapping[Reason, int]) -> int:
    return sum(owed_minor.get(reason, 0) for reason in PROVED_REASONS)
