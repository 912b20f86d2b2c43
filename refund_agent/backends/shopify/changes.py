"""What every change other than a refund has in Shopify: how it is found, and how it is sent."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from refund_agent.backends.shopify import markers
from refund_agent.backends.shopify.api import NAME
from refund_agent.backends.shopify.orders import Orders
from refund_agent.backends.shopify.scalars import minor
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.errors import Refused
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords


class Mutation(NamedTuple):
    operation: str
    variables: Json


class Writer(ABC):
    """Makes one kind of change."""

    # What to record if Shopify accepted the mutation, and a read does not show its result.
    if_not_shown = Made(differs=f"{NAME} accepted the change, and shows something else.")

    def __init__(self, orders: Orders) -> None:
        self.orders, self.api = orders, orders.api

    @abstractmethod
    async def find(self, change: OrderChange) -> Made | None: ...

    @abstractmethod
    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        """The one mutation that makes the change. Raises `Refused`."""

    async def order_of(self, change: OrderChange) -> Json:
        return await self.orders.to_change(change.customer_id, change.order_id)

    async def order_to_price(self, records: OrderRecords) -> Json:
        order = await self.orders.to_change(records.order.customer_id, records.order.order_id)
        if markers.is_a_replacement(order):
            raise Refused("The order is a free replacement, whose goods belong to another order.")
        return order


def unexpected_total(order: Json, change: OrderChange) -> str | None:
    """A sentence for staff, if the change has not moved the order's balance as it was agreed."""
    before, agreed = change.effects.balance_before_minor, change.effects.edit_adds_minor
    if before is None or (moved := minor(order["totalOutstandingSet"]) - before) == agreed:
        return None
    gap = format_money(abs(moved - agreed), change.currency or "")
    return (
        f"{NAME} now asks {gap} {'more' if moved > agreed else 'less'} for the order than the "
        "customer agreed to. Its tax may have changed. Settle the difference there."
    )
