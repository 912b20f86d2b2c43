"""The moves of a leg that only a refund has, and the cases that follow. Pure.

Those that it shares with an action are in `changes.moves`.
"""

from datetime import datetime

from refund_agent.books.granting import Verdict
from refund_agent.changes.kind import NewCase
from refund_agent.changes.moves import (
    MOVES,
    SENT,
    CaseKind,
    Move,
    ask_again,
    halt,
    move,
    resolved,
    sent,
)
from refund_agent.core.effects import ACCEPTED, UNSENT, State, StepEvent
from refund_agent.core.grants import Grant, Leg, describe, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.shop import Refund
from refund_agent.ledger.cases import About

LOST_NAME = "(lost in a restore)"  # stands for a person whose name the ledger no longer has


def audited_as(one: Move[Leg]) -> str:
    if one.event == StepEvent.SENT and one.before.sends:
        return "refund_resent"
    if one.after.state != one.before.state:
        return f"refund_{one.after.state}"
    return "refund_verified" if one.after.refund_id else "refund_not_resent"


def cases_for(moves: list[Move[Leg]]) -> list[NewCase]:
    """One for each leg that needs a person, but one for all of a grant that goes unpaid."""
    cases = [
        NewCase(one.case, one.after.intent_id, _case_detail(one), _about([one.after]))
        for one in moves
        if one.case and one.case != "unpaid"
    ]
    if unpaid := [one.after for one in moves if one.case == "unpaid"]:
        leg = unpaid[0]
        amount = format_money(total_minor(unpaid), leg.currency)
        detail = f"An approved refund of {amount} on order {leg.order_id} was not paid."
        detail += f" It was for this edit: {leg.edit_summary}" if leg.edit_summary else ""
        cases.append(NewCase("unpaid", leg.grant_id, f"{detail} {leg.detail}", _about(unpaid)))
    return cases


def on_verdicts(legs: list[Leg], verdicts: list[Verdict], now: datetime) -> list[Move[Leg]]:
    """Every policy must still pass, on all that is left to pay: an amount is never trimmed."""
    for verdict in verdicts:
        if verdict.denial:
            return halt(legs, StepEvent.DENIED, f"It no longer passes policy. {verdict.why}")
    for verdict in verdicts:
        if verdict.needs_approval:
            to_ask = [leg for leg in legs if verdict.has_new_doubt or not leg.approver]
            return ask_again(to_ask, verdict.why, now)
    return []


def on_clearance(leg: Leg, now: datetime) -> Move[Leg]:
    if leg.tender != "card":
        return move(leg, StepEvent.HANDED_TO_STAFF, "The gateway cannot pay it.", "by_hand")
    return sent(leg, now)


def on_accepted(leg: Leg, refund: Refund) -> list[Move[Leg]]:
    """The gateway accepted a send. Its answer may come very late, after a read found the refund."""
    return [] if leg.refund_id else on_refund_seen(leg, refund, read_at=None)


def on_refund_seen(leg: Leg, refund: Refund, read_at: datetime | None) -> list[Move[Leg]]:
    """The gateway has this refund for the leg: in a send's reply, or in a read at `read_at`."""
    if leg.state in UNSENT:
        found = _found_unsent(leg, refund)
        return found + on_refund_seen(found[-1].after, refund, read_at)
    if leg.state not in SENT or leg.refund_id not in (None, refund.refund_id):
        return []
    event = _shown_as(leg, refund)
    verified_at = leg.verified_at or read_at
    state = MOVES[event][1]
    shown = {
        "refund_id": refund.refund_id,
        "verified_at": verified_at,
        "awaits_customer": refund.awaits_customer,
    }
    if state == leg.state and all(getattr(leg, name) == value for name, value in shown.items()):
        return []
    case: CaseKind | None = None
    if state != leg.state and (
        leg.state == State.FAILED or (leg.resolved_by and not refund.counts)
    ):
        case = "contradicted"
    elif state != leg.state and state == State.FAILED:
        case = "failed_late" if leg.state in ACCEPTED else "failed"
    detail = f"The gateway shows it as {refund.status}."
    return [move(leg, event, detail, case, **shown)]


