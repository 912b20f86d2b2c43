"""Every way in which a leg can change, and what each change leaves behind. Pure.

`MOVES` is the one table of moves; Postgres holds a copy, and refuses any other. Each function below
takes something that happened and returns the moves that follow from it, for `gate` to write.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from refund_agent.core.errors import BadInput, NotSent, RefundRefused, ToolError
from refund_agent.core.money import spoken
from refund_agent.core.shop import Refund
from refund_agent.money.model import (
    ACCEPTED,
    UNCONFIRMED,
    UNSENT,
    Event,
    Grant,
    Leg,
    State,
    describe,
    total_minor,
)
from refund_agent.money.policy import Verdict

MAX_SENDS = 5
# Stripe may forget an idempotency key after 24 hours, and a resend would then be a new refund.
RESEND_WITHIN = timedelta(hours=12)

_SENT = UNCONFIRMED | ACCEPTED | {State.FAILED}
_RESOLVABLE = UNCONFIRMED | {State.BY_HAND, State.SUCCEEDED, State.FAILED}

# For each event: the states that it can happen in, and the state that it leads to.
MOVES: dict[Event, tuple[frozenset[State] | set[State], State]] = {
    Event.APPROVED: ({State.AWAITING_APPROVAL}, State.APPROVED),
    Event.REJECTED: ({State.AWAITING_APPROVAL}, State.REJECTED),
    Event.APPROVAL_VOIDED: ({State.APPROVED}, State.AWAITING_APPROVAL),
    Event.EXPIRED: (UNSENT, State.EXPIRED),
    Event.CANCELLED: (UNSENT, State.CANCELLED),
    Event.DENIED: ({State.APPROVED}, State.DENIED),
    Event.HANDED_TO_STAFF: ({State.APPROVED}, State.BY_HAND),
    Event.SENT: (UNCONFIRMED | {State.APPROVED}, State.DISPATCHED),
    Event.SEND_UNCLEAR: ({State.DISPATCHED}, State.UNKNOWN),
    Event.ONLY_SEND_REFUSED: (UNCONFIRMED, State.FAILED),
    Event.ONLY_SEND_NOT_MADE: (UNCONFIRMED, State.APPROVED),
    Event.ONE_SEND_NOT_MADE: (UNCONFIRMED, State.UNKNOWN),
    Event.GAVE_UP: (UNCONFIRMED, State.UNKNOWN),
    # The gateway's word overrules a person's, and a bank can return a refund weeks later.
    Event.SHOWN_PROCESSING: (_SENT - {State.SUCCEEDED}, State.PROCESSING),
    Event.SHOWN_SUCCEEDED: (_SENT, State.SUCCEEDED),
    Event.SHOWN_FAILED: (_SENT, State.FAILED),
    Event.RESOLVED_MADE: (_RESOLVABLE - {State.SUCCEEDED}, State.SUCCEEDED),
    Event.RESOLVED_NOT_MADE: (_RESOLVABLE - {State.FAILED}, State.FAILED),
    Event.NOT_LISTED: ({State.SUCCEEDED}, State.UNKNOWN),
}
NEXT_STATES = {
    state: {to for allowed, to in MOVES.values() if state in allowed and to != state}
    for state in State
}

CaseKind = Literal["unpaid", "by_hand", "unknown", "failed", "failed_late", "contradicted"]
# Each of the four outcomes of a send: accepted, refused, certainly not made, and unclear.
Answer = Refund | RefundRefused | NotSent | ToolError


class Move(NamedTuple):
    event: Event
    before: Leg
    after: Leg
    case: CaseKind | None = None

    @property
    def audited_as(self) -> str:
        if self.event == Event.SENT and self.before.sends:
            return "refund_resent"
        if self.after.state != self.before.state:
            return f"refund_{self.after.state}"
        return "refund_verified" if self.after.refund_id else "refund_not_resent"

    @property
    def settles_its_case(self) -> bool:
        """Whether a case that says "unknown" or "not paid" has stopped being true."""
        had_one = self.before.gave_up or self.before.state == State.FAILED
        return had_one and self.after.state != self.before.state


class NewCase(NamedTuple):
    kind: CaseKind
    subject: str
    detail: str


@dataclass(frozen=True)
class Conditions:
    """What the ledger knows, just before a send."""

    now: datetime
    run_is_ending: bool = False
    paused: bool = False
    unread_message: bool = False
    revoked: frozenset[str] = frozenset()  # the legs whose approver has been revoked since


@dataclass(frozen=True)
class Hold:
    """Nothing can be sent now, and nothing is lost."""

    # "run" gives the next move back to the run: to end, or to read a message.
    waits_for: Literal["pause", "gateway", "worker", "run"]
    why: str
    seconds: float | None = None  # at least this long
    brief: bool = False  # and no longer


def move(
    leg: Leg, event: Event, detail: str, case: CaseKind | None = None, **facts: object
) -> Move:
    allowed, state = MOVES[event]
    if leg.state not in allowed:
        raise RuntimeError(f"{leg.intent_id} is {leg.state}, so it cannot be {event}")
    return Move(event, leg, leg.model_copy(update=facts | {"state": state, "detail": detail}), case)


def cases_for(moves: list[Move]) -> list[NewCase]:
    """One for each leg that needs a person, but one for all of a grant that goes unpaid."""
    cases = [
        NewCase(one.case, one.after.intent_id, _case_detail(one))
        for one in moves
        if one.case and one.case != "unpaid"
    ]
    if unpaid := [one.after for one in moves if one.case == "unpaid"]:
        leg = unpaid[0]
        amount = spoken(total_minor(unpaid), leg.currency)
        detail = f"An approved refund of {amount} on order {leg.order_id} was not paid."
        cases.append(NewCase("unpaid", leg.grant_id, f"{detail} {leg.detail}"))
    return cases


def on_ruling(grant: Grant, approved: bool, by: str, now: datetime) -> list[Move]:
    """One ruling covers every leg that waits. Given at the last second, it still has its time."""
    event = Event.APPROVED if approved else Event.REJECTED
    facts = {"approver": by, "decided_at": now, "expires_at": now + grant.approval_lasts}
    return [move(leg, event, f"An approver {event} it.", None, **facts) for leg in grant.waiting]


def on_timer(grant: Grant, now: datetime) -> list[Move]:
    late = grant.waiting if grant.waiting and now >= grant.waiting[0].expires_at else []
    return [move(leg, Event.EXPIRED, "Nobody decided on it in time.") for leg in late]


def lapsed(grant: Grant, conditions: Conditions) -> list[Move]:
    """Stop the legs whose authority to be sent has run out."""
    moves, now = [], conditions.now
    for leg in grant.to_pay:
        if now >= leg.expires_at:
            moves += halt([leg], Event.EXPIRED, "Its approval expired before it could be sent.")
        elif leg.intent_id in conditions.revoked:
            moves += ask_again([leg], f"{leg.approver} approved it, and was then revoked.", now)
        elif leg.sends >= MAX_SENDS or now - (leg.first_sent_at or now) > RESEND_WITHIN:
            moves.append(_give_up(leg, "It may not be sent again."))
    return moves


def hold_on(grant: Grant, conditions: Conditions) -> Hold | None:
    """Why the grant's next leg may not be sent now."""
    if not grant.to_pay:
        return None
    if conditions.run_is_ending:
        return Hold("run", "The run is ending, so no new send begins.")
    if conditions.unread_message and not grant.to_pay[0].sends:
        return Hold("run", "The customer has written again, and nobody has read it.")
    if conditions.paused:
        return Hold("pause", "Refunds are paused. `refund-agent resume` lets this one go.")
    return None


