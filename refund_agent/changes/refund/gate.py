"""The only writer of grants and legs: request, rule, clear, record and resolve.

Each function is one step of a transaction that its caller holds. It locks the run's row, and the
money lock too if it reserves or clears money. Then it reads the ledger afresh, lets `policy` and
`machine` decide, and hands the moves to `_write`. The shop's records are read just before: what
another run has sent since then is in the ledger, so it counts.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from refund_agent.books.balance import Books
from refund_agent.books.granting import Request, lowered
from refund_agent.books.policy import decide, judge_again, objection_to_ruling, repeats
from refund_agent.changes.moves import (
    Hold,
    Move,
    halt,
    hold_for_earlier_send,
    hold_on,
    lapsed,
    on_ruling,
    on_run_ended,
    on_timer,
)
from refund_agent.changes.refund import machine, people
from refund_agent.changes.refund.machine import Answer
from refund_agent.changes.sending import (
    Review,
    Send,
    close_for_resolving,
    conditions_of,
    require_current,
)
from refund_agent.core.approvals import (
    Lowering,
    Ruling,
    Signal,
    StaffRequest,
    approves,
)
from refund_agent.core.effects import UNCONFIRMED, UNSENT, Event, State
from refund_agent.core.errors import Refused, ToolError
from refund_agent.core.grants import Account, Grant, Leg, describe, grants_of, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords, Refund
from refund_agent.core.terms import Policy
from refund_agent.ledger import approvers, attempts, audit, cases, grant_store, lifecycle, runs
from refund_agent.ledger.attempts import CallSlot, Started
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money

CANCEL = "cancel_order"  # the name of its attempt


@dataclass(frozen=True)
class Look:
    """A fresh read of the shop's records, which the next send is judged on."""

    grant: Grant  # as it stood before the read
    began_at: datetime
    account: Account
    records: OrderRecords


async def request(
    db: Connection,
    slot: CallSlot,
    wanted: Request,
    records: OrderRecords,
    policy: Policy,
    staff: StaffRequest | None = None,
    verify: bool = True,
) -> Grant | Books:
    """Judge a refund, and reserve it if it passes. If another run has beaten this one to it,
    nothing is granted, and the books say why."""
    run = await runs.lock(db, slot.run_id)
    if granted := await grant_store.grant_of_call(db, slot.run_id, slot.call_id):
        return granted
    await require_current(db, run, slot, wanted.messages_seen)

    now = await lock_money(db)
    inputs = await grant_store.policy_inputs_of(db, wanted.account, records, now, run)
    if staff:
        requester = await people.requester_of(db, run, staff, wanted.account, inputs, verify)
        wanted = replace(wanted, reason=staff.reason, items=staff.items, requester=requester)
    if held := inputs.held_back():
        if repeats(wanted, held, policy, inputs):
            await grant_store.note_messages_seen(
                db, held.grant_id, wanted.messages_seen, slot.call_id
            )
            return await grant_store.get_grant(db, held.grant_id)
        why = "The customer wrote again, and the run then asked for another refund."
        await _write(db, halt(held.to_pay, Event.CANCELLED, why))
        inputs = await grant_store.policy_inputs_of(db, wanted.account, records, now, run)

    grant = decide(wanted, policy, inputs, now)
    if isinstance(grant, Books):
        return grant
    await _insert(db, grant)
    if grant.waiting:
        await lifecycle.wait(db, run.run_id, "approval")
    return grant


async def rule(
    db: Connection, run: Run, signal: Signal, ruling: Ruling, verify: bool
) -> str | None:
    """Take a person's ruling on a locked run, or say why it does not count."""
    now = await lock_money(db)  # an approver's limit spans the order's other runs
    grants = grants_of(await grant_store.of_run(db, run.run_id))
    grant = next((g for g in grants if ruling.intent_id in [one.intent_id for one in g.legs]), None)
    if not grant:
        return "It names no refund request of this run."
    if instead := next((one for one in grants if one.supersedes == grant.grant_id), None):
        by, to = grant.legs[0].approver, format_money(total_minor(instead.legs), instead.currency)
        return f"That request is no longer waiting: {by} lowered it to {to}."
    messages = await runs.count_messages(db, run.run_id)
    if objection := objection_to_ruling(signal, ruling, grant, messages, now):
        return objection

    less = None
    if isinstance(ruling, Lowering):
        try:
            less = lowered(grant, ruling.lower_to, ruling.items, ruling.approver, now)
        except ValueError as error:
            return str(error)
    amount = total_minor(less.legs if less else grant.waiting)
    if objection := await people.objection_to_approver(db, grant, amount, signal, ruling, verify):
        return objection

    if less and (amount, less.items) != (total_minor(grant.legs), grant.items):
        why = f"An approver lowered it to {format_money(amount, grant.currency)}."
        await _write(db, on_ruling(grant.waiting, False, ruling.approver, now, why))
        await _insert(db, grant := less)
    else:
        await _write(db, on_ruling(grant.waiting, approves(signal), ruling.approver, now))
    if ruling.messages_seen:
        await grant_store.note_messages_seen(db, grant.grant_id, ruling.messages_seen)
    return None


