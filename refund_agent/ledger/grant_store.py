"""The SQL of grants and legs. Any module may call the reads; only the gate may call the writes."""

import json
from datetime import datetime, timedelta
from typing import Any

from refund_agent.core.account import Account
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Decision, Doubt, Grant, Leg, total_minor
from refund_agent.core.shop import OrderRecords
from refund_agent.core.text import storable
from refund_agent.ledger import order_changes
from refund_agent.ledger.database import Connection, columns
from refund_agent.ledger.order_changes import IN_ACCOUNT

# A bank can return a refund up to 30 days after it succeeded.
WATCH_FOR = timedelta(days=35)
WATCH_EVERY = timedelta(days=1)
MAX_CHECK_INTERVAL = timedelta(hours=12)

LEG_COLUMNS = columns(Leg)
LEGS = "ledger.intents join ledger.grants using (grant_id)"
# $1 to $3 are an `Account`, $4 is the order, and $5 its payments.
_GRANTS_ON_ORDER = """select grant_id from ledger.grants where shop = $1 and order_id = $4
    union select grant_id from ledger.intents where payment_id = any($5)"""
_ON_ORDER = f"{IN_ACCOUNT} and grant_id = any(array({_GRANTS_ON_ORDER}))"
_LEG_FIELDS = [name for name in Leg.model_fields if name not in Decision.model_fields]
_JSON_FIELDS = ("items", "lines_minor", "lines_basis", "to_stop", "doubts")
_FROZEN_FIELDS = ("intent_id", "payment_id", "amount_minor", "tender", "gateway", "mode")
_MUTABLE_FIELDS = [name for name in _LEG_FIELDS if name not in _FROZEN_FIELDS]


def leg_from(row: Any) -> Leg:
    """Build a leg from a row that has `LEG_COLUMNS`."""
    return Leg.model_validate(dict(row) | {key: json.loads(row[key]) for key in _JSON_FIELDS})


def _legs_from(rows: list[Any]) -> list[Leg]:
    """Each row repeats its grant's JSON, which may list many items, so that is parsed only once."""
    legs, parsed = [], dict[str, dict[str, Any]]()
    for row in rows:
        if of_grant := parsed.get(row["grant_id"]):
            legs.append(Leg.model_validate(dict(row.items()) | of_grant))
        else:
            legs.append(leg := leg_from(row))
            parsed[leg.grant_id] = {key: getattr(leg, key) for key in _JSON_FIELDS}
    return legs


async def _legs(db: Connection, condition: str, *values: object) -> list[Leg]:
    query = f"select {LEG_COLUMNS} from {LEGS} where {condition} order by created_at, position"
    return _legs_from(await db.fetch(query, *values))


async def find_leg(db: Connection, intent_id: str) -> Leg | None:
    return next(iter(await _legs(db, "intent_id = $1", storable(intent_id))), None)


async def get_leg(db: Connection, intent_id: str) -> Leg:
    if leg := await find_leg(db, intent_id):
        return leg
    raise BadInput(f"There is no intent {intent_id}. See `refund-agent list --needs-attention`.")


async def get_grant(db: Connection, grant_id: str) -> Grant:
    return Grant.of(await _legs(db, "grant_id = $1", grant_id))


async def grant_of_call(db: Connection, run_id: str, call_id: str) -> Grant | None:
    """The grant that this call asked for or, if an approver lowered it, the lowered grant."""
    condition = """run_id = $1 and (call_id = $2 or $2 = any(repeat_call_ids))
        and not exists (select from ledger.grants as lower where supersedes = grants.grant_id)"""
    legs = await _legs(db, condition, run_id, call_id)
    return Grant.of(legs) if legs else None


async def of_run(db: Connection, run_id: str) -> list[Leg]:
    return await _legs(db, "run_id = $1", run_id)


async def of_runs(db: Connection, run_ids: list[str]) -> list[Leg]:
    return await _legs(db, "run_id = any($1)", run_ids)


async def with_ids(db: Connection, intent_ids: list[str]) -> list[Leg]:
    return await _legs(db, "intent_id = any($1)", intent_ids)


async def made_since(
    db: Connection, shop: str | None, order_ids: list[str], since: datetime
) -> list[Leg]:
    condition = "shop = $1 and order_id = any($2) and created_at > $3"
    return await _legs(db, condition, shop, order_ids, since) if order_ids else []


async def on_order(
    db: Connection, account: Account, order_id: str, payment_ids: list[str] | None = None
) -> list[Leg]:
    """The legs on this order, and the legs on these payments even if their order had another id."""
    return await _legs(db, _ON_ORDER, *account, order_id, payment_ids or [])


async def relevant_to(db: Connection, account: Account, records: OrderRecords) -> list[Leg]:
    """The legs that `books.balance` needs for these records."""
    return await on_order(db, account, records.order.order_id, list(records.payments_by_id()))


async def of_order_and_run(
    db: Connection, account: Account, records: OrderRecords, run_id: str, without_grant: str
) -> tuple[list[Leg], list[Leg]]:
    """The legs that `relevant_to` gives, and those that `of_run` gives, in one read. Both lists
    leave out the legs of the grant whose id is `without_grant`."""
    rows = await db.fetch(
        f"""select {LEG_COLUMNS}, {_ON_ORDER} as is_on_order from {LEGS}
        where grant_id = any(array({_GRANTS_ON_ORDER}
            union select grant_id from ledger.grants where run_id = $6 except select $7))
        order by created_at, position""",
        *account,
        records.order.order_id,
        list(records.payments_by_id()),
        run_id,
        without_grant,
    )
    legs = _legs_from(rows)
    on_the_order = [leg for leg, row in zip(legs, rows, strict=True) if row["is_on_order"]]
    return on_the_order, [leg for leg in legs if leg.run_id == run_id]


