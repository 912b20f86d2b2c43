"""The shop file's lines, shipments and returns, and the `items` of a shipment or a refund."""

import re
from collections import Counter
from typing import Any, get_args

from pydantic import Field

from refund_agent.backends.goods import (
    MAX_URL_CHARACTERS,
    NO_ITEMS,
    TOO_MANY_REMOVED,
    as_code,
    as_label,
)
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import (
    MAX_QUANTITY,
    Item,
    Line,
    Return,
    ReturnStatus,
    Shipment,
    ShipmentStatus,
)
from refund_agent.core.money import to_minor
from refund_agent.core.record import Record
from refund_ops.importers.amounts import read_amount
from refund_ops.importers.documents import row_of, values_in
from refund_ops.importers.rows import Row

ESTIMATE = ("total_at_least", "total_at_most")  # the columns of a line whose total is not certain
_SHIPMENT_STATUSES = {word: word for word in get_args(ShipmentStatus)}
_RETURN_STATUSES = {word: word for word in get_args(ReturnStatus)}
_ITEMS = 'write them like L1=2; L2=1, or as [{"line_id": "L1", "quantity": 2}]'


class WrittenLine(Record):
    """A line whose order, and so whose currency, may be in a file that has not come yet."""

    line_id: str
    order_id: str
    title: str
    sku: str | None
    quantity: int
    total: str  # with a decimal point, and any currency that the row gave
    removed: int = 0
    ships: bool = True
    total_between: list[str] = Field(default_factory=list)  # the least and the most, or empty

    def priced(self, currency: str) -> Line:
        between = [self._minor(total, currency) for total in self.total_between]
        return Line(
            **self.model_dump(exclude={"total", "total_between"}),
            total_minor=self._minor(self.total, currency),
            total_between_minor=(min(between), max(between)) if between else None,
        )

    def _minor(self, total: str, currency: str) -> int:
        try:
            return to_minor(read_amount(total, "point", currency), currency)
        except ValueError as error:
            raise BadInput(
                f"Line {self.line_id} of order {self.order_id} has the total {total}, but "
                f"{error}. Correct the line or its order. Nothing was loaded."
            ) from None


def line_of(row: Row) -> WrittenLine:
    if not (title := as_label(row.text("title"))):
        raise row.refuse("title", "a value is needed")
    currency = row.currency("currency") if row.filled("currency") else ""
    symbol = "" if currency else re.sub(r"[\d\s.,'’]", "", row.text("total"))
    removed = row.quantity("removed", least=0) if row.filled("removed") else 0
    if removed > row.quantity("quantity"):
        raise row.refuse("removed", TOO_MANY_REMOVED)
    bounds = ESTIMATE if any(map(row.filled, ESTIMATE)) else ()
    return WrittenLine(
        line_id=row.identifier("line_id"),
        order_id=row.order_id("order_id"),
        title=title,
        sku=as_code(row.text("sku")) if row.filled("sku") else None,
        quantity=row.quantity("quantity"),
        total=f"{currency or symbol} {row.major('total', currency)}".strip(),
        total_between=[row.major(column, currency) for column in bounds],
        removed=removed,
        ships=row.flag("ships", default=True),
    )


def shipment_of(row: Row) -> Shipment:
    if (items := items_of(row)) == []:
        raise row.refuse("items", NO_ITEMS)
    url = row.text("tracking_url") if row.filled("tracking_url") else ""
    return Shipment(
        shipment_id=row.identifier("shipment_id"),
        order_id=row.order_id("order_id"),
        status=row.choice("status", _SHIPMENT_STATUSES),
        shipped_at=row.local_moment("shipped_at"),
        delivered_at=row.local_moment("delivered_at") if row.filled("delivered_at") else None,
        carrier=as_label(row.text("carrier")) if row.filled("carrier") else None,
        tracking=as_code(row.unspoilt("tracking")) if row.filled("tracking") else None,
        tracking_url=as_code(url, MAX_URL_CHARACTERS) or None,
        items=items,
    )


def return_of(row: Row) -> Return:
    return Return(
        return_id=row.identifier("return_id"),
        order_id=row.order_id("order_id"),
        line_id=row.identifier("line_id"),
        quantity=row.quantity("quantity"),
        status=row.choice("status", _RETURN_STATUSES),
        closed_unpaid=row.flag("closed_unpaid"),
    )


def items_of(row: Row) -> list[Item] | None:
    """None if the row gives none."""
    if "items" not in row.nested and not row.filled("items"):
        return None
    listed = row.nested["items"] if "items" in row.nested else _written_items(row)
    if not isinstance(listed, list):
        raise row.refuse("items", _ITEMS)
    units: Counter[str] = Counter()
    for number, entry in enumerate(listed, 1):
        item = row_of(row.sheet, f"{row.place}, item {number}", entry)
        units[item.identifier("line_id")] += item.quantity("quantity")
    if units.total() > MAX_QUANTITY:
        raise row.refuse("items", f"that is more than {MAX_QUANTITY:,} units")
    return [Item(line_id=line_id, quantity=quantity) for line_id, quantity in units.items()]


def _written_items(row: Row) -> Any:
    if (text := row.text("items")).startswith(("[", "{")):
        try:
            ((_, listed),) = values_in(row.sheet.name, text)
        except (BadInput, ValueError):
            return None
        return listed
    pairs = [part.split("=") for part in re.split("[;,\n]", text) if part.strip()]
    if any(len(pair) != 2 for pair in pairs):
        return None
    return [{"line_id": line_id, "quantity": quantity} for line_id, quantity in pairs]
