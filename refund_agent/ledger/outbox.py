"""Events on their way to the shop.

`audit` puts an event in the outbox. An event that cannot be delivered is kept as undelivered, and
each receiver has one case for all of its undelivered events.
"""

import json
from datetime import datetime
from typing import Literal, get_args

from refund_agent.core.record import Json, Record
from refund_agent.ledger import EVENT_TYPES, cases
from refund_agent.ledger.database import Connection


class Event(Record):
    """Holds only ids and amounts.

    Any text is read at delivery, so that it stays out of Temporal's histories.
    """

    event_id: str
    type: str
    run_id: str
    at: datetime
    detail: Json


async def oldest(db: Connection, limit: int) -> list[Event]:
    return [
        Event(
            event_id=f"evt_{row['event_id'].hex}",
            type=EVENT_TYPES[row["event"]],
            run_id=row["run_id"],
            at=row["at"],
            detail={key: value for key, value in json.loads(row["detail"]).items() if key != "why"},
        )
        for row in await db.fetch(
            "select event_id, event, run_id, at, detail from ledger.outbox order by at limit $1",
            limit,
        )
    ]


async def remove(db: Connection, events: list[Event]) -> None:
    ids = [event.event_id.removeprefix("evt_") for event in events]
    await db.execute("delete from ledger.outbox where event_id = any($1::uuid[])", ids)


Receiver = Literal["webhook", "slack"]
RECEIVERS: tuple[Receiver, ...] = get_args(Receiver)
_NAMES = {"webhook": "the webhook", "slack": "Slack"}


async def record_undelivered(db: Connection, receiver: Receiver, event: Event, cause: str) -> None:
    await _lock_undelivered(db)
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


async def forget_undelivered(db: Connection, receiver: Receiver, event_id: str) -> None:
    """Remove an event that has now been delivered."""
    query = "delete from ledger.undelivered where (receiver, event_id) = ($1, $2) returning true"
    if await db.fetchval(query, receiver, event_id):
        await _close_emptied_cases(db)


async def forget_undelivered_of_runs(db: Connection, run_ids: list[str]) -> None:
    if await db.fetch("delete from ledger.undelivered where run_id = any($1) returning 1", run_ids):
        await _close_emptied_cases(db)


async def all_undelivered(db: Connection) -> list[tuple[Receiver, Event]]:
    rows = await db.fetch("select receiver, event from ledger.undelivered order by at")
    return [(row[0], Event.model_validate_json(row[1])) for row in rows]


async def count_undelivered(db: Connection) -> int:
    return int(await db.fetchval("select count(*) from ledger.undelivered"))


async def _close_emptied_cases(db: Connection) -> None:
    await _lock_undelivered(db)
    left = {row[0] for row in await db.fetch("select distinct receiver from ledger.undelivered")}
    for receiver in set(RECEIVERS) - left:
        await cases.close_about(db, receiver, "the ledger", "No event is left to deliver.")


async def _lock_undelivered(db: Connection) -> None:
    """Without this lock, a case could close just as another event is added to it."""
    await db.execute("select pg_advisory_xact_lock(hashtextextended('undelivered', 2))")
