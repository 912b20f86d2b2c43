"""Telling which kind of file this is, and reading it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json, Record
from refund_agent.core.text import clip
from refund_agent.files import read_text
from refund_ops.importers import plain, shopify, stripe
from refund_ops.importers.documents import is_json
from refund_ops.importers.rows import Row, Sheet, Spelling, key_of
from refund_ops.importers.sources import Kind
from refund_ops.importers.tables import Header, find_header, lacking, read_rows

# Wraps a loop, to show how far it is.
Track = Callable[[Sequence[Any], str], Iterable[Any]]
Entry = tuple[Kind, str, Record]

_LAYOUTS = [shopify.LAYOUT, stripe.LAYOUT, *plain.LAYOUTS.values()]
_FEWEST_KNOWN_COLUMNS = 3
_COUNTED_AS = {"sales": "orders", "charges": "payments"}


@dataclass
class ShopFile:
    name: str
    format: str = "shop file"
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> Json:
        counts = Counter(_COUNTED_AS.get(kind, kind) for kind, _, _ in self.entries)
        found: Json = {kind: counts[kind] for kind in plain.LAYOUTS}
        return {"file": self.name, "format": self.format, **found}


def untracked(items: Sequence[Any], what: str) -> Iterable[Any]:
    return items


def read_file(path: Path, spelling: Spelling, track: Track = untracked) -> ShopFile:
    text, file = read_text(path), ShopFile(str(path))
    sheet = Sheet(file.name, spelling)
    if is_json(text) or (path.suffix.lower() == ".json" and text.strip()):
        sheet.spelling = replace(spelling, decimal="point")
        file.entries = list(_plain(sheet, plain.shop_file_rows(sheet, text), track))
    else:
        header = _header(file.name, text)
        read_rows(sheet, text, header)
        file.format = header.layout.name
        file.entries = list(_table(file, sheet, header, track))
    if not file.entries:
        sheet.notes["empty"] = "It holds no rows to load."
    file.notes = [f"{file.name}: {note}" for note in sheet.notes.values()]
    sheet.rows.clear()  # they point back at the sheet, so would otherwise wait for the collector
    return file


def _header(name: str, text: str) -> Header:
    header = find_header(name, text, _LAYOUTS)
    complete, known, _ = header.fit
    if known < _FEWEST_KNOWN_COLUMNS:
        raise BadInput(
            f"{name} has no header that we know. Give Shopify's orders export, Stripe's payments "
            "export, a JSON shop file, or a CSV with that file's columns (see docs/import.md)."
        )
    if not complete:
        raise lacking(name, header, f"A file of {header.layout.name} needs it; export it too.")
    return header


def _table(file: ShopFile, sheet: Sheet, header: Header, track: Track) -> Iterator[Entry]:
    if header.layout is shopify.LAYOUT:
        sheet.learn_spelling(shopify.AMOUNTS, shopify.DATES)
        for lines in track(shopify.lines_by_order(sheet), f"Reading {file.name}"):
            row, sale = shopify.sale_of(lines)
            if sale:
                yield "sales", sale.order.order_id, sale
            else:
                why = f"{file.name}, {row.place}: it has no Email, so it is no customer's"
                file.skipped.append({"kind": "order", "id": row.order_id("Name"), "why": why})
    elif header.layout is stripe.LAYOUT:
        sheet.learn_spelling(stripe.AMOUNTS, stripe.DATES)
        if sheet.rows and not any(map(sheet.rows[0].has, (*stripe.DISPUTE, "Disputed Amount"))):
            sheet.notes["disputes"] = "It has no dispute columns, so the sandbox may miss disputes."
        for charge in map(stripe.charge_of, track(sheet.rows, f"Reading {file.name}")):
            yield "charges", charge.payment.payment_id, charge
    else:
        sheet.learn_spelling(plain.AMOUNTS, plain.DATES)
        kind = next(kind for kind, layout in plain.LAYOUTS.items() if layout is header.layout)
        _note_unread(sheet, [n for n in header.names if n and key_of(n) not in header.layout.keys])
        yield from _plain(sheet, [(kind, row) for row in sheet.rows], track)


def _plain(sheet: Sheet, rows: list[tuple[Kind, Row]], track: Track) -> Iterator[Entry]:
    known = {kind: set(layout.keys) for kind, layout in plain.LAYOUTS.items()}
    unread: set[str] = set()
    seen: dict[tuple[Kind, str], Record] = {}
    for kind, row in track(rows, f"Reading {sheet.name}"):
        key, record = plain.record_of(kind, row)
        if seen.setdefault((kind, key), record) != record:
            repeat = f"An id is on rows that differ, such as {key} at {row.place}. The last counts."
            sheet.notes.setdefault("repeat", repeat)
        unread |= row.columns.keys() - known[kind]
        yield kind, key, record
    _note_unread(sheet, sorted(unread))


def _note_unread(sheet: Sheet, names: list[str]) -> None:
    """A misspelt `disputed` would otherwise go unnoticed."""
    if names:
        sheet.notes["unread"] = f"These columns were not read: {clip(', '.join(names), 200)}."
