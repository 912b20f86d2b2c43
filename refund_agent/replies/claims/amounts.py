"""Amounts as people write them: "Rs. 2,000/-", "₹2k", "fifteen hundred rupees"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from refund_agent.replies.claims.words import TABLES, ends, starts

_ONES = {word: value for value, word in enumerate(TABLES["ones"])}
_TENS = {word: 20 + 10 * place for place, word in enumerate(TABLES["tens"])}
_SMALL = _ONES | _TENS
_SCALES: dict[str, int] = TABLES["scales"]
_CODES: list[str] = TABLES["currency_codes"].split()
_CURRENCIES = {code.lower(): frozenset({code}) for code in _CODES} | {
    name: frozenset(codes.split())
    for names, codes in TABLES["currencies"].items()
    for name in names.split()
}
# Below this, a number with no currency is taken for a count.
_SMALLEST_BARE_AMOUNT = 100


def _any_of(words: Iterable[str]) -> str:
    return "(?:" + "|".join(map(re.escape, sorted(words, key=len, reverse=True))) + ")"


_NAME = _any_of(name for names in TABLES["currencies"] for name in names.split())
_CURRENCY = rf"(?:{_NAME}|(?-i:{_any_of(_CODES)}))"
_SCALE = rf"{_any_of(_SCALES)}\b"
_DIGITS = r"(?:\d{1,3}(?:,\d{2,3}){0,8},\d{3}(?!\d)|\d{1,40})(?:\.\d{1,18})?"
_WORD = rf"{_any_of(_SMALL)}\b"
_NEXT_WORD = rf"(?:[ -](?:and a half|{_SCALE}(?: and(?= {_WORD}))?|{_WORD}))"
_WORDS = rf"(?:{_WORD}|(?:half )?a {_SCALE}(?: and(?= {_WORD}))?){_NEXT_WORD}{{0,14}}"
_NUMBER = rf"{_DIGITS}(?: ?{_SCALE})?|{_WORDS}"
_CENTS = rf" and (?P<cents>\d\d?|{_WORDS}) (?:paise|paisa|cents?|pence)"
AMOUNT = re.compile(
    rf"(?<!\w)(?:(?P<before>{_CURRENCY}) ?[$₹€£]?)?(?P<number>{_NUMBER})(?P<dash> ?/-)?"
    rf"(?:[ -]?(?:(?:us|indian) )?(?P<after>{_CURRENCY})(?! ?\d))?(?:{_CENTS})?(?!\w)",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Amount:
    text: str
    value: Decimal
    currencies: frozenset[str] = frozenset()  # those that it may be in; empty when none is named
    bare: bool = False  # nothing marks it as money, so it may be an id or some other number

    def equals(self, value: Decimal, currency: str | None) -> bool:
        in_currency = not self.currencies or not currency or currency in self.currencies
        return value == self.value and in_currency


def read_amount(match: re.Match[str]) -> Amount | None:
    """None for a count, such as "2 payments" or "30 days"."""
    value = number_value(match["number"]) + number_value(match["cents"] or "0") / 100
    if name := match["before"] or match["after"]:
        return Amount(match[0], value, _CURRENCIES[name.casefold()])
    before = match.string[max(0, match.start() - 40) : match.start()].lower()
    after = match.string[match.end() : match.end() + 40].lower()
    if starts("<unit>", after.lstrip("-")):
        sized = value >= _SMALLEST_BARE_AMOUNT and starts("<data_unit>", after)
        return Amount(match[0], value, bare=True) if sized else None
    if match["dash"] or re.search(r"\.\d\d$", match["number"]):
        return Amount(match[0], value)
    counted = value < _SMALLEST_BARE_AMOUNT and starts("(?:<word> )?<plural>", after)
    after_a_word = match["number"][0].isdigit() and before.rstrip()[-1:].isalpha()
    if after_a_word and not counted and ends("<before_amount>", before):
        return Amount(match[0], value)
    return Amount(match[0], value, bare=True) if value >= _SMALLEST_BARE_AMOUNT else None


def number_value(text: str) -> Decimal:
    total = group = Decimal(0)
    for word in re.findall(r"[\d.]+|[^\W\d]+", text.casefold().replace(",", "")):
        if word == "hundred":
            group = (group or Decimal(1)) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], Decimal(0)
        elif word == "half":
            group += Decimal("0.5")
        else:
            group += Decimal(word) if word[0].isdigit() else _SMALL.get(word, 0)
    return total + group
