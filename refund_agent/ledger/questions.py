"""Questions that a run has put to the customer."""

import json
from datetime import datetime, timedelta

from refund_agent.core.record import Record
from refund_agent.core.runs import is_full
from refund_agent.ledger import audit, letters, lifecycle, offers, runs, signals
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
    is_offer: bool = False
    play_money: bool = False  # it tells of what only a sandbox does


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
    play_money: bool = False,
    offer_terms: dict[str, str] | None = None,
) -> None:
    """Record a question, and make the run wait for the answer.

    Staff must read a `draft` before it goes out, whatever the profile says. An offer has the digest
    of each covered call's terms.
    """
    run = await runs.lock(db, run_id)
    draft = draft or bool(await why_conversation_is_with_staff(db, run))
    is_new = await db.fetchval(
        """insert into ledger.questions
            (run_id, call_id, text, messages_heard, expires_at, draft, play_money, terms)
        values ($1, $2, $3, $4, $5, $6, $7, $8) on conflict do nothing returning true""",
        run_id,
        call_id,
        text,
        messages_heard,
        run.now + timedelta(hours=hours),
        draft,
        play_money,
        offer_terms and json.dumps(offer_terms),
    )
    if is_new and not run.status and await runs.count_messages(db, run_id) <= messages_heard:
        await lifecycle.wait(db, run_id, "reply")
        await audit(db, "question_asked", run_id, call_id=call_id, draft=draft)
        if send_replies and not draft:
            await letters.record(db, run_id, "question", call_id, text, question_id=call_id)
            await letters.unqueue_draft(db, run_id)
            await offers.note_shown(db, run_id, call_id)
        else:
            await letters.queue_draft(db, run_id)


async def can_take_an_answer(db: Connection, run_id: str) -> bool:
    if is_full(await runs.count_messages(db, run_id)):
        return False
    return await signals.has_room_for_an_answer(db, run_id)


async def of_run(db: Connection, run_id: str) -> list[Question]:
    rows = await db.fetch(
        f"""select {columns(Question, "is_offer")}, terms is not null as is_offer
        from ledger.questions where run_id = $1 order by asked_at""",
        run_id,
    )
    return [Question.model_validate(dict(row)) for row in rows]
