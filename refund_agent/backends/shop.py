"""The one door to a shop. It checks whose order it is before the order's money is read (G5)."""

import asyncio
from collections.abc import Awaitable, Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Self, TypeVar

from refund_agent.backends import Abilities, FoundOrder, Gateway, Payments, Shop
from refund_agent.backends.store import reading
from refund_agent.books.changed import customer_with_changes, order_with_changes, with_changes
from refund_agent.core.account import Account
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.grants import Decision, Grant, Leg
from refund_agent.core.shop import (
    Order,
    OrderRecords,
    Principal,
    Refund,
    RefundRequest,
    UnpaidOrder,
)
from refund_agent.ledger import order_changes
from refund_agent.ledger.database import Database

if TYPE_CHECKING:
    from refund_agent.backends import ChangeSender, Payer

T = TypeVar("T")
NO_SUCH_ORDER = "This customer's account has no order with that id."
TWINS_WITHIN = timedelta(hours=1)
# Staff may make the replacement first, and cancel or edit the order afterwards.
REPLACED_UP_TO = timedelta(days=1)
# Every source lists at least this many orders, so a shorter list was not cut.
_SHORTEST_CUT_LIST = 20
_NO_REFUNDS_FROM_TOOLS = "A tool cannot send a refund. Use issue_refund."
_NO_CHANGES_FROM_TOOLS = "A tool cannot change an order. Use the tool for that change."
_STAFF = Principal(customer_id="")


