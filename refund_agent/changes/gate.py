"""The gate: the only code that moves a change's steps.

A change is requested, ruled on by a person if need be, cleared for each send, and recorded. Each
function here is one step of a transaction that its caller holds. It locks the run's row, and also
the money lock if it reserves or clears anything. Then it reads the ledger afresh, so what another
run has done in the meantime counts.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Generic, NamedTuple

from refund_agent.changes import moves
from refund_agent.changes.kind import Form, Look, ProposedChange
from refund_agent.changes.moves import Conditions, Hold, Move
from refund_agent.core.approvals import (
    AnyRuling,
    Signal,
    Signed,
    approves,
    objection_to_person,
    objection_to_timing,
)
from refund_agent.core.effects import (
    UNCONFIRMED,
    UNSENT,
    E,
    State,
    StepEvent,
    plans_of,
    to_send,
    waiting,
)
from refund_agent.core.errors import BadInput, Code, Refused, ToolError
from refund_agent.core.runs import TOO_MANY_MESSAGES, Run, is_full
from refund_agent.core.transcript import Observation
from refund_agent.ledger import approvers, attempts, cases, lifecycle, offers, runs
from refund_agent.ledger.attempts import CallSlot, Started
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money, pause_and_messages

UNREAD = "The customer has written again. Read their message before you ask for this."


class Repeat(NamedTuple, Generic[E]):
    """The call asks again for a plan that the run already has."""

    plan: list[E]


# Plans a change under the money lock. An `Observation` answers the call with no change at all.
Planner = Callable[[Run, datetime], Awaitable[list[E] | Repeat[E] | Observation]]


@dataclass(frozen=True)
class Review(Generic[E]):
    """Whether a plan has anything to send, as far as the ledger alone can tell."""

    plan: list[E]
    now: datetime
    hold: Hold | None


@dataclass(frozen=True)
class Send(Generic[E]):
    """One request to the other side, recorded before it is made."""

    step: E
    attempt: Started
    # The plan's later steps, which were judged with this one, and what that judgement rested on.
    then: Sequence[E] = ()
    grounds: object = None


async def request(
    db: Connection, form: Form[E], proposed: ProposedChange, planner: Planner[E], *others: Form[Any]
) -> list[Any] | Observation:
    """Plan a change and reserve it. Both happen under the lock that every kind and every run
    shares, so no two plans can count on the same money or units (G3). `others` are the forms that
    the plan may turn out to have instead."""
    slot = proposed.slot
    run = await runs.lock(db, slot.run_id)
    for one in (form, *others):
        if known := await one.of_call(db, slot.run_id, slot.call_id):
            return known
    await _require_current(db, run, proposed)

    planned = await planner(run, await lock_money(db))
    if isinstance(planned, Repeat):
        await form.note_messages_seen(db, planned.plan, proposed.messages_seen, slot.call_id)
        return await form.plan_of(db, planned.plan[0])
    if not isinstance(planned, Observation):
        form = next((one for one in others if planned[0].key.startswith(one.id_prefix)), form)
        await form.insert(db, planned)
        if waiting(planned):
            await lifecycle.wait(db, run.run_id, "approval")
    return planned


async def require_agreement(db: Connection, proposed: ProposedChange, terms: str) -> None:
    """Raises `ToolError` unless the customer has said yes to exactly these terms (G11). The call is
    then tried again, which begins with a new offer."""
    slot = proposed.slot
    if proposed.has_a_customer_to_ask:
        offer = await offers.covering(db, slot.run_id, slot.call_id)
        if not (offer and offer.outcome == "agreed" and offer.terms[slot.call_id] == terms):
            raise ToolError(Code.UNAVAILABLE, "The customer has not been offered these terms.")


async def cancel_agreed(db: Connection, form: Form[E], run_id: str) -> None:
    """Cancel the agreed changes that a later message held back. They need a new yes."""
    offered = {call_id for offer in await offers.of_run(db, run_id) for call_id in offer.terms}
    steps = await form.of_run(db, run_id) if offered else []
    held = [step for step in steps if step.state == State.APPROVED and step.call_id in offered]
    why = "The customer wrote again, and was then made a new offer."
    await write(db, form, [moves.move(step, StepEvent.CANCELLED, why) for step in held])


async def rule(
    db: Connection, form: Form[E], run: Run, signal: Signal, ruling: AnyRuling, verify: bool
) -> str | None:
    """Take a person's ruling on a locked run, or say why it does not count (G4)."""
    now = await lock_money(db)  # an approver's limit spans runs, and a revocation takes it too
    of_run = await form.of_run(db, run.run_id)
    messages = await runs.count_messages(db, run.run_id)
    if objection := objection_to_ruling(form, of_run, signal, ruling, messages, now):
        return objection

    [plan] = [plan for plan in plans_of(of_run) if ruling.step_id in (one.key for one in plan)]
    try:
        lowered = form.lowered(ruling, plan, now)
    except ValueError as error:
        return str(error)
    beyond_their_right = await form.limit_on(db, lowered.steps if lowered else waiting(plan))
    approver = await approvers.called(db, ruling.approver)
    if objection := objection_to_person(ruling, signal, approver, verify, beyond_their_right):
        return objection

    approved, why = (False, lowered.why) if lowered else (approves(signal), "")
    await write(db, form, moves.on_ruling(waiting(plan), approved, ruling.approver, now, why))
    if lowered:
        await form.insert(db, plan := lowered.steps)
    if ruling.messages_seen:
        await form.note_messages_seen(db, plan, ruling.messages_seen)
    return None


