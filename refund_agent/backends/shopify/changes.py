"""What every change other than a refund has in Shopify: how it is found, and how it is sent."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from refund_agent.backends.shopify import goods
from refund_agent.backends.shopify.api import NAME
from refund_agent.backends.shopify.orders import Orders
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords


class Mutation(NamedTuple):
    operation: str
    variables: Json


class Writer(ABC):
    """Makes one kind of change."""

    def __init__(self, orders: Orders) -> None:
        self.orders, self.api = orders, orders.api

    @abstractmethod
    async def find(self, change: OrderChange) -> Made | None: ...

    @abstractmethod
    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        """The one mutation that makes the change. Raises `Refused`."""

    async def order_of(self, change: OrderChange) -> Json:
        return await self.orders.to_change(change.customer_id, change.order_id)


def unexpected_total(order: Json, change: OrderChange) -> str | None:
    """A sentence for staff, if the change has not left the order's total as it was agreed."""
    effects, shown = change.effects, goods.total_after_edits_minor(order)
    if effects.total_before_minor is None:
        return None
    agreed = effects.total_before_minor + effects.edit_adds_minor
    if shown == agreed:
        return None
    now, expected = (format_money(amount, change.currency or "") for amount in (shown, agreed))
    return (
        f"{NAME} now totals the order at {now}, and the customer agreed to {expected}. "
        "Its tax may have changed. Settle the difference there."
    )