@dataclass(frozen=True)
class CheckedShop:
    name: str  # the ledger keeps each shop's order ids apart
    _shop: Shop
    _database: Database | None = None  # has the ledger's changes, which every read shows
    _is_read_only: bool = False

    def read_only(self) -> Self:
        """For a profile's own code. Only the gate refunds or cancels."""
        return replace(self, _is_read_only=True)

    async def abilities(self) -> Abilities:
        return await self._shop.abilities()

    @property
    def gateway(self) -> Gateway:
        """For its name and its reads. A refund goes through `prepare_refund`."""
        gateway = self._shop.gateway
        return _ReadOnlyGateway(gateway, gateway.name)

    @property
    def account(self) -> Account:
        gateway = self._shop.gateway
        return Account(self.name, gateway.name, getattr(gateway, "mode", "live"))

    def is_at(self, account: Account) -> bool:
        """Whether this shop has the gateway and mode that a grant was made for."""
        return account.gateway == self.account.gateway and account.mode in (None, self.account.mode)

    async def order(self, principal: Principal, order_id: str) -> Order:
        if not (order := await self._shop.order(principal, order_id)):
            raise _no_such_order(Code.NOT_FOUND)
        _require_owner(principal, order)
        return order_with_changes(order, await self._changes_of(principal))

    async def order_for_staff(self, order_id: str) -> Order | None:
        """Any customer's order. This is the only read that checks no owner."""
        self._refuse_a_tool("A tool reads only its own customer's orders.")
        if not (order := await self._shop.order(_STAFF, order_id)):
            return None
        owner = Principal(customer_id=order.customer_id)
        return order_with_changes(order, await self._changes_of(owner))

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        orders = await self._shop.history(principal, limit)
        changes = await self._changes_of(principal) if orders else []
        return [order_with_changes(one, changes) for one in orders if principal.owns(one)][:limit]

    async def customer(self, principal: Principal) -> Customer:
        """With nothing but its id, if the shop has no record of the account."""
        known = await self._shop.customer(principal) or Customer(customer_id=principal.customer_id)
        return customer_with_changes(known, await self._changes_of(principal))

    async def with_catalogue(
        self, principal: Principal, records: OrderRecords, line_ids: Collection[str] | None = None
    ) -> OrderRecords:
        """Add the versions of the products on these lines, or on all, with the shop's stock."""
        lines = [one for one in records.order.lines if line_ids is None or one.line_id in line_ids]
        if not any(line.variant_id for line in lines):
            return records
        order = records.order.model_copy(update={"lines": lines})
        variants = await self._shop.variants_of(principal, order)
        return records.model_copy(update={"variants": variants})

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        return await self.with_stock_left(await self._shop.find_variants(query, limit))

    async def with_stock_left(self, variants: list[Variant]) -> list[Variant]:
        """Less what the agent's changes have taken or reserved."""
        if not (self._database and variants):
            return variants
        async with reading(self._database) as db:
            taking = await order_changes.taking_stock_of(db, self.account, variants)
        return order_changes.with_stock_left(variants, taking)

    async def payments(self, principal: Principal, order_id: str) -> tuple[Order, Payments]:
        found = await self._find(principal, order_id)
        records = await found.with_payments([])
        return records.order, Payments(records.payments, records.searched)

    async def charges(self, principal: Principal, order_id: str) -> OrderRecords:
        """As `records`, but without asking the gateway for refunds."""
        found = await self._find(principal, order_id)
        records = await self._with_unpaid_orders(principal, await found.with_payments([]))
        return await self._changed(principal, await self._with_twins(principal, records))

    async def records(self, principal: Principal, order_id: str) -> OrderRecords:
        """The order, all its money, and what the customer's other orders say about it."""
        records = await self._with_twins(principal, await self._read(principal, order_id, []))
        return await self._changed(principal, records)

    async def reread(self, seconds: float, leg: Decision) -> OrderRecords:
        """A fresh read of a grant's order, with every payment that a search found for it."""
        read = self._read(leg.principal, leg.order_id, leg.order_payments)
        records = await self._changed(leg.principal, await within(seconds, read))
        if leg.reason != "price_drop":
            return records
        line_ids = {item.line_id for item in leg.items}
        return await within(seconds, self.with_catalogue(leg.principal, records, line_ids))

    async def refunds_for(self, seconds: float, leg: Leg) -> list[Refund]:
        return await within(seconds, self._shop.refunds_for(leg))

    async def prepare_refund(self, seconds: float, grant: Grant) -> "Payer":
        self._refuse_a_tool(_NO_REFUNDS_FROM_TOOLS)
        return await within(seconds, self._shop.prepare_refund(grant))

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int] | None:
        self._refuse_a_tool(_NO_CHANGES_FROM_TOOLS)
        return await self._shop.price_swaps(records, swaps, is_return=is_return)

    async def find_change(self, seconds: float, change: OrderChange) -> Made | None:
        self._refuse_a_tool(_NO_CHANGES_FROM_TOOLS)
        return await within(seconds, self._shop.find_change(change))

    async def prepare_change(
        self, seconds: float, change: OrderChange, records: OrderRecords
    ) -> "ChangeSender":
        self._refuse_a_tool(_NO_CHANGES_FROM_TOOLS)
        return await within(seconds, self._shop.prepare_change(change, records))

    async def send_invoice(self, seconds: float, order: Order) -> None:
        self._refuse_a_tool(_NO_CHANGES_FROM_TOOLS)
        owner = Principal(customer_id=order.customer_id)
        await within(seconds, self._shop.send_invoice(owner, order.order_id))

    async def cancel(self, seconds: float, grant: Decision) -> None:
        """Raises `Refused`, or `ToolError` unless the order then shows as cancelled."""
        self._refuse_a_tool("A tool cannot cancel an order. Use issue_refund.")
        await within(seconds, self._shop.cancel(grant.principal, grant.order_id))
        order = await within(seconds, self.order(grant.principal, grant.order_id))
        if order.status != "cancelled":
            raise ToolError(Code.UNAVAILABLE, "The shop does not show it as cancelled yet.")

    def _refuse_a_tool(self, why: str) -> None:
        if self._is_read_only:
            raise ToolError(Code.PERMISSION_DENIED, why)

    async def _changes_of(self, principal: Principal) -> list[OrderChange]:
        if not self._database:
            return []
        async with reading(self._database) as db:
            return await order_changes.of_customer(db, self.account, principal.customer_id)

    async def _changed(self, principal: Principal, records: OrderRecords) -> OrderRecords:
        return with_changes(records, await self._changes_of(principal))

    async def _find(self, principal: Principal, order_id: str) -> FoundOrder:
        if not (found := await self._shop.find(principal, order_id)):
            raise _no_such_order(Code.NOT_FOUND)
        _require_owner(principal, found.order)
        return found

    async def _read(
        self, principal: Principal, order_id: str, found_before: list[str]
    ) -> OrderRecords:
        """Refunds are read last, so that they are as fresh as possible when a send follows."""
        found = await self._find(principal, order_id)
        records = await self._with_unpaid_orders(principal, await found.with_payments(found_before))
        return await found.with_refunds(records)

    async def _with_unpaid_orders(
        self, principal: Principal, records: OrderRecords
    ) -> OrderRecords:
        """A failure here fails the read: a replacement that went unseen would be paid for again."""
        unpaid = await unpaid_orders(self._shop, principal, records)
        return records.model_copy(update={"unpaid_orders": unpaid})

    async def _with_twins(self, principal: Principal, records: OrderRecords) -> OrderRecords:
        try:
            twins = await twins_of(self._shop, principal, records.order)
        except ToolError:
            return records.model_copy(update={"searched": False})
        return records.model_copy(update={"twin_orders": twins})


