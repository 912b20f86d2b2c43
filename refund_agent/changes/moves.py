"""Every way in which a change's step, an `Effect`, can move from one state to another. Pure.

`MOVES` is the one table of moves; Postgres holds a copy, and refuses any other. Each function below
takes something that happened and returns the moves that follow from it, for the gate to write.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, Literal, NamedTuple

from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, E, Effect, State, StepEvent
from refund_agent.core.errors import BadInput, NotSent, Refused, ToolError

MAX_SENDS = 5
# Stripe may forget an idempotency key after 24 hours, and a resend would then be a new refund.
RESEND_WITHIN = timedelta(hours=12)

SENT = UNCONFIRMED | ACCEPTED | {State.FAILED}
_RESOLVABLE = UNCONFIRMED | {State.BY_HAND, State.SUCCEEDED, State.FAILED}

# For each event: the states that it can happen in, and the state that it leads to.
MOVES: dict[StepEvent, tuple[frozenset[State] | set[State], State]] = {
    StepEvent.APPROVED: ({State.AWAITING_APPROVAL}, State.APPROVED),
    StepEvent.REJECTED: ({State.AWAITING_APPROVAL}, State.REJECTED),
    StepEvent.APPROVAL_VOIDED: ({State.APPROVED}, State.AWAITING_APPROVAL),
    StepEvent.EXPIRED: (UNSENT, State.EXPIRED),
    StepEvent.CANCELLED: (UNSENT, State.CANCELLED),
    StepEvent.DENIED: ({State.APPROVED}, State.DENIED),
    StepEvent.HANDED_TO_STAFF: ({State.APPROVED}, State.BY_HAND),
    StepEvent.SENT: (UNCONFIRMED | {State.APPROVED}, State.DISPATCHED),
    StepEvent.SEND_UNCLEAR: ({State.DISPATCHED}, State.UNKNOWN),
    StepEvent.ONLY_SEND_REFUSED: (UNCONFIRMED, State.FAILED),
    StepEvent.ONLY_SEND_NOT_MADE: (UNCONFIRMED, State.APPROVED),
    StepEvent.ONE_SEND_NOT_MADE: (UNCONFIRMED, State.UNKNOWN),
    StepEvent.GAVE_UP: (UNCONFIRMED, State.UNKNOWN),
    # The gateway overrules what a person resolved, and a bank can return a refund weeks later.
    StepEvent.SHOWN_PROCESSING: (SENT - {State.SUCCEEDED}, State.PROCESSING),
    StepEvent.SHOWN_SUCCEEDED: (SENT, State.SUCCEEDED),
    StepEvent.SHOWN_FAILED: (SENT, State.FAILED),
    StepEvent.RESOLVED_MADE: (_RESOLVABLE - {State.SUCCEEDED}, State.SUCCEEDED),
    StepEvent.RESOLVED_NOT_MADE: (_RESOLVABLE - {State.FAILED}, State.FAILED),
    StepEvent.NOT_LISTED: ({State.SUCCEEDED}, State.UNKNOWN),
}
NEXT_STATES = {
    state: {to for allowed, to in MOVES.values() if state in allowed and to != state}
    for state in State
}

CaseKind = Literal["unpaid", "by_hand", "unknown", "failed", "failed_late", "contradicted"]


class Move(NamedTuple, Generic[E]):
    event: StepEvent
    before: E
    after: E
    case: CaseKind | None = None

    @property
    def settles_its_case(self) -> bool:
        """Whether a case that says "unknown" or "not paid" has stopped being true."""
        had_one = self.before.gave_up or self.before.state == State.FAILED
        return had_one and self.after.state != self.before.state


@dataclass(frozen=True)
class Conditions:
    """What the ledger knows, just before a send."""

    now: datetime
    run_is_ending: bool = False
    paused: bool = False
    unread_message: bool = False
    revoked: frozenset[str] = frozenset()  # the effects whose approver has been revoked since


@dataclass(frozen=True)
class Hold:
    """Nothing can be sent now, and nothing is lost."""

    # "run" gives the next move back to the run: to end, or to read a message.
    waits_for: Literal["pause", "gateway", "worker", "run"]
    why: str
    seconds: float | None = None  # at least this long
    brief: bool = False  # and no longer


def move(
    effect: E, event: StepEvent, detail: str, case: CaseKind | None = None, **facts: object
) -> Move[E]:
    allowed, state = MOVES[event]
    if effect.state not in allowed:
        raise RuntimeError(f"{effect.key} is {effect.state}, so it cannot be {event}")
    return Move(
        event, effect, effect.model_copy(update=facts | {"state": state, "detail": detail}), case
    )


def on_ruling(
    waiting: list[E], approved: bool, by: str, now: datetime, why: str = ""
) -> list[Move[E]]:
    """One ruling covers every effect that waits. Given at the last second, it keeps its time."""
    event = StepEvent.APPROVED if approved else StepEvent.REJECTED
    facts = {"approver": by, "decided_at": now, "expires_at": now + waiting[0].approval_lasts}
    return [
        move(effect, event, why or f"An approver {event} it.", None, **facts) for effect in waiting
    ]


def on_timer(waiting: list[E], now: datetime) -> list[Move[E]]:
    late = waiting if waiting and now >= waiting[0].expires_at else []
    return [move(effect, StepEvent.EXPIRED, "Nobody decided on it in time.") for effect in late]


def lapsed(to_send: list[E], conditions: Conditions) -> list[Move[E]]:
    """Stop the effects whose authority to be sent has run out."""
    moves, now = [], conditions.now
    for effect in to_send:
        if now >= effect.expires_at:
            moves += halt(
                [effect], StepEvent.EXPIRED, "Its approval expired before it could be sent."
            )
        elif effect.key in conditions.revoked:
            moves += ask_again(
                [effect], f"{effect.approver} approved it, and was then revoked.", now
            )
        elif effect.sends >= MAX_SENDS or now - (effect.first_sent_at or now) > RESEND_WITHIN:
            moves.append(give_up(effect, "It may not be sent again."))
    return moves


def hold_on(to_send: Sequence[Effect], conditions: Conditions) -> Hold | None:
    """Why the first of these may not be sent now."""
    if not to_send:
        return None
    if conditions.run_is_ending:
        return Hold("run", "The run is ending, so no new send begins.")
    if conditions.unread_message and not to_send[0].sends:
        return Hold("run", "The customer has written again, and nobody has read it.")
    if conditions.paused:
        return Hold(
            "pause",
            "Refunds are paused, and so are actions. `refund-agent resume` lets this one go.",
        )
    return None


def hold_for_earlier_send(effect: Effect, then: Effect, timed_out_by: datetime) -> Hold | None:
    """A look proves nothing about a send that was, or may have been, on its way during it.

    `then` is the same effect, as it stood before the look.
    """
    if effect.last_sent_at != then.last_sent_at:
        return Hold("gateway", "Another attempt has sent it since this one looked.")
    if (
        then.state == State.DISPATCHED
        and effect.last_sent_at
        and effect.last_sent_at > timed_out_by
    ):
        seconds = min((effect.last_sent_at - timed_out_by).total_seconds(), 2)
        return Hold("gateway", "An earlier send may still be on its way.", seconds, brief=True)
    return None


def sent(effect: E, now: datetime) -> Move[E]:
    first = effect.first_sent_at or now
    return move(
        effect,
        StepEvent.SENT,
        "Sent.",
        sends=effect.sends + 1,
        first_sent_at=first,
        last_sent_at=now,
    )


def on_failure(effect: E, answer: Refused | ToolError, sent_at: datetime | None) -> list[Move[E]]:
    """The send made at `sent_at` was refused, certainly not made, or is unclear."""
    if effect.state not in UNCONFIRMED:
        return []
    # Neither a refusal nor a throttled resend says anything of the sends before it.
    only_send = effect.sends == 1
    if isinstance(answer, NotSent) and only_send:
        unsent = {"sends": 0, "first_sent_at": None, "gave_up": False}
        return [
            move(effect, StepEvent.ONLY_SEND_NOT_MADE, f"It was not made. {answer}", None, **unsent)
        ]
    if isinstance(answer, Refused) and only_send:
        return [move(effect, StepEvent.ONLY_SEND_REFUSED, f"It was refused: {answer}", "failed")]
    if sent_at != effect.last_sent_at:
        return []  # a later send has begun, and its own answer will say more
    if isinstance(answer, NotSent):
        return [move(effect, StepEvent.ONE_SEND_NOT_MADE, str(answer), sends=effect.sends - 1)]
    if isinstance(answer, Refused):
        return [give_up(effect, f"A resend was refused: {answer}")]
    return (
        [move(effect, StepEvent.SEND_UNCLEAR, str(answer))]
        if effect.state == State.DISPATCHED
        else []
    )


def resolved(effect: E, made: bool, by: str, *, confirmed: bool) -> Move[E]:
    """A person records the outcome. They cannot overrule what the other side has `confirmed`."""
    event = StepEvent.RESOLVED_MADE if made else StepEvent.RESOLVED_NOT_MADE
    is_open = effect.state in UNCONFIRMED or effect.state == State.BY_HAND
    on_a_persons_word = effect.resolved_by and not confirmed
    if not (is_open or on_a_persons_word) or effect.state not in MOVES[event][0]:
        raise BadInput(
            f"{effect.key} is {effect.state}. Only what has an unknown outcome, or a refund to be "
            "paid by hand, can be resolved."
        )
    detail = f"Resolved by {by} as {'made' if made else 'not made'}."
    facts = {"resolved_by": by, "times_resolved": effect.times_resolved + 1}
    return move(effect, event, detail, None if made else "failed", **facts)


def on_run_ended(effects: list[E], why: str) -> list[Move[E]]:
    """Release what was never sent. What was sent, with no answer, stays reserved for a person."""
    moves = []
    for effect in effects:
        if effect.state == State.AWAITING_APPROVAL:
            moves.append(move(effect, StepEvent.CANCELLED, why))
        elif effect.state == State.APPROVED:
            moves.append(move(effect, StepEvent.CANCELLED, why, "unpaid"))
        elif effect.state in UNCONFIRMED:
            detail = effect.detail if effect.state == State.UNKNOWN else "No reply was recorded."
            moves.append(move(effect, StepEvent.GAVE_UP, detail, "unknown", gave_up=True))
    return moves


def halt(effects: list[E], if_unsent: StepEvent, why: str) -> list[Move[E]]:
    """Release each approved one. One that was sent stays reserved, as it may have landed."""
    return [
        give_up(effect, why) if effect.sends else move(effect, if_unsent, why, "unpaid")
        for effect in effects
    ]


def ask_again(effects: list[E], why: str, now: datetime) -> list[Move[E]]:
    """Put each approved effect before a person. An effect that was sent is not sent again.

    If a person had approved it, a new round begins, in which their signal no longer counts.
    """
    unapproved = {"needs_approval": True, "verdict": why, "approver": None, "decided_at": None}
    return [
        give_up(effect, why)
        if effect.sends
        else move(
            effect,
            StepEvent.APPROVAL_VOIDED,
            why,
            None,
            expires_at=now + effect.approval_lasts,
            round=effect.round + 1 if effect.approver else effect.round,
            **unapproved,
        )
        for effect in effects
    ]


def give_up(effect: E, why: str) -> Move[E]:
    return move(effect, StepEvent.GAVE_UP, why, gave_up=True)
