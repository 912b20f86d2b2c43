"""One row of a file. Its cells are read by column name, and an error names the row's place."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any

from refund_agent.backends.fields import Fields
from refund_agent.backends.goods import zone_of
from refund_agent.backends.rows import TABLES
from refund_agent.core.errors import BadInput
from refund_agent.core.text import MAX_ID_CHARACTERS, clip, storable
from refund_ops.importers.amounts import decimal_shown_by, read_amount
from refund_ops.importers.dates import order_shown_by, read_moment, zone_named
from refund_ops.importers.documents import values_in
from refund_ops.importers.spool import Spool

_ITEMS = 'write them like L1=2; L2=1, or as [{"line_id": "L1", "quantity": 2}]'
_OPTIONS = 'write them like size=M; colour=blue, or as {"size": "M"}'
_NOTHING = frozenset(["null", "none", "nan", "na", "n/a", "-", "\\n"])
_SPOILT_ID = re.compile(r"\d([.,]\d+)?E\+\d+|\d+\.0+|#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """ "Order ID", "orderId" and "order_id" are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Spelling:
    """How a file writes amounts and dates, as far as that is known."""

    decimal: str | None = None
    date_order: str | None = None
    zone: tzinfo | None = None


@dataclass
class Sheet:
    """One table or JSON file. `rows` is for a reader that wants them all at once."""

    name: str
    spelling: Spelling
    rows: list["Row"] = field(default_factory=list)
    # Keyed by topic, so that each note is given once.
    notes: dict[str, str] = field(default_factory=dict)

    def learn_spelling(
        self, amounts: Sequence[str], dates: Sequence[str], rows: Iterable["Row"] | None = None
    ) -> None:
        """Work out the file's decimal mark and date order from the values that can be read only one
        way. If those values disagree, nothing is assumed."""
        marks: set[str | None] = set()
        orders: set[str | None] = set()
        for row in self.rows if rows is None else rows:
            marks.update(decimal_shown_by(text) for text in map(row.peek, amounts) if text)
            orders.update(order_shown_by(text) for text in map(row.peek, dates) if text)
        self.spelling = replace(
            self.spelling,
            decimal=self.spelling.decimal or _only(marks - {None}),
            date_order=self.spelling.date_order or _only(orders - {None}),
        )