def _require_owner(principal: Principal, order: Order) -> None:
    if not principal.owns(order):
        raise _no_such_order(Code.PERMISSION_DENIED)


def _no_such_order(code: Code) -> ToolError:
    """Concealed, so that a customer cannot tell a stranger's order from one that does not exist."""
    return ToolError(code, NO_SUCH_ORDER, concealed=True)


@dataclass
class _ReadOnlyGateway:
    _gateway: Gateway
    name: str

    @property
    def mode(self) -> str:
        return getattr(self._gateway, "mode", "live")

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        return await self._gateway.payments(principal, order, known_ids)

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        return await self._gateway.refunds(principal, payment_id)

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        raise ToolError(Code.PERMISSION_DENIED, _NO_REFUNDS_FROM_TOOLS)


async def twins_of(shop: Shop, principal: Principal, order: Order) -> list[str]:
    """The customer's orders with the same total at about the same time: a double click."""
    start, end = order.placed_at - TWINS_WITHIN, order.placed_at + TWINS_WITHIN
    around = await shop.placed_between(principal, start, end)
    return [
        other.order_id
        for other in around.orders
        if principal.owns(other)
        and other.order_id != order.order_id
        and (other.total_minor, other.currency) == (order.total_minor, order.currency)
    ]


async def unpaid_orders(
    shop: Shop, principal: Principal, records: OrderRecords
) -> list[UnpaidOrder]:
    """The orders with which the shop may have made this order's setback good, oldest first."""
    order = records.order
    if not order.setback_at:
        return []
    since = order.setback_at - REPLACED_UP_TO
    # The period takes in the order itself, so that a list which was cut short shows.
    start = min(since, order.placed_at)
    rows = await shop.placed_between(principal, start, None, with_payments=True)
    others = [other for other in rows.orders if other.order_id != order.order_id]
    if len(others) == len(rows.orders) >= _SHORTEST_CUT_LIST:
        raise ToolError(
            Code.UNAVAILABLE,
            f"The shop listed only the customer's latest {len(others)} orders, which stop short "
            "of this one. It must list as many as it is asked for.",
        )
    # A reissued order may show the first order's payment, which is not a payment of its own.
    taken = records.payments_by_id()
    # Beside the gateway's own records, a payment that only an export vouches for shows nothing.
    knows_the_gateway = any(payment.origin != "stand_in" for payment in records.payments)
    paid = {
        payment.order_id
        for payment in rows.payments
        if payment.tender == "card"
        and payment.status not in ("failed", "voided")
        and payment.payment_id not in taken
        and not (knows_the_gateway and payment.origin == "stand_in")
    }
    return [
        UnpaidOrder.model_validate(other, from_attributes=True)
        for other in sorted(others, key=lambda other: (other.placed_at, other.order_id))
        if principal.owns(other)
        and other.placed_at >= since
        and _gives_goods(other)
        and not (other.total_minor and other.order_id in paid)
    ]


def _gives_goods(order: Order) -> bool:
    awaits_payment = order.status == "pending" and order.total_minor > 0
    return order.has_shipped or not (order.status == "cancelled" or awaits_payment)


async def within(seconds: float, read: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(read, seconds)
    except TimeoutError:
        raise ToolError(Code.TIMEOUT, "The shop's records did not answer in time.") from None
