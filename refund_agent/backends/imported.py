"""The orders that `import` loaded, and what the shop's files say of their money."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

from refund_agent.backends.store import ORDER_COLUMNS, PAYMENT_COLUMNS, REFUND_COLUMNS, ShopRows
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.shop import Order, Payment, Principal, Refund
from refund_agent.ledger.database import Connection, Database, DatabaseDown

_THEIRS = "shop = $1 and ledger.customer_key(customer_id) = ledger.customer_key($2)"
# Their order with that id; or their only one that it fits, less its case or its prefix; or else
# anyone's with that id, which `Shop` then conceals.
_MEANT = f"""coalesce(
    (select order_id from sandbox.orders where {_THEIRS} and order_id = $3),
    (select min(order_id) from sandbox.orders where {_THEIRS} and lower(ltrim($3, '#'))
        in (lower(order_id), regexp_replace(lower(order_id), '^[^0-9]+(?=[0-9])', ''))
        having count(*) = 1),
    $3)"""


@dataclass
class ImportedOrders:
    database: Database
    shop: str
    delay_seconds: float = 0
    name: str = "sandbox"

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        async with reading(self.database) as db:
            row = await db.fetchrow(
                f"""select {ORDER_COLUMNS}, array(select payment_id from sandbox.payments
                    where shop = $1 and order_id = orders.order_id order by payment_id)
                    as payment_ids
                from sandbox.orders where shop = $1 and order_id = {_MEANT}""",
                self.shop,
                principal.customer_id,
                order_id,
            )
        return (Order.model_validate(dict(row)), row["payment_ids"]) if row else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        async with reading(self.database) as db:
            rows = await db.fetch(
                f"""select {ORDER_COLUMNS} from sandbox.orders where {_THEIRS}
                order by placed_at desc, order_id limit $3""",
                self.shop,
                principal.customer_id,
                limit,
            )
        return [Order.model_validate(dict(row)) for row in rows]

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

    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """Without the play money that the agent refunded in the sandbox."""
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
