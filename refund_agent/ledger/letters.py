"""Each letter that the agent released, or that staff sent. Only erasure changes its text."""

from datetime import datetime
from typing import Literal

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record
from refund_agent.ledger import audit, offers, runs
from refund_agent.ledger.database import Connection, columns

Kind = Literal["reply", "question", "notice", "staff"]
Delivery = Literal[
    "no_receiver",  # no webhook or helpdesk was set up when the run opened
    "pending",
    "unknown",  # an earlier release sent it, and kept no record
    "taken",  # by the shop's webhook
    "failed",  # the webhook refused it for good, or has not taken it for an hour
    "withdrawn",  # it was out of date by the time that the webhook took it
    "posted",  # by the helpdesk, in public
    "unconfirmed",  # the mail server may or may not have taken it
    "held",  # the helpdesk has it only as a private note
    "refused",  # by the helpdesk
]
_OF_A_HELPDESK: tuple[Delivery, ...] = ("posted", "unconfirmed", "held", "refused")
NOT_SENT: tuple[Delivery, ...] = ("withdrawn", "held", "refused")


class SentLetter(Record):
    kind: Kind
    key: str  # tells a run's letters of one kind apart
    text: str
    sent_by: str | None  # None for the agent
    sent_at: datetime
    delivery: Delivery
    question_id: str | None  # the call id of the question that this letter put to the customer


class StaffReply(Record):
    position: int
    text: str
    sent_by: str
    sent_at: datetime
    announced: bool  # False means that no webhook or helpdesk was set up to deliver the reply


class AlreadySent(BadInput):
    """The same form was posted twice."""


async def record(
    db: Connection,
    run_id: str,
    kind: Kind,
    key: str,
    text: str,
    *,
    sent_by: str | None = None,
    in_own_words: bool = False,
    question_id: str | None = None,
) -> bool:
    """Record a letter. Returns `False`, and changes nothing, if the run already has a letter of
    this kind and key.

    Audit the letter's event in the same transaction. A notice's event must have `key` in its
    detail, so that its delivery can be recorded.
    """
    is_new = await db.fetchval(
        """insert into ledger.letters
            (run_id, kind, key, text, sent_by, in_own_words, question_id, delivery)
        select run_id, $2, $3, $4, $5, $6, $7,
            case when announced then 'pending' else 'no_receiver' end
        from ledger.runs where run_id = $1 on conflict do nothing returning true""",
        run_id,
        kind,
        key,
        text,
        sent_by,
        in_own_words,
        question_id,
    )
    return bool(is_new)


async def send_as_staff(
    db: Connection, run_id: str, text: str, by: str, replies_seen: int, *, in_own_words: bool
) -> StaffReply:
    """Record a reply by staff, and queue it for delivery.

    Raises `BadInput` if another reply was sent after the `replies_seen` that the sender had read,
    and `AlreadySent` if that was this same reply.
    """
    run = await runs.lock(db, run_id)
    if run.dry_run:
        raise BadInput("This is a dry run, so nothing goes to the customer.")
    earlier = by_staff(await of_run(db, run_id))
    if len(earlier) != replies_seen:
        if [(reply.text, reply.sent_by) for reply in earlier[replies_seen:]] == [(text, by)]:
            raise AlreadySent("You had already sent this reply. Nothing was sent twice.")
        raise BadInput("Another reply has been sent since you opened the page. Read it first.")
    question_id = None
    if run.state == "waiting_for_reply":
        query = "select call_id from ledger.questions where run_id = $1 order by asked_at desc"
        question_id = await db.fetchval(query, run_id)
    await record(
        db,
        run_id,
        "staff",
        str(len(earlier)),
        text,
        sent_by=by,
        in_own_words=in_own_words,
        question_id=question_id,
    )
    await offers.note_written(db, run_id, text)
    await unqueue_draft(db, run_id)
    await audit(db, "reply_sent", run_id, position=len(earlier), by=by)
    return by_staff(await of_run(db, run_id))[-1]


async def of_run(db: Connection, run_id: str) -> list[SentLetter]:
    query = f"select {columns(SentLetter)} from ledger.letters where run_id = $1 order by sent_at"
    return [SentLetter.model_validate(dict(row)) for row in await db.fetch(query, run_id)]


async def get(db: Connection, run_id: str, kind: Kind, key: str) -> SentLetter | None:
    return find(await of_run(db, run_id), kind, key)


def find(sent: list[SentLetter], kind: Kind, key: str = "") -> SentLetter | None:
    return next((letter for letter in sent if (letter.kind, letter.key) == (kind, key)), None)


def by_staff(sent: list[SentLetter]) -> list[StaffReply]:
    replies = [
        StaffReply(
            position=int(letter.key),
            text=letter.text,
            sent_by=letter.sent_by,
            sent_at=letter.sent_at,
            announced=letter.delivery != "no_receiver",
        )
        for letter in sent
        if letter.sent_by
    ]
    return sorted(replies, key=lambda reply: reply.position)


def question_went_out_at(sent: list[SentLetter], call_id: str) -> datetime | None:
    """When a question was released, or staff first wrote to the customer while it waited."""
    went_out = (letter for letter in sent if letter.delivery not in NOT_SENT)
    return next((letter.sent_at for letter in went_out if letter.question_id == call_id), None)


async def note_delivery(
    db: Connection, run_id: str, kind: Kind, key: str, delivery: Delivery
) -> None:
    """Record what became of a letter, if there is one. A webhook's answer never replaces a
    helpdesk's, since the helpdesk is what writes to the customer. A question or a reply that did
    not go out joins the queue of drafts."""
    was_noted = await db.fetchval(
        """update ledger.letters set delivery = $4 where (run_id, kind, key) = ($1, $2, $3)
            and ($4 = any($5) or delivery <> all($5)) returning true""",
        run_id,
        kind,
        key,
        delivery,
        _OF_A_HELPDESK,
    )
    if was_noted and delivery in NOT_SENT and kind in ("question", "reply"):
        await queue_draft(db, run_id)
    if was_noted and delivery in _OF_A_HELPDESK and kind in ("question", "staff"):
        sent = await get(db, run_id, kind, key)
        await offers.note_written(db, run_id, sent.text if sent and delivery == "posted" else "")


async def queue_draft(db: Connection, run_id: str) -> None:
    query = "update ledger.runs set draft_since = clock_timestamp() where run_id = $1"
    await db.execute(query, run_id)


async def unqueue_draft(db: Connection, run_id: str) -> None:
    await db.execute("update ledger.runs set draft_since = null where run_id = $1", run_id)


async def unqueue_answered(db: Connection, thread_id: str, answered_at: datetime) -> None:
    """Staff have dealt with the thread in the helpdesk, and so with its drafts until then."""
    await db.execute(
        """update ledger.runs set draft_since = null
        where thread_id = $1 and date_trunc('second', draft_since) <= $2""",
        thread_id,
        answered_at,
    )
