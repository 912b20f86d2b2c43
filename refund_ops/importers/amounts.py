"""Amounts as people and spreadsheets write them."""

import re
from functools import lru_cache

_REMEMBERED = 4096  # a shop's prices repeat
_SYMBOLS = {"₹": "INR", "RS": "INR", "RS.": "INR", "€": "EUR", "£": "GBP", "¥": "JPY CNY"}
_SYMBOLS["$"] = "USD CAD AUD NZD SGD HKD MXN TWD ARS CLP COP"
_UNIT = r"([A-Za-z]{3}|[Rr][Ss]\.?|[₹€£¥$])?"
_WRITTEN = re.compile(rf"{_UNIT} ?([0-9.,' ]*[0-9]) ?{_UNIT}")
_MARKS = str.maketrans("\u00a0\u202f\u2009’", "   '")


def _number(point: str, groups: str) -> re.Pattern[str]:
    # Groups of two before the last are how India writes lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{2,3}})*[{groups}][0-9]{{3}}"
    return re.compile(rf"([0-9]+|{grouped}|(?=[{point}]))(?:[{point}]([0-9]+))?")


_NUMBERS = {"point": _number(".", ",' "), "comma": _number(",", ".' ")}


@lru_cache(maxsize=_REMEMBERED)
def read_amount(text: str, decimal: str | None, currency: str | None) -> str:
    """Read "1.234,50" as "1234.50". `decimal` is "point" or "comma", if that is known."""
    written = _WRITTEN.fullmatch(text.translate(_MARKS))
    readings = _readings(written[2]) if written else {}
    if not written or not readings:
        raise ValueError("that is not an amount; write it like 2000.00, with no sign")
    for unit in filter(None, (written[1], written[3])):
        if currency and currency not in _SYMBOLS.get(unit.upper(), unit.upper()).split():
            raise ValueError(f"the currency is {currency}")
    if decimal and decimal not in readings:
        raise ValueError(f"this file's amounts have a decimal {decimal}; write it like the others")
    if not decimal and len(set(readings.values())) > 1:
        raise ValueError(
            "the mark may separate thousands or decimals; give --decimal point or --decimal comma"
        )
    return readings[decimal] if decimal else next(iter(readings.values()))


@lru_cache(maxsize=_REMEMBERED)
def decimal_shown_by(text: str) -> str | None:
    """The decimal mark that this amount proves its file uses. None if it could be either."""
    number = _WRITTEN.fullmatch(text.translate(_MARKS))
    marks = list(_readings(number[2])) if number else []
    return marks[0] if len(marks) == 1 else None


def _readings(number: str) -> dict[str, str]:
    return {
        mark: (re.sub(r"\D", "", match[1]) or "0") + (f".{match[2]}" if match[2] else "")
        for mark, pattern in _NUMBERS.items()
        if (match := pattern.fullmatch(number))
    }
