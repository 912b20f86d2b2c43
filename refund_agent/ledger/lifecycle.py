"""A run's states, its clock and its kinds of wait. Nothing else writes those columns.

    admitted -> running <-> waiting -> finished

The clock starts when a worker opens the run, and stands still during every kind of wait.
"""

from datetime import timedelta
from typing import get_args

from refund_agent.core.budget import StopReason
from refund_agent.core.runs import Run, RunState, WaitKind, WorkflowPlace
from refund_agent.core.terms import Terms
from refund_agent.ledger.database import Connection

# Only a wait for a person changes a run's state. During any other wait, which we call a delay, the
# state stays `running`.
_STATES: dict[WaitKind, RunState] = {
    "approval": "waiting_for_approval",
    "reply": "waiting_for_reply",
}
DELAYS: tuple[WaitKind, ...] = tuple(kind for kind in get_args(WaitKind) if kind not in _STATES)


async def start(
    db: Connection,
    run_id: str,
    terms_id: str,
    terms: Terms,
    shop: str,
    announced: bool,
    place: WorkflowPlace | None = None,
) -> bool:
    """Record the run's terms and start its clock. Return `False` if it had already started."""
    started = await db.fetchval(
        """update ledger.runs
        set deadline = clock_timestamp() + $2, waiting_for = null, clock_stopped_at = null,
            terms_id = $3, rung = $4, shop = $5, announced = $6, temporal = $7, request = null
        where run_id = $1 and deadline is null and state = 'running' returning true""",
        run_id,
        timedelta(seconds=terms.budget.deadline_seconds),
        terms_id,
        terms.rung,
        shop,
        announced,
        place.temporal if place else None,
    )
    return bool(started)


async def wait(db: Connection, run_id: str, kind: WaitKind) -> None:
    """Begin a wait, and stop the clock.

    A run that is waiting for a person keeps that wait: after a workflow reset, an earlier call runs
    again and could otherwise replace it with a delay.
    """
    await db.execute(
        """update ledger.runs set state = $3, waiting_for = $2,
            clock_stopped_at = coalesce(clock_stopped_at, clock_timestamp())
        where run_id = $1 and state = 'running' and waiting_for is distinct from $2""",
        run_id,
        kind,
        _STATES.get(kind, "running"),
    )


async def resume(db: Connection, run_id: str, *kinds: WaitKind) -> None:
    """End a wait of one of these kinds, and extend the deadline by exactly the time waited."""
    await db.execute(
        """update ledger.runs set state = 'running', waiting_for = null, clock_stopped_at = null,
            deadline = deadline + (clock_timestamp() - clock_stopped_at)
        where run_id = $1 and waiting_for = any($2)""",
        run_id,
        kinds,
    )


async def mark_stopping(db: Connection, run_id: str) -> None:
    """No new send begins after this."""
    await db.execute("update ledger.runs set stopping = true where run_id = $1", run_id)


async def finish(
    db: Connection, run: Run, status: StopReason, report: str, *, leaves_a_draft: bool
) -> None:
    await db.execute(
        """update ledger.runs
        set state = 'finished', waiting_for = null, status = $2, report = $3, closed_at = $4,
            request = null, draft_since = case when $5 then clock_timestamp() end
        where run_id = $1""",
        run.run_id,
        status,
        report,
        run.now,
        leaves_a_draft,
    )