def objection_to_ruling(
    form: Form[E], of_run: list[E], signal: Signal, ruling: AnyRuling, messages: int, now: datetime
) -> str | None:
    """Why a ruling does not answer exactly the request that waits, in its present round."""
    if not (named := next((step for step in of_run if step.key == ruling.step_id), None)):
        return form.unknown_request
    plan = [step for step in of_run if step.change_id == named.change_id]
    return (
        form.replaced(named, of_run)
        or objection_to_timing(ruling, named, now)
        or form.mismatch(ruling, waiting(plan))
        or _objection_to_unread(ruling, signal, messages)
    )


async def expire(db: Connection, form: Form[E], seen: list[E]) -> list[E]:
    """End the wait for an approval whose time is up."""
    run, plan = await _lock(db, form, seen)
    return await _moved(db, form, plan, moves.on_timer(waiting(plan), run.now))


async def review(db: Connection, form: Form[E], seen: list[E]) -> Review[E]:
    run, plan = await _lock(db, form, seen)
    return await _review(db, form, run, plan, run.now)


async def authorise(db: Connection, form: Form[E], look: Look[E]) -> Review[E] | Hold | None:
    """Check that the plan may go on right now. None means that it has been stopped, has gone back
    to an approver, or has nothing left to send."""
    run, plan = await _lock(db, form, look.plan)
    reviewed = await _review(db, form, run, plan, await lock_money(db))
    if reviewed.hold or not (steps := to_send(reviewed.plan)):
        return reviewed.hold
    before_look = next(step for step in look.plan if step.key == steps[0].key)
    timed_out_by = look.began_at - timedelta(seconds=look.timeout_seconds)
    if hold := moves.hold_for_earlier_send(steps[0], before_look, timed_out_by):
        return hold
    if stopping := await look.judge_again(db, run, reviewed.plan, reviewed.now):
        await write(db, form, stopping)
        return None
    return reviewed


async def clear(db: Connection, form: Form[E], look: Look[E]) -> Send[E] | Hold | None:
    """Record one send of the plan's next step before it is made (G1), or say why not now."""
    grounds = None
    if len(look.plan) > 1:
        # Read the grounds before judging. A change that lands in between then makes them differ at
        # the next step, and the plan is judged again.
        run = await runs.get(db, look.plan[0].run_id)
        grounds = await look.grounds(db, run, run.now)
    reviewed = await authorise(db, form, look)
    if not isinstance(reviewed, Review):
        return reviewed
    step, *then = to_send(reviewed.plan)
    await write(db, form, [cleared := look.on_clearance(step, reviewed.now)])
    if cleared.event != StepEvent.SENT:
        return None
    return replace(await begin_send(db, form, cleared.after), then=then, grounds=grounds)


