"""Tables as people save them: a workbook, any usual separator, a title, a row of totals."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from refund_agent.core.errors import BadInput
from refund_agent.core.text import clip
from refund_agent.files import WORKBOOK_STARTS, as_text, open_bytes, unknown_encoding_error
from refund_ops.importers.rows import Row, Sheet, key_of
from refund_ops.importers.workbooks import sheets_in

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_TOTALS = re.compile(r"(?i)((grand|sub) ?)?(totals?|sum|summe|gesamt)\s*:?")
_FIGURE = re.compile(r"\W*([A-Z]{3})?[\W\d]*([A-Z]{3})?")
_MAX_CELL_CHARACTERS = 10_000_000


@dataclass(frozen=True)
class Layout:
    """The columns that we read from one kind of file."""

    name: str
    required: Sequence[str]
    optional: Sequence[str] = ()
    amounts: Sequence[str] = ()
    dates: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)  # a column's older name, and today's
    unless: Sequence[str] = ()  # a file with any of these columns is of another kind

    @property
    def keys(self) -> list[str]:
        return [key_of(name) for name in (*self.required, *self.optional)]

    def current(self, names: list[str]) -> list[str]:
        renamed = {key_of(old): new for old, new in self.renamed.items()}
        return [renamed.get(key_of(name), name) for name in names]


@dataclass(frozen=True)
class Header:
    layout: Layout
    line: int
    separator: str
    names: list[str]

    @cached_property
    def keys(self) -> list[str]:
        return [key_of(name) for name in self.layout.current(self.names)]

    def has(self, column: str) -> bool:
        return key_of(column) in self.keys

    @property
    def missing(self) -> list[str]:
        return [name for name in self.layout.required if not self.has(name)]

    @property
    def fit(self) -> tuple[bool, int, int]:
        if any(map(self.has, self.layout.unless)):
            return False, 0, 0
        known = set(self.layout.keys) & set(self.keys)
        return not self.missing, len(known), -len(self.missing)


def tables_in(path: Path) -> Iterator[tuple[str, TextIO]]:
    """A text file, or each sheet of a workbook, with its name for messages."""
    with open_bytes(path) as file:
        if file.read(4) in WORKBOOK_STARTS:
            for sheet, text in sheets_in(str(path), file):
                yield f"{path}, sheet {clip(sheet, 40)}", text
        else:
            with as_text(str(path), file) as text:
                yield str(path), text


def table_text(path: Path) -> str:
    """All of a text file, or of a workbook's only sheet as CSV."""
    texts = []
    for _, text in tables_in(path):
        text.seek(0)
        try:
            texts.append(text.read())
        except UnicodeDecodeError:
            raise unknown_encoding_error(str(path)) from None
    if len(texts) > 1:
        raise BadInput(f"{path} has {len(texts)} sheets. Save the one to read in its own file.")
    return "".join(texts)


def find_header(file: str, text: str | TextIO, layouts: Sequence[Layout]) -> Header:
    """The line, separator and layout that fit best. It may still have `missing` columns."""
    headers = []
    for number, line in enumerate(islice(_lines(text), _HEADER_WITHIN_LINES), 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if any(names := [name.strip() for name in names]):
                    headers += [Header(layout, number, separator, names) for layout in layouts]
    if not headers:
        raise BadInput(f"{file} is empty. Export it again.")
    return max(headers, key=lambda header: header.fit)


def read_rows(sheet: Sheet, text: str, header: Header) -> None:
    sheet.rows += rows_in(sheet, text, header)


def rows_in(sheet: Sheet, text: str | TextIO, header: Header) -> Iterator[Row]:
    """Reads from the top on each call. Keeps only the layout's columns, as an export has about
    80."""
    keys = header.keys
    wanted = {key: keys.index(key) for key in header.layout.keys if key in keys}
    for key, index in wanted.items():
        if keys.count(key) > 1:
            name = header.names[index]
            raise BadInput(f"{sheet.name}, line {header.line}: two columns are called {name}.")
    columns = {key: place for place, key in enumerate(wanted)}
    width = max(index for index, name in enumerate(header.names, 1) if name)
    for line, cells in _records(sheet.name, text, header):
        if _holds_no_data(cells, header):
            continue
        if _is_totals(cells):
            sheet.notes["totals"] = f"Line {line} is a row of totals, and was passed over."
            continue
        if "".join(cells[width:]).strip():
            raise BadInput(
                f"{sheet.name}, line {line}, column {width + 1}: the header has only {width} "
                f"columns. Put quotes around a value that holds {header.separator!r}."
            )
        kept = [cells[index] if index < len(cells) else None for index in wanted.values()]
        yield Row(sheet, f"line {line}", columns, kept)


def lacking(file: str, header: Header, fix: str) -> BadInput:
    found = clip(", ".join(filter(None, header.names)), 200)
    return BadInput(
        f"{file}, line {header.line}: no column {', '.join(header.missing)} among {found}. {fix}"
    )


def _lines(text: str | TextIO) -> TextIO:
    lines = io.StringIO(text, newline="") if isinstance(text, str) else text
    lines.seek(0)
    return lines


def _records(file: str, text: str | TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    lines = islice(_lines(text), header.line, None)
    # Strict, or one stray quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"{file}, line {line}: a quoted value does not end where its cell does. Write a "
            'quote inside it as "", and check that the file is complete.'
        ) from None


def _holds_no_data(cells: list[str], header: Header) -> bool:
    """An empty row, a rule, a fence, a comment, or the header again where files were joined."""
    if not "".join(cells).strip(" \t\u00a0-=\x1a"):
        return True
    if cells[0].startswith(("# ", "```")) and not any(cells[1:]):
        return True
    return [cell.strip("\ufeff ") for cell in cells[:3]] == header.names[:3]


def _is_totals(cells: list[str]) -> bool:
    """Whether the row is a word such as "Total", followed by nothing but figures."""
    filled = (text for cell in cells if (text := cell.strip()))
    return bool(_TOTALS.fullmatch(next(filled))) and all(map(_FIGURE.fullmatch, filled))