def hold_for_earlier_send(leg: Leg, before_look: Grant, timed_out_by: datetime) -> Hold | None:
    """A look proves nothing about a send that was, or may have been, on its way during it."""
    then = next(one for one in before_look.legs if one.intent_id == leg.intent_id)
    if leg.last_sent_at != then.last_sent_at:
        return Hold("gateway", "Another attempt has sent it since this one looked.")
    if then.state == State.DISPATCHED and leg.last_sent_at and leg.last_sent_at > timed_out_by:
        seconds = min((leg.last_sent_at - timed_out_by).total_seconds(), 2)
        return Hold("gateway", "An earlier send may still be on its way.", seconds, brief=True)
    return None


def on_verdicts(legs: list[Leg], verdicts: list[Verdict], now: datetime) -> list[Move]:
    """Every policy must still pass, on all that is left to pay: an amount is never trimmed."""
    for verdict in verdicts:
        if verdict.denial:
            return halt(legs, Event.DENIED, f"It no longer passes policy. {verdict.why}")
    for verdict in verdicts:
        if verdict.needs_approval:
            to_ask = [leg for leg in legs if verdict.has_new_doubt or not leg.approver]
            return ask_again(to_ask, verdict.why, now)
    return []


def on_clearance(leg: Leg, now: datetime) -> Move:
    if leg.tender != "card":
        return move(leg, Event.HANDED_TO_STAFF, "The gateway cannot pay it.", "by_hand")
    first = leg.first_sent_at or now
    return move(
        leg, Event.SENT, "Sent.", sends=leg.sends + 1, first_sent_at=first, last_sent_at=now
    )


