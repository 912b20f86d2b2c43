"""Refund intents: finding them, and moving them from state to state."""

from datetime import datetime, timedelta

from refund_agent.core.errors import BadInput
from refund_agent.core.intents import ACCEPTED, IN_DOUBT, MOVES, UNSENT, Intent, State
from refund_agent.core.report import describe
from refund_agent.core.shop import Refund
from refund_agent.core.text import storable
from refund_agent.database import Connection
from refund_agent.ledger import audit, cases

# A bank can return a refund up to 30 days after it succeeded.
WATCH_FOR = timedelta(days=35)
WATCH_EVERY = timedelta(days=1)
_SEEN_AS = {"processing": State.PROCESSING, "succeeded": State.SUCCEEDED}


async def _where(
    db: Connection, condition: str, *values: object, lock: bool = False
) -> list[Intent]:
    query = f"select * from ledger.intents where {condition} order by created_at"
    rows = await db.fetch(query + " for update" * lock, *values)
    return [Intent.model_validate(dict(row)) for row in rows]


async def find(db: Connection, intent_id: str, *, lock: bool = False) -> Intent | None:
    return next(iter(await _where(db, "intent_id = $1", storable(intent_id), lock=lock)), None)


async def get(db: Connection, intent_id: str, *, lock: bool = False) -> Intent:
    if intent := await find(db, intent_id, lock=lock):
        return intent
    raise BadInput(f"There is no intent {intent_id}. See `refund-agent list --needs-attention`.")


async def of_run(db: Connection, run_id: str, *, lock: bool = False) -> list[Intent]:
    return await _where(db, "run_id = $1", run_id, lock=lock)


async def on_order(db: Connection, shop: str, gateway: str, order_id: str) -> list[Intent]:
    """Play money from a trial on the sandbox must not count once a real gateway is in use."""
    condition = "shop = $1 and order_id = $3 and (gateway <> 'sandbox' or $2 = 'sandbox')"
    return await _where(db, condition, shop, gateway, order_id)


async def awaiting_approval(db: Connection) -> list[Intent]:
    return await _where(db, "state = 'awaiting_approval' and expires_at > now()")


async def to_watch(
    db: Connection, since: datetime, *, everything: bool, limit: int
) -> list[Intent]:
    """Sent refunds whose state may yet change, and that were not checked since `since`."""
    rows = await db.fetch(
        """select * from ledger.intents
        where state in ('dispatched', 'unknown', 'processing')
            and coalesce(checked_at, '-infinity') < $1
        union all select * from ledger.intents
        where sends > 0 and moved_at > $2 and state in ('succeeded', 'failed')
            and coalesce(checked_at, '-infinity')
                < case when resolved_by is null then $3 else $1 end
        order by checked_at nulls first limit $4""",
        *(since, since - WATCH_FOR, since if everything else since - WATCH_EVERY, limit),
    )
    return [Intent.model_validate(dict(row)) for row in rows]


async def oldest_doubt_seconds(db: Connection) -> float:
    age = await db.fetchval(
        """select now() - min(first_sent_at) from ledger.intents
        where state in ('dispatched', 'unknown')"""
    )
    return age.total_seconds() if age else 0.0


async def mark_checked(db: Connection, checked: list[Intent]) -> None:
    query = "update ledger.intents set checked_at = now() where intent_id = any($1)"
    await db.execute(query, [intent.intent_id for intent in checked])


async def insert(db: Connection, intent: Intent) -> None:
    row = intent.model_dump()
    places = ", ".join(f"${number}" for number in range(1, len(row) + 1))
    await db.execute(
        f"insert into ledger.intents ({', '.join(row)}) values ({places})", *row.values()
    )
    await audit(db, f"refund_{intent.state}", intent.run_id, **intent.row(), denial=intent.denial)


async def amend(db: Connection, intent: Intent, **changes: object) -> Intent:
    """A compare-and-set: it fails loudly if the intent has moved since it was read."""
    columns = ", ".join(f"{column} = ${number}" for number, column in enumerate(changes, 3))
    row = await db.fetchrow(
        f"""update ledger.intents set {columns}{", moved_at = now()" * ("state" in changes)}
        where intent_id = $1 and state = $2 returning *""",
        *(intent.intent_id, intent.state, *changes.values()),
    )
    if not row:
        raise RuntimeError(f"{intent.intent_id} is no longer {intent.state}")
    return Intent.model_validate(dict(row))


async def move(db: Connection, intent: Intent, to: State, detail: str, **changes: object) -> Intent:
    if to not in MOVES.get(intent.state, ()):
        raise RuntimeError(f"{intent.intent_id} cannot go from {intent.state} to {to}")
    moved = await amend(db, intent, state=to, detail=storable(detail), **changes)
    await audit(db, f"refund_{to}", intent.run_id, **moved.row(), was=intent.state, why=detail)
    if intent.state in IN_DOUBT and to not in IN_DOUBT:
        await cases.close_settled(db, intent.intent_id, describe(moved))
    return moved


async def record_sighting(db: Connection, intent_id: str, refund: Refund, *, read: bool) -> Intent:
    """Bring an intent in line with the gateway's word: a send's reply, or a later `read`."""
    was = await get(db, intent_id, lock=True)
    if was.refund_id and (not read or was.refund_id != refund.refund_id):
        return was  # a late reply is older news than what is recorded
    intent = await amend(db, was, refund_id=refund.refund_id)
    if was.state in UNSENT:  # the ledger was restored from a backup older than the send
        if was.state == State.AWAITING_APPROVAL:
            lost = "(lost in a restore)"
            intent = await move(db, intent, State.APPROVED, "Found at the gateway.", approver=lost)
        restored = {"sends": 1, "first_sent_at": refund.created_at}
        was = intent = await move(db, intent, State.DISPATCHED, "Found at the gateway.", **restored)
    if read and not was.verified_at:
        intent = await amend(db, intent, verified_at=await db.fetchval("select now()"))
        await audit(db, "refund_verified", intent.run_id, **intent.row())

    seen = _SEEN_AS.get(refund.status, State.FAILED)
    stale = (
        was.state == State.FAILED and was.refund_id is not None
    )  # failed at the gateway is final
    if stale or seen not in MOVES.get(was.state, ()):
        return intent
    intent = await move(db, intent, seen, f"The gateway shows it as {refund.status}.")
    if was.state == State.FAILED or (was.resolved_by and seen == State.FAILED):
        by = was.resolved_by or "The ledger"
        detail = f"{by} had it as {was.state}, but the gateway says otherwise. {describe(intent)}"
        await cases.raise_case(db, "contradicted", intent.run_id, intent_id, detail)
    elif seen == State.FAILED:
        kind: cases.Kind = "failed_late" if was.state in ACCEPTED else "failed"
        detail = f"{describe(intent)} The customer has not been paid."
        await cases.raise_case(db, kind, intent.run_id, intent_id, detail)
    return intent


async def resolve(db: Connection, intent_id: str, to: State, by: str, note: str) -> Intent:
    """A person settles what the gateway's records could not."""
    intent = await get(db, intent_id, lock=True)
    if intent.state not in IN_DOUBT:
        raise BadInput(f"{intent_id} is {intent.state}. Only an unknown outcome can be resolved.")
    if not await db.fetchval("select closed_at from ledger.runs where run_id = $1", intent.run_id):
        raise BadInput(
            f"{intent.run_id} is still open and may yet send this refund. "
            "Wait for it to end, or cancel it first."
        )
    return await move(db, intent, to, f"Resolved by {by}: {note}", resolved_by=by)