async def expire(db: Connection, seen: Grant) -> Grant:
    """End the wait for an approval whose time is up."""
    run, grant = await _lock(db, seen)
    return await _moved(db, grant, on_timer(grant.waiting, run.now))


async def review(db: Connection, seen: Grant) -> Review[Leg]:
    run, grant = await _lock(db, seen)
    grant, hold = await _review(db, run, grant, run.now)
    return Review(grant.legs, run.now, hold)


async def clear(
    db: Connection, look: Look, policies: list[Policy], send_timeout: timedelta
) -> Send[Leg] | Hold | None:
    """Record one send of the grant's next leg, or say why not now. None means that the grant has
    changed, or has nothing left to send."""
    run, grant = await _lock(db, look.grant)
    now = await lock_money(db)
    grant, hold = await _review(db, run, grant, now)
    if hold or not grant.to_pay:
        return hold
    leg = grant.to_pay[0]
    then = next(one for one in look.grant.legs if one.intent_id == leg.intent_id)
    if hold := hold_for_earlier_send(leg, then, look.began_at - send_timeout):
        return hold

    if not await _still_passes(db, run, grant, look, policies, now):
        return None
    await _write(db, [cleared := machine.on_clearance(leg, now)])
    if cleared.event != Event.SENT:
        return None
    slot = CallSlot(leg.run_id, leg.call_id, "gate", "issue_refund")
    return Send(cleared.after, await attempts.begin_send(db, slot, leg.row()))


async def clear_cancel(db: Connection, look: Look, policies: list[Policy]) -> Started | Hold | None:
    """Record one request to cancel the grant's order. It needs all that a send needs."""
    run, grant = await _lock(db, look.grant)
    now = await lock_money(db)
    grant, hold = await _review(db, run, grant, now)
    if hold or not grant.to_pay or not await _still_passes(db, run, grant, look, policies, now):
        return hold
    facts: Json = {"grant_id": grant.grant_id, "order_id": grant.order_id}
    await audit(db, "order_cancel_sent", run.run_id, **facts, approver=grant.to_pay[0].approver)
    return await attempts.begin_send(db, CallSlot(run.run_id, grant.call_id, "gate", CANCEL), facts)


async def record_cancel(
    db: Connection, seen: Grant, attempt: Started, failure: Refused | ToolError | None
) -> None:
    """An order that the shop will not stop is not refunded either."""
    await runs.lock(db, seen.run_id)
    await attempts.finish_send(db, attempt, seen.shop, failure or {"status": "cancelled"})
    if isinstance(failure, Refused):
        await deny(db, seen, f"The order could not be cancelled. {failure}")


async def record_answer(db: Connection, send: Send[Leg], answer: Answer) -> Leg:
    """Record what the gateway said to one send, however late."""
    run, leg = await _lock_leg(db, send.effect)
    said = answer.row() if isinstance(answer, Refund) else answer
    await attempts.finish_send(db, send.attempt, leg.gateway, said)
    moves = machine.on_answer(leg, answer, send.effect.last_sent_at)
    if run.status and moves and moves[-1].after.state == State.APPROVED:
        moves += on_run_ended([moves[-1].after], "The run ended first.")
    await _write(db, moves)
    return moves[-1].after if moves else leg


async def record_read(db: Connection, seen: Leg, refund: Refund | None) -> Leg:
    """Bring a leg in line with a read of the gateway, which showed this refund for it, or none."""
    run, leg = await _lock_leg(db, seen)
    if refund:
        moves = machine.on_refund_seen(leg, refund, run.now)
    else:  # a read says nothing of what was resolved after it began
        moves = machine.on_not_listed(leg) if leg == seen else []
    await _write(db, moves)
    return moves[-1].after if moves else leg


async def deny(db: Connection, seen: Grant, why: str) -> None:
    """Stop a grant that can never be sent."""
    _, grant = await _lock(db, seen)
    await _write(db, halt(grant.to_pay, Event.DENIED, why))


async def resolve(
    db: Connection, intent_id: str, made: bool, by: str, note: str, reference: str | None = None
) -> Leg:
    """A person settles what the gateway's records could not. Their note closes the leg's case."""
    run, leg = await _lock_leg(db, await grant_store.get_leg(db, intent_id))
    resolved = machine.on_resolve(leg, made, by, reference)
    await close_for_resolving(db, run, leg, describe(leg), by, note)
    await _write(db, [resolved])
    return resolved.after


