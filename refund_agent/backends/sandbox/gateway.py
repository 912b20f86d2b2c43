"""A gateway that moves play money, on the shop's imported payments.

Like a real gateway it commits on its own, honours idempotency keys, refuses more than is left
of a payment, and answers `processing` before it settles.
"""

import asyncio
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from refund_agent.backends import Payments, store
from refund_agent.backends.paired import ShopBooks
from refund_agent.backends.store import ShopRows, payments_of, reading
from refund_agent.core.account import Mode
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, RefundRefused, Refused, ToolError
from refund_agent.core.goods import PaidTo, Variant
from refund_agent.core.shop import Order, Principal, Refund, RefundRequest, reason_named
from refund_agent.ledger.database import Connection, Database, DatabaseDown

_REFUNDS = """select refund_id, payment_id, amount_minor, currency, created_at, note, intent_id,
    reason, items, "to",
    case when status = 'processing' and settles_at <= now() then 'succeeded' else status end
    as status from sandbox.refunds"""


@dataclass
class Sandbox:
    database: Database
    shop: str
    settle_seconds: float = 60
    fault: str | None = None
    name: str = "sandbox"
    mode: Mode = "test"

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        await self._stall("stall_lookup")
        async with reading(self.database) as db:
            payments = await payments_of(db, self.shop, order.order_id)
        if missing := set(known_ids) - {payment.payment_id for payment in payments}:
            raise _unknown(min(missing))
        return Payments(payments)

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        async with reading(self.database) as db:
            found = await self._refunds(db, "payment_id", payment_id)
            exists = "select true from sandbox.payments where shop = $1 and payment_id = $2"
            if not found and not await db.fetchval(exists, self.shop, payment_id):
                raise _unknown(payment_id)
        return found

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        return await self._send(request, "original")

    async def pay_credit(self, request: RefundRequest) -> Refund:
        return await self._send(request, "store_credit")

    async def _send(self, request: RefundRequest, to: PaidTo) -> Refund:
        await self._stall("stall_before_refund")
        try:
            async with self.database.transaction() as db:
                refund = await self._make_refund(db, request, to)
        except DatabaseDown:
            raise ToolError(Code.UNAVAILABLE, "The sandbox did not answer.") from None
        await self._stall("stall_after_refund")
        return refund

    async def cancel(self, principal: Principal, order_id: str) -> None:
        async with reading(self.database) as db:
            stopped = await db.fetchval(
                """update sandbox.orders set status = 'cancelled', cancelled_here = true,
                    cancelled_at = coalesce(cancelled_at, now())
                where shop = $1 and order_id = $2 and not goods_left and shipments = '[]'
                    and status not in ('shipped', 'delivered') returning true""",
                self.shop,
                order_id,
            )
        if not stopped:
            raise Refused("Goods have left.")

    async def _make_refund(self, db: Connection, request: RefundRequest, to: PaidTo) -> Refund:
        payment = await db.fetchrow(
            """select status, disputed, tender, amount_minor, currency from sandbox.payments
            where shop = $1 and payment_id = $2 for update""",
            self.shop,
            request.payment_id,
        )
        for same_key in await self._refunds(db, "intent_id", request.intent_id):
            asked = (request.payment_id, request.amount_minor)
            if (same_key.payment_id, same_key.amount_minor) != asked:
                raise ToolError(Code.UNAVAILABLE, "That key was used with other arguments.")
            return same_key
        if not payment or tuple(payment)[:3] != ("captured", False, "card"):
            raise RefundRefused("That payment cannot be refunded.")
        earlier = await self._refunds(db, "payment_id", request.payment_id)
        left = payment["amount_minor"] - sum(one.amount_minor for one in earlier if one.counts)
        if not 0 < request.amount_minor <= left or request.currency != payment["currency"]:
            raise RefundRefused("The amount is more than is left of the payment.")
        await db.execute(
            """insert into sandbox.refunds (shop, refund_id, payment_id, amount_minor, currency,
                status, created_at, intent_id, settles_at, reason, "to")
            values ($1, $2, $3, $4, $5, 'processing', now(), $6, clock_timestamp() + $7, $8, $9)""",
            self.shop,
            f"rf_{secrets.token_hex(6)}",
            request.payment_id,
            request.amount_minor,
            request.currency,
            request.intent_id,
            timedelta(seconds=self.settle_seconds if to == "original" else 0),
            reason_named(request.reason),
            to,
        )
        return (await self._refunds(db, "intent_id", request.intent_id))[0]

    async def _refunds(self, db: Connection, column: str, value: str) -> list[Refund]:
        query = f"{_REFUNDS} where shop = $1 and {column} = $2 order by created_at, refund_id"
        return [Refund.model_validate(dict(row)) for row in await db.fetch(query, self.shop, value)]

    async def _stall(self, point: str) -> None:
        if self.fault == point:
            await asyncio.Event().wait()  # until the caller's timeout, or the process's death


@dataclass
class MirroredOrders:
    """Copies each order that is read into the sandbox, whose gateway then has its payments."""

    source: ShopBooks
    database: Database

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        rows = await self.source.rows(principal, order_id)
        if rows and principal.owns(rows.orders[0]):
            try:
                async with self.database.transaction() as db:
                    await store.replace_order(db, store.SERVED_SHOP, rows)
            except DatabaseDown:
                raise ToolError(Code.UNAVAILABLE, "The sandbox cannot be reached.") from None
        return rows.order_and_payment_ids() if rows else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        return await self.source.history(principal, limit)

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        return await self.source.placed_between(principal, start, end, with_payments=with_payments)

    async def customer(self, principal: Principal) -> Customer | None:
        return await self.source.customer(principal)

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        return await self.source.variants_of(principal, order)

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        return await self.source.find_variants(query, limit)


def _unknown(payment_id: str) -> ToolError:
    return ToolError(Code.UNAVAILABLE, f"The sandbox has no payment {payment_id} on that order.")
