"""Notes of the changes that restoring a backup must not undo.

Temporal keeps a copy of each note, so a note holds ids and no customer's text. A note is committed
with the change that it records, and gets its number once Temporal has the copy. Database triggers
write the notes about approvers and resolutions.
"""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, TypeAdapter

from refund_agent.core.record import Record
from refund_agent.ledger.database import Connection
from refund_agent.ledger.mails import ErasedSender


class Revoked(Record):
    kind: Literal["revoked"] = "revoked"
    public_key: str


class DailyLimitSet(Record):
    kind: Literal["daily_limit_set"] = "daily_limit_set"
    public_key: str
    daily_minor: dict[str, int]


class Paused(Record):
    kind: Literal["paused"] = "paused"


class Resolved(Record):
    kind: Literal["resolved"] = "resolved"
    key: str  # of a leg or an action
    made: bool
    run_id: str
    order_id: str | None = None


class Erased(Record):
    kind: Literal["erased"] = "erased"
    run_ids: list[str]
    orders: list[tuple[str, str]]  # the shop and the id of each order whose notes were erased
    # (run id, order id), since the histories that showed them are gone
    refunded: list[tuple[str, str]]
    sender: ErasedSender | None = None


Change = Annotated[
    Revoked | DailyLimitSet | Paused | Resolved | Erased, Field(discriminator="kind")
]
_CHANGE: TypeAdapter[Change] = TypeAdapter(Change)


class Note(Record):
    note_id: UUID
    change: Change


async def write(db: Connection, change: Change) -> None:
    await db.execute("insert into ledger.notes (body) values ($1)", change.model_dump_json())


async def next_number(db: Connection) -> int:
    return int(await db.fetchval("select coalesce(max(number), 0) + 1 from ledger.notes"))


async def oldest_unnumbered(db: Connection) -> Note | None:
    return next(iter(await _where(db, "number is null order by written_at limit 1")), None)


async def record_number(db: Connection, number: int, note: Note) -> bool:
    """Record that Temporal has the note under this number.

    Return whether the ledger had lost the note. A lost note is inserted as pending, to be applied
    again.
    """
    was_lost = await db.fetchval(
        """insert into ledger.notes (note_id, body, number, pending) values ($1, $2, $3, true)
        on conflict do nothing returning true""",
        note.note_id,
        note.change.model_dump_json(),
        number,
    )
    query = "update ledger.notes set number = greatest(number, $2) where note_id = $1"
    await db.execute(query, note.note_id, number)
    return bool(was_lost)


async def pending(db: Connection) -> list[Note]:
    return await _where(db, "pending order by number")


async def mark_applied(db: Connection, note: Note) -> bool:
    """Return False if another worker has applied the note."""
    query = "update ledger.notes set pending = false where note_id = $1 and pending returning true"
    return bool(await db.fetchval(query, note.note_id))


async def _where(db: Connection, condition: str) -> list[Note]:
    rows = await db.fetch(f"select note_id, body from ledger.notes where {condition}")
    return [Note(note_id=row[0], change=_CHANGE.validate_json(row[1])) for row in rows]