async def recall(db: Connection, shown: Grant) -> None:
    """Record the sends that a restore lost. `shown` is the grant as its run's history has it."""
    await runs.lock(db, shown.run_id)
    await lock_money(db)
    if known := await grant_store.find_leg(db, shown.legs[0].intent_id):
        if shown.call_id != known.call_id:  # the run asked for the same refund again
            await grant_store.note_messages_seen(db, known.grant_id, 0, shown.call_id)
    else:
        lowered_from = await grant_store.grant_of_call(db, shown.run_id, shown.call_id)
        await _insert(db, machine.before_its_sends(shown, lowered_from))
    for leg in shown.legs:
        if stored := await grant_store.find_leg(db, leg.intent_id):
            await _write(db, machine.on_lost_send(stored, leg))


async def end_run(db: Connection, run: Run, legs: list[Leg]) -> list[Leg]:
    """Leave no leg of a locked run dangling. Returns them all."""
    if not any(leg.state in UNSENT | UNCONFIRMED for leg in legs):
        return legs
    messages = await runs.count_messages(db, run.run_id)
    for grant in grants_of(legs):
        why = "The run ended first."
        if messages > grant.messages_seen:
            why = "The customer wrote again, and the run did not ask for it after that."
        await _write(db, on_run_ended(grant.legs, why))
    return await grant_store.of_run(db, run.run_id)


async def _insert(db: Connection, grant: Grant) -> None:
    await grant_store.insert(db, grant)
    people_in_it = {"asked_by": grant.asked_by, "supersedes": grant.supersedes}
    for leg in grant.legs:
        more = {key: name for key, name in people_in_it.items() if name} | {"denial": leg.denial}
        await _audit(db, f"refund_{leg.state}", leg, grant.waiting, **more)


async def _write(db: Connection, moves: list[Move[Leg]]) -> None:
    """The one place where a leg changes. Its audit row, cases and the run's wait go with it."""
    asked = [one.after for one in moves if one.event == Event.APPROVAL_VOIDED]
    for one in moves:
        before, after = one.before, one.after
        await grant_store.update(db, before, after)
        await _audit(db, machine.audited_as(one), after, asked, was=before.state)
        if one.settles_its_case:
            await cases.close_about(db, after.intent_id, "the ledger", describe(after))
    for case in machine.cases_for(moves):
        leg = moves[0].after
        about = cases.About(leg.order_id, case.amount_minor, leg.currency)
        await cases.raise_case(db, case.kind, leg.run_id, case.subject, case.detail, about)
    if asked:
        await lifecycle.wait(db, asked[0].run_id, "approval")
    elif any(one.before.state == State.AWAITING_APPROVAL for one in moves):
        await lifecycle.resume(db, moves[0].after.run_id, "approval")


async def _audit(db: Connection, event: str, leg: Leg, asked: list[Leg], **more: object) -> None:
    """The legs that are `asked` for together go out as one event."""
    facts = leg.row() | {"grant_id": leg.grant_id, "gateway": leg.gateway, "why": leg.detail}
    is_first = not asked or leg is asked[0]
    if asked and is_first:
        facts |= {"asked": [one.intent_id for one in asked], "round": leg.round}
    announce = is_first or leg.state != State.AWAITING_APPROVAL
    await audit(db, event, leg.run_id, announce=announce, **facts, **more)


async def _review(
    db: Connection, run: Run, grant: Grant, now: datetime
) -> tuple[Grant, Hold | None]:
    if not grant.to_pay:
        return grant, None
    revoked = await approvers.revoked_since(db, grant.to_pay)
    conditions = await conditions_of(db, run, now, grant.messages_seen, revoked)
    grant = await _moved(db, grant, lapsed(grant.to_pay, conditions))
    return grant, hold_on(grant.to_pay, conditions)


async def _still_passes(
    db: Connection, run: Run, grant: Grant, look: Look, policies: list[Policy], now: datetime
) -> bool:
    """If not, the grant is stopped, or waits for a person again."""
    inputs = await grant_store.policy_inputs_of(db, look.account, look.records, now, run)
    verdicts = judge_again(grant, policies, inputs)
    moves = machine.on_verdicts(grant.to_pay, verdicts, now)
    await _write(db, moves)
    if any(one.event == Event.APPROVAL_VOIDED for one in moves):
        doubts = next(verdict.doubts for verdict in verdicts if verdict.needs_approval)
        await grant_store.note_doubts(db, grant.grant_id, doubts)
    return not moves


async def _lock(db: Connection, seen: Grant) -> tuple[Run, Grant]:
    """Every write to a leg holds its run's row, so what is read after this stays true."""
    return await runs.lock(db, seen.run_id), await grant_store.get_grant(db, seen.grant_id)


async def _lock_leg(db: Connection, seen: Leg) -> tuple[Run, Leg]:
    return await runs.lock(db, seen.run_id), await grant_store.get_leg(db, seen.intent_id)


async def _moved(db: Connection, grant: Grant, moves: list[Move[Leg]]) -> Grant:
    await _write(db, moves)
    return await grant_store.get_grant(db, grant.grant_id) if moves else grant
