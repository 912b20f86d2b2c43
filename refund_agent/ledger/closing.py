"""Closing a run: one transaction that leaves nothing of it dangling."""

from refund_agent.core.budget import Stop
from refund_agent.core.intents import IN_DOUBT, UNSENT, State
from refund_agent.core.report import Report, describe, final_report
from refund_agent.ledger import Ledger, attempts, audit, cases, intents, runs


async def close_run(ledger: Ledger, run_id: str, stop: Stop) -> Report:
    """Safe to repeat: a closed run keeps the report that it has."""
    async with ledger.transaction() as db:
        run = await runs.lock(db, run_id)
        if run.report:
            return Report.model_validate_json(run.report)

        await attempts.mark_unknown(db, run_id)
        settled = []
        for intent in await intents.of_run(db, run_id, lock=True):
            if intent.state in UNSENT:
                intent = await intents.move(db, intent, State.CANCELLED, "The run ended first.")
            elif intent.state == State.DISPATCHED:
                intent = await intents.move(db, intent, State.UNKNOWN, "No reply was recorded.")
            if intent.state in IN_DOUBT:
                await cases.raise_case(db, "unknown", run_id, intent.intent_id, describe(intent))
            settled.append(intent)

        terms = await runs.terms_of(ledger, db, run)
        report = final_report(stop, terms, await attempts.transcript_of(db, run), settled)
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
    return report
