"""The one door to a shop's records. It checks whose order it is before anything else is read."""

import asyncio
from dataclasses import dataclass

from refund_agent.backends import Gateway, OrderSource, Payments
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.shop import Order, OrderRecords, Principal

NO_SUCH_ORDER = "This customer's account has no order with that id."


@dataclass(frozen=True)
class Shop:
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
        order, payments = await self.payments(principal, order_id)
        lists = await asyncio.gather(
            *(self.gateway.refunds(principal, payment.payment_id) for payment in payments.found)
        )
        refunds = [refund for refunds in lists for refund in refunds]
        return OrderRecords(order=order, payments=payments.found, refunds=refunds)

    async def _own_order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]]:
        found = await self.orders.order(principal, order_id)
        if not found:
            raise ToolError(Code.NOT_FOUND, NO_SUCH_ORDER, concealed=True)
        if found[0].customer_id != principal.customer_id:
            raise ToolError(Code.PERMISSION_DENIED, NO_SUCH_ORDER, concealed=True)
        return found
