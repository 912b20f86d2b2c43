"""The ids, amounts and dates that an observation shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from refund_agent.core.money import exponent
from refund_agent.core.record import Json
from refund_agent.core.transcript import Failure, Observation
from refund_agent.replies.claims.amounts import Amount
from refund_agent.replies.claims.dates import Date, Day, iso_day
from refund_agent.replies.claims.mentions import TOKEN, Id, Mention, mark
from refund_agent.replies.claims.words import has

CONCEALED = "NOT_FOUND_OR_PERMISSION_DENIED"
# A longer value is prose, not a typed field.
LONGEST_FIELD = 200
# Prose is slow to read, and a search answers with a few paragraphs.
MOST_PASSAGE_CHARACTERS = 20_000
_PROSE = ("note", "doubts", "titles")
_DECIMAL = re.compile(r"-?(\d{1,30}(?:\.\d{1,18})?)")
_LAST_PART = re.compile(r"[_-]([a-z0-9]++)(?![_-])")

Money = tuple[Decimal, str | None]


class Row(NamedTuple):
    """One object in an observation's data. An enclosing one may give its currency and order."""

    name: str  # the key that holds it, or its list
    fields: Json
    currency: str | None
    order_id: str | None


@dataclass
class Evidence:
    ids: set[str] = field(default_factory=set)
    money: dict[str | None, set[Decimal]] = field(default_factory=lambda: defaultdict(set))
    numbers: set[Decimal] = field(default_factory=set)
    days: set[Day] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # in values and codes, and flags that are set
    passages: list[str] = field(default_factory=list)
    periods: list[str] = field(default_factory=list)  # "30 days", from a field `window_days`

    def shows(self, mention: Mention) -> bool:
        match mention:
            case Id():
                return mention.key in self.ids
            case Date():
                return any(mention.falls_on(day) for day in self.days)
            case Amount(bare=True) if mention.text in self.ids or mention.value in self.numbers:
                return True
            case Amount():
                currencies = (None, *(mention.currencies or self.money))
                return any(mention.value in self.money.get(code, ()) for code in currencies)


def code_seen(failure: Failure) -> str:
    """The only way in to an error's code, so that no verdict can betray a concealed one."""
    return CONCEALED if failure.concealed else failure.code.value


def rows(data: Json | None) -> Iterator[Row]:
    """Every object outside notes and doubts. Iterative, as a tool's data may nest without limit."""
    stack: list[tuple[str, Any, str | None, str | None]] = [("", data, None, None)]
    while stack:
        name, value, currency, order_id = stack.pop()
        if isinstance(value, list):
            stack += [(name, item, currency, order_id) for item in reversed(value)]
        elif isinstance(value, dict):
            prose = (*_PROSE, "title", "sku") if name == "lines" else _PROSE
            value = {key: item for key, item in value.items() if key not in prose}
            if value.get("currency"):
                currency = str(value["currency"]).upper()
            if value.get("order_id"):
                order_id = str(value["order_id"]).casefold()
            yield Row(name, value, currency, order_id)
            for key, item in value.items():
                if isinstance(item, (dict, list)):
                    stack.append((key, item, currency, order_id))
        elif name:
            yield Row(name, {name: value}, currency, order_id)


def number_in(value: object) -> Decimal | None:
    match = _DECIMAL.fullmatch(str(value))
    return Decimal(match[1]) if match else None


def gather(observation: Observation, its_rows: list[Row]) -> Evidence:
    found = Evidence(days={observation.observed_at.timetuple()[:3]})
    found.ids.add(observation.call_id.casefold())
    if observation.error:
        code = code_seen(observation.error).casefold()
        found.ids |= {code, *code.split("_or_")}
        found.words.update(code.split("_"))
    # By column, so that what a key means is worked out once however many rows have it.
    columns: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    room = MOST_PASSAGE_CHARACTERS
    for name, fields, currency, _ in its_rows:
        for key, value in fields.items():
            if name == "passages" and key in ("text", "title", "passages"):
                if text := str(value)[:room]:
                    _add_passage(found, text)
                    room -= len(text)
                continue
            column = columns[key, currency]
            if isinstance(value, (str, int, float)) and len(text := str(value)) <= LONGEST_FIELD:
                column.add(text)
    for (key, currency), values in columns.items():
        _add_column(found, str(key).casefold(), values, currency)
    return found


def _add_column(found: Evidence, key: str, values: set[str], currency: str | None) -> None:
    numerals = set(filter(_DECIMAL.fullmatch, values))
    dates = {value for value in values if value[4:5] == "-" and iso_day(value)}
    found.days.update(filter(None, map(iso_day, {value[:10] for value in dates})))
    found.numbers.update(map(Decimal, {value[:4] for value in dates}))
    words = " ".join(values - numerals - dates).casefold()
    # People shorten "ord_1234" to "order 1234".
    found.ids.update([key], TOKEN.findall(words), _LAST_PART.findall(words))
    found.words.update(re.findall("[a-z]+", words))
    if "True" in values or (values and has("<telling_field>", key.replace("_", " "))):
        found.words.update(key.split("_"))
    if not numerals:
        return
    numbers = {Decimal(numeral.removeprefix("-")) for numeral in numerals}
    found.numbers |= numbers
    name = key.replace("_", " ")
    if has("<id_field>", name):
        found.ids |= numerals
    elif has("minor|cents|paise", name):
        places = exponent(currency or "")
        found.money[currency].update(number.scaleb(-places) for number in numbers)
    elif has("<period>", name):
        found.periods += [f"{min(numerals)} {name.split()[-1]}"]
    elif not has("<unit>", name) and (currency or has("<money_field>", name)):
        found.money[currency] |= numbers


def _add_passage(found: Evidence, text: str) -> None:
    marked = mark(text)
    found.passages.append(marked.quote(marked.text))
    for mention in marked.mentions:
        match mention:
            case Id():
                found.ids.add(mention.key)
            case Date():
                found.days.update(mention.readings)
            case Amount():
                for code in mention.currencies or [None]:
                    found.money[code].add(mention.value)
