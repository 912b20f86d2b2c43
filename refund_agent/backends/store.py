"""The copy of a shop's records that Postgres holds, in the `sandbox` schema."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from refund_agent.core.account import MAIN_SHOP as MAIN_SHOP
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.record import Record
from refund_agent.core.shop import Order, Payment, Principal, Refund, customer_key
from refund_agent.core.text import storable
from refund_agent.ledger.database import Connection, Database, DatabaseDown, columns

SAMPLE_SHOP = "sample"
SERVED_SHOP = "served"  # the sandbox gateway's copy of what the shop's endpoint served
# Starts the id of a payment that only an orders export vouches for. No gateway knows it.
STAND_IN = "shopify_"
_BATCH_ROWS = 5_000
ORDER_COLUMNS = columns(Order, "customer")
PAYMENT_COLUMNS = columns(Payment, "other_ids")
REFUND_COLUMNS = columns(
    Refund, "may_be_released_hold", "awaits_customer", "settles_a_return", "to"
)
REFUND_COLUMNS += ', "to"'
VARIANT_COLUMNS = columns(Variant)
_MOST_RANKED = 500  # a common word fits too much of a large catalogue to rank it all
_COLUMNS = {"orders": ORDER_COLUMNS, "payments": PAYMENT_COLUMNS, "refunds": REFUND_COLUMNS}
_COLUMNS["variants"] = columns(Variant, "counted_at")


@dataclass
class ShopRows:
    orders: list[Order] = field(default_factory=list)
    payments: list[Payment] = field(default_factory=list)
    refunds: list[Refund] = field(default_factory=list)
    customers: list[Customer] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)

    def order_and_payment_ids(self) -> tuple[Order, list[str]]:
        """For the rows of a single order."""
        return self.orders[0], [payment.payment_id for payment in self.payments]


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
        "variants": rows.variants,
    }
    changed = 0
    for table, records in tables.items():
        for start in range(0, len(records), _BATCH_ROWS):
            batch = records[start : start + _BATCH_ROWS]
            changed += await _upsert(db, shop, table, batch)
    return changed + (await _save_customers(db, shop, rows.customers) if rows.customers else 0)


async def _save_customers(db: Connection, shop: str, customers: list[Customer]) -> int:
    """A row keeps the name or the address that a later one leaves out."""
    latest = {customer_key(one.customer_id): one for one in customers if one.name or one.address}
    merged = "(coalesce(excluded.name, old.name), coalesce(excluded.address, old.address))"
    status = await db.execute(
        f"""insert into sandbox.customers as old (shop, customer_id, name, address)
        select $1, customer_id, name, address
        from json_populate_recordset(null::sandbox.customers, $2::json)
        where ledger.customer_key(customer_id) not in (
            select customer_key from sandbox.erased_customers where shop = $1)
        on conflict (shop, ledger.customer_key(customer_id)) do update
        set (name, address) = {merged} where (old.name, old.address) is distinct from {merged}""",
        shop,
        _as_json(list(latest.values())),
    )
    return int(status.split()[-1])


async def replace_order(db: Connection, shop: str, rows: ShopRows) -> None:
    """Replace one order's records with these. Refunds that the agent made in the sandbox stay."""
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
        _as_json(records),
    )
    return int(status.split()[-1])


def _as_json(records: Sequence[Record]) -> str:
    return f"[{','.join(record.model_dump_json() for record in records)}]"


_THEIRS = "shop = $1 and ledger.customer_key(customer_id) = ledger.customer_key($2)"
# The id of the order that $3 means. In order of preference: the customer's order with exactly that
# id; their only order that matches it without case or prefix; anyone's order with that id, which
# `CheckedShop` then conceals.
_MEANT = f"""coalesce(
    (select order_id from sandbox.orders where {_THEIRS} and order_id = $3),
    (select min(order_id) from sandbox.orders where {_THEIRS} and lower(ltrim($3, '#'))
        in (lower(order_id), regexp_replace(lower(order_id), '^[^0-9]+(?=[0-9])', ''))
        having count(*) = 1),
    $3)"""
_ORDER_AND_CUSTOMER = f"""{ORDER_COLUMNS}, (
    select to_json(customers)::text from sandbox.customers where shop = orders.shop
        and ledger.customer_key(customer_id) = ledger.customer_key(orders.customer_id))
    as customer"""


def _order_from(row: Any) -> Order:
    return Order.model_validate(dict(row) | {"customer": json.loads(row["customer"] or "null")})


