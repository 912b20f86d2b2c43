"""The figure check: each number, date, id, link and mail address in a text must have a source.

It knows no language. Digits of every script are digits, and the names of months come from CLDR.
Numbers that are spelt out, and what a figure is said to mean, are left to the reviewer.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from babel import Locale
from babel.dates import get_month_names
from babel.numbers import get_currency_symbol

from refund_agent.core.facts import Value
from refund_agent.replies.rendering import ENGLISH, languages, locale_of

# One thing that a figure can mean, such as ("number", 1200) or ("date", 2026, 12, 22). A figure has
# several if it is ambiguous, and passes if a source has any of them.
Meaning = tuple[object, ...]

_WORD_WITH_A_LINK = re.compile(r"\S@\S|://|[^\s.]\.[^\W\d_][^\s.,;:!?]|[A-Za-z0-9]。[A-Za-z]{2}")
_WORD = re.compile(r"[^\s\"“”„«»()\[\]]+")
_DATE_IN_DIGITS = re.compile(r"(?<![\w.,/-])(\d{1,4})([./-])(\d{1,2})\2(\d{1,4})(?![./-]?\d)")
_LATIN_WORD = re.compile(r"[A-Za-z0-9_]+(?:-[A-Za-z0-9_]+)*")
_MARK_OF_AN_ID = re.compile(r"[A-Za-z]-?\d|\d[A-Za-z]|\w_\w")  # so "30-day" is a number
_NUMBER = re.compile(r"\d{1,3}(?: \d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,'_]\d+)*")
_WELL_FORMED_NUMBER = re.compile(
    r"""(?P<whole> [1-9]\d{0,2} (?P<mark>[.,' _]) (?:\d{2,3}(?P=mark))* \d{3} | [1-9]\d* | 0 )
        (?: (?!(?P=mark)) [.,] (?P<fraction>\d+) )?""",
    re.VERBOSE,
)
_THOUSANDS_OR_THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_MARKS = str.maketrans({"’": "'", "٫": ".", "٬": ","})


class Figure(NamedTuple):
    text: str
    meanings: frozenset[Meaning]


def without_a_source(words: str, sources: Iterable[Value], language: str) -> list[str]:
    """The figures in these words that none of the sources has."""
    locale, sources = locale_of(language) or Locale(ENGLISH), list(sources)
    known = {meaning for source in sources for meaning in _given_by(source, locale)}
    words = _as_read(words)
    for currency in {source.currency for source in sources if source.currency}:
        for sign in (currency, get_currency_symbol(currency, locale)):
            words = re.sub(rf"\b{re.escape(sign)}(?=\d)", " ", words)  # "CHF400" is no id
    found = _figures_in(words, locale)
    return list(dict.fromkeys(figure.text for figure in found if not figure.meanings & known))


def has_a_figure(text: str) -> bool:
    return bool(_figures_in(_as_read(text), Locale(ENGLISH)))


def _given_by(source: Value, locale: Locale) -> set[Meaning]:
    """Everything that may be written on the strength of this source."""
    if source.kind in ("amount", "count"):
        number = Decimal(source.text)
        has_three_decimals = number.as_tuple().exponent == -3
        return {("number", number), *([("three decimals", number)] if has_three_decimals else [])}
    if source.kind == "date":
        day = date.fromisoformat(source.text)
        return _with_its_parts(("date", day.year, day.month, day.day))
    if source.kind == "items":
        text = "\n".join(f"{title}\n{quantity}" for title, quantity in source.items)
    else:
        text = source.text
    figures = _figures_in(_as_read(text), locale)
    meanings = {meaning for figure in figures for meaning in figure.meanings}
    return {part for meaning in meanings for part in _with_its_parts(meaning)}


def _with_its_parts(meaning: Meaning) -> set[Meaning]:
    """A date may be given without its year or its day, and a link without its scheme or path."""
    match meaning:
        case ("date", int(year), month, day):
            parts = [("date", None, month, day), ("date", year, month, None), ("number", year)]
            return {meaning, *parts}
        case ("link", str(link)):
            address = link.rpartition("://")[2]
            return {meaning, ("link", address), ("link", address.partition("/")[0])}
    return {meaning}


def _as_read(text: str) -> str:
    """The text as a person reads it: in plain digits, and with nothing invisible in a figure."""
    if text.isascii():
        return text
    read = [" "]
    for character in unicodedata.normalize("NFKC", "".join(map(_as_digits, text))):
        category = unicodedata.category(character)
        if category != "Cf" and not (category.startswith("M") and read[-1].isascii()):
            read.append(character)
    return "".join(read).translate(_PLAIN_MARKS)


def _as_digits(character: str) -> str:
    is_numeral = unicodedata.category(character).startswith("N")
    return f"{unicodedata.numeric(character, 0):g}" if is_numeral else character


@lru_cache(maxsize=1024)  # every run of a profile has the same passages
def _figures_in(text: str, locale: Locale) -> tuple[Figure, ...]:
    """Each reader takes its figures out of the text, so that no later one sees their digits."""
    months = _months(locale)
    readers: list[tuple[re.Pattern[str], Callable[[re.Match[str]], Iterable[Meaning]]]] = [
        (_WORD, _as_a_link),
        (_DATE_IN_DIGITS, _as_a_date_in_digits),
        *((pattern, months.as_a_date) for pattern in months.patterns),
        (_LATIN_WORD, _as_an_id),
        (_NUMBER, _as_a_number),
    ]
    figures = []
    for pattern, read in readers:
        kept, start = [], 0
        for found in pattern.finditer(text):
            if meanings := frozenset(read(found)):
                figures.append(Figure(found[0].rstrip(".,;:!?"), meanings))
                kept.append(text[start : found.start()])
                start = found.end()
        text = " ; ".join([*kept, text[start:]])
    return tuple(figures)


def _as_a_link(word: re.Match[str]) -> Iterator[Meaning]:
    if _WORD_WITH_A_LINK.search(word[0]):
        yield ("link", word[0].strip(".,;:!?'।").rstrip("/"))


def _as_a_date_in_digits(found: re.Match[str]) -> Iterator[Meaning]:
    first, second, third = (int(found[group]) for group in (1, 3, 4))
    if len(found[1]) == 4:
        yield ("date", first, second, third)
        return
    year = third + 2000 if len(found[4]) == 2 else third
    yield from [("date", year, second, first), ("date", year, first, second)]


def _as_an_id(word: re.Match[str]) -> Iterator[Meaning]:
    if _MARK_OF_AN_ID.search(word[0]):
        yield ("id", word[0].casefold())


def _as_a_number(found: re.Match[str]) -> Iterator[Meaning]:
    if not (number := _WELL_FORMED_NUMBER.fullmatch(found[0])):
        yield ("id", found[0])  # such as 007, or 10.0.0.1
        return
    whole = re.sub(r"\D", "", number["whole"])
    yield ("number", Decimal(f"{whole}.{number['fraction'] or 0}"))
    if _THOUSANDS_OR_THREE_DECIMALS.fullmatch(found[0]):  # a dinar has a thousand parts
        yield ("three decimals", Decimal(whole) / 1000)


class _Months:
    """Reads dates that name their month.

    The model says which language it wrote in, so the catalogues' languages are always read too.
    Their abbreviations are not, as several are everyday words in another language.
    """

    def __init__(self, locale: Locale) -> None:
        names = [get_month_names("wide", locale=other) for other in languages({})]
        names += [get_month_names("wide", "stand-alone", locale)]
        for width in ("wide", "abbreviated"):
            names += [get_month_names(width, locale=one) for one in (ENGLISH, locale)]
        self._numbers = {
            _as_read(name).strip(" .॰").lower(): number
            for of_language in names
            for number, name in of_language.items()
        }
        longest_first = sorted(self._numbers, key=len, reverse=True)
        month = rf"(?<![A-Za-z0-9])(?P<month>{'|'.join(map(re.escape, longest_first))})"
        month += r"(?![A-Za-z])[.॰]?"
        day = r"(?<![\d.,])(?P<day>\d{1,2})(?![.,]?\d)\.?[a-z]{0,2}(?![A-Za-z])"  # 22nd, 22., 1er
        linking_word = r"(?:[a-z]{2} )?"  # as in "22 de mayo de 2026"
        year = rf",? {linking_word}(?P<year>(?:19|20)\d\d)(?![.,]?\d)"
        shapes = [f"{month} ?{day}(?:{year})?", f"{day} {linking_word}{month}(?:{year})?"]
        self.patterns = [re.compile(shape, re.IGNORECASE) for shape in (*shapes, month + year)]

    def as_a_date(self, found: re.Match[str]) -> Iterator[Meaning]:
        given = found.groupdict()
        year, day = (int(given[part]) if given.get(part) else None for part in ("year", "day"))
        yield ("date", year, self._numbers.get(given["month"].lower()), day)


@lru_cache(maxsize=64)
def _months(locale: Locale) -> _Months:
    return _Months(locale)
