"""Dates and times as people and spreadsheets write them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from refund_agent.core.errors import BadInput

_YEARS = range(1990, 2100)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_OFFSET = r"(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_WRITTEN = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}[-/., ]+{_PART}[-/., ]+(\d{{1,4}})"
    r"(?:(?:t|,? | at )(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)?"
    rf" ?(?P<utc>z|utc|gmt)?(?:{_OFFSET})?)?",
    re.ASCII,
)
# From 2033 on, Unix seconds look like a year, a month, a day and an hour.
_EPOCH = re.compile(r"(?!199)(1\d{9})(\d{3})?", re.ASCII)
_SERIAL = re.compile(r"\d{5}(?:[.,]\d+)?", re.ASCII)  # a spreadsheet's count of days
_SERIAL_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001
_DAY_SECONDS = 86_400
_NOT_A_DATE = "that is not a date; write it like 2026-09-02 11:15:04 +0530"


def read_moment(text: str, order: str | None) -> datetime:
    """The result has no zone if the text has none. `order` is "dmy", "mdy" or "ymd", if known."""
    if epoch := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(int(epoch[1]), UTC).replace(
            microsecond=int(epoch[2] or 0) * 1000
        )
    if _SERIAL.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * _DAY_SECONDS)
        if (moment := _SERIAL_ZERO + timedelta(seconds=seconds)).year in _YEARS:
            return moment
    if not (match := _match(text)):
        raise ValueError(_NOT_A_DATE)
    year, month, day = _date(match[1], match[2], match[3], order)
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if year not in _YEARS or (match["half"] and hour > 12):
        raise ValueError(_NOT_A_DATE)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    microsecond = int((match["fraction"] or "")[:6].ljust(6, "0"))
    zone = _offset(match) if match["sign"] else UTC if match["utc"] else None
    try:
        return datetime(year, month, day, hour, minute, second, microsecond, zone)
    except ValueError:
        read_as = f", read as {order}" if order else ""
        raise ValueError(f"there is no such date or time{read_as}") from None


def order_shown_by(text: str) -> str | None:
    """The order of day and month that this date proves its file uses. None if it could be
    either."""
    match = None if text[:4].isdigit() else _match(text)
    if not (match and match[1].isdigit() and match[2].isdigit() and len(match[3]) == 4):
        return None
    return "dmy" if int(match[1]) > 12 else "mdy" if int(match[2]) > 12 else None


def zone_named(name: str) -> tzinfo:
    if offset := re.fullmatch(_OFFSET, name):
        return _offset(offset)
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput(
            f"There is no time zone {name}. Give one like Asia/Kolkata, UTC or +05:30."
        ) from None


def _match(text: str) -> re.Match[str] | None:
    return _WRITTEN.fullmatch(" ".join(text.lower().split()))


def _date(first: str, second: str, third: str, order: str | None) -> tuple[int, int, int]:
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha() and (len(third) == 4 or order != "ymd"):
        order = "dmy"
    elif not order:
        order = _only_order(int(first), int(second), third)
    parts = dict(zip(order, (first, second, third), strict=True))
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTH_NUMBERS.get(parts["m"])
    if month is None or not (parts["y"] + parts["d"]).isdigit():
        raise ValueError(_NOT_A_DATE)
    century = 2000 if len(parts["y"]) == 2 else 0
    return century + int(parts["y"]), month, int(parts["d"])


def _only_order(first: int, second: int, year: str) -> str:
    if len(year) == 4 and (first == second or max(first, second) > 12):
        return "dmy" if first > 12 else "mdy"
    raise ValueError("the order of day and month is ambiguous; give --date-order dmy, mdy or ymd")


def _offset(match: re.Match[str]) -> tzinfo:
    offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    return timezone(-offset if match["sign"] == "-" else offset)
