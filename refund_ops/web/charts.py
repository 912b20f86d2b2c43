"""The geometry of a chart of stacked bars, one a day. Lengths are percentages of the plot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import NamedTuple

BAR_SHARE = 0.68  # of a day's width
MIN_HEIGHT = 1.0  # so that a small day does not look like an empty one
LABEL_EVERY_DAYS = 7


class Series(NamedTuple):
    name: str
    tone: str
    values: Mapping[date, int]


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    tone: str
    title: str


@dataclass(frozen=True)
class Chart:
    names: list[str]
    bars: list[Bar]
    levels: list[tuple[float, str]]
    dates: list[tuple[float, str]]
    table: list[list[str]]  # the same figures, for those who cannot see or hover


def chart(
    days: list[date], series: list[Series], in_words: Callable[[int], str], unit: int
) -> Chart:
    """`in_words` formats a value. The axis divides values by `unit`, such as 100 for cents."""
    totals = {day: sum(part.values.get(day, 0) for part in series) for day in days}
    top, slot = _round_up(max(totals.values())), 100 / len(days)
    bars = []
    for place, day in enumerate(days):
        x, y = (place + (1 - BAR_SHARE) / 2) * slot, 100.0
        for part in series:
            if value := part.values.get(day):
                height = max(MIN_HEIGHT, 100 * value / top)
                y -= height
                title = f"{_short(day)}, {part.name.lower()}: {in_words(value)}"
                bars.append(Bar(x, y, slot * BAR_SHARE, height, part.tone, title))
    labelled = range(len(days) - 1, -1, -LABEL_EVERY_DAYS)
    return Chart(
        names=[part.name for part in series],
        bars=bars,
        levels=[(100 - share, _compact(top * share / 100 / unit)) for share in (0, 50, 100)],
        dates=[((place + 0.5) * slot, _short(days[place])) for place in labelled],
        table=[
            [_short(day), *(in_words(part.values.get(day, 0)) for part in series)]
            for day in reversed(days)
            if totals[day]
        ],
    )


def _round_up(value: int) -> int:
    """Always even, so that the middle of the axis is whole too."""
    tops = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    return int(next(top for top in tops if top >= value))


def _compact(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:f}".rstrip("0").rstrip(".")


def _short(day: date) -> str:
    return f"{day.day} {day:%b}"
