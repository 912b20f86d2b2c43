"""A closed run's reply as it stands now. A draft follows its orders; a sent letter stays."""

from datetime import UTC, datetime

from refund_agent.agent.report import codes_reply, states_of
from refund_agent.core.actions import Action, with_actions
from refund_agent.core.effects import HOLDS_MONEY, State
from refund_agent.core.grants import Leg
from refund_agent.core.report import Report
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.ledger import (
    Ledger,
    action_store,
    attempts,
    cases,
    grant_store,
    letters,
    questions,
    runs,
)
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.rendering import ENGLISH
from refund_agent.replies.reply import facts_to_tell

OUTDATED = "The order's money has changed since the model wrote this."
_SETTLED = (State.PROCESSING, State.SUCCEEDED)  # a move that makes no letter untrue


async def actions_of(
    db: Connection, run_id: str, terms: Terms | None, transcript: Transcript
) -> list[Action]:
    """Most runs ask for none, and are spared the query."""
    routes = {terms.route_of(call.name) for call in transcript.proposed_calls} if terms else set()
    may_have_some = routes & {"change", "action"} or not transcript.turns  # as after an erasure
    return await action_store.of_run(db, run_id) if may_have_some else []


async def transcript_now(db: Connection, run_id: str, terms: Terms | None) -> Transcript:
    """A run's transcript, with each action in the state that the ledger has now."""
    transcript = await attempts.transcript_of(db, run_id)
    return with_actions(
        transcript, await actions_of(db, run_id, terms, transcript), datetime.now(UTC)
    )


async def report_now(
    db: Connection, run: Run, terms: Terms | None, transcript: Transcript, legs: list[Leg]
) -> Report | None:
    """Once money that a reply tells of has changed, the reply is code's letter, composed afresh,
    and is only a draft. A refund that merely settles changes no reply that has been released."""
    if not run.report:
        return None
    report, sent = Report.model_validate_json(run.report), await letters.of_run(db, run.run_id)
    released = letters.find(sent, "reply")
    is_out = bool(released and released.delivery not in letters.NOT_SENT)
    if letters.by_staff(sent) or (released and not is_out):
        report = report.model_copy(update={"ready_to_send": False})
    if not (terms and transcript.turns and report.customer_message):
        return report

    case_file = CaseFile.of(transcript, legs)
    others = await other_legs(db, case_file, list(report.told))
    if not (is_out or run.dry_run):
        others += await _legs_since(db, run, case_file, report)
    case_file = case_file.with_other_legs(others)
    moves = _moves_since(report, case_file)
    if not moves or (moves == {_SETTLED} and (is_out or report.written_by == "decider")):
        return report
    has_case = any(not case.handled_at for case in await cases.of_run(db, run.run_id))
    return _composed_afresh(report, terms, case_file, has_case)


async def drafts_of(ledger: Ledger, db: Connection, run: Run) -> list[str]:
    """All that the agent has written for the customer: its questions, and its letter both as it
    was first written and as it stands."""
    drafts = [question.text for question in await questions.of_run(db, run.run_id)]
    if not run.report:
        return drafts
    terms, legs = await runs.terms_of(ledger, db, run), await grant_store.of_run(db, run.run_id)
    now = await report_now(db, run, terms, await transcript_now(db, run.run_id, terms), legs)
    reports = filter(None, [Report.model_validate_json(run.report), now])
    return drafts + [report.customer_message for report in reports]


async def other_legs(db: Connection, case_file: CaseFile, intent_ids: list[str]) -> list[Leg]:
    """Those of these legs that are other runs', so that a letter tells their state now."""
    ids = set(intent_ids) - {leg.intent_id for leg in case_file.legs}
    return await grant_store.with_ids(db, list(ids)) if ids else []


async def _legs_since(db: Connection, run: Run, case_file: CaseFile, report: Report) -> list[Leg]:
    """The refunds that other runs have made on the run's orders, and that its reply knows
    nothing of."""
    known = {*report.told, *case_file.intent_ids_read, *(leg.intent_id for leg in case_file.legs)}
    later = await grant_store.made_since(db, run.shop, list(case_file.orders_read), run.received_at)
    return [leg for leg in later if leg.intent_id not in known and leg.state in HOLDS_MONEY]


def _moves_since(report: Report, case_file: CaseFile) -> set[tuple[State | None, State]]:
    """For each leg or action that has changed: the state that the reply told, and its state now."""
    states = states_of(case_file)
    if not report.told and case_file.legs:
        # 0.1.0 did not store `told`, but it never completed a run whose refund had failed.
        has_failed = State.FAILED in states.values() and not report.status.needs_a_person
        return {(None, State.FAILED)} if has_failed else set()
    return {
        (report.told.get(key), now) for key, now in states.items() if report.told.get(key) != now
    }


def _composed_afresh(report: Report, terms: Terms, case_file: CaseFile, has_case: bool) -> Report:
    facts = facts_to_tell(terms, case_file, report.say)
    letter = codes_reply(terms, case_file, facts, report.language or ENGLISH, has_case)
    afresh = report.model_copy(
        update={
            "customer_message": letter.text,
            "play_money": letter.play_money,
            "written_by": "code",
            "ready_to_send": False,
        }
    )
    if report.written_by == "code":
        return afresh
    return afresh.model_copy(
        update={"suggested_reply": report.customer_message, "objections": [OUTDATED]}
    )