async def clear_next(db: Connection, form: Form[E], look: Look[E], last: Send[E]) -> Send[E] | None:
    """As `clear`, after a send that was accepted, without reading and judging the whole plan again.
    None if anything that the judgement rested on has changed. Then `clear` must decide."""
    if not (last.grounds and last.then):
        return None
    run, step = await _lock_step(db, form, last.then[0])
    now = await lock_money(db)
    conditions = await _conditions(db, run, [step], now)
    if (
        step != last.then[0]
        or step.last_sent_at
        or moves.lapsed([step], conditions)
        or moves.hold_on([step], conditions)
        or await look.grounds(db, run, now) != last.grounds
        or (cleared := look.on_clearance(step, now)).event != StepEvent.SENT
    ):
        return None
    await write(db, form, [cleared])
    send = await begin_send(db, form, cleared.after)
    return replace(send, then=last.then[1:], grounds=last.grounds)


async def begin_send(db: Connection, form: Form[E], step: E) -> Send[E]:
    """For a step that this transaction has just authorised, and moved to `dispatched`."""
    name, arguments = form.attempt_for(step)
    slot = CallSlot(step.run_id, step.call_id, "gate", name)
    return Send(step, await attempts.begin_send(db, slot, arguments))


async def record_answer(db: Connection, form: Form[E], send: Send[E], answer: object) -> E:
    """Record what one send came to, however late. Only a certain no releases the step (G2)."""
    run, step = await _lock_step(db, form, send.step)
    source, said = form.answer_row(step, answer)
    if isinstance(answer, Refused | ToolError):
        await attempts.finish_send(db, send.attempt, source, answer)
        made = form.on_failure(step, answer, send.step.last_sent_at)
    else:
        await attempts.finish_send(db, send.attempt, source, said)
        made = form.on_accepted(step, answer)
    if run.status and made and made[-1].after.state == State.APPROVED:
        made += moves.on_run_ended([made[-1].after], "The run ended first.")
    await write(db, form, made)
    return made[-1].after if made else step


async def record_read(
    db: Connection, form: Form[E], seen: E, on_read: Callable[[E, datetime], list[Move[E]]]
) -> E:
    """Bring a step in line with what a read of the other side showed."""
    run, step = await _lock_step(db, form, seen)
    await write(db, form, made := on_read(step, run.now))
    return made[-1].after if made else step


async def deny(db: Connection, form: Form[E], seen: list[E], why: str) -> None:
    """Stop a plan that can never be sent."""
    _, plan = await _lock(db, form, seen)
    await write(db, form, moves.halt(to_send(plan), StepEvent.DENIED, why))


async def resolve(
    db: Connection,
    form: Form[E],
    key: str,
    made: bool,
    by: str,
    note: str,
    reference: str | None = None,
) -> E:
    """A person settles what the other side's records could not. Their note closes the case."""
    run, step = await _lock_step(db, form, await form.get(db, key))
    resolved = form.on_resolve(step, made, by, reference)
    if step.state in UNCONFIRMED and not run.status:
        raise BadInput(
            f"{run.run_id} is still open and may yet send it. "
            "Wait for it to end, or cancel it first."
        )
    if not await cases.close_about(db, key, by, note):
        # This corrects an earlier `resolve`, whose case is closed. The note needs one to live on.
        await cases.raise_case(db, "unknown", run.run_id, key, step.describe())
        await cases.close_about(db, key, by, note)
    await write(db, form, [resolved])
    return resolved.after


