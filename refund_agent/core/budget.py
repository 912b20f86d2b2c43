"""What a run may spend, and why it stops."""

from enum import StrEnum

from pydantic import Field

from refund_agent.core.record import Record, Strict


class StopReason(StrEnum):
    COMPLETED = "completed"
    REFUSED = "refused"
    ESCALATED = "escalated"
    POLICY_BLOCKED = "policy_blocked"
    BUDGET_EXHAUSTED = "budget_exhausted"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    FAILED = "failed"

    @property
    def needs_a_person(self) -> bool:
        return self not in (StopReason.COMPLETED, StopReason.REFUSED)


class Stop(Record):
    reason: StopReason
    detail: str = ""


class Stopped(Exception):
    """The run may not go on."""

    def __init__(self, reason: StopReason, detail: str) -> None:
        super().__init__(detail)
        self.stop = Stop(reason=reason, detail=detail)


class Budget(Strict):
    steps: int = Field(gt=0, le=200, strict=True)
    model_calls: int = Field(gt=0, le=1000, strict=True)
    tool_calls: int = Field(ge=0, le=1000, strict=True)
    tokens: int = Field(gt=0, le=100_000_000, strict=True)
    deadline_seconds: float = Field(gt=0, le=86_400, strict=True)
    cost_usd: float | None = Field(None, gt=0, le=10**6, exclude_if=lambda limit: limit is None)


class Spend(Record):
    steps: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    tokens: int = 0


def most_used(budget: Budget, debit: Spend) -> dict[str, int]:
    """How much of each limit a run may have used, for this debit to fit."""
    return {name: getattr(budget, name) - wanted for name, wanted in debit if wanted}


def check_budget(budget: Budget, used: Spend, debit: Spend, seconds_left: float) -> None:
    """Raise `Stopped` if the deadline has passed, or this debit would exceed the budget."""
    if seconds_left <= 0:
        limit = f"{budget.deadline_seconds:g} s"
        raise Stopped(StopReason.TIMED_OUT, f"The run's deadline of {limit} passed.")
    for name, most in most_used(budget, debit).items():
        if getattr(used, name) > most:
            limit = f"{getattr(budget, name):,} {name.replace('_', ' ')}"
            raise Stopped(StopReason.BUDGET_EXHAUSTED, f"The run reached its limit of {limit}.")


def retry_delay(attempt: int, tries_left: int, seconds_left: float) -> float:
    """Seconds until the next try.

    Early retries are quick and later ones are spread over the time left, so that an outage does not
    use up the budget early.
    """
    if tries_left <= 0:
        return 0
    doubling = min(0.25 * 2.0 ** min(attempt - 1, 20), seconds_left / (tries_left + 1))
    return max(doubling, seconds_left / 2.0 ** min(tries_left, 20))
