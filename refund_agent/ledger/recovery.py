"""What the reconciler reads and writes to compare the ledger's runs with Temporal's."""

from datetime import datetime
from typing import NamedTuple

from refund_agent.core.runs import RunRequest, WorkflowPlace
from refund_agent.core.transcript import LostSend
from refund_agent.ledger import audit, runs
from refund_agent.ledger.database import Connection


class OpenRun(NamedTuple):
    run_id: str
    is_opened: bool  # whether a worker has opened the run
    is_overdue: bool
    is_stopping: bool
    temporal: str | None
    task_queue: str | None
    history_checked: int | None


class Recorded(NamedTuple):
    """What the ledger knows that a run did."""

    is_opened: bool
    call_ids: set[str]
    signal_ids: set[str]
    sent_call_ids: set[str]


async def open_runs(db: Connection) -> list[OpenRun]:
    rows = await db.fetch(
        f"""select run_id, terms_id is not null, {runs.IS_OVERDUE}, stopping, temporal,
            task_queue, history_checked from ledger.runs where state <> 'finished'"""
    )
    return [OpenRun(*row) for row in rows]


async def temporal_of(db: Connection, run_id: str) -> str | None:
    name: str | None = await db.fetchval(
        "select temporal from ledger.runs where run_id = $1", run_id
    )
    return name


async def unknown_among(db: Connection, run_ids: list[str]) -> set[str]:
    known = await db.fetch("select run_id from ledger.runs where run_id = any($1)", run_ids)
    return set(run_ids) - {row[0] for row in known}


async def recorded(db: Connection, run_id: str) -> Recorded:
    row = await db.fetchrow(
        """select exists (select from ledger.runs where run_id = $1 and terms_id is not null),
            array(select call_id from ledger.attempts where run_id = $1
                union select jsonb_object_keys(terms::jsonb) from ledger.questions
                    where run_id = $1),
            array(select signal_id from ledger.signals where run_id = $1),
            array(select unnest(call_id || repeat_call_ids) from ledger.grants
                    join ledger.intents using (grant_id) where run_id = $1
                    and (sends > 0 or state = 'by_hand' or resolved_by is not null)
                union select unnest(call_id || repeat_call_ids) from ledger.actions
                    where run_id = $1
                    and (sends > 0 or state = 'by_hand' or resolved_by is not null))""",
        run_id,
    )
    assert row
    return Recorded(row[0], set(row[1]), set(row[2]), set(row[3]))


async def has_effects(db: Connection, run_id: str) -> bool:
    found = await db.fetchval(
        """select exists (select from ledger.grants where run_id = $1)
            or exists (select from ledger.actions where run_id = $1)""",
        run_id,
    )
    return bool(found)


async def mark_checked(db: Connection, run_id: str, length: int, place: WorkflowPlace) -> None:
    query = "update ledger.runs set history_checked = $2, temporal = $3 where run_id = $1"
    await db.execute(query, run_id, length, place.temporal)


async def mark_lost_send(db: Connection, run_id: str, what: LostSend) -> None:
    await db.execute("update ledger.runs set lost_send = $2 where run_id = $1", run_id, what)
    await audit(db, "send_lost", run_id, what=what)


async def backdate(db: Connection, run_id: str, received_at: datetime) -> None:
    """A lost ticket's refund window counts from when the ticket first came."""
    query = "update ledger.runs set received_at = least(received_at, $2) where run_id = $1"
    await db.execute(query, run_id, received_at)


async def mark_run_again(db: Connection, run_id: str) -> None:
    await db.execute("update ledger.runs set history_checked = null where run_id = $1", run_id)
    await audit(db, "run_started_again", run_id)


async def name_order_in_case(db: Connection, run_id: str, order_id: str) -> None:
    query = "update ledger.cases set order_id = $2 where run_id = $1 and order_id is null"
    await db.execute(query, run_id, order_id)


async def announce_if_unopened(db: Connection, run_id: str) -> None:
    """Turn on events for a run that ends before a worker opens it, because a helpdesk must still
    hear that it ended. For any other run, opening decides whether events are sent.
    """
    await db.execute(
        """update ledger.runs set announced = true
        where run_id = $1 and terms_id is null and not dry_run
            and request::json ->> 'scratch_shop' is null""",
        run_id,
    )


async def request_of(db: Connection, run_id: str) -> RunRequest | None:
    """The stored request. It is kept only until a worker opens the run."""
    stored = await db.fetchval("select request from ledger.runs where run_id = $1", run_id)
    return RunRequest.model_validate_json(stored) if stored else None


async def reconciled_at(db: Connection) -> datetime:
    moment: datetime = await db.fetchval("select reconciled_at from ledger.installation")
    return moment


async def mark_reconciled(db: Connection, moment: datetime) -> None:
    await db.execute("update ledger.installation set reconciled_at = $1", moment)
