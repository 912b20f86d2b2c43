"""The only writer of actions: request, rule, clear, record and resolve.

Each function is one step of a transaction that its caller holds, under a lock on the run's row.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from refund_agent.changes import moves, sending
from refund_agent.changes.moves import Hold, Move
from refund_agent.changes.sending import Review, Send
from refund_agent.core.actions import Action, Done, action_id_of, digest_of
from refund_agent.core.approvals import (
    ActionRuling,
    Approver,
    Signal,
    approves,
    objection_to_person,
    objection_to_timing,
    objection_to_unread,
)
from refund_agent.core.effects import UNCONFIRMED, Event, State
from refund_agent.core.errors import Refused, ToolError
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.ledger import action_store, approvers, attempts, audit, cases, lifecycle, runs
from refund_agent.ledger.attempts import CallSlot
from refund_agent.ledger.conversations import why_staff_have
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money

PERFORM = "perform_action"  # the name of each call's attempt
_CALL_FOR_A_PERSON = {State.REJECTED, State.EXPIRED, *UNCONFIRMED}


@dataclass(frozen=True)
class Request:
    installation: str
    name: str
    arguments: Json
    idempotent: bool
    needs_approval: bool
    approval_lasts: timedelta
    messages_seen: int
    draft: bool
    refusal: str | None  # what its `check` said


@dataclass(frozen=True)
class Look:
    """`find` saw nothing of an earlier call, and `check` has run."""

    action: Action  # as it stood before
    began_at: datetime
    refusal: str | None


async def request(db: Connection, slot: CallSlot, wanted: Request) -> Action:
    """Freeze what is asked for. The same call again is the same action."""
    run = await runs.lock(db, slot.run_id)
    if known := await action_store.of_call(db, slot.run_id, slot.call_id):
        return known
    await sending.require_current(db, run, slot, wanted.messages_seen)
    digest, earlier = (
        digest_of(wanted.name, wanted.arguments),
        await action_store.of_run(db, run.run_id),
    )
    if same := next((one for one in earlier if one.digest == digest), None):
        repeats = [*same.repeat_call_ids, slot.call_id]
        again = same.model_copy(
            update={"repeat_call_ids": repeats, "messages_seen": wanted.messages_seen}
        )
        await action_store.update(db, same, again)
        return again

    # Or other arguments would get round a person's no, or repeat what may have been done.
    before = {one.state for one in earlier if one.name == wanted.name}
    with_staff = await why_staff_have(db, run)
    needs_approval = wanted.needs_approval or bool(with_staff or before & _CALL_FOR_A_PERSON)
    action = Action(
        action_id=action_id_of(wanted.installation, slot.run_id, slot.call_id),
        run_id=slot.run_id,
        call_id=slot.call_id,
        name=wanted.name,
        arguments=wanted.arguments,
        digest=digest,
        idempotent=wanted.idempotent,
        messages_seen=wanted.messages_seen,
        created_at=run.now,
        state=_first_state(wanted, needs_approval),
        detail=wanted.refusal or "",
        needs_approval=needs_approval,
        verdict=with_staff or "",
        approval_lasts=wanted.approval_lasts,
        expires_at=run.now + wanted.approval_lasts,
    )
    await action_store.insert(db, action)
    await _entered(db, action)
    return action


async def rule(
    db: Connection, run: Run, signal: Signal, ruling: ActionRuling, verify: bool
) -> str | None:
    """Take a person's ruling on a locked run, or say why it does not count."""
    now = await lock_money(db)  # a revocation takes it too
    action = next(
        (a for a in await action_store.of_run(db, run.run_id) if a.key == ruling.action_id), None
    )
    if not action:
        return "It names no action of this run."
    if ruling.digest != action.digest:
        return "Its digest is not that of the action's arguments. Look at the request again."
    approver = await approvers.called(db, ruling.approver)
    if objection := (
        objection_to_timing(ruling, action, now)
        or objection_to_unread(ruling, signal, await runs.count_messages(db, run.run_id))
        or objection_to_person(ruling, signal, approver, verify, partial(_lacks_right, action))
    ):
        return objection
    seen = {"messages_seen": max(action.messages_seen, ruling.messages_seen or 0)}
    ruled = moves.on_ruling(
        [action.model_copy(update=seen)], approves(signal), ruling.approver, now
    )
    await _write(db, action, ruled)
    return None


async def expire(db: Connection, seen: Action) -> Action:
    run, action = await _lock(db, seen)
    waiting = [action] if action.state == State.AWAITING_APPROVAL else []
    return await _write(db, action, moves.on_timer(waiting, run.now))


async def review(db: Connection, seen: Action) -> Review[Action]:
    run, action = await _lock(db, seen)
    return await _review(db, run, action, run.now)


