"""Closing a run: one transaction that leaves nothing of it dangling."""

from contextlib import suppress
from dataclasses import dataclass, field

from refund_agent.agent.drafts import actions_of, other_legs, transcript_now
from refund_agent.agent.hand_over import left_for_a_person
from refund_agent.agent.notices import acknowledge, sends_notices
from refund_agent.agent.report import final_report
from refund_agent.changes import gate
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.refund.form import GRANTS
from refund_agent.core.actions import Action, with_actions
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, UNSENT, State
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Leg, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.report import Report
from refund_agent.core.runs import Run
from refund_agent.core.shop import customer_key
from refund_agent.core.terms import THROUGH_THE_GATE, Terms
from refund_agent.core.transcript import Transcript
from refund_agent.ledger import (
    Ledger,
    attempts,
    audit,
    cases,
    follow_ups,
    grant_store,
    letters,
    lifecycle,
    runs,
)
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import CaseFile


@dataclass(frozen=True)
class Closure:
    run: Run  # as it was just before it closed
    terms: Terms | None
    transcript: Transcript
    legs: list[Leg]
    report: Report
    is_new: bool
    actions: list[Action] = field(default_factory=list)


class UnsentLegs(Exception):
    def __init__(self, legs: list[Leg]) -> None:
        self.legs = legs


async def close_run(ledger: Ledger, run_id: str, stop: Stop, *, may_cancel: bool = True) -> Closure:
    """Close a run. Safe to repeat: a closed run keeps the report that it has.

    Without `may_cancel`, raises `UnsentLegs` rather than cancel a refund that was not sent.
    """
    async with ledger.transaction() as db:
        run = await runs.lock(db, run_id)
        legs = await grant_store.of_run(db, run_id)
        if not may_cancel and any(leg.state in UNSENT for leg in legs):
            raise UnsentLegs(legs)
        terms = await runs.terms_of(ledger, db, run)
        transcript = await attempts.transcript_of(db, run_id)
        actions = await actions_of(db, run_id, terms, transcript)
        if not run.status:
            actions = await gate.end_run(db, ACTIONS, run, actions)
        transcript = with_actions(transcript, actions, run.now)
        if run.report:
            report = Report.model_validate_json(run.report)
            return Closure(run, terms, transcript, legs, report, is_new=False, actions=actions)

        await attempts.mark_unknown(db, run_id)
        legs = await gate.end_run(db, GRANTS, run, legs)
        if stop.reason in (StopReason.BUDGET_EXHAUSTED, StopReason.TIMED_OUT):
            cause = await attempts.last_model_error(db, run_id)
            if cause and cause != stop.detail:
                stop = Stop(reason=stop.reason, detail=f"{stop.detail} {cause}")
        case_file = await _with_other_legs(db, CaseFile.of(transcript, legs))
        report = final_report(stop, terms, case_file)
        is_for_them = _is_for_the_customer(run, report, legs, actions)
        if report.ready_to_send and (
            not is_for_them or await why_conversation_is_with_staff(db, run)
        ):
            report = report.model_copy(update={"ready_to_send": False})
        # The draft of a ticket that is handed over waits with its case, and not in the queue.
        is_draft = is_for_them and not (report.ready_to_send or report.status.needs_a_person)
        text = report.model_dump_json()
        await lifecycle.finish(db, run, report.status, text, leaves_a_draft=is_draft)
        await audit(db, "run_closed", run_id, status=report.status)
        closure = Closure(run, terms, transcript, legs, report, is_new=True, actions=actions)
        if report.ready_to_send:
            await letters.record(db, run_id, "reply", "", report.customer_message)
        if not (run.dry_run or _lost_to_a_colleague(closure)):
            await _hand_over(db, closure, case_file)
        await _close_the_case_it_came_from(db, closure)
    return closure


async def case_file_now(db: Connection, run_id: str, terms: Terms) -> CaseFile:
    """An open run's case file, as closing the run would find it."""
    transcript, legs = await transcript_now(db, run_id, terms), []
    if any(terms.route_of(call.name) in THROUGH_THE_GATE for call in transcript.proposed_calls):
        legs = await grant_store.of_run(db, run_id)
    return await _with_other_legs(db, CaseFile.of(transcript, legs))


async def _with_other_legs(db: Connection, case_file: CaseFile) -> CaseFile:
    return case_file.with_other_legs(await other_legs(db, case_file, case_file.intent_ids_read))


def _lost_to_a_colleague(closure: Closure) -> bool:
    """Whether a person's refund was denied because another refund came first. That leaves nothing
    to do: the person is told, and a case that they started from has its own outcome."""
    asked, denials = closure.transcript.staff, {leg.denial for leg in closure.legs}
    if not asked:
        return False
    if closure.actions and not closure.legs:
        return all(action.state == State.DENIED for action in closure.actions)
    return denials == {"stale"} or (denials == {"not_allowed"} and asked.case_id is not None)


def _is_for_the_customer(run: Run, report: Report, legs: list[Leg], actions: list[Action]) -> bool:
    """The customer never asked for a person's own change, and need not hear of an unmade one."""
    is_made = any(step.state in ACCEPTED for step in (*legs, *actions))
    return bool(report.customer_message) and not (run.dry_run or (run.asked_by and not is_made))


async def _hand_over(db: Connection, closure: Closure, case_file: CaseFile) -> None:
    """Open a case for what the run leaves, or add the run to its conversation's open case."""
    run, terms, report, covered = closure.run, closure.terms, closure.report, set()
    if report.status.needs_a_person:
        covered = {one.subject for one in await cases.of_run(db, run.run_id) if not one.handled_at}
        if terms and sends_notices(run, terms) and report.status != StopReason.CANCELLED:
            await acknowledge(db, run, terms, closure.transcript, "handed_over")
    left = left_for_a_person(terms, case_file, report, covered)
    await follow_ups.open_or_join(db, run.run_id, run.thread_id if run.is_a_ticket else None, left)
    if report.urgent:
        await cases.mark_urgent(db, run.run_id)


async def _close_the_case_it_came_from(db: Connection, closure: Closure) -> None:
    """Close the case from which a person started this refund, once the refund holds money. If the
    refund goes wrong later, it gets a case of its own."""
    asked, held = closure.transcript.staff, [x for x in closure.legs if x.state in HOLDS_MONEY]
    if not (asked and asked.case_id and held):
        return
    note = f"Refunded {format_money(total_minor(held), held[0].currency)}, in {closure.run.run_id}."
    with suppress(BadInput):  # someone has closed it meanwhile
        case = await cases.get(db, asked.case_id)
        its_customer = (await runs.get(db, case.run_id)).customer_id
        is_theirs = customer_key(its_customer) == customer_key(closure.run.customer_id)
        if is_theirs and case.may_be_about(asked.order_id):
            await follow_ups.close_after_refund(
                db, asked.case_id, asked.order_id, total_minor(held), asked.approver, note
            )
