"""Closing a run: one transaction that leaves nothing of it dangling."""

from contextlib import suppress
from dataclasses import dataclass, field

from refund_agent.agent.report import as_it_stands, final_report
from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.changes import gate
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.refund.form import GRANTS
from refund_agent.core.actions import Action, with_actions
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, UNSENT
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Leg, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.report import Report
from refund_agent.core.runs import Run
from refund_agent.core.shop import customer_key
from refund_agent.core.terms import Terms
from refund_agent.core.text import clip
from refund_agent.core.transcript import Transcript
from refund_agent.intake.order_ids import orders_named
from refund_agent.ledger import (
    Ledger,
    action_store,
    attempts,
    audit,
    cases,
    grant_store,
    letters,
    lifecycle,
    questions,
    runs,
)
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import REFUND_TOOLS, CaseFile

CASE_CHARACTERS = 4_000
_TO_TRANSLATE = (
    "The reply was not sent, as code has no sentences for it in the customer's language. "
    "Translate the draft and send it."
)
_CAUSES = {
    StopReason.ESCALATED: "A matter that the agent left to a person",
    StopReason.POLICY_BLOCKED: "A refund that policy denied",
    StopReason.BUDGET_EXHAUSTED: "Out of budget",
    StopReason.TIMED_OUT: "Out of time",
    StopReason.CANCELLED: "Cancelled by a person",
    StopReason.FAILED: "A fault or a wrong setting",
}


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
        actions = await ACTIONS.of_run(db, run_id) if terms and terms.has_actions else []
        if not run.status:
            actions = await gate.end_run(db, ACTIONS, run, actions)
        transcript = with_actions(await attempts.transcript_of(db, run_id), actions, run.now)
        if run.report:
            report = Report.model_validate_json(run.report)
            return Closure(run, terms, transcript, legs, report, is_new=False, actions=actions)

        await attempts.mark_unknown(db, run_id)
        legs = await gate.end_run(db, GRANTS, run, legs)
        if stop.reason in (StopReason.BUDGET_EXHAUSTED, StopReason.TIMED_OUT):
            cause = await attempts.last_model_error(db, run_id)
            if cause and cause != stop.detail:
                stop = Stop(reason=stop.reason, detail=f"{stop.detail} {cause}")
        case_file = CaseFile.of(transcript, legs)
        case_file = await _with_other_legs(db, case_file, case_file.intent_ids_read)
        report = final_report(stop, terms, case_file)
        # The customer never asked for a person's refund, and need not hear of an unmade one.
        if run.dry_run or (run.asked_by and not any(leg.state in ACCEPTED for leg in legs)):
            report = report.model_copy(update={"ready_to_send": False})
        if report.ready_to_send and await why_conversation_is_with_staff(db, run):
            report = report.model_copy(update={"ready_to_send": False})
        await lifecycle.finish(db, run, report.status, report.model_dump_json())
        await audit(db, "run_closed", run_id, status=report.status)
        closure = Closure(run, terms, transcript, legs, report, is_new=True, actions=actions)
        if report.status.needs_a_person and not (run.dry_run or _lost_to_a_colleague(closure)):
            await _hand_over(db, closure, case_file)
        elif report.lacks_sentences and terms and terms.send_replies and not run.dry_run:
            about = _about(report, case_file, [OpenIssue("", cause="A reply to translate")])
            await cases.raise_case(db, "handed_over", run_id, run_id, _TO_TRANSLATE, about)
        await _close_the_case_it_came_from(db, closure)
    return closure


async def transcript_now(db: Connection, run: Run, terms: Terms | None) -> Transcript:
    """A run's transcript, with each action in the state that the ledger has now."""
    actions = await action_store.of_run(db, run.run_id) if terms and terms.has_actions else []
    return with_actions(await attempts.transcript_of(db, run.run_id), actions, run.now)


async def case_file_now(db: Connection, run_id: str, terms: Terms) -> CaseFile:
    """An open run's case file, as closing the run would find it."""
    transcript, legs = await attempts.transcript_of(db, run_id), []
    if terms.has_actions:
        transcript = await transcript_now(db, await runs.get(db, run_id), terms)
    if any(call.name in REFUND_TOOLS for call in transcript.proposed_calls):
        legs = await grant_store.of_run(db, run_id)
    case_file = CaseFile.of(transcript, legs)
    return await _with_other_legs(db, case_file, case_file.intent_ids_read)


