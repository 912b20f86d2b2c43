"""Dates as people write them: "12 Dec", "December 12th, 2026", "12/12/2026", ISO 8601."""

import re
from dataclasses import dataclass

from refund_agent.replies.claims.words import TABLES

Day = tuple[int | None, int | None, int | None]  # year, month, day; None where it is left out

_NUMERIC = ("year", "day", "either")  # `either` is a day or a month, by the writer's country
_MONTHS = [name[:3] for name in TABLES["months"]]
_MONTH_NAMES = "|".join([*TABLES["months"], "sept", *_MONTHS])
# "may" in small letters is the verb.
_MONTH = rf"(?!(?-i:may))(?P<month>{_MONTH_NAMES})(?![a-z])"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:\.?,?[ -](?P<year>20\d\d|19\d\d))?"
_CLOCK = r"(?:T\d\d:\d\d[\d:.]{0,12}(?:Z|[+-]\d\d:?\d\d)?)?"
_FORMS = [
    rf"(?P<year>\d{{4}})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?){_CLOCK}",
    r"(?P<day>\d\d?)[-/.](?P<either>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<day>\d\d?)/(?P<either>\d\d?)/(?P<year>\d\d)",
    r"(?<=on )(?P<day>\d\d?)/(?P<either>\d\d?)",
    rf"{_DAY}(?: of |[ -])?{_MONTH}{_YEAR}",
    rf"{_MONTH}\.? (?:the )?{_DAY}{_YEAR}",
    rf"{_MONTH},? (?P<year>20\d\d)",
    r"(?<=the )(?P<day>\d\d?)(?:st|nd|rd|th)(?= ?[.,;]|$| (?:and|but|at|for|to|is|was)\b)",
]
DATES = [re.compile(rf"(?<![\w-]){form}(?!\w|[,.]\d)", re.I | re.ASCII) for form in _FORMS]


@dataclass(frozen=True)
class Date:
    text: str
    readings: tuple[Day, ...]  # 03/04/2026 has two

    def falls_on(self, day: Day) -> bool:
        return any(
            all(
                None in (ours, theirs) or ours == theirs
                for ours, theirs in zip(r, day, strict=True)
            )
            for r in self.readings
        )


def read_date(match: re.Match[str]) -> Date:
    parts = match.groupdict()
    year, day, either = (int(parts[key]) if parts.get(key) else None for key in _NUMERIC)
    if year is not None and year < 100:
        year += 2000
    if either is not None:
        return Date(match[0], ((year, either, day), (year, day, either)))
    return Date(match[0], ((year, _month(parts.get("month")), day),))


def iso_day(text: str) -> Day | None:
    match = re.match(r"(\d{4})-(\d\d)-(\d\d)(?:$|[T ])", text)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


def _month(text: str | None) -> int | None:
    if not text:
        return None
    return int(text) if text.isdigit() else _MONTHS.index(text[:3].lower()) + 1
