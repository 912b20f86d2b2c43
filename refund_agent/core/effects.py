"""An effect is one step of a change, made at most once: a refund's leg, or an action.

A change's plan is the list of its steps, in the order in which they are sent.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal, TypeVar

from refund_agent.core.record import Json, Record

# How a change is kept and approved: as a grant if it pays a refund, and otherwise as actions.
FormName = Literal["money", "action"]


class State(StrEnum):
    DRAFT = "draft"
    AWAITING_APPROVAL = "awaiting_approval"
    APPROVED = "approved"
    BY_HAND = "by_hand"  # the gateway cannot pay this leg, so staff have to
    DISPATCHED = "dispatched"  # its latest send has not reported back
    UNKNOWN = "unknown"
    PROCESSING = "processing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


UNSENT = frozenset({State.AWAITING_APPROVAL, State.APPROVED})
UNCONFIRMED = frozenset({State.DISPATCHED, State.UNKNOWN})
ACCEPTED = frozenset({State.PROCESSING, State.SUCCEEDED})
HOLDS_MONEY = UNSENT | UNCONFIRMED | ACCEPTED | {State.BY_HAND}


class StepEvent(StrEnum):
    """What can happen to an effect. `moves.MOVES` says where each one leads."""

    APPROVED = "approved"
    REJECTED = "rejected"
    APPROVAL_VOIDED = "approval_voided"
    EXPIRED = "expired"
    DENIED = "denied"
    CANCELLED = "cancelled"
    HANDED_TO_STAFF = "handed_to_staff"
    SENT = "sent"
    SEND_UNCLEAR = "send_unclear"
    ONLY_SEND_REFUSED = "only_send_refused"
    ONLY_SEND_NOT_MADE = "only_send_not_made"
    ONE_SEND_NOT_MADE = "one_send_not_made"
    GAVE_UP = "gave_up"
    SHOWN_PROCESSING = "shown_processing"
    SHOWN_SUCCEEDED = "shown_succeeded"
    SHOWN_FAILED = "shown_failed"
    RESOLVED_MADE = "resolved_made"
    RESOLVED_NOT_MADE = "resolved_not_made"
    NOT_LISTED = "not_listed"


class Effect(Record):
    run_id: str
    call_id: str
    state: State
    detail: str = ""  # what last happened to it
    messages_seen: int = 0  # how many later messages its decider or approver had read

    needs_approval: bool = False
    verdict: str = ""  # policy's reasons, in words
    round: int = 1  # rises each time that an approval is voided
    approver: str | None = None
    decided_at: datetime | None = None
    approval_lasts: timedelta = timedelta(hours=72)
    expires_at: datetime

    sends: int = 0  # how many sends may have reached the other side
    first_sent_at: datetime | None = None
    last_sent_at: datetime | None = None
    gave_up: bool = False  # no more sends will be made
    resolved_by: str | None = None
    times_resolved: int = 0

    @property
    def key(self) -> str:
        """The step's id, which is also its idempotency key."""
        raise NotImplementedError

    @property
    def change_id(self) -> str:
        """The same for every step of one plan."""
        raise NotImplementedError

    @property
    def kind_name(self) -> str:
        """The name of the kind of change that carries this step out."""
        raise NotImplementedError

    @property
    def is_reserved(self) -> bool:
        """Whether its request got past the gate, so that its run has to see it through."""
        raise NotImplementedError

    def describe(self) -> str:
        """A sentence for staff."""
        raise NotImplementedError

    def for_history(self) -> Json:
        """The fields that may go into a workflow's history. Recovery reads them after a restore."""
        raise NotImplementedError

    @property
    def is_to_send(self) -> bool:
        return self.state == State.APPROVED or (self.state in UNCONFIRMED and not self.gave_up)


E = TypeVar("E", bound=Effect)


def plans_of(steps: list[E]) -> list[list[E]]:
    by_change: dict[str, list[E]] = {}
    for step in steps:
        by_change.setdefault(step.change_id, []).append(step)
    return list(by_change.values())


def waiting(plan: list[E]) -> list[E]:
    """What an approval would cover. The first step's ids stand for them all."""
    return [step for step in plan if step.state == State.AWAITING_APPROVAL]


def to_send(plan: list[E]) -> list[E]:
    return [step for step in plan if step.is_to_send]