async def clear(db: Connection, look: Look, timeout: timedelta) -> Send[Action] | Hold | None:
    """Record one call, or say why not now."""
    run, action = await _lock(db, look.action)
    reviewed = await _review(db, run, action, await lock_money(db))
    if reviewed.hold or not reviewed.to_send:
        return reviewed.hold
    [action] = reviewed.to_send
    if hold := moves.hold_for_earlier_send(action, look.action, look.began_at - timeout):
        return hold
    if action.sends and not action.idempotent:
        await _write(db, action, [moves.give_up(action, "It may not be called again.")])
    elif look.refusal:
        await _write(db, action, moves.halt([action], Event.DENIED, look.refusal))
    else:
        action = await _write(db, action, [moves.sent(action, reviewed.now)])
        slot = CallSlot(action.run_id, action.call_id, "gate", PERFORM)
        return Send(action, await attempts.begin_send(db, slot, {"action_id": action.action_id}))
    return None


async def record_answer(
    db: Connection, send: Send[Action], answer: Done | Refused | ToolError
) -> Action:
    """Record how one call ended, however late."""
    run, action = await _lock(db, send.effect)
    said = {"state": State.SUCCEEDED.value} if isinstance(answer, Done) else answer
    await attempts.finish_send(db, send.attempt, action.name, said)
    if isinstance(answer, Done):
        return await _write(db, action, _on_done(action, answer))
    action = await _write(db, action, moves.on_failure(action, answer, send.effect.last_sent_at))
    if run.status and action.state == State.APPROVED:
        return await _write(db, action, moves.on_run_ended([action], "The run ended first."))
    return action


async def record_found(db: Connection, seen: Action, found: Done) -> Action:
    _, action = await _lock(db, seen)
    return await _write(db, action, _on_done(action, found))


async def resolve(db: Connection, action_id: str, made: bool, by: str, note: str) -> Action:
    """A person settles what `find` could not. Their note closes the action's case."""
    run, action = await _lock(db, await action_store.get(db, action_id))
    resolved = moves.resolved(action, made, by, confirmed=action.result is not None)
    await sending.close_for_resolving(db, run, action, action.answer().describe(), by, note)
    return await _write(db, action, [resolved])


async def end_run(db: Connection, run: Run) -> list[Action]:
    """Leave no action of a locked run dangling. Returns them all."""
    actions = await action_store.of_run(db, run.run_id)
    if run.status:
        return actions
    why = "The run ended first."
    return [await _write(db, one, moves.on_run_ended([one], why)) for one in actions]


def _first_state(wanted: Request, needs_approval: bool) -> State:
    if wanted.refusal:
        return State.DENIED
    if wanted.draft:
        return State.DRAFT
    return State.AWAITING_APPROVAL if needs_approval else State.APPROVED


def _lacks_right(action: Action, approver: Approver) -> str | None:
    if action.name in approver.actions:
        return None
    return f"{approver.name} may not approve {action.name}. See `refund-agent approvers add`."


def _on_done(action: Action, done: Done) -> list[Move[Action]]:
    """What the service reports overrules what a person resolved."""
    if action.result is not None or action.state not in moves.SENT:
        return []
    case: moves.CaseKind | None = "contradicted" if action.state == State.FAILED else None
    shown = Done(result={}) if action.erased else done
    return [moves.move(action, Event.SHOWN_SUCCEEDED, "It was carried out.", case, **dict(shown))]


async def _review(db: Connection, run: Run, action: Action, now: datetime) -> Review[Action]:
    if not action.is_to_send:
        return Review([action], now, None)
    revoked = await approvers.revoked_since(db, [action])
    conditions = await sending.conditions_of(db, run, now, action.messages_seen, revoked)
    action = await _write(db, action, moves.lapsed([action], conditions))
    is_unattended = action.is_to_send and not (action.approver or action.sends)
    if is_unattended and (with_staff := await why_staff_have(db, run)):
        action = await _write(db, action, moves.ask_again([action], with_staff, now))
    to_send = [action] if action.is_to_send else []
    return Review([action], now, moves.hold_on(to_send, conditions))


async def _lock(db: Connection, seen: Action) -> tuple[Run, Action]:
    return await runs.lock(db, seen.run_id), await action_store.get(db, seen.action_id)


async def _write(db: Connection, action: Action, made: list[Move[Action]]) -> Action:
    """The one place where an action moves. Its audit row, case and the run's wait go with it."""
    for one in made:
        action = one.after
        await action_store.update(db, one.before, action)
        if one.before.state == State.AWAITING_APPROVAL:
            await lifecycle.resume(db, action.run_id, "approval")
        await _entered(db, action, was=one.before.state)
        words = action.answer().describe()
        if one.settles_its_case:
            await cases.close_about(db, action.action_id, "the ledger", words)
        if one.case in ("unknown", "contradicted"):
            advice = "Check the service."
            if action.state in UNCONFIRMED:
                advice += " Then resolve it."
            await cases.raise_case(db, one.case, action.run_id, action.key, f"{words} {advice}")
        elif one.case and (action.approver or action.resolved_by):  # a person expects it done
            await cases.raise_case(db, "not_done", action.run_id, action.key, words)
    return action


async def _entered(db: Connection, action: Action, was: State | None = None) -> None:
    """The audit trail cannot be erased, so it gets neither the arguments nor their digest."""
    shown = action.model_dump(include={"action_id", "name", "state", "approver", "round"})
    event = f"action_{action.state}"
    await audit(db, event, action.run_id, announce=was != action.state, **shown, was=was)
    if action.state == State.AWAITING_APPROVAL:
        await lifecycle.wait(db, action.run_id, "approval")
