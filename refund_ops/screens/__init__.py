"""What the terminal shows. Outside text is never markup, and cannot steer the terminal."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from refund_agent.core.text import printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_COLOURS = {
    "green": "completed ok succeeded processing approved",
    "yellow": "escalated policy_blocked unknown waiting_for_approval waiting_for_reply dispatched",
    "red": "failed error budget_exhausted timed_out denied",
}


def plain(text: object, style: str = "") -> Text:
    return Text(printable("" if text is None else str(text)), style)


def one_line(text: object, width: int) -> Text:
    line = plain(" ".join(str(text).split()))
    line.truncate(width, overflow="ellipsis")
    return line


def coloured(word: str) -> Text:
    colours = (colour for colour, words in _COLOURS.items() if word in words.split())
    return plain(word, next(colours, ""))


def say(text: object, style: str = "") -> None:
    """Print without wrapping, so that a command or a link can be copied whole."""
    out.print(plain(text, style), soft_wrap=True)


def warn(text: str) -> None:
    err.print(plain(text, "yellow"), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))


def table(headers: list[str], rows: Iterable[Iterable[object]]) -> Table:
    """The first column holds the ids that people copy, so it is never wrapped."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, header in enumerate(headers):
        grid.add_column(header, no_wrap=place == 0, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid


def facts(rows: Iterable[tuple[str, object]]) -> Table:
    """Labelled values, leaving out the empty ones."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value:
            grid.add_row(plain(label), value if isinstance(value, Text | Table) else plain(value))
    return grid


def bullets(items: list[str]) -> Table | None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for item in items:
        grid.add_row("•", plain(item))
    return grid if items else None


def moment(when: datetime | str | None) -> str:
    if not when:
        return ""
    at = datetime.fromisoformat(when) if isinstance(when, str) else when
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