def on_answer(leg: Leg, answer: Answer, sent_at: datetime | None) -> list[Move]:
    """What the gateway said to the send made at `sent_at`. It may come very late."""
    if isinstance(answer, Refund):
        return [] if leg.refund_id else on_sighting(leg, answer, read_at=None)
    if leg.state not in UNCONFIRMED:
        return []
    # Neither a refusal nor a throttled resend says anything of the sends before it.
    only_send = leg.sends == 1
    if isinstance(answer, NotSent) and only_send:
        unsent = {"sends": 0, "first_sent_at": None, "gave_up": False}
        return [move(leg, Event.ONLY_SEND_NOT_MADE, f"It was not made. {answer}", None, **unsent)]
    if isinstance(answer, RefundRefused) and only_send:
        return [move(leg, Event.ONLY_SEND_REFUSED, f"The gateway refused it: {answer}", "failed")]
    if sent_at != leg.last_sent_at:
        return []  # a later send has begun, and its own answer will say more
    if isinstance(answer, NotSent):
        return [move(leg, Event.ONE_SEND_NOT_MADE, str(answer), sends=leg.sends - 1)]
    if isinstance(answer, RefundRefused):
        return [_give_up(leg, f"The gateway refused a resend: {answer}")]
    return [move(leg, Event.SEND_UNCLEAR, str(answer))] if leg.state == State.DISPATCHED else []


def on_sighting(leg: Leg, refund: Refund, read_at: datetime | None) -> list[Move]:
    """The gateway has this refund for the leg: in a send's reply, or in a read at `read_at`."""
    if leg.state in UNSENT:
        found = _found_unsent(leg, refund)
        return found + on_sighting(found[-1].after, refund, read_at)
    if leg.state not in _SENT or leg.refund_id not in (None, refund.refund_id):
        return []
    event = _shown_as(leg, refund)
    verified_at = leg.verified_at or read_at
    state = MOVES[event][1]
    if (state, refund.refund_id, verified_at) == (leg.state, leg.refund_id, leg.verified_at):
        return []
    case: CaseKind | None = None
    if state != leg.state and (
        leg.state == State.FAILED or (leg.resolved_by and not refund.counts)
    ):
        case = "contradicted"
    elif state != leg.state and state == State.FAILED:
        case = "failed_late" if leg.state in ACCEPTED else "failed"
    detail = f"The gateway shows it as {refund.status}."
    return [move(leg, event, detail, case, refund_id=refund.refund_id, verified_at=verified_at)]


def on_not_listed(leg: Leg) -> list[Move]:
    """A read of the gateway did not show the leg. That releases nothing: a stalled send may still
    land. But a person who said that it was made is asked to look once more."""
    on_their_word = leg.state == State.SUCCEEDED and leg.sends and not leg.refund_id
    if not on_their_word or leg.times_resolved > 1:
        return []
    detail = f"{leg.resolved_by} resolved it as made, but the gateway does not list it."
    return [move(leg, Event.NOT_LISTED, detail, "unknown", gave_up=True)]


