"""What staff write to a customer. Each reply goes out once, as an event."""

from datetime import datetime

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record
from refund_agent.ledger import audit, runs
from refund_agent.ledger.database import Connection, columns


class StaffReply(Record):
    position: int
    text: str
    sent_by: str
    sent_at: datetime
    announced: bool  # False means that no webhook or helpdesk was set up to deliver the reply


async def send(
    db: Connection, run_id: str, text: str, by: str, replies_seen: int, *, in_own_words: bool
) -> StaffReply:
    """Record a reply and queue it for delivery.

    Repeating the same reply changes nothing. Raises `BadInput` if another reply was sent after the
    `replies_seen` that the sender had read.
    """
    if (await runs.lock(db, run_id)).dry_run:
        raise BadInput("This is a dry run, so nothing goes to the customer.")
    earlier = await of_run(db, run_id)
    if earlier and (earlier[-1].text, earlier[-1].sent_by) == (text, by):
        return earlier[-1]
    if len(earlier) != replies_seen:
        raise BadInput("Another reply has been sent since you opened the page. Read it first.")
    await db.execute(
        """insert into ledger.replies (run_id, position, text, sent_by, in_own_words, announced)
        select run_id, $2, $3, $4, $5, announced from ledger.runs where run_id = $1""",
        run_id,
        len(earlier),
        text,
        by,
        in_own_words,
    )
    await audit(db, "reply_sent", run_id, position=len(earlier), by=by)
    return (await of_run(db, run_id))[-1]


async def of_run(db: Connection, run_id: str) -> list[StaffReply]:
    query = f"select {columns(StaffReply)} from ledger.replies where run_id = $1 order by position"
    return [StaffReply.model_validate(dict(row)) for row in await db.fetch(query, run_id)]
