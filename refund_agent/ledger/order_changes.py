"""The SQL of changes to orders and accounts. Any module may call the reads."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from refund_agent.core.account import Account
from refund_agent.core.changes import Effects, OrderChange, Progress
from refund_agent.core.goods import Variant
from refund_agent.core.text import storable
from refund_agent.ledger.database import Connection

CHECK_EVERY = timedelta(minutes=10)
# Something done in test mode counts only at the gateway that did it, and only in test mode. $1 to
# $3 are an `Account`.
IN_ACCOUNT = "shop = $1 and (mode is distinct from 'test' or (gateway = $2 and $3 = 'test'))"

_DERIVED = (
    "stage",
    "made_at",
    "by_staff",
    "needed_approval",
    "approver",
    "was_rejected",
    "pays_a_refund",
)
_STORED = [name for name in OrderChange.model_fields if name not in _DERIVED]
CHANGES = f"""(
    select {", ".join(f"changes.{name}" for name in _STORED)}, variant_ids, changes.checked_at,
        case
            when actions.state = 'succeeded' then 'made'
            when coalesce(actions.state, paying.state) in (
                'awaiting_approval', 'approved', 'by_hand', 'dispatched', 'unknown') then 'held'
            when coalesce(actions.state, paying.state, runs.status) is null then 'offered'
            else 'dropped'
        end as stage,
        case when actions.state = 'succeeded'
            then coalesce(actions.first_sent_at, actions.decided_at, actions.created_at)
        end as made_at,
        runs.asked_by is not null as by_staff,
        coalesce(actions.needs_approval, false) as needed_approval, actions.approver,
        coalesce(actions.state, paying.state, '') = 'rejected' as was_rejected,
        paying.state is not null as pays_a_refund
    from ledger.changes join ledger.runs using (run_id)
        left join ledger.actions on action_id = change_id
        left join lateral (
            select state from ledger.grants join ledger.intents using (grant_id)
            where edit_id = change_id order by position limit 1) as paying on true
    ) as changes"""


# An edit stays open until the reconciler has seen that it leaves no balance.
_AWAITS = """is_open and stage = 'made' and not starts_with(shop, 'scratch:')
    and (kind = 'start_return' or progress like '%due_minor%')"""


async def of_customer(db: Connection, account: Account, customer_id: str) -> list[OrderChange]:
    """Oldest first. One that was dropped is left out, unless an approver rejected it."""
    condition = f"""{IN_ACCOUNT} and ledger.customer_key(customer_id) = ledger.customer_key($4)
        and (stage <> 'dropped' or was_rejected) order by created_at"""
    return await _where(db, condition, *account, customer_id)


async def find(db: Connection, change_id: str) -> OrderChange | None:
    return next(iter(await _where(db, "change_id = $1", storable(change_id))), None)


async def still_open(db: Connection, limit: int, skip: int = 0) -> list[OrderChange]:
    """The changes that await a parcel or a payment, the oldest first."""
    condition = f"{_AWAITS} order by created_at limit $1 offset $2"
    return await _where(db, condition, limit, skip)


async def count_open(db: Connection, most: int) -> int:
    query = f"select count(*) from (select from {CHANGES} where {_AWAITS} limit $1) as some_open"
    return int(await db.fetchval(query, most))


async def made_since(db: Connection, since: datetime, *, scratch: bool) -> list[tuple[str, int]]:
    """How many changes of each bundled kind were made."""
    rows = await db.fetch(
        f"""select kind, count(*) from {CHANGES}
        where created_at >= $1 and stage = 'made' and kind <> 'action'
            and ($2 or not starts_with(shop, 'scratch:')) group by kind order by 2 desc, kind""",
        since,
        scratch,
    )
    return [(row[0], row[1]) for row in rows]


async def to_watch(
    db: Connection, since: datetime, *, everything: bool, limit: int
) -> list[OrderChange]:
    condition = """is_open and stage in ('made', 'dropped')
        and (checked_at is null or checked_at < $1) order by checked_at nulls first limit $2"""
    return await _where(db, condition, since if everything else since - CHECK_EVERY, limit)


async def mark_checked(db: Connection, changes: list[OrderChange]) -> None:
    """One that was never made needs no more checks."""
    await db.execute(
        """update ledger.changes
        set checked_at = clock_timestamp(), is_open = is_open and change_id <> all($2)
        where change_id = any($1)""",
        [change.change_id for change in changes],
        [change.change_id for change in changes if change.stage == "dropped"],
    )


async def given_alone_today(db: Connection, account: Account, name: str, currency: str) -> int:
    """What a person has given with no second approver in the last 24 hours."""
    total = await db.fetchval(
        f"""select coalesce(sum(given_minor), 0) from {CHANGES}
        where {IN_ACCOUNT} and given_minor > 0 and currency = $5 and stage in ('held', 'made')
            and created_at > clock_timestamp() - interval '1 day' and approver = $4
            and (select asked_by from ledger.runs where run_id = changes.run_id) = $4""",
        *account,
        name,
        currency,
    )
    return int(total)


async def taking_stock_of(
    db: Connection, account: Account, variants: Sequence[Variant]
) -> list[OrderChange]:
    """Every customer's changes that may have to come off the counts of these variants."""
    if not (counted := [variant for variant in variants if variant.stock is not None]):
        return []
    earliest = min((one.counted_at for one in counted if one.counted_at), default=None)
    condition = f"""{IN_ACCOUNT} and variant_ids && $4 and stage <> 'dropped'
        and (stage <> 'made' or is_open or coalesce(progressed_at, made_at) > $5)"""
    return await _where(db, condition, *account, [one.variant_id for one in counted], earliest)


