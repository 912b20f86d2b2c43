"""Writing a shop's records into the sandbox schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from refund_agent.core.record import Record
from refund_agent.core.shop import Order, Payment, Refund
from refund_agent.ledger.database import Connection, columns

MAIN_SHOP = "main"
SAMPLE_SHOP = "sample"
SERVED_SHOP = "served"  # the sandbox gateway's copy of what the shop's endpoint served
# Starts the id of a payment that only an orders export vouches for. No gateway knows it.
STAND_IN = "shopify_"
_BATCH_ROWS = 5_000
ORDER_COLUMNS = columns(Order)
PAYMENT_COLUMNS = columns(Payment, "other_ids")
REFUND_COLUMNS = columns(Refund, "may_be_released_hold", "awaits_customer")
_COLUMNS = {"orders": ORDER_COLUMNS, "payments": PAYMENT_COLUMNS, "refunds": REFUND_COLUMNS}


@dataclass
class ShopRows:
    orders: list[Order] = field(default_factory=list)
    payments: list[Payment] = field(default_factory=list)
    refunds: list[Refund] = field(default_factory=list)


async def create_shop(db: Connection, shop: str) -> bool:
    """Return whether the shop is new."""
    query = "insert into sandbox.shops values ($1) on conflict do nothing returning true"
    return bool(await db.fetchval(query, shop))


async def drop_shop(db: Connection, shop: str) -> bool:
    return bool(await db.fetchval("delete from sandbox.shops where shop = $1 returning true", shop))


async def has_shop(db: Connection, shop: str) -> bool:
    return bool(await db.fetchval("select true from sandbox.shops where shop = $1", shop))


async def count_old_imports(db: Connection) -> int:
    """Orders that have the doubt `old_import`."""
    count = await db.fetchval(
        """select count(*) from (
            select order_id from sandbox.orders where origin = 'old_export'
            union select order_id from sandbox.payments where origin = 'old_export') as old"""
    )
    return int(count)


async def save(db: Connection, shop: str, rows: ShopRows) -> int:
    """A row with a known id replaces the old one. Return how many rows were new or different."""
    await create_shop(db, shop)
    tables: dict[str, Sequence[Record]] = {
        "orders": rows.orders,
        "payments": rows.payments,
        "refunds": rows.refunds,
    }
    changed = 0
    for table, records in tables.items():
        for start in range(0, len(records), _BATCH_ROWS):
            batch = records[start : start + _BATCH_ROWS]
            changed += await _upsert(db, shop, table, batch)
    return changed


async def replace_order(db: Connection, shop: str, rows: ShopRows) -> None:
    """Make one order's records those given. Refunds that the agent made here stay."""
    order_id = rows.orders[0].order_id
    await db.execute("select pg_advisory_xact_lock(hashtext($1), hashtext($2))", shop, order_id)
    await db.execute(
        """delete from sandbox.refunds where shop = $1 and intent_id is null and payment_id in
            (select payment_id from sandbox.payments where shop = $1 and order_id = $2)""",
        shop,
        order_id,
    )
    await db.execute(
        "delete from sandbox.payments where shop = $1 and order_id = $2 and payment_id <> all($3)",
        shop,
        order_id,
        [payment.payment_id for payment in rows.payments],
    )
    await save(db, shop, rows)


async def _upsert(db: Connection, shop: str, table: str, records: Sequence[Record]) -> int:
    key, *rest = (name for name in _COLUMNS[table].split(", ") if name != "intent_id")
    names, old, new = (
        ", ".join(f"{of}{name}" for name in rest) for of in ("", "old.", "excluded.")
    )
    # A file that repeats a refund of the agent's must not rewrite the sandbox's record of it.
    not_ours = "and old.intent_id is null" if table == "refunds" else ""
    status = await db.execute(
        f"""insert into sandbox.{table} as old (shop, {key}, {names})
        select $1, {key}, {names} from json_populate_recordset(null::sandbox.{table}, $2::json)
        on conflict (shop, {key}) do update set ({names}) = ({new})
        where ({old}) is distinct from ({new}) {not_ours}""",
        shop,
        f"[{','.join(record.model_dump_json() for record in records)}]",
    )
    return int(status.split()[-1])