async def end_run(db: Connection, form: Form[E], run: Run, steps: list[E]) -> list[E]:
    """Leave none of a locked run's steps dangling (G9). Returns them as they then stand."""
    if not any(step.state in UNSENT | UNCONFIRMED for step in steps):
        return steps
    messages = await runs.count_messages(db, run.run_id)
    for plan in plans_of(steps):
        why = "The run ended first."
        if messages > plan[0].messages_seen:
            why = "The customer wrote again, and the run did not ask for it after that."
        await write(db, form, moves.on_run_ended(plan, why))
    return await form.of_run(db, run.run_id)


async def write(db: Connection, form: Form[E], made: list[Move[E]]) -> None:
    """The one place where a step changes. Its audit row, its cases and the run's wait are committed
    with it. The caller holds the run's row."""
    if not made:
        return
    run_id = made[0].after.run_id
    asked_again = [move.after for move in made if move.event == StepEvent.APPROVAL_VOIDED]
    for move in made:
        await form.update(db, move, asked_again)
        if move.settles_its_case:
            await cases.close_about(db, move.after.key, "the ledger", move.after.describe())
    for case in form.cases_for(made):
        await cases.raise_case(db, case.kind, run_id, case.subject, case.detail, case.about)
    if asked_again:
        await lifecycle.wait(db, run_id, "approval")
    elif any(move.before.state == State.AWAITING_APPROVAL for move in made):
        await lifecycle.resume(db, run_id, "approval")


async def _require_current(db: Connection, run: Run, proposed: ProposedChange) -> None:
    """Raises `ToolError` if the run or the customer has overtaken the request."""
    has_result, messages = await attempts.result_and_messages(db, proposed.slot)
    if run.status or has_result:
        raise ToolError(Code.TOOL_FAILED, "The run went on without this attempt.")
    if is_full(messages):
        raise ToolError(Code.TOOL_FAILED, TOO_MANY_MESSAGES)
    if messages > proposed.messages_seen:
        raise ToolError(Code.UNREAD_MESSAGE, UNREAD)


async def _review(
    db: Connection, form: Form[E], run: Run, plan: list[E], now: datetime
) -> Review[E]:
    """Stop the steps whose authority has lapsed, and say whether the rest must wait."""
    if not to_send(plan):
        return Review(plan, now, None)
    conditions = await _conditions(db, run, to_send(plan), now)
    plan = await _moved(db, form, plan, moves.lapsed(to_send(plan), conditions))
    unattended = [step for step in to_send(plan) if not (step.approver or step.sends)]
    if unattended and (why := await form.why_not_unattended(db, run)):
        plan = await _moved(db, form, plan, moves.ask_again(unattended, why, now))
    return Review(plan, now, moves.hold_on(to_send(plan), conditions))


async def _conditions(db: Connection, run: Run, steps: list[E], now: datetime) -> Conditions:
    paused, messages = await pause_and_messages(db, run)
    return Conditions(
        now=now,
        run_is_ending=bool(run.status or run.stopping),
        paused=paused,
        unread_message=messages > steps[0].messages_seen or is_full(messages),
        revoked=await approvers.revoked_since(db, steps),
    )


async def _lock(db: Connection, form: Form[E], seen: list[E]) -> tuple[Run, list[E]]:
    """Every write to a step holds its run's row, so what is read after this stays true."""
    return await runs.lock(db, seen[0].run_id), await form.plan_of(db, seen[0])


async def _lock_step(db: Connection, form: Form[E], seen: E) -> tuple[Run, E]:
    return await runs.lock(db, seen.run_id), await form.get(db, seen.key)


async def _moved(db: Connection, form: Form[E], plan: list[E], made: list[Move[E]]) -> list[E]:
    await write(db, form, made)
    return await form.plan_of(db, plan[0]) if made else plan


def _objection_to_unread(ruling: Signed, signal: Signal, messages: int) -> str | None:
    if approves(signal) and is_full(messages):
        return TOO_MANY_MESSAGES
    if approves(signal) and ruling.messages_seen not in (None, messages):
        return "The customer wrote again after this was decided. Read the message, then decide."
    return None
