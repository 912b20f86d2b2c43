"""The one door to a shop's records. It checks whose order it is before anything else is read."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from refund_agent.backends import Gateway, OrderSource, Payments
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.intents import Intent
from refund_agent.core.shop import Order, OrderRecords, Principal, Refund, made_for

T = TypeVar("T")
NO_SUCH_ORDER = "This customer's account has no order with that id."


@dataclass(frozen=True)
class Shop:
    name: str  # the ledger keeps each shop's order ids apart
    orders: OrderSource
    gateway: Gateway

    async def order(self, principal: Principal, order_id: str) -> Order:
        order, _ = await self._own_order(principal, order_id)
        return order

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        orders = await self.orders.history(principal, limit)
        return [order for order in orders if order.customer_id == principal.customer_id][:limit]

    async def payments(self, principal: Principal, order_id: str) -> tuple[Order, Payments]:
        order, known_ids = await self._own_order(principal, order_id)
        return order, await self.gateway.payments(principal, order, known_ids)

    async def records(self, principal: Principal, order_id: str) -> OrderRecords:
        return await self._with_refunds(principal, *await self._own_order(principal, order_id))

    async def reread(self, seconds: float, intent: Intent) -> OrderRecords:
        """A fresh read of an intent's order, with every payment that it was judged on."""

        async def read() -> OrderRecords:
            order, known_ids = await self._own_order(intent.principal, intent.order_id)
            ids = list(dict.fromkeys([*intent.order_payments, *known_ids]))
            return await self._with_refunds(intent.principal, order, ids)

        return await _within(seconds, read())

    async def find_refund(self, seconds: float, intent: Intent) -> Refund | None:
        """Asks the gateway alone, so it works even when the order is gone."""
        refunds = await _within(seconds, self.gateway.refunds(intent.principal, intent.payment_id))
        return made_for(intent.intent_id, refunds, intent.refund_id)

    async def _with_refunds(
        self, principal: Principal, order: Order, ids: list[str]
    ) -> OrderRecords:
        payments = (await self.gateway.payments(principal, order, ids)).found
        lists = await asyncio.gather(
            *(self.gateway.refunds(principal, payment.payment_id) for payment in payments)
        )
        refunds = [refund for refunds in lists for refund in refunds]
        return OrderRecords(order=order, payments=payments, refunds=refunds)

    async def _own_order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]]:
        found = await self.orders.order(principal, order_id)
        if not found:
            raise ToolError(Code.NOT_FOUND, NO_SUCH_ORDER, concealed=True)
        if found[0].customer_id != principal.customer_id:
            raise ToolError(Code.PERMISSION_DENIED, NO_SUCH_ORDER, concealed=True)
        return found


async def _within(seconds: float, read: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(read, seconds)
    except TimeoutError:
        raise ToolError(Code.TIMEOUT, "The shop's records did not answer in time.") from None
