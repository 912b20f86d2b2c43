"""Orders from the shop's own endpoint, which answers in the shop file's shape."""

import asyncio
import json
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

import httpx2

from refund_agent.backends import remote
from refund_agent.backends.fields import Fields, JsonRow
from refund_agent.backends.goods import with_goods, with_time_zone
from refund_agent.backends.rows import (
    Table,
    customer_of,
    id_column,
    line_of,
    order_of,
    payment_of,
    refund_of,
    return_of,
    shipment_of,
    variant_of,
)
from refund_agent.backends.store import ShopRows
from refund_agent.core.customers import Customer
from refund_agent.core.errors import BadInput, Code, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.record import Json
from refund_agent.core.shop import GOODS, Order, Principal, Refund, customer_key
from refund_agent.core.text import storable

R = TypeVar("R")

MAX_REPLY_BYTES = 1_000_000
_FIRST_LIMIT = 50
_READS_AT_ONCE = 8
_SHOP = "The shop's order endpoint"
_URL = "REFUND_AGENT_ORDERS_URL"
_BAD_TOKEN = "Check REFUND_AGENT_ORDERS_TOKEN."
_HINTS = {
    **dict.fromkeys((301, 302, 303, 307, 308), f"Redirects are not followed: correct {_URL}."),
    401: _BAD_TOKEN,
    403: _BAD_TOKEN,
    404: f'Check {_URL}. For an unknown order it must answer 200 with {{"orders": []}}.',
}


class HttpOrders:
    def __init__(self, url: str, token: str | None, timeout_seconds: float) -> None:
        try:
            self._url = httpx2.URL(url)
        except httpx2.InvalidURL:
            self._url = httpx2.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise BadInput(f"{_URL} must look like https://shop.example.com/refund-agent/orders.")
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput("REFUND_AGENT_ORDERS_TOKEN must be printable ASCII on one line.")
        # Uncompressed, so that the limit on a reply's size is a limit on memory too.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx2.AsyncClient(headers=headers, follow_redirects=False, timeout=None)
        self._timeout_seconds = timeout_seconds

    async def aclose(self) -> None:
        await self._http.aclose()

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        rows = await self.rows(principal, order_id)
        return rows.order_and_payment_ids() if rows else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        reply = await self._get(customer_id=principal.customer_id, limit=str(limit))
        orders = [with_time_zone(one, [one.placed_at]) for one in _orders_in(reply)]
        return sorted(orders, key=lambda order: order.placed_at, reverse=True)

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        """The endpoint lists only the newest orders, so ask for more until they reach `start`."""
        limit = _FIRST_LIMIT
        while len(newest := await self.history(principal, limit)) == limit:
            if newest[-1].placed_at < start:
                break
            limit *= 4
        orders = [
            order
            for order in newest
            if principal.owns(order) and start <= order.placed_at <= (end or order.placed_at)
        ]
        if not with_payments:
            return ShopRows(orders)
        whole = ShopRows()
        for first in range(0, len(orders), _READS_AT_ONCE):
            some = orders[first : first + _READS_AT_ONCE]
            for rows in await asyncio.gather(*(self.rows(principal, o.order_id) for o in some)):
                if not rows:
                    raise _unreadable("it lists an order that it does not serve by its id")
                whole.orders += rows.orders
                whole.payments += rows.payments
        return whole

    async def customer(self, principal: Principal) -> Customer | None:
        reply = await self._get(customer_id=principal.customer_id, limit="1")
        return _customers_in(reply).get(customer_key(principal.customer_id))

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        reply = await self._get(order_id=order.order_id, customer_id=principal.customer_id)
        return _listed({"variants": []} | reply, "variants", variant_of)

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        reply = await self._get(products=query, limit=str(limit))
        return _listed(reply, "variants", variant_of)[:limit]

    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """One order's rows. Whatever else the reply holds is left out."""
        asker = {"customer_id": principal.customer_id} if principal.customer_id else {}
        reply = await self._get(order_id=order_id, **asker)
        orders = [one for one in _orders_in(reply) if one.order_id == order_id]
        if not orders:
            return None
        payments = [
            one for one in _listed(reply, "payments", payment_of) if one.order_id == order_id
        ]
        currencies = {payment.payment_id: payment.currency for payment in payments}
        refunds = _listed({"refunds": []} | reply, "refunds", refund_of)
        refunds = [refund for refund in refunds if refund.payment_id in currencies]
        if any(refund.currency != currencies[refund.payment_id] for refund in refunds):
            raise _unreadable("a refund is not in its payment's currency")
        order, refunds = _with_goods(reply, orders[0], refunds)
        order = with_time_zone(order, (payment.captured_at for payment in payments))
        return ShopRows([order], payments, refunds)

    async def _get(self, **query: str) -> Json:
        url, body = self._url.copy_merge_params(storable(query)), b""
        try:
            async with asyncio.timeout(self._timeout_seconds), self._http.stream("GET", url) as got:
                if (status := got.status_code) != 200:
                    why, wait = _HINTS.get(status, ""), got.headers.get("retry-after")
                    raise remote.Rejected(_SHOP, status, why, certain=False, retry_after=wait)
                async for chunk in got.aiter_raw():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise _unreadable(f"it is over {MAX_REPLY_BYTES:,} bytes")
        except (TimeoutError, httpx2.HTTPError) as error:
            raise remote.no_reply(_SHOP, _URL, timed_out=isinstance(error, TimeoutError)) from None
        try:
            reply = storable(json.loads(body, parse_int=str, parse_float=str, parse_constant=str))
        except (ValueError, RecursionError):
            raise _unreadable("it is not uncompressed JSON") from None
        if not isinstance(reply, dict):
            raise _unreadable("it is not a JSON object")
        return reply


