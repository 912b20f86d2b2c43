"""The outbox: events that are waiting to be delivered. `audit` inserts them."""

import json
from datetime import datetime

from refund_agent.core.record import Json, Record
from refund_agent.ledger import EVENT_TYPES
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