def _only(found: set[str | None]) -> str | None:
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True, slots=True)
class Row(Fields):
    """A row that a person or a spreadsheet wrote, so its values may be spelt in many ways."""

    sheet: Sheet
    place: str
    columns: Mapping[str, int]  # by `key_of` their names
    cells: Sequence[str | None]  # None where the file gives something other than one value
    nested: Mapping[str, Any] = field(default_factory=dict)  # JSON's lists and objects

    def has(self, column: str) -> bool:
        return key_of(column) in self.columns

    def refuse(self, column: str, why: str, *, quote: bool = True) -> BadInput:
        value = f' ("{clip(self.peek(column), 60)}")' if quote and self.peek(column) else ""
        return BadInput(f"{self.sheet.name}, {self.place}, column {column}{value}: {why}.")

    def peek(self, column: str) -> str:
        index = self.columns.get(key_of(column))
        return "" if index is None else (self.cells[index] or "").strip()

    def text(self, column: str) -> str:
        """Empty if the file has no such column."""
        index = self.columns.get(key_of(column))
        if (cell := "" if index is None else self.cells[index]) is None:
            raise self.refuse(column, "one value is needed here; the row is cut short or nested")
        return (cell if cell.isprintable() else storable(cell)).strip()

    def filled(self, column: str) -> bool:
        text = self.text(column)
        return bool(text) and text.lower() not in _NOTHING

    def code(self, column: str) -> str:
        if _SPOILT_ID.fullmatch(text := self.value(column)):
            raise self.refuse(column, "a spreadsheet has changed this id; export it again as text")
        return text

    def identifier(self, column: str) -> str:
        text = self.code(column)
        if len(text) > MAX_ID_CHARACTERS or not text.isprintable() or "\ufffd" in text:
            raise self.refuse(column, f"an id has up to {MAX_ID_CHARACTERS} printable characters")
        return text

    def order_id(self, column: str) -> str:
        """Customers and exports write #1001 and 1001 for one order."""
        if not (order_id := self.identifier(column).removeprefix("#").strip()):
            raise self.refuse(column, "a value is needed")
        return order_id

    def major(self, column: str, currency: str | None = None) -> str:
        try:
            return read_amount(self.value(column), self.sheet.spelling.decimal, currency)
        except ValueError as error:
            raise self.refuse(column, str(error)) from None

    def local_moment(self, column: str, zone: tzinfo | None = None) -> datetime:
        """The moment, in the zone it was written in. `zone` is one that the column's name gives."""
        try:
            moment = read_moment(self.value(column), self.sheet.spelling.date_order)
        except ValueError as error:
            raise self.refuse(column, str(error)) from None
        if not (zone := moment.tzinfo or zone or self.sheet.spelling.zone):
            self.sheet.notes["zone"] = "Times with no zone were read as UTC; --timezone sets it."
        return moment.replace(tzinfo=zone or UTC)

    def moment(self, column: str, zone: tzinfo | None = None) -> datetime:
        return self.local_moment(column, zone).astimezone(UTC)

    def time_zone(self, columns: Sequence[str]) -> str | None:
        """The zone of the times in these columns, as `Order.time_zone` has it."""
        given = self.sheet.spelling.zone
        moments = [self.local_moment(column) for column in columns if self.filled(column)]
        written = next((moment for moment in moments if moment.utcoffset()), moments[0])
        # Prefer the zone from --timezone where it agrees with the written offset, because a named
        # zone also knows when summer time begins and ends.
        if given and (
            not written.utcoffset() or written.astimezone(given).utcoffset() == written.utcoffset()
        ):
            return zone_of(written.astimezone(given))
        return zone_of(written)

    def order_time_zone(self) -> str | None:
        if not self.filled("time_zone"):
            return self.time_zone(TABLES["orders"].dates)
        try:
            return zone_of(datetime.now(zone_named(self.value("time_zone"))))
        except BadInput:
            why = "write a time zone like Asia/Kolkata or +05:30"
            raise self.refuse("time_zone", why) from None

    def moment_if_any(self, column: str, zone: tzinfo | None = None) -> datetime | None:
        return self.moment(column, zone) if self.filled(column) else None

    def item_rows(self) -> Iterable["Row"] | None:
        if "items" not in self.nested and not self.filled("items"):
            return None
        listed = self.nested["items"] if "items" in self.nested else self._written_items()
        if not isinstance(listed, list):
            raise self.refuse("items", _ITEMS)
        return (
            row_of(self.sheet, f"{self.place}, item {number}", entry)
            for number, entry in enumerate(listed, 1)
        )

    def inner_row(self, column: str) -> "Row | None":
        if column in self.nested:
            return row_of(self.sheet, f"{self.place}, {column}", self.nested[column])
        if self.filled(column):
            why = f"give each of its fields a column, such as {column}_city, or write an object"
            raise self.refuse(column, why)
        return None

    def options(self) -> Mapping[str, object]:
        if "options" not in self.nested and not self.filled("options"):
            return {}
        options = (
            self.nested.get("options") if "options" in self.nested else self._written("options")
        )
        if isinstance(options, list) and all(isinstance(pair, tuple) for pair in options):
            options = dict(options)
        if not isinstance(options, dict) or None in map(_cell, options.values()):
            raise self.refuse("options", _OPTIONS)
        return options

    def _written_items(self) -> Any:
        if not isinstance(listed := self._written("items"), list):
            return None
        names = ("line_id", "quantity")
        return [dict(zip(names, x, strict=True)) if isinstance(x, tuple) else x for x in listed]

    def _written(self, column: str) -> Any:
        """The JSON that a cell holds, or the pairs in "L1=2; L2=1". None if it holds neither."""
        if (text := self.text(column)).startswith(("[", "{")):
            try:
                ((_, value),) = values_in(self.sheet.name, text)
            except (BadInput, ValueError):
                return None
            return value
        parts = [part for part in re.split("[;,\n]", text) if part.strip()]
        pairs = [tuple(part.split("=")) for part in parts]
        return pairs if all(len(pair) == 2 for pair in pairs) else None


def grouped(sheet: Sheet, rows: Iterable[Row], key: Callable[[Row], str]) -> Iterator[list[Row]]:
    """Group the rows on disk. In a sheet that was sorted, the rows of one group are far apart."""
    spool = Spool()
    columns: Mapping[str, int] = {}
    for row in rows:
        columns = row.columns
        spool.add(key(row), (row.place, row.cells))
    for group in spool.groups():
        yield [Row(sheet, place, columns, cells) for place, cells in group]


def row_of(sheet: Sheet, place: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise BadInput(f"{sheet.name}, {place}: a row must be a JSON object.")
    columns = {key_of(name): index for index, name in enumerate(value)}
    if len(columns) < len(value):
        raise BadInput(f"{sheet.name}, {place}: two keys differ only in spelling. Remove one.")
    nested = {key_of(name): item for name, item in value.items() if isinstance(item, dict | list)}
    return Row(sheet, place, columns, [_cell(item) for item in value.values()], nested)


def _cell(value: Any) -> str | None:
    if isinstance(value, dict | list):
        return None
    return "" if value is None else str(value)