def on_not_listed(leg: Leg) -> list[Move[Leg]]:
    """A read of the gateway did not show the leg. That releases nothing: a stalled send may still
    land. But a person who said that it was made is asked to look once more."""
    on_their_word = leg.state == State.SUCCEEDED and leg.sends and not leg.refund_id
    if not on_their_word or leg.times_resolved > 1:
        return []
    detail = f"{leg.resolved_by} resolved it as made, but the gateway does not list it."
    return [move(leg, StepEvent.NOT_LISTED, detail, "unknown", gave_up=True)]


def on_resolve(leg: Leg, made: bool, by: str, reference: str | None = None) -> Move[Leg]:
    """A person settles what the gateway cannot, or corrects what a person said before."""
    one = resolved(leg, made, by, confirmed=bool(leg.refund_id))
    return one._replace(
        after=one.after.model_copy(update={"reference": reference if made else None})
    )


def before_its_sends(shown: Grant, lowered_from: Grant | None) -> Grant:
    """A grant that a restore lost whole enters the ledger as approved, like any that is sent."""
    unsent = {"state": State.APPROVED, "first_sent_at": None, "refund_id": None}
    supersedes = {"supersedes": lowered_from.grant_id if lowered_from else None}
    return Grant.of([leg.model_copy(update=unsent | supersedes) for leg in shown.legs])


def on_lost_send(leg: Leg, shown: Leg) -> list[Move[Leg]]:
    """A restore lost the send of a leg. `shown` is the leg as its run's history last had it. A send
    with no answer there stays reserved, as any other does."""
    moves, why = [], "The run's history shows it, and a restore had lost it."
    if leg.state == State.AWAITING_APPROVAL:
        approval = {"approver": shown.approver or LOST_NAME, "decided_at": shown.first_sent_at}
        moves.append(move(leg, StepEvent.APPROVED, why, None, **approval))
        leg = moves[-1].after
    if leg.state != State.APPROVED:
        return []
    assert shown.first_sent_at
    moves.append(on_clearance(leg, shown.first_sent_at))
    leg = moves[-1].after
    if leg.sends and shown.state in ACCEPTED:
        event = (
            StepEvent.SHOWN_SUCCEEDED
            if shown.state == State.SUCCEEDED
            else StepEvent.SHOWN_PROCESSING
        )
        moves.append(move(leg, event, why, refund_id=shown.refund_id))
    elif leg.sends and shown.state == State.FAILED:
        moves.append(move(leg, StepEvent.SHOWN_FAILED, why, "failed", refund_id=shown.refund_id))
    return moves


def _about(legs: list[Leg]) -> About:
    return About(legs[0].order_id, total_minor(legs), legs[0].currency)


def _shown_as(leg: Leg, refund: Refund) -> StepEvent:
    if not refund.counts or (leg.state == State.FAILED and leg.refund_id):
        return StepEvent.SHOWN_FAILED  # failed at the gateway is final
    if refund.status == "succeeded" or leg.state == State.SUCCEEDED:
        return StepEvent.SHOWN_SUCCEEDED  # a list that lags takes nothing back
    return StepEvent.SHOWN_PROCESSING


def _found_unsent(leg: Leg, refund: Refund) -> list[Move[Leg]]:
    """The ledger was restored from a backup that is older than the send."""
    moves, found = [], "Found at the gateway."
    if leg.state == State.AWAITING_APPROVAL:
        moves.append(move(leg, StepEvent.APPROVED, found, approver=LOST_NAME))
        leg = moves[0].after
    return [*moves, move(leg, StepEvent.SENT, found, sends=1, first_sent_at=refund.created_at)]


def _case_detail(one: Move[Leg]) -> str:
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
