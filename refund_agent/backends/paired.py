"""A shop made of two services: a source of orders, and the gateway that took their payments."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Protocol

from refund_agent.backends import Abilities, FindsOwnRefunds, FoundOrder, Gateway
from refund_agent.backends.payers import unmatched
from refund_agent.backends.store import ShopRows
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Refused
from refund_agent.core.goods import Variant
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.shop import (
    REFUNDED_SUM,
    Order,
    OrderRecords,
    Payment,
    Principal,
    Refund,
    RefundRequest,
    seems_to_be_for_another_order,
    unexplained_part_of,
)

if TYPE_CHECKING:
    from refund_agent.backends import ChangeSender, Payer

_ONLY_READ = "These settings give no way to change an order."


class OrderSource(Protocol):
    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        """The order and the ids of its payments, whoever it belongs to."""

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        """As `Shop.history`."""

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        """As `Shop.placed_between`."""

    async def customer(self, principal: Principal) -> Customer | None: ...

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]: ...

    async def find_variants(self, query: str, limit: int) -> list[Variant]: ...


class ShopBooks(OrderSource, Protocol):
    """A source of orders that keeps its own list of their payments and refunds."""

    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """The shop's own view of one order, to compare with a real gateway's."""


@dataclass(frozen=True)
class PairedShop:
    orders: OrderSource
    gateway: Gateway
    # Set beside a real gateway. The sandbox's payments and refunds are already the shop's own.
    own_books: ShopBooks | None = None
    cancel_order: Callable[[Principal, str], Awaitable[None]] | None = None
    pay_credit: Callable[[RefundRequest], Awaitable[Refund]] | None = None
    in_the_ledger: frozenset[str] = frozenset({"start_return"})

    async def abilities(self) -> Abilities:
        return Abilities(
            cancel=self.cancel_order is not None,
            store_credit=self.pay_credit is not None,
            in_the_ledger=self.in_the_ledger,
        )

    async def order(self, principal: Principal, order_id: str) -> Order | None:
        found = await self.orders.order(principal, order_id)
        return found[0] if found else None

    async def find(self, principal: Principal, order_id: str) -> FoundOrder | None:
        if not self.own_books:
            found = await self.orders.order(principal, order_id)
            return _FoundOrder(self.gateway, principal, *found) if found else None
        if not (rows := await self.own_books.rows(principal, order_id)):
            return None
        payment_ids = [payment.payment_id for payment in rows.payments if _is_at_gateway(payment)]
        return _FoundOrder(self.gateway, principal, rows.orders[0], payment_ids, rows)

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        return await self.orders.history(principal, limit)

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        return await self.orders.placed_between(principal, start, end, with_payments=with_payments)

    async def customer(self, principal: Principal) -> Customer | None:
        return await self.orders.customer(principal)

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        return await self.orders.variants_of(principal, order)

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        return await self.orders.find_variants(query, limit)

    async def prepare_refund(self, grant: Grant) -> "Payer":
        """A gateway knows nothing of an order's items, so there is nothing to read."""
        return self._pay

    async def _pay(self, leg: Leg) -> Refund:
        if leg.paid_to == "store_credit":
            assert self.pay_credit, "the leg would have been handed to staff"
            return await self.pay_credit(leg.request)
        return await self.gateway.send_refund(leg.principal, leg.request)

    async def refunds_for(self, leg: Leg) -> list[Refund]:
        """Asks the gateway alone, so it works even when the order is gone."""
        if isinstance(self.gateway, FindsOwnRefunds) and leg.refund_id:
            found = await self.gateway.own_refund(leg.request)
            if found and found.refund_id == leg.refund_id:
                return [found]
        return await self.gateway.refunds(leg.principal, leg.payment_id)

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int] | None:
        return None

    async def find_change(self, change: OrderChange) -> Made | None:
        return None

    async def prepare_change(self, change: OrderChange, records: OrderRecords) -> "ChangeSender":
        raise Refused(_ONLY_READ)

    async def send_invoice(self, principal: Principal, order_id: str) -> None:
        raise Refused(_ONLY_READ)

    async def cancel(self, principal: Principal, order_id: str) -> None:
        if not self.cancel_order:
            raise Refused("These settings give no way to cancel an order.")
        await self.cancel_order(principal, order_id)