@dataclass
class ImportedOrders:
    """The orders that `import` loaded, and what the shop's files say of their money."""

    database: Database
    shop: str
    delay_seconds: float = 0

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        async with reading(self.database) as db:
            row = await db.fetchrow(
                f"""select {_ORDER_AND_CUSTOMER}, array(select payment_id from sandbox.payments
                    where shop = $1 and order_id = orders.order_id order by payment_id)
                    as payment_ids
                from sandbox.orders where shop = $1 and order_id = {_MEANT}""",
                self.shop,
                principal.customer_id,
                order_id,
            )
        return (_order_from(row), row["payment_ids"]) if row else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        async with reading(self.database) as db:
            rows = await db.fetch(
                f"""select {_ORDER_AND_CUSTOMER} from sandbox.orders where {_THEIRS}
                order by placed_at desc, order_id limit $3""",
                self.shop,
                principal.customer_id,
                limit,
            )
        return [_order_from(row) for row in rows]

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        async with reading(self.database) as db:
            orders = await db.fetch(
                f"""select {ORDER_COLUMNS} from sandbox.orders where {_THEIRS}
                and placed_at between $3 and coalesce($4::timestamptz, 'infinity')""",
                self.shop,
                principal.customer_id,
                start,
                end,
            )
            rows = ShopRows([Order.model_validate(dict(row)) for row in orders])
            if with_payments:
                payments = await db.fetch(
                    f"""select {PAYMENT_COLUMNS} from sandbox.payments
                    where shop = $1 and order_id = any($2)""",
                    self.shop,
                    [order.order_id for order in rows.orders],
                )
                rows.payments = [Payment.model_validate(dict(row)) for row in payments]
        return rows

    async def customer(self, principal: Principal) -> Customer | None:
        query = f"select {columns(Customer)} from sandbox.customers where {_THEIRS}"
        async with reading(self.database) as db:
            row = await db.fetchrow(query, self.shop, principal.customer_id)
        return Customer.model_validate(dict(row)) if row else None

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        return await self._variants(
            f"""select {VARIANT_COLUMNS} from sandbox.variants where shop = $1 and product_id in (
                select product_id from sandbox.variants where shop = $1 and variant_id = any($2))
            order by product_id, variant_id""",
            [line.variant_id for line in order.lines],
        )

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        by_id = f"""select {VARIANT_COLUMNS} from sandbox.variants
            where shop = $1 and (variant_id = $2 or product_id = $2 or sku = $2)
            order by variant_id limit $3"""
        by_words = f"""with fitting as materialized (
                select * from sandbox.variants where shop = $1 and words @@ {{0}}
                limit {_MOST_RANKED})
            select {VARIANT_COLUMNS} from fitting
            order by ts_rank(words, {{0}}) desc, product_id, variant_id limit $3"""
        every_word = "plainto_tsquery('english', $2)"
        any_word = f"replace({every_word}::text, ' & ', ' | ')::tsquery"
        for search in (by_id, by_words.format(every_word), by_words.format(any_word)):
            if found := await self._variants(search, storable(query), limit):
                return found
        return []

    async def _variants(self, query: str, *values: object) -> list[Variant]:
        async with reading(self.database) as db:
            rows = await db.fetch(query, self.shop, *values)
        return [Variant.model_validate(dict(row)) for row in rows]

    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """The shop's own rows, without the refunds of play money that the agent made in the
        sandbox."""
        if not (found := await self.order(principal, order_id)):
            return None
        order, payment_ids = found
        async with reading(self.database) as db:
            payments = await payments_of(db, self.shop, order.order_id)
            refunds = await db.fetch(
                f"""select {REFUND_COLUMNS} from sandbox.refunds
                where shop = $1 and payment_id = any($2) and intent_id is null""",
                self.shop,
                payment_ids,
            )
        return ShopRows([order], payments, [Refund.model_validate(dict(row)) for row in refunds])


async def payments_of(db: Connection, shop: str, order_id: str) -> list[Payment]:
    rows = await db.fetch(
        f"""select {PAYMENT_COLUMNS} from sandbox.payments where shop = $1 and order_id = $2
        order by captured_at, payment_id""",
        shop,
        order_id,
    )
    return [Payment.model_validate(dict(row)) for row in rows]


@asynccontextmanager
async def reading(database: Database) -> AsyncIterator[Connection]:
    try:
        async with database.reading() as db:
            yield db
    except DatabaseDown:
        raise ToolError(Code.UNAVAILABLE, "The shop's records cannot be reached.") from None
