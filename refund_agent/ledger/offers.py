"""Offers: the questions to which a yes is the customer's agreement to a change (G11)."""

from datetime import datetime

from refund_agent.core.record import Record, Stored
from refund_agent.core.transcript import OfferOutcome
from refund_agent.ledger import audit
from refund_agent.ledger.conversations import same_words
from refund_agent.ledger.database import Connection

_IS_OPEN = "run_id = $1 and terms is not null and outcome is null"


class Offer(Record):
    offer_id: str
    text: str
    terms: Stored[dict[str, str]]  # a digest for each call that it covers
    messages_heard: int
    expires_at: datetime
    draft: bool
    out_at: datetime | None  # since when it has been the last thing put to the customer
    outcome: OfferOutcome | None


class Reply(Record):
    place: int  # among the run's messages
    text: str
    received_at: datetime


async def of_run(db: Connection, run_id: str) -> list[Offer]:
    rows = await db.fetch(
        """select call_id as offer_id, text, terms, messages_heard, expires_at, draft, out_at,
            outcome
        from ledger.questions where run_id = $1 and terms is not null order by asked_at""",
        run_id,
    )
    return [Offer.model_validate(dict(row)) for row in rows]


async def covering(db: Connection, run_id: str, call_id: str) -> Offer | None:
    """The latest offer of this call."""
    return next((one for one in reversed(await of_run(db, run_id)) if call_id in one.terms), None)


async def replies_to(db: Connection, run_id: str, offer: Offer) -> list[Reply]:
    rows = await db.fetch(
        """select row_number() over (order by position) - 1 as place, text, received_at
        from ledger.signals where run_id = $1 and name = 'customer_message' and counted
        order by position offset $2""",
        run_id,
        offer.messages_heard,
    )
    return [Reply.model_validate(dict(row)) for row in rows]


async def settle(
    db: Connection,
    run_id: str,
    offer: Offer,
    outcome: OfferOutcome,
    passed_over: list[int],
    agreed_through: int | None = None,
) -> None:
    """The first outcome stands."""
    is_first = await db.fetchval(
        f"""update ledger.questions set outcome = $3, passed_over = $4, agreed_through = $5
        where {_IS_OPEN} and call_id = $2 returning true""",
        run_id,
        offer.offer_id,
        outcome,
        passed_over,
        agreed_through,
    )
    if is_first:
        await audit(db, f"offer_{outcome}", run_id, offer_id=offer.offer_id)


async def note_shown(db: Connection, run_id: str, offer_id: str) -> None:
    """The offer was released, or shown to a caller who relays it. In a helpdesk's conversation that
    counts for nothing, since only the helpdesk writes to the customer there."""
    await db.execute(
        f"""update ledger.questions set out_at = clock_timestamp()
        where {_IS_OPEN} and call_id = $2 and out_at is null and not exists (
            select from ledger.runs join ledger.helpdesks on starts_with(thread_id, account)
            where runs.run_id = $1)
        and not exists (select from ledger.letters
            where run_id = $1 and question_id = $2 and in_own_words)""",
        run_id,
        offer_id,
    )


async def note_written(db: Connection, run_id: str, text: str) -> None:
    """These words have reached the customer. Unless they are the open offer's own, a yes would now
    be a yes to something else."""
    for offer in await of_run(db, run_id):
        await db.execute(
            f"""update ledger.questions
            set out_at = case when $3 then coalesce(out_at, clock_timestamp()) end
            where {_IS_OPEN} and call_id = $2""",
            run_id,
            offer.offer_id,
            same_words(text, offer.text),
        )
