"""How far each run's attempts have been exported as spans."""

from refund_agent.ledger.database import Connection


async def traced_through(db: Connection, run_id: str) -> int:
    return int(
        await db.fetchval("select traced_through from ledger.runs where run_id = $1", run_id)
    )


async def claim_waiting(db: Connection, limit: int) -> list[tuple[str, int, int]]:
    """Claim, for this worker alone, the waiting runs that have attempts to export.

    Each row is the run's id, the last attempt already exported, and the last attempt to export now.
    """
    rows = await db.fetch(
        """with due as (
            select run_id, traced_through, last_id from ledger.runs, lateral (
                select max(attempt_id) as last_id, bool_or(outcome = 'dispatched') as is_busy
                from ledger.attempts where run_id = runs.run_id and attempt_id > traced_through) new
            where state <> 'finished' and waiting_for is not null and last_id is not null
                and (waiting_for in ('approval', 'reply') or not is_busy)
            limit $1 for no key update of runs skip locked)
        update ledger.runs set traced_through = last_id from due where runs.run_id = due.run_id
        returning due.run_id, due.traced_through, last_id""",
        limit,
    )
    return [(row[0], row[1], row[2]) for row in rows]
