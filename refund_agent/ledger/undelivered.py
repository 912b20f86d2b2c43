"""Events that could not be delivered. Each receiver has one case for all of its events."""

from typing import Literal, get_args

from refund_agent.ledger import cases
from refund_agent.ledger.database import Connection
from refund_agent.ledger.outbox import Event

Receiver = Literal["webhook", "slack"]
RECEIVERS: tuple[Receiver, ...] = get_args(Receiver)
_NAMES = {"webhook": "the webhook", "slack": "Slack"}


async def record(db: Connection, receiver: Receiver, event: Event, cause: str) -> None:
    await _lock(db)
    await db.execute(
        """insert into ledger.undelivered (receiver, event_id, run_id, event, at)
        values ($1, $2, $3, $4, $5) on conflict do nothing""",
        receiver,
        event.event_id,
        event.run_id,
        event.model_dump_json(),
        event.at,
    )
    detail = (
        f"Events are not reaching {_NAMES[receiver]}. {cause} Mend that, then send them again: "
        "`refund-agent resend`."
    )
    await cases.raise_case(db, "undelivered", None, receiver, detail)


async def forget(db: Connection, receiver: Receiver, event_id: str) -> None:
    """Remove an event that has now been delivered."""
    query = "delete from ledger.undelivered where (receiver, event_id) = ($1, $2) returning true"
    if await db.fetchval(query, receiver, event_id):
        await _close_emptied_cases(db)


async def forget_runs(db: Connection, run_ids: list[str]) -> None:
    if await db.fetch("delete from ledger.undelivered where run_id = any($1) returning 1", run_ids):
        await _close_emptied_cases(db)


async def everything(db: Connection) -> list[tuple[Receiver, Event]]:
    rows = await db.fetch("select receiver, event from ledger.undelivered order by at")
    return [(row[0], Event.model_validate_json(row[1])) for row in rows]


async def count(db: Connection) -> int:
    return int(await db.fetchval("select count(*) from ledger.undelivered"))


async def _close_emptied_cases(db: Connection) -> None:
    await _lock(db)
    left = {row[0] for row in await db.fetch("select distinct receiver from ledger.undelivered")}
    for receiver in set(RECEIVERS) - left:
        await cases.close_about(db, receiver, "the ledger", "No event is left to deliver.")


async def _lock(db: Connection) -> None:
    """Without this lock, a case could close just as another event is added to it."""
    await db.execute("select pg_advisory_xact_lock(hashtextextended('undelivered', 2))")
