"""CSV as people save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from refund_agent.core.errors import BadInput
from refund_agent.core.text import clip
from refund_ops.importers.rows import Row, Sheet, key_of

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MAX_CELL_CHARACTERS = 10_000_000


@dataclass(frozen=True)
class Layout:
    """The columns that we read from one kind of file."""

    name: str
    required: Sequence[str]
    optional: Sequence[str] = ()

    @property
    def keys(self) -> list[str]:
        return [key_of(name) for name in (*self.required, *self.optional)]


@dataclass(frozen=True)
class Header:
    layout: Layout
    line: int
    separator: str
    names: list[str]

    @property
    def missing(self) -> list[str]:
        keys = set(map(key_of, self.names))
        return [name for name in self.layout.required if key_of(name) not in keys]

    @property
    def fit(self) -> tuple[bool, int, int]:
        known = set(self.layout.keys) & set(map(key_of, self.names))
        return not self.missing, len(known), -len(self.missing)


def find_header(file: str, text: str, layouts: Sequence[Layout]) -> Header:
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
    """Keeps only the layout's columns, since an export has some eighty."""
    keys = [key_of(name) for name in header.names]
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
        if "".join(cells[width:]).strip():
            raise BadInput(
                f"{sheet.name}, line {line}, column {width + 1}: the header has only {width} "
                f"columns. Put quotes around a value that holds {header.separator!r}."
            )
        kept = [cells[index] if index < len(cells) else None for index in wanted.values()]
        sheet.rows.append(Row(sheet, f"line {line}", columns, kept))


def lacking(file: str, header: Header, fix: str) -> BadInput:
    found = clip(", ".join(filter(None, header.names)), 200)
    return BadInput(
        f"{file}, line {header.line}: no column {', '.join(header.missing)} among {found}. {fix}"
    )


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _records(file: str, text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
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
    """An empty row, a rule, a comment, or the header again where two files were joined."""
    if not "".join(cells).strip(" \t\u00a0-=\x1a"):
        return True
    if cells[0].startswith("# ") and not any(cells[1:]):
        return True
    return [cell.strip("\ufeff ") for cell in cells[:3]] == header.names[:3]
