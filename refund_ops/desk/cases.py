"""Work that falls to staff: cases, replies to customers, and outcomes that only a person knows."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from refund_agent.agent import drafts
from refund_agent.changes import gate
from refund_agent.changes.kind import Form
from refund_agent.changes.kinds import form_of
from refund_agent.changes.refund.paid_by_hand import Recorder, unrecorded
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import Effect
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.grants import Leg
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Person, Run
from refund_agent.ledger import (
    audit,
    cases,
    conversations,
    letters,
    order_changes,
    overview,
    runs,
    staff_refunds,
)
from refund_agent.ledger.cases import Case
from refund_agent.ledger.letters import StaffReply
from refund_agent.ledger.overview import CaseFilter, CaseRow
from refund_agent.ledger.staff_refunds import CaseRefund
from refund_ops.desk import changes
from refund_ops.desk.card_check import as_typed
from refund_ops.desk.orders import open_backends

if TYPE_CHECKING:
    from refund_ops.desk import Desk


async def case(desk: Desk, case_id: int) -> Case:
    async with desk.ledger.reading() as db:
        return await cases.get(db, case_id)


async def open_cases(desk: Desk) -> list[Case]:
    async with desk.ledger.reading() as db:
        return await cases.still_open(db)


async def case_queue(desk: Desk, limit: int, skip: int, only: CaseFilter = "open") -> list[CaseRow]:
    async with desk.ledger.reading() as db:
        return await overview.case_rows(db, limit, skip, only)


async def refunds_from_cases(desk: Desk) -> dict[int, CaseRefund]:
    async with desk.ledger.reading() as db:
        return await staff_refunds.under_way(db)


async def mark_handled(
    desk: Desk, case_id: int, by: str, note: str | None, follow_ups_seen: int | None = None
) -> Case:
    person = checked(Person, name=by, note=(note or "").strip() or None)
    async with desk.ledger.transaction() as db:
        return await cases.mark_handled(db, case_id, person.name, person.note, follow_ups_seen)


async def reopen_case(desk: Desk, case_id: int, by: str) -> Case:
    async with desk.ledger.transaction() as db:
        return await cases.reopen(db, case_id, checked(Person, name=by).name)


async def send_reply(
    desk: Desk, run_id: str, text: str, by: str, replies_seen: int, *, keep_numbers: bool = False
) -> StaffReply:
    """Send a reply to the customer, as an event. Raises `LooksLikeACard` rather than edit it."""
    if not text.strip():
        raise BadInput("The reply is empty. Write it first.")
    text = as_typed(text.replace("\r\n", "\n"), keep_numbers=keep_numbers)
    person = checked(Person, name=by, note=text)
    async with desk.ledger.transaction() as db:
        ours = await drafts.drafts_of(desk.ledger, db, await runs.get(db, run_id))
        is_draft = any(conversations.same_words(text, draft) for draft in ours)
        return await letters.send_as_staff(
            db, run_id, text, person.name, replies_seen, in_own_words=not is_draft
        )


async def waiting_drafts(desk: Desk, limit: int, skip: int = 0) -> list[Run]:
    """The runs whose question or reply waits for staff to send it, the oldest first."""
    async with desk.ledger.reading() as db:
        return await overview.with_drafts(db, limit, skip)


async def dismiss_draft(desk: Desk, run_id: str, by: str) -> None:
    """Take a draft out of the queue, and send nothing."""
    async with desk.ledger.transaction() as db:
        await letters.unqueue_draft(db, (await runs.get(db, run_id)).run_id)
        await audit(db, "draft_dismissed", run_id, by=checked(Person, name=by).name)


async def resolve(
    desk: Desk,
    step_id: str,
    made: bool,
    by: str,
    note: str,
    reference: str | None = None,
    *,
    keep_numbers: bool = False,
    case_id: int | None = None,
) -> Effect:
    """Record whether a step was made: one whose outcome is unknown, or one left to do by hand.

    `reference` identifies a payment by hand, and can replace the note. With `case_id`, the call
    only settles that open case, and never corrects what a colleague recorded.
    """
    if reference := as_typed(reference or "", keep_numbers=keep_numbers) or None:
        reference = checked(Person, name=reference).name
    note = as_typed(note, keep_numbers=keep_numbers)
    note = note or (f"Paid: {reference}" if reference and made else "")
    person = _with_a_note(by, note)
    async with desk.ledger.transaction() as db:
        if case_id is not None:
            await runs.lock(db, (await cases.get(db, case_id)).run_id)  # the gate takes it too
            await cases.get_open(db, case_id)
        form: Form[Effect] = form_of(step_id)
        step = await gate.resolve(db, form, step_id, made, person.name, note, reference)
    await _record_in_the_shop(desk, step)
    if made and (change := await _change_of(desk, step_id)) and change.is_open:
        with suppress(BadInput, SetupError):
            await changes.move_on(desk, change)
    await desk.send_notes()
    return step


async def resolve_any(
    desk: Desk,
    subject: str,
    made: bool,
    by: str,
    note: str,
    reference: str | None = None,
    *,
    keep_numbers: bool = False,
    case_id: int | None = None,
) -> tuple[Json, str]:
    """`resolve`, returning the step as JSON and as a sentence. For a change that is made already,
    it records that its balance was paid."""
    change = await _change_of(desk, subject) if made and case_id is None else None
    if change and change.order_id and change.stage == "made":
        how = as_typed(
            note or (f"Paid: {reference}" if reference else ""), keep_numbers=keep_numbers
        )
        words = await changes.record_balance_paid(desk, change, _with_a_note(by, how))
        return {"change_id": subject, "order_id": change.order_id, "balance_paid": True}, words
    step = await desk.resolve(
        subject, made, by, note, reference, keep_numbers=keep_numbers, case_id=case_id
    )
    return form_of(subject).listed(step), step.describe()


async def _change_of(desk: Desk, step_id: str) -> OrderChange | None:
    async with desk.ledger.reading() as db:
        return await order_changes.find(db, step_id)


async def _record_in_the_shop(desk: Desk, step: Effect) -> None:
    """Tell the shop of a refund that was paid by hand. If that fails, the reconciler does it."""
    if not (isinstance(step, Leg) and step.tender == "manual"):
        return
    with suppress(BadInput, SetupError):  # the worker may have the key that we lack
        async with open_backends(desk, step.order_id, None) as backends:
            async with desk.ledger.reading() as db:
                is_due = step in await unrecorded(db, backends.recording_gateways)
            if is_due:
                seconds = desk.settings.tool_timeout_seconds
                await Recorder(desk.ledger, backends, seconds).record(step)


def _with_a_note(by: str, note: str) -> Person:
    if not note.strip():
        raise BadInput("Say in the note how you know whether it was made.")
    return checked(Person, name=by, note=note)
