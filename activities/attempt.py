"""Every model or tool call goes through `attempt`: debit the budget, make the call, record it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from activities.boundary import TryAgain
from refund_agent.core.budget import Budget, Spend
from refund_agent.core.record import Json
from refund_agent.ledger import Ledger, attempts
from refund_agent.ledger.attempts import CallSlot, Outcome, Started


@dataclass(frozen=True)
class FailedAttempt:
    """An attempt that gave no result. The exception `then` is raised once `outcome` is recorded."""

    outcome: Outcome
    then: Exception


Dispatch = Callable[[Started], Awaitable[Outcome | FailedAttempt]]


async def attempt(
    ledger: Ledger,
    slot: CallSlot,
    arguments: Json,
    budget: Budget,
    debit: Spend | None,
    dispatch: Dispatch,
) -> str:
    """Make one attempt at a call, and return the call's stored result.

    If the process dies during the call, the debit stands.
    """
    async with ledger.reading() as db:
        started = await attempts.begin(db, slot, arguments, budget, debit)
    if isinstance(started, str):
        return started

    ended = await dispatch(started)

    result = await attempts.record(ledger, started, outcome_of(ended))
    if result is None:
        assert isinstance(ended, FailedAttempt)
        raise ended.then
    return result


def outcome_of(ended: Outcome | FailedAttempt) -> Outcome:
    return ended.outcome if isinstance(ended, FailedAttempt) else ended


def try_again(started: Started, why: str, after_seconds: float | None) -> TryAgain:
    """Honour `retry-after`, but wake in time to end the run at its deadline."""
    return TryAgain(why, after_seconds and min(after_seconds, max(started.run.seconds_left, 0.1)))
