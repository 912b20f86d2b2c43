"""Every read of a shop's records. It checks whose order it is before anything else is read."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from refund_agent.backends import (
    Canceller,
    FindsOwnRefunds,
    Gateway,
    OrderSource,
    Payments,
    Platform,
    ShopBooks,
)
from refund_agent.backends.other_orders import twins_of, unpaid_orders
from refund_agent.backends.payers import unmatched
from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.grants import Account, Decision, Grant, Leg
from refund_agent.core.shop import (
    REFUNDED_SUM,
    Order,
    OrderRecords,
    Payment,
    Principal,
    Refund,
    RefundOfLines,
    RefundRequest,
    made_for,
    points_elsewhere,
    rest_of,
)

T = TypeVar("T")
NO_SUCH_ORDER = "This customer's account has no order with that id."


@dataclass(frozen=True)
class Shop:
    name: str  # the ledger keeps each shop's order ids apart
    orders: OrderSource
    gateway: Gateway
    # Set beside a real gateway. The sandbox's payments and refunds are the shop's own already.
    own_books: ShopBooks | None = None
    canceller: Canceller | None = None
    platform: Platform | None = None  # then it is the other three as well

    @property
    def account(self) -> Account:
        return Account(self.name, self.gateway.name, getattr(self.gateway, "mode", "live"))

    def read_only(self) -> "Shop":
        """For a profile's own code. Only the gate refunds or cancels."""
        gateway = _ReadOnly(self.gateway, self.gateway.name)
        if not self.platform:
            return replace(self, gateway=gateway, canceller=None)
        reads = _ReadOnlyPlatform(self.platform, self.gateway.name, self.platform)
        return Shop(self.name, reads, reads, platform=reads)

    def is_at(self, account: Account) -> bool:
        return account.gateway == self.gateway.name and account.mode in (None, self.account.mode)

    async def order(self, principal: Principal, order_id: str) -> Order:
        found = await self.orders.order(principal, order_id)
        return _own(principal, found and found[0])

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        orders = await self.orders.history(principal, limit)
        return [order for order in orders if principal.owns(order)][:limit]

    async def payments(self, principal: Principal, order_id: str) -> tuple[Order, Payments]:
        records, _ = await self._payments(principal, order_id, [])
        return records.order, Payments(records.payments, records.searched)

    async def charges(self, principal: Principal, order_id: str) -> OrderRecords:
        """The records, short of asking the gateway for refunds."""
        records, _ = await self._payments(principal, order_id, [])
        return await self._with_twins(principal, await self._with_unpaid_orders(principal, records))

    async def records(self, principal: Principal, order_id: str) -> OrderRecords:
        return await self._with_twins(principal, await self._whole(principal, order_id, []))

    async def reread(self, seconds: float, intent: Decision) -> OrderRecords:
        """A fresh read of a grant's order, with every payment that a search found for it."""
        read = self._whole(intent.principal, intent.order_id, intent.order_payments)
        return await _within(seconds, read)

    async def find_refund(self, seconds: float, intent: Leg) -> Refund | None:
        """Asks the gateway alone, so it works even when the order is gone."""
        if isinstance(self.gateway, FindsOwnRefunds) and intent.refund_id:
            found = await _within(seconds, self.gateway.own_refund(intent.request))
            if found and found.refund_id == intent.refund_id:
                return found
        refunds = await _within(seconds, self.gateway.refunds(intent.principal, intent.payment_id))
        return made_for(intent.intent_id, refunds, intent.refund_id)

    async def objection_to(self, seconds: float, grant: Grant) -> str | None:
        if not (self.platform and grant.items) or any(leg.sends for leg in grant.legs):
            return None
        return await _within(seconds, self.platform.objection_to(grant))

    async def send_refund(self, grant: Grant, leg: Leg) -> Refund:
        """On a platform, the first leg that it pays carries the grant's lines and shipping. If
        staff pay every leg by hand, the record of the first leg carries them."""
        request = leg.request
        first = next((one for one in grant.legs if one.tender == "card"), grant.legs[0])
        if self.platform and leg.intent_id == first.intent_id:
            lines = {"items": grant.items, "with_shipping": bool(grant.shipping_minor)}
            lines["to_stop"] = [] if grant.stop_by_hand else grant.to_stop
            request = RefundOfLines.model_validate(dict(request) | lines)
        return await self.gateway.send_refund(leg.principal, request)

    async def cancel(self, seconds: float, grant: Decision) -> None:
        """Raises `Refused`, or `ToolError` unless the order then shows as cancelled."""
        if not self.canceller:
            raise Refused("These settings give no way to cancel an order.")
        await _within(seconds, self.canceller.cancel(grant.principal, grant.order_id))
        order = await _within(seconds, self.order(grant.principal, grant.order_id))
        if order.status != "cancelled":
            raise ToolError(Code.UNAVAILABLE, "The shop does not show it as cancelled yet.")

    async def _payments(
        self, principal: Principal, order_id: str, found_before: list[str]
    ) -> tuple[OrderRecords, Payments]:
        if self.platform:
            whole = await self.platform.records(principal, order_id)
            _own(principal, whole.order if whole else None)
            assert whole
            return whole, Payments(whole.payments)
        if self.own_books:
            rows = await self.own_books.rows(principal, order_id) or ShopRows()
            order = _own(principal, next(iter(rows.orders), None))
            ids = [payment.payment_id for payment in rows.payments if _is_at_gateway(payment)]
        else:
            found = await self.orders.order(principal, order_id)
            rows, order = None, _own(principal, found and found[0])
            ids = found[1] if found else []
        read = await self.gateway.payments(
            principal, order, list(dict.fromkeys(found_before + ids))
        )
        payments = [_as_listed(payment, rows) for payment in read.found] if rows else read.found
        strangers = [payment for payment in payments if points_elsewhere(payment, order, payments)]
        payments = [payment for payment in payments if payment not in strangers]
        records = OrderRecords(
            order=order,
            payments=payments,
            unmatched_payments=unmatched(order, payments, read.marks) if read.marks else [],
            refunds=[],
            not_theirs=strangers,
            searched=read.searched,
        )
        return _with_other_tenders(records, rows) if rows else records, read

    async def _whole(
        self, principal: Principal, order_id: str, found_before: list[str]
    ) -> OrderRecords:
        records, read = await self._payments(principal, order_id, found_before)
        records = await self._with_unpaid_orders(principal, records)
        if self.platform:
            return records
        refunds_of = read.refunds or partial(self.gateway.refunds, principal)
        asked = records.payments
        if self.own_books:  # a gateway may list the release of a hold as a refund, and it is none
            asked = [p for p in asked if _is_at_gateway(p) and p.status in ("captured", "pending")]
        lists = await asyncio.gather(*(refunds_of(payment.payment_id) for payment in asked))
        refunds = [refund for refunds in lists for refund in refunds]
        return records.model_copy(update={"refunds": refunds + records.refunds})

    async def _with_unpaid_orders(
        self, principal: Principal, records: OrderRecords
    ) -> OrderRecords:
        """A failure here fails the read: a replacement that went unseen would be paid for again."""
        unpaid = await unpaid_orders(self.orders, principal, records)
        return records.model_copy(update={"unpaid_orders": unpaid})

    async def _with_twins(self, principal: Principal, records: OrderRecords) -> OrderRecords:
        try:
            twins = await twins_of(self.orders, principal, records.order)
        except ToolError:
            return records.model_copy(update={"searched": False})
        return records.model_copy(update={"twin_orders": twins})


