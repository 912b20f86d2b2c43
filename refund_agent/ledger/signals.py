"""Records the signals sent to a run: rulings on a change, and the customer's messages.

`agent.signals` decides whether a signal counts. Each signal is recorded here either way.
"""

from datetime import datetime

from refund_agent.core.documents import Receipt
from refund_agent.core.record import Record
from refund_agent.core.runs import MAX_SIGNALLED
from refund_agent.ledger import audit
from refund_agent.ledger.database import Connection, columns

# Only a signal wakes a run that has asked a question, so answers may exceed `MAX_SIGNALLED` by this
# many.
ROOM_FOR_ANSWERS = 20


class SentRuling(Record):
    """A ruling that has been sent to Temporal, and that no worker has taken yet."""

    run_id: str
    name: str
    sender: str
    sent_at: datetime


async def record(
    db: Connection, run_id: str, signal_id: str, receipt: Receipt, digest: str | None = None
) -> None:
    await db.execute(
        """insert into ledger.signals
            (run_id, signal_id, name, sender, text, counted, reason, digest, tell)
        values ($1, $2, $3, $4, $5, $6, $7, $8, $9) on conflict do nothing""",
        run_id,
        signal_id,
        receipt.name,
        receipt.sender,
        receipt.text,
        receipt.counted,
        receipt.reason,
        digest,
        receipt.tell,
    )
    event = "signal_counted" if receipt.counted else "signal_ignored"
    await audit(db, event, run_id, name=receipt.name, sender=receipt.sender, why=receipt.reason)


async def withdraw_last_tell(db: Connection, run_id: str) -> None:
    """Drop the words that came with the run's latest ruling, since its approval was voided."""
    await db.execute(
        """update ledger.signals set tell = null where run_id = $1 and position = (
            select max(position) from ledger.signals
            where run_id = $1 and counted and name <> 'customer_message')""",
        run_id,
    )


async def has_room_for_an_answer(db: Connection, run_id: str) -> bool:
    query = "select cardinality(signalled_ids) < $2 from ledger.runs where run_id = $1"
    return bool(await db.fetchval(query, run_id, MAX_SIGNALLED + ROOM_FOR_ANSWERS))


async def may_signal(db: Connection, run_id: str, signal_id: str) -> bool:
    """Reserve room for a message in the run's history. A retry needs no more room."""
    allowed = await db.fetchval(
        """update ledger.runs set signalled_ids = array_remove(signalled_ids, $2) || $2::text
        where run_id = $1 and ($2 = any(signalled_ids) or cardinality(signalled_ids)
            < $3::integer + case when waiting_for = 'reply' then $4 else 0 end) returning true""",
        run_id,
        signal_id,
        MAX_SIGNALLED,
        ROOM_FOR_ANSWERS,
    )
    return bool(allowed)


async def receipt_of(db: Connection, run_id: str, signal_id: str) -> Receipt | None:
    query = f"select {columns(Receipt)} from ledger.signals where run_id = $1 and signal_id = $2"
    row = await db.fetchrow(query, run_id, signal_id)
    return Receipt.model_validate(dict(row)) if row else None


async def of_run(db: Connection, run_id: str) -> list[Receipt]:
    query = f"select {columns(Receipt)} from ledger.signals where run_id = $1 order by position"
    return [Receipt.model_validate(dict(row)) for row in await db.fetch(query, run_id)]


async def note_sent(db: Connection, run_id: str, signal_id: str, name: str, sender: str) -> None:
    query = (
        "insert into ledger.sent_rulings (run_id, signal_id, name, sender) values ($1, $2, $3, $4)"
    )
    await db.execute(query, run_id, signal_id, name, sender)


async def untaken(db: Connection, run_ids: list[str]) -> list[SentRuling]:
    rows = await db.fetch(
        f"""select {columns(SentRuling)} from ledger.sent_rulings as sent
        where run_id = any($1) and not exists (select from ledger.signals
            where (run_id, signal_id) = (sent.run_id, sent.signal_id)) order by sent_at""",
        run_ids,
    )
    return [SentRuling.model_validate(dict(row)) for row in rows]