@dataclass
class _FoundOrder:
    """An order from the source, whose money the gateway has not yet been asked about."""

    gateway: Gateway
    principal: Principal
    order: Order
    payment_ids: list[str]
    own_rows: ShopRows | None = None  # the shop's own view, beside a real gateway
    _quicker_refunds: Callable[[str], Awaitable[list[Refund]]] | None = None

    async def with_payments(self, found_before: list[str]) -> OrderRecords:
        order, rows = self.order, self.own_rows
        known_ids = list(dict.fromkeys(found_before + self.payment_ids))
        read = await self.gateway.payments(self.principal, order, known_ids)
        self._quicker_refunds = read.refunds
        payments = [_as_listed(payment, rows) for payment in read.found] if rows else read.found
        strangers = [
            payment
            for payment in payments
            if seems_to_be_for_another_order(payment, order, payments)
        ]
        payments = [payment for payment in payments if payment not in strangers]
        records = OrderRecords(
            order=order,
            payments=payments,
            unmatched_payments=unmatched(order, payments, read.marks) if read.marks else [],
            refunds=[],
            not_theirs=strangers,
            searched=read.searched,
        )
        return _with_other_tenders(records, rows) if rows else records

    async def with_refunds(self, records: OrderRecords) -> OrderRecords:
        refunds_of = self._quicker_refunds or partial(self.gateway.refunds, self.principal)
        payments = records.payments
        if self.own_rows:
            # A real gateway may list the release of a hold as a refund, so holds are left out.
            payments = [
                payment
                for payment in payments
                if _is_at_gateway(payment) and payment.status in ("captured", "pending")
            ]
        lists = await asyncio.gather(*(refunds_of(payment.payment_id) for payment in payments))
        refunds = [refund for refunds in lists for refund in refunds]
        return records.model_copy(update={"refunds": refunds + records.refunds})


def _is_at_gateway(payment: Payment) -> bool:
    return payment.tender == "card" and payment.origin != "stand_in"


def _as_listed(payment: Payment, rows: ShopRows) -> Payment:
    """The payment as the gateway lists it, with what only the shop knows of it."""
    listed = next((one for one in rows.payments if one.payment_id in payment.ids), None)
    if not listed:
        return payment.model_copy(update={"origin": "search"})
    known = {
        "origin": listed.origin,
        "payer": payment.payer or listed.payer,
        "described_orders": payment.described_orders or listed.described_orders,
        "marketplace": payment.marketplace or listed.marketplace,
    }
    return payment.model_copy(update=known)


def _with_other_tenders(records: OrderRecords, rows: ShopRows) -> OrderRecords:
    """Add the payments that did not go through the gateway, and the shop's own refunds."""
    elsewhere = [p for p in rows.payments if p.tender != "card" and p.origin != "stand_in"]
    sole_payment = None
    for stand_in in (payment for payment in rows.payments if payment.origin == "stand_in"):
        if rest := unexplained_part_of(stand_in, records.order, records.payments + elsewhere):
            sole_payment = rest.payment_id if rest is stand_in else None
            by_hand = "manual" if rest.tender == "card" else rest.tender
            elsewhere.append(rest.model_copy(update={"tender": by_hand}))

    refunds, shop_refunds = [], []
    for refund in rows.refunds:
        # An export's refunded sum is superseded by the gateway's list, and the order's
        # `refunded_amount` holds it too. It counts only for an order that no gateway knows.
        if refund.refund_id.startswith(REFUNDED_SUM) and refund.payment_id != sole_payment:
            continue
        if refund.payment_id in [payment.payment_id for payment in elsewhere]:
            refunds.append(refund)
        elif not any(refund.payment_id in stranger.ids for stranger in records.not_theirs):
            shop_refunds.append(refund)
    payments = records.payments + elsewhere
    return records.model_copy(
        update={"payments": payments, "refunds": refunds, "shop_refunds": shop_refunds}
    )
