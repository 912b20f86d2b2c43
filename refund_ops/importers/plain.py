"""The shop file's rows, from JSON or from a CSV with the same columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TextIO

from refund_agent.backends import rows as schema
from refund_agent.backends.rows import TABLES, Table
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record
from refund_agent.core.text import clip
from refund_ops.importers.documents import Document
from refund_ops.importers.rows import Row, Sheet, key_of, row_of
from refund_ops.importers.sources import WrittenLine
from refund_ops.importers.tables import Layout

LAYOUTS = {table: Layout(table, *columns) for table, columns in TABLES.items()}
# A table of orders that lacks a column must be refused, and not read as one of customers.
LAYOUTS["customers"] = replace(LAYOUTS["customers"], unless=["order_id", "total", "amount"])
# `order --json` prints each of these as one row, and not as a list.
_SINGLE: dict[str, Table] = {"order": "orders", "customer": "customers"}
_LISTS = _SINGLE | {table: table for table in TABLES}
_READERS: dict[Table, Callable[[Row], Record]] = {
    "orders": schema.order_of,
    "payments": schema.payment_of,
    "refunds": schema.refund_of,
    "shipments": schema.shipment_of,
    "returns": schema.return_of,
    "customers": schema.customer_of,
    "variants": schema.variant_of,
}


def shop_file_rows(sheet: Sheet, text: str | TextIO) -> Iterator[tuple[Table, Row]]:
    document, numbers = Document(sheet.name, text), Counter[str]()
    while start := document.peek():
        line, is_shop = document.line, False
        if start not in "{[":
            document.value()  # raises a better error if this is not JSON at all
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
    if key in _SINGLE:
        return [document.value()]
    if key in LAYOUTS and is_list:
        return document.items()
    if key in LAYOUTS:
        document.value()
        raise BadInput(f'{sheet.name}: "{name}" must be a list of rows.')
    # `order --json` prints these two as well. A misspelt "refunds" must not be passed over.
    if is_list and key not in ("doubts", "resends"):
        raise BadInput(
            f'{sheet.name}: there is no list "{clip(name, 60)}", only {", ".join(LAYOUTS)}. '
            "Rename or remove it."
        )
    document.value()
    return []


def record_of(table: Table, row: Row) -> tuple[str, Record]:
    """The row's key and its record."""
    if table == "lines":
        line = _written_line(row)
        # A line's id is unique only within its order. No id holds a tab.
        return f"{line.order_id}\t{line.line_id}", line
    record = _READERS[table](row)
    return getattr(record, schema.id_column(table)), record


def _written_line(row: Row) -> WrittenLine:
    currency = row.currency("currency") if row.filled("currency") else ""
    symbol = "" if currency else re.sub(r"[\d\s.,'’]", "", row.text("total"))
    return WrittenLine(
        **schema.line_without_price(row),
        total=f"{currency or symbol} {row.major('total', currency)}".strip(),
        total_between=[row.major(column, currency) for column in schema.estimate_columns(row)],
        unit_price=row.major("unit_price", currency) if row.filled("unit_price") else None,
    )
