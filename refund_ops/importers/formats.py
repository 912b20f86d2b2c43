"""Telling which kind of file this is, and reading it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from refund_agent.backends.rows import Table
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json, Record
from refund_agent.core.text import clip
from refund_agent.files import unknown_encoding_error
from refund_ops.importers import plain, shopify, shopify_products, stripe
from refund_ops.importers.documents import is_json
from refund_ops.importers.rows import Row, Sheet, Spelling, grouped, key_of
from refund_ops.importers.sources import KINDS
from refund_ops.importers.spool import Spool
from refund_ops.importers.tables import Header, find_header, lacking, rows_in, tables_in

# Wraps a loop in a progress bar.
Track = Callable[[Iterable[Any], str], Iterable[Any]]

_LAYOUTS = [shopify.LAYOUT, shopify_products.LAYOUT, stripe.LAYOUT, *plain.LAYOUTS.values()]
_FEWEST_KNOWN_COLUMNS = 3
_COUNTED_AS = {"sales": "orders", "charges": "payments", "products": "variants"}
_START_CHARACTERS = 10_000
_MAX_NAMED = 20


@dataclass
class ShopFile:
    name: str
    formats: list[str] = field(default_factory=list)  # a workbook has one for each sheet
    # Each entry is a kind, an id, and a record as JSON.
    entries: Spool = field(default_factory=Spool)
    # The same for the rows that belong to no order, and so need no joining.
    standalone: Spool = field(default_factory=Spool)
    counts: Counter[str] = field(default_factory=Counter)
    skipped: Spool = field(default_factory=Spool)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.entries or self.standalone)

    def add(self, kind: str, key: str, record: Record) -> None:
        spool = self.entries if kind in KINDS else self.standalone
        spool.add(f"{kind}\t{key}", (kind, key, record.model_dump_json()))
        self.counts[_COUNTED_AS.get(kind, kind)] += 1

    def summary(self) -> Json:
        found: Json = {kind: self.counts[kind] for kind in plain.LAYOUTS}
        return {"file": self.name, "format": ", ".join(self.formats), **found}


def untracked(items: Iterable[Any], what: str) -> Iterable[Any]:
    return items


def read_file(path: Path, spelling: Spelling, track: Track = untracked) -> ShopFile:
    file = ShopFile(str(path))
    for name, text in tables_in(path):
        sheet = Sheet(name, spelling)
        if text.encoding == "cp1252":
            sheet.notes["encoding"] = (
                "It is not UTF-8, and was read as Windows-1252. If its letters come out wrong, "
                "save it as UTF-8."
            )
        try:
            _read(file, sheet, text, track)
        except UnicodeDecodeError:
            raise unknown_encoding_error(name) from None
        file.notes += [f"{name}: {note}" for note in sheet.notes.values()]
    if not file.formats:
        raise BadInput(
            f"{path} has no header that we know. Give Shopify's orders or products export, "
            "Stripe's payments export, a JSON shop file, or a CSV with that file's columns (see "
            "docs/guides/import.md)."
        )
    if not file:
        file.notes.append(f"{path}: It holds no rows to load.")
    elif stripe.LAYOUT.name not in file.formats and (key := file.entries.key_with_two_values()):
        repeated = key.rpartition("\t")[2]
        file.notes.append(
            f"{path}: An id is on rows that differ, such as {repeated}. The last counts, "
            "unless it shows less to have happened."
        )
    if shopify.LAYOUT.name not in file.formats and (key := file.standalone.key_with_two_values()):
        repeated = key.rpartition("\t")[2]
        file.notes.append(f"{path}: {repeated} is on rows that differ. The last counts.")
    return file


def _read(file: ShopFile, sheet: Sheet, text: TextIO, track: Track) -> None:
    text.seek(0)
    start, reading = text.read(_START_CHARACTERS), f"Reading {sheet.name}"
    if is_json(start) or (sheet.name.lower().endswith(".json") and start.strip()):
        sheet.spelling = replace(sheet.spelling, decimal="point")
        file.formats.append("shop file")
        return _read_plain_rows(file, sheet, track(plain.shop_file_rows(sheet, text), reading))
    header = find_header(sheet.name, text, _LAYOUTS)
    complete, known, _ = header.fit
    if known < (2 if complete else _FEWEST_KNOWN_COLUMNS):
        sheet.notes["header"] = "It has no header that we know, and was not read."
        return None
    if not complete:
        fix = f"A file of {header.layout.name} needs it; export it too."
        raise lacking(sheet.name, header, fix)
    file.formats.append(header.layout.name)
    if header.layout.amounts:
        _refuse_a_row_of_units(next(rows_in(sheet, text, header), None))
    sheet.learn_spelling(header.layout.amounts, header.layout.dates, rows_in(sheet, text, header))
    return _read_table(file, sheet, header, track(rows_in(sheet, text, header), reading))


def _refuse_a_row_of_units(first: Row | None) -> None:
    """Refuse a first row with no digit in it. It may be a row of units that says "cents", so
    skipping it could make every amount a hundred times too large."""
    if first and not re.search(r"\d", "".join(filter(None, first.cells))):
        raise BadInput(
            f"{first.sheet.name}, {first.place}: this is a row of units or a second header. "
            "Delete it, and check that amounts are in major units, as in 2000.00."
        )


def _read_table(file: ShopFile, sheet: Sheet, header: Header, rows: Iterable[Row]) -> None:
    if header.layout is shopify.LAYOUT:
        _read_sales(file, sheet, rows)
    elif header.layout is shopify_products.LAYOUT:
        if not header.has(shopify_products.STOCK):
            sheet.notes["stock"] = "It has no inventory quantity, so stock is not counted."
        for variant in shopify_products.variants_in(sheet, rows):
            file.add("products", variant.fields["variant_id"], variant)
    elif header.layout is stripe.LAYOUT:
        if not any(map(header.has, (*stripe.DISPUTE, "Disputed Amount"))):
            sheet.notes["disputes"] = "It has no dispute columns, so the sandbox may miss disputes."
        for charge in map(stripe.charge_of, rows):
            file.add("charges", charge.payment.payment_id, charge)
    else:
        kind = next(kind for kind, layout in plain.LAYOUTS.items() if layout is header.layout)
        _note_unread(sheet, [n for n in header.names if n and key_of(n) not in header.layout.keys])
        _read_plain_rows(file, sheet, ((kind, row) for row in rows))


def _read_sales(file: ShopFile, sheet: Sheet, rows: Iterable[Row]) -> None:
    unbalanced = 0
    for lines in grouped(sheet, rows, lambda row: row.order_id("Name")):
        row, sale, fault = shopify.sale_of(lines)
        if not sale:
            why = f"{sheet.name}, {row.place}: it has no Email or Phone, so it is no customer's"
            file.skipped.add("", {"kind": "order", "id": row.order_id("Name"), "why": why})
            continue
        file.add("sales", order_id := sale.order.order_id, sale)
        if customer := shopify.customer_of(row):
            file.add("customers", customer.customer_id, customer)
        unbalanced += bool(fault)
        if fault and unbalanced <= _MAX_NAMED:
            sheet.notes[f"order {order_id}"] = f"Order {order_id} ({row.place}): {fault}."
    if unbalanced:
        sheet.notes["unbalanced"] = (
            f"Orders whose lines do not add up to their total: {unbalanced:,}. They are kept, and "
            "a refund of their items needs a person."
        )


def _read_plain_rows(file: ShopFile, sheet: Sheet, rows: Iterable[tuple[Table, Row]]) -> None:
    known = {kind: set(layout.keys) for kind, layout in plain.LAYOUTS.items()}
    unread: set[str] = set()
    for kind, row in rows:
        file.add(kind, *plain.record_of(kind, row))
        if len(unread) < _MAX_NAMED:
            unread |= row.columns.keys() - known[kind]
    _note_unread(sheet, sorted(unread))


def _note_unread(sheet: Sheet, names: list[str]) -> None:
    """A misspelt `disputed` would otherwise go unnoticed."""
    if names:
        sheet.notes["unread"] = f"These columns were not read: {clip(', '.join(names), 200)}."
