"""Questions that a run has put to the customer."""

from datetime import datetime, timedelta

from refund_agent.core.record import Record
from refund_agent.ledger import audit, letters, lifecycle, runs
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection, columns


class Question(Record):
    call_id: str
    text: str
    # how many messages the run had when it asked; any later message is the answer
    messages_heard: int
    asked_at: datetime
    expires_at: datetime
    draft: bool = True  # staff must read the question before it goes out


async def ask(
    db: Connection,
    run_id: str,
    call_id: str,
    text: str,
    messages_heard: int,
    hours: float,
    *,
    draft: bool = False,
    send_replies: bool = False,
) -> None:
    """Record a question, and make the run wait for the answer.

    Staff must read a `draft` before it goes out, whatever the profile says.
    """
    run = await runs.lock(db, run_id)
    draft = draft or bool(await why_conversation_is_with_staff(db, run))
    is_new = await db.fetchval(
        """insert into ledger.questions (run_id, call_id, text, messages_heard, expires_at, draft)
        values ($1, $2, $3, $4, $5, $6) on conflict do nothing returning true""",
        run_id,
        call_id,
        text,
        messages_heard,
        run.now + timedelta(hours=hours),
        draft,
    )
    if is_new and not run.status and await runs.count_messages(db, run_id) <= messages_heard:
        await lifecycle.wait(db, run_id, "reply")
        await audit(db, "question_asked", run_id, call_id=call_id, draft=draft)
        if send_replies and not draft:
            await letters.record(db, run_id, "question", call_id, text, question_id=call_id)
            await letters.unqueue_draft(db, run_id)
        else:
            await letters.queue_draft(db, run_id)


async def of_run(db: Connection, run_id: str) -> list[Question]:
    rows = await db.fetch(
        f"select {columns(Question)} from ledger.questions where run_id = $1 order by asked_at",
        run_id,
    )
    return [Question.model_validate(dict(row)) for row in rows]