async def awaiting_approval(db: Connection) -> list[Leg]:
    return await _legs(db, "state = 'awaiting_approval' and expires_at > now()")


async def refunded_alone_today(db: Connection, account: Account, name: str, currency: str) -> int:
    """What a person has refunded or given with no second approver in the last 24 hours."""
    started = await db.fetchval(
        f"""select coalesce(sum(amount_minor), 0) from {LEGS}
        where {IN_ACCOUNT} and asked_by = $4 and approver = $4 and currency = $5
            and state = any($6) and created_at > clock_timestamp() - interval '1 day'""",
        *account,
        name,
        currency,
        list(HOLDS_MONEY),
    )
    return int(started) + await order_changes.given_alone_today(db, account, name, currency)


async def of_customer(db: Connection, shop: str, customer_id: str, most_grants: int) -> list[Leg]:
    """The legs of the customer's latest refunds that hold money."""
    condition = f"""state = any($3) and grant_id in (
        select grant_id from {LEGS} where shop = $1 and lower(customer_id) = lower($2)
            and state = any($3) order by created_at desc limit $4)"""
    return await _legs(db, condition, shop, customer_id, list(HOLDS_MONEY), most_grants)


async def to_watch(db: Connection, since: datetime, *, everything: bool, limit: int) -> list[Leg]:
    """Sent legs whose state may yet change, and that are due a check. The pause between checks
    is half the time since the leg last changed state."""
    rows = await db.fetch(
        f"""select {LEG_COLUMNS} from {LEGS}
        where (state in ('dispatched', 'unknown', 'processing')
                or (sends > 0 and moved_at > $2 and state in ('succeeded', 'failed')))
            and (checked_at is null or checked_at < $1::timestamptz - case
                when $3 or checked_at < moved_at and resolved_by is not null then interval '0'
                when state in ('succeeded', 'failed') and resolved_by is null then $4
                else least(greatest(checked_at - moved_at, interval '0') / 2, $5) end)
        order by checked_at nulls first limit $6""",
        since,
        since - WATCH_FOR,
        everything,
        WATCH_EVERY,
        MAX_CHECK_INTERVAL,
        limit,
    )
    return _legs_from(rows)


async def oldest_unconfirmed_seconds(db: Connection) -> float:
    age = await db.fetchval(
        """select now() - min(first_sent_at) from ledger.intents
        where state in ('dispatched', 'unknown')"""
    )
    return age.total_seconds() if age else 0.0


async def mark_checked(db: Connection, checked: list[Leg]) -> None:
    """Record when the reconciler checked these legs. This does not change their state."""
    query = "update ledger.intents set checked_at = now() where intent_id = any($1)"
    await db.execute(query, [leg.intent_id for leg in checked])


async def insert(db: Connection, grant: Grant) -> None:
    decided = grant.model_dump(exclude={"legs"}) | {"total_minor": total_minor(grant.legs)}
    decided |= {key: json.dumps(decided[key]) for key in _JSON_FIELDS}
    await db.execute(_insert_into("ledger.grants", list(decided)), *decided.values())
    await db.executemany(
        _insert_into("ledger.intents", ["grant_id", "position", *_LEG_FIELDS]),
        [
            (grant.grant_id, position, *(getattr(leg, name) for name in _LEG_FIELDS))
            for position, leg in enumerate(grant.legs)
        ],
    )
    if grant.supersedes:
        await db.execute(
            """update ledger.grants set repeat_call_ids = (
                select repeat_call_ids from ledger.grants where grant_id = $2)
            where grant_id = $1""",
            grant.grant_id,
            grant.supersedes,
        )


async def update(db: Connection, before: Leg, after: Leg) -> None:
    """A compare-and-set: it fails loudly if the leg has moved since it was read."""
    changes = ", ".join(f"{name} = ${number}" for number, name in enumerate(_MUTABLE_FIELDS, 4))
    updated = await db.fetchval(
        f"""update ledger.intents set {changes},
            moved_at = case when $3 then now() else moved_at end
        where intent_id = $1 and state = $2 returning true""",
        before.intent_id,
        before.state,
        after.state != before.state,
        *(getattr(after, name) for name in _MUTABLE_FIELDS),
    )
    if not updated:
        raise RuntimeError(f"{before.intent_id} is no longer {before.state}")


async def note_messages_seen(
    db: Connection, grant_id: str, count: int, repeat_call_id: str | None = None
) -> None:
    await db.execute(
        """update ledger.grants set messages_seen = greatest(messages_seen, $2),
            repeat_call_ids = array_remove(repeat_call_ids || $3::text, null)
        where grant_id = $1""",
        grant_id,
        count,
        repeat_call_id,
    )


async def note_doubts(db: Connection, grant_id: str, doubts: tuple[Doubt, ...]) -> None:
    text = json.dumps([doubt.model_dump() for doubt in doubts])
    await db.execute("update ledger.grants set doubts = $2 where grant_id = $1", grant_id, text)


def _insert_into(table: str, names: list[str]) -> str:
    placeholders = ", ".join(f"${number}" for number in range(1, len(names) + 1))
    return f"insert into {table} ({', '.join(names)}) values ({placeholders})"
