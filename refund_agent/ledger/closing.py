"""Closing a run: one transaction that leaves nothing of it dangling."""

from dataclasses import dataclass

from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.intents import UNSENT, Intent, State
from refund_agent.core.report import Report, describe, final_report
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.database import Connection
from refund_agent.ledger import Ledger, attempts, audit, cases, intents, runs


@dataclass(frozen=True)
class Closure:
    run: Run  # as it was just before
    terms: Terms | None
    transcript: Transcript
    intents: list[Intent]
    report: Report
    is_new: bool


async def close_run(ledger: Ledger, run_id: str, stop: Stop) -> Closure:
    """Safe to repeat: a closed run keeps the report that it has."""
    async with ledger.transaction() as db:
        run = await runs.lock(db, run_id)
        terms = await runs.terms_of(ledger, db, run)
        transcript = await attempts.transcript_of(db, run.run_id)
        refunds = await intents.of_run(db, run_id, lock=True)
        if run.report:
            report = Report.model_validate_json(run.report)
            return Closure(run, terms, transcript, refunds, report, is_new=False)

        await attempts.mark_unknown(db, run_id)
        refunds = [await _leave(db, intent) for intent in refunds]
        if stop.reason in (StopReason.BUDGET_EXHAUSTED, StopReason.TIMED_OUT):
            cause = await attempts.last_model_error(db, run_id)
            if cause and cause != stop.detail:
                stop = Stop(reason=stop.reason, detail=f"{stop.detail} {cause}")
        report = final_report(stop, terms, transcript, refunds)
        if run.dry_run:
            report = report.model_copy(update={"ready_to_send": False})
        await db.execute(
            """update ledger.runs set state = 'finished', status = $2, report = $3, closed_at = $4
            where run_id = $1""",
            *(run_id, report.status, report.model_dump_json(), run.now),
        )
        await audit(db, "run_closed", run_id, status=report.status)
        if report.status.needs_a_person and not run.dry_run:
            detail = " ".join(report.open_questions[:3]) or f"The run ended as {report.status}."
            await cases.raise_case(db, "handed_over", run_id, run_id, detail)
    return Closure(run, terms, transcript, refunds, report, is_new=True)


async def _leave(db: Connection, intent: Intent) -> Intent:
    """Release what was never sent. What was sent, with no answer, stays reserved for a person."""
    if intent.state in UNSENT:
        return await intents.move(db, intent, State.CANCELLED, "The run ended first.")
    if intent.state == State.DISPATCHED:
        intent = await intents.move(db, intent, State.UNKNOWN, "No reply was recorded.")
    if intent.state == State.UNKNOWN:
        await cases.raise_case(db, "unknown", intent.run_id, intent.intent_id, describe(intent))
    return intent
