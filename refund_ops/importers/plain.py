"""The shop file's rows, from JSON or from a CSV with the same columns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TextIO, get_args

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record
from refund_agent.core.shop import (
    Order,
    OrderStatus,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    Tender,
    purpose_named,
)
from refund_agent.core.text import admitted, clip
from refund_ops.importers.documents import Document, row_of
from refund_ops.importers.goods import ESTIMATE, items_of, line_of, return_of, shipment_of
from refund_ops.importers.rows import Row, Sheet, key_of
from refund_ops.importers.sources import Kind
from refund_ops.importers.tables import Layout

MAX_NOTE_CHARACTERS = 2_000
_ORDER_DATES = ("placed_at", "cancelled_at", "edited_at")
LAYOUTS: dict[Kind, Layout] = {
    "orders": Layout(
        "orders",
        ["order_id", "customer_id", "status", "total", "currency", "placed_at"],
        [
            "note",
            "goods_left",
            "cancelled_at",
            "refunded_amount",
            "outstanding_balance",
            "shipping",
            "edited_at",
            "time_zone",
        ],
        amounts=["total", "refunded_amount", "outstanding_balance", "shipping"],
        dates=_ORDER_DATES,
    ),
    "payments": Layout(
        "payments",
        ["payment_id", "order_id", "amount", "currency", "status", "captured_at"],
        ["disputed", "tender", "marketplace"],
        amounts=["amount"],
        dates=["captured_at"],
    ),
    "refunds": Layout(
        "refunds",
        ["refund_id", "payment_id", "amount", "currency", "status", "created_at"],
        ["note", "intent_id", "reason", "items"],
        amounts=["amount"],
        dates=["created_at"],
    ),
    "lines": Layout(
        "lines",
        ["line_id", "order_id", "title", "quantity", "total"],
        # `order` prints `refunded`, and the books work it out.
        ["sku", "currency", "removed", "ships", *ESTIMATE, "refunded"],
        amounts=["total", *ESTIMATE],
    ),
    "shipments": Layout(
        "shipments",
        ["shipment_id", "order_id", "status", "shipped_at"],
        ["delivered_at", "carrier", "tracking", "tracking_url", "items"],
        dates=["shipped_at", "delivered_at"],
    ),
    "returns": Layout(
        "returns", ["return_id", "order_id", "line_id", "quantity", "status"], ["closed_unpaid"]
    ),
}
_LISTS: dict[str, Kind] = {"order": "orders", **{kind: kind for kind in LAYOUTS}}
_ORDER_STATUSES, _PAYMENT_STATUSES, _REFUND_STATUSES, _TENDERS = (
    {word: word for word in get_args(status)}
    for status in (OrderStatus, PaymentStatus, RefundStatus, Tender)
)


def shop_file_rows(sheet: Sheet, text: str | TextIO) -> Iterator[tuple[Kind, Row]]:
    document, numbers = Document(sheet.name, text), Counter[str]()
    while start := document.peek():
        line, is_shop = document.line, False
        if start not in "{[":
            document.value()  # which says what is there, if it is not JSON
        for name in document.names() if start == "{" else ():
            kind = _LISTS.get(key_of(name))
            is_shop |= kind is not None
            for entry in _entries(sheet, document, name):
                assert kind
                numbers[kind] += 1
                yield kind, row_of(sheet, f"{kind} row {numbers[kind]}", entry)
        if not is_shop:
            raise BadInput(
                f"{sheet.name}, line {line}: a shop file is an object with the lists "
                f"{', '.join(LAYOUTS)}."
            )


def _entries(sheet: Sheet, document: Document, name: str) -> Iterable[Any]:
    key, is_list = key_of(name), document.peek() == "["
    if key == "order":  # as `order --json` prints it
        return [document.value()]
    if key in LAYOUTS and is_list:
        return document.items()
    if key in LAYOUTS:
        document.value()
        raise BadInput(f'{sheet.name}: "{name}" must be a list of rows.')
    # `order --json` prints doubts too. A misspelt "refunds" must not be passed over.
    if is_list and key != "doubts":
        raise BadInput(
            f'{sheet.name}: there is no list "{clip(name, 60)}", only {", ".join(LAYOUTS)}. '
            "Rename or remove it."
        )
    document.value()
    return []


def record_of(kind: Kind, row: Row) -> tuple[str, Record]:
    """The row's id and its record."""
    if kind == "orders":
        return (order := _order(row)).order_id, order
    if kind == "payments":
        return (payment := _payment(row)).payment_id, payment
    if kind == "lines":  # no id holds a tab
        line = line_of(row)
        return f"{line.order_id}\t{line.line_id}", line
    if kind == "shipments":
        return (shipment := shipment_of(row)).shipment_id, shipment
    if kind == "returns":
        return (sent_back := return_of(row)).return_id, sent_back
    return (refund := _refund(row)).refund_id, refund


def _order(row: Row) -> Order:
    return Order(
        order_id=row.order_id("order_id"),
        customer_id=row.identifier("customer_id"),
        status=row.choice("status", _ORDER_STATUSES),
        currency=(currency := row.currency("currency")),
        total_minor=row.minor("total", currency),
        placed_at=row.moment("placed_at"),
        note=as_note(row.text("note")),
        goods_left=row.flag("goods_left"),
        refunded_amount_minor=row.minor_if_any("refunded_amount", currency),
        outstanding_balance_minor=row.minor_if_any("outstanding_balance", currency),
        shipping_minor=row.minor_if_any("shipping", currency),
        cancelled_at=row.moment_if_any("cancelled_at"),
        edited_at=row.moment_if_any("edited_at"),
        time_zone=row.zone_name("time_zone")
        if row.filled("time_zone")
        else row.time_zone(_ORDER_DATES),
    )


def _payment(row: Row) -> Payment:
    return Payment(
        payment_id=row.identifier("payment_id"),
        order_id=row.order_id("order_id"),
        status=(status := row.choice("status", _PAYMENT_STATUSES)),
        currency=(currency := row.currency("currency")),
        amount_minor=row.minor("amount", currency),
        captured_at=row.local_moment("captured_at") if status == "captured" else None,
        disputed=row.flag("disputed"),
        tender=row.choice("tender", _TENDERS) if row.filled("tender") else "card",
        marketplace=row.flag("marketplace"),
    )


def _refund(row: Row) -> Refund:
    return Refund(
        refund_id=row.identifier("refund_id"),
        payment_id=row.identifier("payment_id"),
        status=row.choice("status", _REFUND_STATUSES),
        currency=(currency := row.currency("currency")),
        amount_minor=row.minor("amount", currency),
        created_at=row.moment("created_at"),
        reason=purpose_named(row.text("reason")),
        items=items_of(row) or [],
        note=as_note(row.text("note")),
    )


def as_note(text: str) -> str | None:
    return clip(admitted(text.replace("\r\n", "\n")), MAX_NOTE_CHARACTERS) if text else None
