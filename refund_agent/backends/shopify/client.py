"""Shopify as a whole `Shop`, which is also its own `Gateway`."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from refund_agent.backends import Abilities, FoundOrder, Gateway, Payments, remote
from refund_agent.backends.shopify import LOCATION_SCOPES, ShopifySettings, objects, queries
from refund_agent.backends.shopify.api import NAME, Api, NeverRun, said
from refund_agent.backends.shopify.scalars import gid_of, minor, number_of
from refund_agent.backends.store import ShopRows
from refund_agent.backends.tokens import OnRefused
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, NotSent, RefundRefused, Refused, ToolError
from refund_agent.core.goods import Item, Variant, count_of, items_of
from refund_agent.core.grants import Grant, Leg, total_minor
from refund_agent.core.money import format_money, to_major
from refund_agent.core.record import Json
from refund_agent.core.shop import (
    Order,
    OrderRecords,
    Principal,
    Refund,
    RefundOfLines,
    RefundRequest,
    customer_key,
    made_for,
)
from refund_agent.core.text import printable

JOB_POLL_SECONDS = 0.5
# Shopify's user errors have no codes. An error about the idempotency key does not say whether
# the first send made a refund.
_ABOUT_THE_KEY = re.compile(r"(?i)idempoten|in progress|concurrent|being processed")


@dataclass(frozen=True)
class _FoundOrder:
    """One read of Shopify brings an order with all its payments and refunds."""

    records: OrderRecords

    @property
    def order(self) -> Order:
        return self.records.order

    async def with_payments(self, found_before: list[str]) -> OrderRecords:
        return self.records

    async def with_refunds(self, records: OrderRecords) -> OrderRecords:
        return records


class Shopify:
    name = "shopify"
    can = Abilities(cancel=True, record_refunds=True)

    def __init__(self, settings: ShopifySettings, on_refused: OnRefused | None = None) -> None:
        self._api = Api(settings, on_refused)
        # By order, the cancel job that was still running when its caller stopped waiting.
        self._cancel_jobs: dict[str, str] = {}

    @property
    def gateway(self) -> Gateway:
        return self

    async def aclose(self) -> None:
        await self._api.aclose()

    async def scopes(self) -> set[str]:
        with remote.readable(NAME):
            return _scopes_in(await self._api.read(queries.SCOPES))

    async def newest_order(self) -> OrderRecords | None:
        """A trial read for `doctor`. The scopes do not show whether the app may see customers'
        data."""
        with remote.readable(NAME):
            newest = (await self._api.read(queries.NEWEST))["orders"]["nodes"]
            return await self._read(newest[0]["id"]) if newest else None

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        with remote.readable(NAME):
            gid = await self._gid_of_order(principal, order_id)
            return await self._read(gid) if gid else None

    async def order(self, principal: Principal, order_id: str) -> Order | None:
        records = await self.records(principal, order_id)
        return records.order if records else None

    async def find(self, principal: Principal, order_id: str) -> FoundOrder | None:
        records = await self.records(principal, order_id)
        return _FoundOrder(records) if records else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        found = []
        with remote.readable(NAME):
            async for order in self._orders_of(principal, queries.HISTORY):
                found.append(await self._listed(order))
                if len(found) >= limit:
                    break
        return found

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        rows = ShopRows()
        query = queries.HISTORY_WITH_PAYMENTS if with_payments else queries.HISTORY
        with remote.readable(NAME):
            async for order in self._orders_of(principal, query):
                if (placed_at := datetime.fromisoformat(order["processedAt"])) < start:
                    break
                if end and placed_at > end:
                    continue
                rows.orders.append(await self._listed(order))
                if with_payments:
                    rows.payments += objects.gateway_payments_of(order)
        return rows

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        records = await self.records(principal, order.order_id)
        known = records.payments_by_id() if records else {}
        if missing := [one for one in known_ids if number_of(one) not in known]:
            raise _no_payment(missing[0])
        return Payments(list(known.values()))

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        with remote.readable(NAME):
            records = await self._read((await self._payment(payment_id))["order"]["id"])
        number = number_of(payment_id)
        return [one for one in (records.refunds if records else []) if one.payment_id == number]

    async def customer(self, principal: Principal) -> Customer | None:
        return None

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        return []

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        raise ToolError(Code.TOOL_FAILED, "The agent does not read Shopify's catalogue.")

    async def objection_to(self, grant: Grant) -> str | None:
        with remote.readable(NAME):
            if not (gid := await self._gid_of_order(grant.principal, grant.order_id)):
                return f"{NAME} no longer shows the order."
            try:
                await self._stopping(gid, [] if grant.stop_by_hand else grant.to_stop)
            except RefundRefused as error:
                return str(error)
            asked = {"lines": _lines(grant.units_used), "shipping": bool(grant.shipping_minor)}
            order = (await self._api.read(queries.SUGGESTED, id=gid, **asked))["order"]
            if not (suggested := order["suggestedRefund"]):
                return f"{NAME} suggests no refund for these items."
            theirs = minor(suggested["amountSet"])
            is_all_that_is_left = theirs >= minor(suggested["maximumRefundableSet"])
        ours = sum(grant.lines_minor.values()) + grant.shipping_minor
        rounding = sum(item.quantity for item in grant.units_used) + bool(grant.shipping_minor)
        if abs(theirs - ours) <= rounding:
            return None
        if is_all_that_is_left and total_minor(grant.legs) - rounding <= theirs < ours:
            return None
        figures = [format_money(amount, grant.currency) for amount in (theirs, ours)]
        return f"{NAME} prices these items at {figures[0]}, and the agent at {figures[1]}."

    async def pay(self, grant: Grant, leg: Leg) -> Refund:
        """The first leg that Shopify pays also marks the grant's lines and shipping as refunded.
        If staff pay every leg by hand, the record of the first leg does."""
        first = next((one for one in grant.legs if one.tender == "card"), grant.legs[0])
        if leg.intent_id != first.intent_id:
            return await self.send_refund(leg.principal, leg.request)
        request = RefundOfLines(
            **dict(leg.request),
            items=grant.units_used,
            with_shipping=bool(grant.shipping_minor),
            to_stop=[] if grant.stop_by_hand else grant.to_stop,
        )
        return await self.send_refund(leg.principal, request)

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        try:
            with remote.readable(NAME):
                payment = await self._payment(request.payment_id)
                to_stop = request.to_stop if isinstance(request, RefundOfLines) else []
                stopping = await self._stopping(payment["order"]["id"], to_stop)
                wanted = _refund_input(request, payment, stopping)
        except ToolError as error:  # nothing but reads have been sent so far
            raise NotSent(
                Code.UNAVAILABLE, str(error), retry_after_seconds=error.retry_after_seconds
            ) from None
        try:
            sent = await self._api.send(queries.CREATE_REFUND, input=wanted, key=request.intent_id)
        except NeverRun as error:
            raise RefundRefused(str(error)) from None
        try:
            return await self._outcome(principal, request, sent)
        except NotSent as error:  # a later read was not sent, but the refund was
            raise ToolError(Code.UNAVAILABLE, str(error)) from None

    async def cancel(self, principal: Principal, order_id: str) -> None:
        with remote.readable(NAME):
            if not (gid := await self._gid_of_order(principal, order_id)):
                raise Refused(f"{NAME} no longer shows the order.")
            if why_not := await self._cancel(gid):
                records = await self._read(gid)
                # An earlier request may have cancelled the order.
                if not records or records.order.status != "cancelled":
                    raise Refused(why_not)

    async def _cancel(self, gid: str) -> str | None:
        """Follow the order's cancel job to its end, and return why it failed, if it did."""
        if gid in self._cancel_jobs:
            job = (await self._api.read(queries.JOB, id=self._cancel_jobs[gid]))["node"]
        else:
            answer = (await self._api.send(queries.CANCEL, id=gid))["orderCancel"]
            if errors := answer["orderCancelUserErrors"]:
                return said(errors)
            job = answer["jobResult"]
        while job and job["status"] == "STARTED":  # the caller's timeout ends this
            self._cancel_jobs[gid] = job["id"]
            await asyncio.sleep(JOB_POLL_SECONDS)
            job = (await self._api.read(queries.JOB, id=job["id"]))["node"]
        self._cancel_jobs.pop(gid, None)
        if job and job["status"] == "FAILED":
            return said(job["errors"]) if job["errors"] else f"The job failed in {NAME}."
        return None

    async def _stopping(self, order_gid: str, items: list[Item]) -> list[Json]:
        """The refund lines that keep these units from shipping. Raises `RefundRefused` if the
        units cannot be stopped."""
        if not items:
            return []
        if not LOCATION_SCOPES & await self.scopes():
            raise _cannot_stop("the app lacks the scope read_locations")
        lines = _lines(items, "CANCEL")
        order = (await self._api.read(queries.STOPPABLE, id=order_gid, lines=lines))["order"]
        suggested = (order["suggestedRefund"] or {}).get("refundLineItems", [])
        by_line = {row["lineItem"]["id"]: row for row in suggested}
        for line in lines:
            row, name = by_line.get(line["lineItemId"]), f"line {number_of(line['lineItemId'])}"
            if not row or row["lineItem"]["unfulfilledQuantity"] < line["quantity"]:
                raise _cannot_stop(f"units of {name} have left since the refund was asked for")
            if not row["location"]:
                raise _cannot_stop(f"{NAME} names no location for {name}")
            line["locationId"] = row["location"]["id"]
        return lines

    async def _outcome(self, principal: Principal, request: RefundRequest, sent: Json) -> Refund:
        with remote.readable(NAME):
            answer = sent["refundCreate"]
            if refund := answer["refund"]:
                await self._api.unpage("Refund", refund)
                made = made_for(request.intent_id, list(objects.refunds_in(refund, [])))
                if made and made.amount_minor == request.amount_minor:
                    return made
                raise ToolError(Code.UNAVAILABLE, f"{NAME} shows another refund under this key.")
            if not answer["userErrors"]:
                raise remote.unreadable(NAME)
            why = said(answer["userErrors"])
        if _ABOUT_THE_KEY.search(why) or made_for(
            request.intent_id, await self.refunds(principal, request.payment_id)
        ):
            raise ToolError(Code.UNAVAILABLE, why)
        raise RefundRefused(why)

    async def _gid_of_order(self, principal: Principal, order_id: str) -> str | None:
        """The search matches prefixes, so each name is compared in full. Of two orders with the
        same name, the customer's own is taken."""
        name = order_id.strip().removeprefix("#")
        for spelt in (f"#{name}", name):
            found = [one async for one in self._api.orders(queries.FIND, _search("name", spelt))]
            named = [one for one in found if objects.order_id_of(one).lower() == name.lower()]
            theirs = [
                o for o in named if objects.customer_of(o) == customer_key(principal.customer_id)
            ]
            if len(theirs or named) > 1 and (theirs or not principal.customer_id):
                raise ToolError(Code.TOOL_FAILED, f"{NAME} has several orders of that name.")
            if named:
                return str((theirs or named)[0]["id"])
        return await self._gid_by_confirmation(principal, name) if principal.customer_id else None

    async def _gid_by_confirmation(self, principal: Principal, number: str) -> str | None:
        """A confirmation number is not unique, so it names only an order of the customer's own."""
        theirs = [
            str(one["id"])
            async for one in self._api.orders(queries.FIND, _search("confirmation_number", number))
            if (one["confirmationNumber"] or "").lower() == number.lower()
            and objects.customer_of(one) == customer_key(principal.customer_id)
        ]
        if len(theirs) > 1:
            raise ToolError(Code.TOOL_FAILED, f"{NAME} has several orders with that number.")
        return theirs[0] if theirs else None

    async def _orders_of(self, principal: Principal, query: str) -> AsyncIterator[Json]:
        """Newest first. The search matches parts of an address, so each result is compared."""
        address = customer_key(principal.customer_id)
        field = "email" if "@" in address else "phone"
        async for order in self._api.orders(query, _search(field, address)):
            if objects.customer_of(order) == address:
                yield order

    async def _listed(self, order: Json) -> Order:
        """An order's edits are read only if something has lowered its total."""
        is_lowered = order["edited"] and order["currentTotalPriceSet"] != order["totalPriceSet"]
        edits = await self._api.edits(order["id"]) if is_lowered else []
        return objects.listed_order(order | {"edits": edits})

    async def _read(self, gid: str) -> OrderRecords | None:
        data = await self._api.read(queries.ORDER, id=gid)
        if not (order := data["order"]):
            return None
        order["shop"] = data["shop"]
        order["edits"] = await self._api.edits(gid) if order["edited"] else []
        await self._api.unpage("Order", order)
        for parcel in order["fulfillments"]:
            await self._api.unpage("Fulfillment", parcel)
        for refund in order["refunds"]:
            await self._api.unpage("Refund", refund)
        standing = [one["id"] for one in order["returns"] if one["status"] != "CANCELED"]
        order["returns"] = [await self._return(return_id) for return_id in standing]
        return objects.records_of(order, can_stop_units=bool(LOCATION_SCOPES & _scopes_in(data)))

    async def _return(self, gid: str) -> Json:
        back: Json = (await self._api.read(queries.RETURN, id=gid))["node"]
        await self._api.unpage("Return", back)
        for reverse in back["reverseFulfillmentOrders"]:
            await self._api.unpage("ReverseFulfillmentOrder", reverse)
        return back

    async def _payment(self, payment_id: str) -> Json:
        found: Json = {}
        if number_of(payment_id).isdecimal():
            gid = gid_of("OrderTransaction", payment_id)
            found = (await self._api.read(queries.ORDER_OF_PAYMENT, id=gid))["node"] or {}
        if not found.get("order"):
            raise _no_payment(payment_id)
        return found


