"""A shop that is one service, with its orders, their money and the means to change them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from refund_agent.backends import Abilities, FoundOrder, Gateway, Payments
from refund_agent.backends.store import ShopRows
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.shop import Order, OrderRecords, Principal, Refund, RefundRequest

if TYPE_CHECKING:
    from refund_agent.backends import ChangeSender, Payer

MOST_ORDERS_COMPARED = 250


class WholeShop(ABC):
    """A `Shop` that is its own `Gateway`. Only the three abstract methods are needed for refunds.
    `can` says which of the others a subclass has. The protocol `Shop` describes each method."""

    name: str
    can = Abilities()

    @abstractmethod
    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        """The order with all its payments and refunds, whoever it belongs to."""

    @abstractmethod
    async def history(self, principal: Principal, limit: int) -> list[Order]: ...

    @abstractmethod
    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund: ...

    # For changes other than refunds.

    async def customer(self, principal: Principal) -> Customer | None:
        return None

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        return []

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        raise ToolError(Code.TOOL_FAILED, "The agent cannot read this shop's catalogue.")

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int] | None:
        return None

    async def find_change(self, change: OrderChange) -> Made | None:
        return None

    async def make_change(self, change: OrderChange) -> Made:
        raise self._lacks("make_change")

    async def send_credit(self, principal: Principal, request: RefundRequest) -> Refund:
        raise self._lacks("send_credit")

    async def send_invoice(self, principal: Principal, order_id: str) -> None:
        raise self._lacks("send_invoice")

    async def cancel(self, principal: Principal, order_id: str) -> None:
        raise self._lacks("cancel")

    # These follow from the methods above. A shop's own subclass must leave them alone.

    @property
    def gateway(self) -> Gateway:
        return self

    async def abilities(self) -> Abilities:
        return self.can

    async def order(self, principal: Principal, order_id: str) -> Order | None:
        records = await self.records(principal, order_id)
        return records.order if records else None

    async def find(self, principal: Principal, order_id: str) -> FoundOrder | None:
        records = await self.records(principal, order_id)
        return _FoundOrder(records) if records else None

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        orders = await self.history(principal, MOST_ORDERS_COMPARED)
        rows = ShopRows([one for one in orders if start <= one.placed_at <= (end or one.placed_at)])
        for order in rows.orders if with_payments else []:
            records = await self.records(principal, order.order_id)
            rows.payments += records.payments if records else []
        return rows

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        records = await self.records(principal, order.order_id)
        known = records.payments_by_id() if records else {}
        if missing := [one for one in known_ids if one not in known]:
            raise ToolError(Code.UNAVAILABLE, f"The shop does not show payment {missing[0]}.")
        return Payments(records.payments if records else [])

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        raise ToolError(Code.TOOL_FAILED, "This shop lists refunds only with their order.")

    async def refunds_for(self, leg: Leg) -> list[Refund]:
        if not (records := await self.records(leg.principal, leg.order_id)):
            raise ToolError(Code.UNAVAILABLE, f"The shop does not show order {leg.order_id}.")
        return records.refunds

    async def prepare_refund(self, grant: Grant) -> "Payer":
        send = self.send_credit if grant.paid_to == "store_credit" else self.send_refund
        return lambda leg: send(leg.principal, leg.request)

    async def prepare_change(self, change: OrderChange, records: OrderRecords) -> "ChangeSender":
        return partial(self.make_change, change)

    def _lacks(self, method: str) -> Refused:
        return Refused(f"The shop {self.name} has no `{method}`.")


@dataclass(frozen=True)
class _FoundOrder:
    """One read brings the order with all its payments and refunds."""

    records: OrderRecords

    @property
    def order(self) -> Order:
        return self.records.order

    async def with_payments(self, found_before: list[str]) -> OrderRecords:
        return self.records

    async def with_refunds(self, records: OrderRecords) -> OrderRecords:
        return records