def on_resolve(leg: Leg, made: bool, by: str) -> Move:
    """A person settles what the gateway cannot, or corrects what a person said before."""
    event = Event.RESOLVED_MADE if made else Event.RESOLVED_NOT_MADE
    is_open = leg.state in UNCONFIRMED or leg.state == State.BY_HAND
    on_a_persons_word = leg.resolved_by and not leg.refund_id
    if not (is_open or on_a_persons_word) or leg.state not in MOVES[event][0]:
        raise BadInput(
            f"{leg.intent_id} is {leg.state}. Only a refund with an unknown outcome, or one to be "
            "paid by hand, can be resolved."
        )
    detail = f"Resolved by {by} as {'made' if made else 'not made'}."
    facts = {"resolved_by": by, "times_resolved": leg.times_resolved + 1}
    return move(leg, event, detail, None if made else "failed", **facts)


def on_run_ended(legs: list[Leg], why: str) -> list[Move]:
    """Release what was never sent. What was sent, with no answer, stays reserved for a person."""
    moves = []
    for leg in legs:
        if leg.state == State.AWAITING_APPROVAL:
            moves.append(move(leg, Event.CANCELLED, why))
        elif leg.state == State.APPROVED:
            moves.append(move(leg, Event.CANCELLED, why, "unpaid"))
        elif leg.state in UNCONFIRMED:
            detail = leg.detail if leg.state == State.UNKNOWN else "No reply was recorded."
            moves.append(move(leg, Event.GAVE_UP, detail, "unknown", gave_up=True))
    return moves


def halt(legs: list[Leg], if_unsent: Event, why: str) -> list[Move]:
    """Release each approved leg. One that was sent stays reserved, as it may have landed."""
    return [
        _give_up(leg, why) if leg.sends else move(leg, if_unsent, why, "unpaid") for leg in legs
    ]


def ask_again(legs: list[Leg], why: str, now: datetime) -> list[Move]:
    """Put each approved leg before a person. One that was sent is not sent again."""
    unapproved = {"needs_approval": True, "verdict": why, "approver": None, "decided_at": None}
    return [
        _give_up(leg, why)
        if leg.sends
        else move(
            leg, Event.APPROVAL_VOIDED, why, None, expires_at=now + leg.approval_lasts, **unapproved
        )
        for leg in legs
    ]


def _give_up(leg: Leg, why: str) -> Move:
    return move(leg, Event.GAVE_UP, why, gave_up=True)


def _shown_as(leg: Leg, refund: Refund) -> Event:
    if not refund.counts or (leg.state == State.FAILED and leg.refund_id):
        return Event.SHOWN_FAILED  # failed at the gateway is final
    if refund.status == "succeeded" or leg.state == State.SUCCEEDED:
        return Event.SHOWN_SUCCEEDED  # a list that lags takes nothing back
    return Event.SHOWN_PROCESSING


def _found_unsent(leg: Leg, refund: Refund) -> list[Move]:
    """The ledger was restored from a backup that is older than the send."""
    moves, found = [], "Found at the gateway."
    if leg.state == State.AWAITING_APPROVAL:
        moves.append(move(leg, Event.APPROVED, found, approver="(lost in a restore)"))
        leg = moves[0].after
    return [*moves, move(leg, Event.SENT, found, sends=1, first_sent_at=refund.created_at)]


def _case_detail(one: Move) -> str:
    leg, was = one.after, one.before
    match one.case:
        case "by_hand":
            return f"{describe(leg)} Pay it, then resolve {leg.intent_id}. It stays reserved."
        case "unknown":
            return f"{describe(leg)} {leg.detail} Its amount stays reserved until it is resolved."
        case "contradicted":
            by = was.resolved_by or "The ledger"
            return f"{by} had it as {was.state}, but the gateway says otherwise. {describe(leg)}"
        case _:
            return f"{describe(leg)} {leg.detail} The customer has not been paid."
