"""Orders from the shop's own endpoint, which answers in the shop file's shape."""

import asyncio
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import httpx2
from pydantic import ValidationError

from refund_agent.backends import remote
from refund_agent.backends.goods import (
    MAX_URL_CHARACTERS,
    NO_ITEMS,
    TOO_MANY_REMOVED,
    as_code,
    as_label,
    with_goods,
    with_time_zone,
)
from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput, Code, ToolError
from refund_agent.core.goods import Line, Return, Shipment
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json, explain
from refund_agent.core.shop import GOODS, INTERNAL, Order, Payment, Principal, Refund, purpose_named
from refund_agent.core.text import admitted, clip, storable

R = TypeVar("R", Order, Payment, Refund, Line, Shipment, Return)

MAX_REPLY_BYTES = 1_000_000
MAX_NOTE_CHARACTERS = 2_000
_FIRST_LIMIT = 50
_READS_AT_ONCE = 8
# We work these out ourselves, so a reply's are not taken.
_NOT_READ = (*INTERNAL, *GOODS, "time_zone", "total_between_minor")
_TEXTS: dict[str, Callable[[str], str]] = {
    "note": lambda text: clip(admitted(text), MAX_NOTE_CHARACTERS),
    "title": as_label,
    "carrier": as_label,
    "sku": as_code,
    "tracking": as_code,
    "tracking_url": lambda text: as_code(text, MAX_URL_CHARACTERS),
}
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
        orders = [with_time_zone(one, [one.placed_at]) for one in _listed(reply, "orders", Order)]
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

    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """One order's rows. Whatever else the reply holds is left out."""
        asker = {"customer_id": principal.customer_id} if principal.customer_id else {}
        reply = await self._get(order_id=order_id, **asker)
        orders = [one for one in _listed(reply, "orders", Order) if one.order_id == order_id]
        if not orders:
            return None
        payments = [one for one in _listed(reply, "payments", Payment) if one.order_id == order_id]
        currencies = {payment.payment_id: payment.currency for payment in payments}
        refunds = _listed({"refunds": []} | reply, "refunds", Refund)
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


def _with_goods(reply: Json, order: Order, refunds: list[Refund]) -> tuple[Order, list[Refund]]:
    own = {name: _rows_of(order, reply, name) for name in GOODS}
    own["lines"] = [row | {"currency": order.currency} for row in own["lines"]]
    if any(row.get("status") is None for row in own["shipments"]):  # says only that goods left
        order = order.model_copy(update={"goods_left": True})
        own["shipments"] = [row for row in own["shipments"] if row.get("status") is not None]
    lines, returns = _listed(own, "lines", Line), _listed(own, "returns", Return)
    order, refunds, _ = with_goods(
        order, lines, _listed(own, "shipments", Shipment), returns, refunds
    )
    return order, refunds


def _rows_of(order: Order, reply: Json, name: str) -> list[Json]:
    rows = reply.get(name) or []
    if not isinstance(rows, list) or not all(isinstance(r, dict) and "order_id" in r for r in rows):
        raise _unreadable(f'"{name}" must be a list of objects, each with its order_id')
    return [row for row in rows if row["order_id"] == order.order_id]


def _listed(reply: Json, name: str, shape: type[R]) -> list[R]:
    rows = reply.get(name)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise _unreadable(f'"{name}" must be a list of objects')
    try:
        records = [_record(row, shape) for row in rows]
    except ValidationError as error:
        raise _unreadable(f"in {name}, {explain(error)}") from None
    except ValueError as error:
        raise _unreadable(f"in {name}, {error}") from None
    _require_distinct(name, [getattr(one, f"{name[:-1]}_id") for one in records])
    return records


def _record(row: dict[str, Any], shape: type[R]) -> R:
    given = {k: v for k, v in row.items() if v is not None and k not in _NOT_READ}
    record = shape.model_validate(given | _amounts(row, shape) | _texts(row) | {"intent_id": None})
    if any(key.endswith("_at") and value and not value.tzinfo for key, value in record):
        raise ValueError("a time needs its zone")
    if isinstance(record, Payment) and record.status == "captured" and not record.captured_at:
        raise ValueError("a captured payment needs captured_at")
    if isinstance(record, Shipment) and record.items == []:
        raise ValueError(NO_ITEMS)
    if isinstance(record, Line) and record.removed > record.quantity:
        raise ValueError(TOO_MANY_REMOVED)
    return record


def _amounts(row: Json, shape: type[R]) -> Json:
    if shape in (Shipment, Return):
        return {}
    amount = "total" if shape in (Order, Line) else "amount"
    if not (len(currency := str(row.get("currency")).upper()) == 3 and currency.isalpha()):
        raise ValueError("a currency is a three-letter code")
    read: Json = {f"{amount}_minor": to_minor(str(row.get(amount)), currency), "currency": currency}
    for name in ("refunded_amount", "outstanding_balance", "shipping") if shape is Order else ():
        read[f"{name}_minor"] = to_minor(str(row.get(name) or 0), currency)
    return read


def _texts(row: Json) -> Json:
    read = {key: clean(str(row[key])) or None for key, clean in _TEXTS.items() if row.get(key)}
    return dict.fromkeys(_TEXTS) | read | {"reason": purpose_named(row.get("reason"))}


def _require_distinct(name: str, ids: Sequence[str]) -> None:
    if len(set(ids)) < len(ids) or not all(ids):
        raise _unreadable(f"in {name}, an id is empty or repeated")


def _unreadable(why: str) -> ToolError:
    return ToolError(Code.UNAVAILABLE, f"{_SHOP} sent a reply that could not be read: {why}.")