def _customers_in(reply: Json) -> dict[str, Customer]:
    listed = _listed({"customers": []} | reply, "customers", customer_of)
    return {customer_key(customer.customer_id): customer for customer in listed}


def _orders_in(reply: Json) -> list[Order]:
    customers = _customers_in(reply)
    return [
        order.model_copy(update={"customer": customers.get(customer_key(order.customer_id))})
        for order in _listed(reply, "orders", order_of)
    ]


def _with_goods(reply: Json, order: Order, refunds: list[Refund]) -> tuple[Order, list[Refund]]:
    own = {table: _rows_of(order, reply, table) for table in GOODS}
    # A shipment with no status says only that goods left.
    if any(row.get("status") is None for row in own["shipments"]):
        order = order.model_copy(update={"goods_left": True})
        own["shipments"] = [row for row in own["shipments"] if row.get("status") is not None]
    order, refunds, _ = with_goods(
        order,
        _listed(own, "lines", partial(line_of, currency=order.currency)),
        _listed(own, "shipments", shipment_of),
        _listed(own, "returns", return_of),
        refunds,
    )
    return order, refunds


def _rows_of(order: Order, reply: Json, table: str) -> list[Json]:
    rows = reply.get(table) or []
    if not isinstance(rows, list) or not all(isinstance(r, dict) and "order_id" in r for r in rows):
        raise _unreadable(f'"{table}" must be a list of objects, each with its order_id')
    return [row for row in rows if row["order_id"] == order.order_id]


def _listed(reply: Json, table: Table, read: Callable[[Fields], R]) -> list[R]:
    rows = reply.get(table)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise _unreadable(f'"{table}" must be a list of objects')
    try:
        records = [read(JsonRow(table, row)) for row in rows]
    except BadInput as error:
        raise _unreadable(str(error)) from None
    if len({getattr(record, id_column(table)) for record in records}) < len(records):
        raise _unreadable(f"in {table}, two rows have the same {id_column(table)}")
    return records


def _unreadable(why: str) -> ToolError:
    return ToolError(Code.UNAVAILABLE, f"{_SHOP} sent a reply that could not be read: {why}.")