def _refund_input(request: RefundRequest, payment: Json, stopping: list[Json]) -> Json:
    """The same on every send of one leg. Without the transaction, no money would move."""
    order_gid = payment["order"]["id"]
    transaction = {
        "orderId": order_gid,
        "parentId": gid_of("OrderTransaction", request.payment_id),
        "kind": "REFUND",
        "gateway": payment["gateway"] or "",
        "amount": to_major(request.amount_minor, request.currency),
    }
    wanted: Json = {"orderId": order_gid, "currency": request.currency, "notify": False}
    wanted |= {"note": objects.note_for(request), "transactions": [transaction]}
    if isinstance(request, RefundOfLines) and request.items:
        rest = items_of(count_of(request.items) - count_of(request.to_stop))
        wanted["refundLineItems"] = stopping + _lines(rest)
        if request.with_shipping:
            wanted["shipping"] = {"fullRefund": True}
    return wanted


def _lines(items: list[Item], restock_type: str = "NO_RESTOCK") -> list[Json]:
    return [
        {
            "lineItemId": gid_of("LineItem", item.line_id),
            "quantity": item.quantity,
            "restockType": restock_type,
        }
        for item in items
    ]


def _scopes_in(data: Json) -> set[str]:
    return {scope["handle"] for scope in data["currentAppInstallation"]["accessScopes"]}


def _search(field: str, value: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", printable(value))
    return f'{field}:"{escaped}"'


def _cannot_stop(why: str) -> RefundRefused:
    return RefundRefused(
        f"The refund is for units that had not shipped, and they cannot be stopped: {why}. "
        f"Stop them and refund them in {NAME}."
    )


def _no_payment(payment_id: str) -> ToolError:
    return ToolError(Code.UNAVAILABLE, f"Payment {payment_id} could not be read at {NAME}.")