async def report_now(
    db: Connection, run: Run, terms: Terms | None, transcript: Transcript, legs: list[Leg]
) -> Report | None:
    """A closed run's report, brought up to date with the ledger."""
    if not run.report:
        return None
    report = Report.model_validate_json(run.report)
    case_file = await _with_other_legs(db, CaseFile.of(transcript, legs), list(report.told))
    if report.ready_to_send and letters.by_staff(await letters.of_run(db, run.run_id)):
        report = report.model_copy(update={"ready_to_send": False})
    return as_it_stands(report, terms, case_file)


async def drafts_of(ledger: Ledger, db: Connection, run: Run) -> list[str]:
    """All that the agent has written for the customer: its questions, and its letter both as it
    was first written and as it stands."""
    drafts = [question.text for question in await questions.of_run(db, run.run_id)]
    if not run.report:
        return drafts
    terms, legs = await runs.terms_of(ledger, db, run), await grant_store.of_run(db, run.run_id)
    now = await report_now(db, run, terms, await transcript_now(db, run, terms), legs)
    reports = filter(None, [Report.model_validate_json(run.report), now])
    return drafts + [report.customer_message for report in reports]


async def _with_other_legs(db: Connection, case_file: CaseFile, intent_ids: list[str]) -> CaseFile:
    """Load those of these legs that are other runs', so that the reply tells their state now."""
    ids = set(intent_ids) - {leg.intent_id for leg in case_file.legs}
    return case_file.with_other_legs(await grant_store.with_ids(db, list(ids)) if ids else [])


def _lost_to_a_colleague(closure: Closure) -> bool:
    """Whether a person's refund was denied because another refund came first. That leaves nothing
    to do: the person is told, and a case that they started from has its own outcome."""
    asked, denials = closure.transcript.staff, {leg.denial for leg in closure.legs}
    if not asked:
        return False
    return denials == {"stale"} or (denials == {"not_allowed"} and asked.case_id is not None)


async def _hand_over(db: Connection, closure: Closure, case_file: CaseFile) -> None:
    """Open a case for the ticket, unless every open issue already has a case of its own."""
    run_id, report = closure.run.run_id, closure.report
    covered = {case.subject for case in await cases.of_run(db, run_id) if not case.handled_at}
    issues = unfinished(closure.terms, case_file)
    has_case = {issue.text for issue in issues if issue.subjects & covered}
    left = [text for text in report.open_questions if text not in has_case]
    if left or not has_case:
        detail = clip(" ".join(left), CASE_CHARACTERS) or f"The run ended as {report.status}."
        about = _about(report, case_file, [issue for issue in issues if issue.text in left])
        await cases.raise_case(db, "handed_over", run_id, run_id, detail, about)


def _about(report: Report, case_file: CaseFile, issues: list[OpenIssue]) -> cases.About:
    """A case is about the first issue with money, or else the order that the customer meant."""
    meant = _orders_meant(case_file)
    concerned = {*meant, *(leg.order_id for leg in case_file.legs)}
    first = min(
        issues,
        key=lambda issue: (not issue.money, issue.order_id not in {*concerned, None}),
        default=OpenIssue(""),
    )
    amount, currency = first.money if first.money and first.money[0] else (None, None)
    cause = _CAUSES.get(report.status, first.cause)
    if report.status == StopReason.ESCALATED:
        cause = first.cause or cause
    order_id = first.order_id
    if meant and not amount and order_id not in concerned:
        order_id = meant[0]
    others = {key for key in case_file.orders if case_file.customer_names(key)}
    others |= {issue.order_id for issue in issues if issue.order_id}
    return cases.About(order_id, amount, currency, cause, tuple(sorted(others - {order_id})))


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
            await cases.mark_handled(db, asked.case_id, asked.approver, note)


def _orders_meant(case_file: CaseFile) -> list[str]:
    """The orders that the customer most likely means, or none if nothing tells them apart.

    The customer's latest words count most. Each later clue only narrows what they left open.
    """
    transcript, seen = case_file.transcript, case_file.orders
    named = [orders_named(text, seen) for text in reversed(transcript.texts)]
    read = [order_id for order_id, order in seen.items() if order.books]
    since_answer = _calls_since_the_last_answer(transcript)
    clues = [
        named[0],
        [one for one in read if seen[one].shown_by["books"] in since_answer],
        *named[1:],
        [
            order_id for order_id, order in seen.items() if order.gate_answers
        ],  # a refund was asked for
        read,
    ]
    meant: list[str] = []
    for clue in clues:
        meant = [one for one in meant if one in clue] or meant or clue
    return meant if len(meant) == 1 or any(named) else []


def _calls_since_the_last_answer(transcript: Transcript) -> set[str]:
    heard = max((turn.inbox.messages_heard for turn in transcript.turns), default=0)
    turns = [turn for turn in transcript.turns if heard and turn.inbox.messages_heard == heard]
    return {call.call_id for turn in turns for call in turn.calls}
