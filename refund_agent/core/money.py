"""Amounts: decimal strings in major units at every boundary, integers of minor units inside."""

import re
from decimal import Decimal

# ISO 4217 currencies that do not have two decimals. A gateway may count differently, so each
# gateway converts from these units with a table of its own.
_DECIMALS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
}
_EXPONENTS = {code: places for places, codes in _DECIMALS.items() for code in codes.split()}
# Fifteen digits and three decimals still fit Postgres's bigint.
_AMOUNT = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,18}))?")


def exponent(currency: str) -> int:
    return _EXPONENTS.get(currency, 2)


def to_minor(amount: str, currency: str) -> int:
    """Read "19.99" as 1999. Raises ValueError rather than round."""
    match = _AMOUNT.fullmatch(amount)
    if not match:
        raise ValueError('an amount is written like "2000.00", with no sign, symbol or separator')
    places = exponent(currency)
    fraction = (match[2] or "").rstrip("0")
    if len(fraction) > places:
        raise ValueError(f"{currency} has {places} decimals, and amounts are never rounded")
    return int(match[1] + fraction.ljust(places, "0"))


def to_major(amount_minor: int, currency: str) -> str:
    """Write 1999 as "19.99"."""
    places = exponent(currency)
    whole, fraction = divmod(abs(amount_minor), 10**places)
    sign = "-" if amount_minor < 0 else ""
    return f"{sign}{whole}.{fraction:0{places}}" if places else f"{sign}{whole}"


def format_money(amount: int | str, currency: str) -> str:
    """Write minor units, or a decimal string, for a person: "INR 2,000.00"."""
    major = amount if isinstance(amount, str) else to_major(amount, currency)
    return f"{currency} {Decimal(major):,f}"