@dataclass
class _ReadOnly:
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
        raise ToolError(Code.PERMISSION_DENIED, "A tool cannot send a refund. Use issue_refund.")


@dataclass
class _ReadOnlyPlatform(_ReadOnly):
    _platform: Platform

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        return await self._platform.order(principal, order_id)

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        return await self._platform.history(principal, limit)

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        return await self._platform.placed_between(
            principal, start, end, with_payments=with_payments
        )

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        return await self._platform.records(principal, order_id)

    async def objection_to(self, grant: Grant) -> str | None:
        return await self._platform.objection_to(grant)

    async def cancel(self, principal: Principal, order_id: str) -> None:
        raise ToolError(Code.PERMISSION_DENIED, "A tool cannot cancel an order. Use issue_refund.")


def _own(principal: Principal, order: Order | None) -> Order:
    if not order:
        raise ToolError(Code.NOT_FOUND, NO_SUCH_ORDER, concealed=True)
    if not principal.owns(order):
        raise ToolError(Code.PERMISSION_DENIED, NO_SUCH_ORDER, concealed=True)
    return order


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
    """Add what a real gateway did not take, and so cannot pay back, and the shop's own refunds."""
    elsewhere = [p for p in rows.payments if p.tender != "card" and p.origin != "stand_in"]
    sole_payment = None
    for stand_in in (payment for payment in rows.payments if payment.origin == "stand_in"):
        if rest := rest_of(stand_in, records.order, records.payments + elsewhere):
            sole_payment = rest.payment_id if rest is stand_in else None
            by_hand = "manual" if rest.tender == "card" else rest.tender
            elsewhere.append(rest.model_copy(update={"tender": by_hand}))

    refunds, shop_refunds = [], []
    for refund in rows.refunds:
        # An export's sum is outdated by the gateway's own list, or is in the order's amount.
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


async def _within(seconds: float, read: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(read, seconds)
    except TimeoutError:
        raise ToolError(Code.TIMEOUT, "The shop's records did not answer in time.") from None