def with_stock_left(variants: Sequence[Variant], taking: list[OrderChange]) -> list[Variant]:
    by_variant: dict[str, list[OrderChange]] = {}
    for change in taking:
        for variant_id in change.effects.stock:
            by_variant.setdefault(variant_id, []).append(change)

    def left(variant: Variant) -> Variant:
        if variant.stock is None or variant.variant_id not in by_variant:
            return variant
        changes = by_variant[variant.variant_id]
        taken = sum((one.stock_taken_since(variant.counted_at) for one in changes), Counter[str]())
        return variant.model_copy(
            update={"stock": max(0, variant.stock - taken[variant.variant_id])}
        )

    return [left(variant) for variant in variants]


async def save(db: Connection, change: OrderChange) -> None:
    """Reserve a change, in place of the offer of it. Only the gate may, under the money lock."""
    values = change.model_dump(include={*_STORED}) | {
        "effects": change.effects.model_dump_json(exclude_defaults=True),
        "progress": change.progress.model_dump_json(exclude_defaults=True),
        "variant_ids": list(change.effects.stock),
    }
    await db.execute("delete from ledger.changes where change_id = $1", change.change_id)
    placeholders = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    query = f"insert into ledger.changes ({', '.join(values)}) values ({placeholders})"
    await db.execute(query, *values.values())


async def release_offered(db: Connection, run_id: str, call_id: str | None = None) -> None:
    """Free the units and stock that a run's offer held: for this call, or for all."""
    await db.execute(
        f"""delete from ledger.changes where change_id in (
            select change_id from {CHANGES}
            where run_id = $1 and stage = 'offered' and call_id = coalesce($2, call_id))""",
        run_id,
        call_id,
    )


async def note_effects(db: Connection, change_id: str, effects: Effects) -> None:
    """The same terms, with what the shop shows now. The caller holds the money lock."""
    query = "update ledger.changes set effects = $2 where change_id = $1"
    await db.execute(query, change_id, effects.model_dump_json(exclude_defaults=True))


async def note_progress(db: Connection, change_id: str, progress: Progress, is_open: bool) -> None:
    """The caller holds the money lock."""
    await db.execute(
        """update ledger.changes set progress = $2, is_open = $3, progressed_at = clock_timestamp()
        where change_id = $1 and (progress, is_open) is distinct from ($2, $3)""",
        change_id,
        progress.model_dump_json(exclude_defaults=True),
        is_open,
    )


async def _where(db: Connection, condition: str, *values: object) -> list[OrderChange]:
    rows = await db.fetch(f"select * from {CHANGES} where {condition}", *values)
    return [OrderChange.model_validate(dict(row)) for row in rows]
