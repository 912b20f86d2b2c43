"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from refund_agent.core.text import printable

_FORMULA_SIGNS = r"[=+\-@＝＋－＠]"
# A spreadsheet set to another separator starts a cell after a semicolon, a tab or a line break.
_FORMULA = re.compile(rf"(?:^|(?<=[;\t\n]))(?=[ \"]*{_FORMULA_SIGNS})|^(?=\s)")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def write_csv(file: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Open `file` with `newline=""`. A missing or None value is an empty cell."""
    writer = csv.writer(file)
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)


def inert(value: object) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    text = printable("" if value is None else str(value))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
