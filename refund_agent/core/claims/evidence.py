"""The ids, amounts and dates that a set of observations shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from refund_agent.core.claims.amounts import Amount
from refund_agent.core.claims.dates import Date, Day, iso_day
from refund_agent.core.claims.mentions import TOKEN, Id, Mention, mark
from refund_agent.core.claims.words import has
from refund_agent.core.money import exponent
from refund_agent.core.record import Json
from refund_agent.core.transcript import Failure, Observation

CONCEALED = "NOT_FOUND_OR_PERMISSION_DENIED"
# A longer value is prose, not a typed field.
LONGEST_FIELD = 200
_INHERITED = ("currency", "order_id")
_DECIMAL = re.compile(r"-?(\d{1,30}(?:\.\d{1,18})?)")

Money = tuple[Decimal, str | None]


@dataclass(frozen=True)
class Row:
    """One object in an observation's data."""

    name: str  # the key that holds it, or its list
    fields: Json
    context: dict[str, str]  # its currency and order, which an enclosing object may give


@dataclass
class Evidence:
    ids: set[str] = field(default_factory=set)
    money: set[Money] = field(default_factory=set)
    numbers: set[Decimal] = field(default_factory=set)
    days: set[Day] = field(default_factory=set)
    passages: list[str] = field(default_factory=list)

    def shows(self, mention: Mention) -> bool:
        match mention:
            case Id():
                return mention.key in self.ids
            case Date():
                return any(mention.falls_on(day) for day in self.days)
            case Amount(bare=True) if mention.text in self.ids or mention.value in self.numbers:
                return True
            case Amount() if mention.currencies:
                return any((mention.value, c) in self.money for c in (None, *mention.currencies))
            case Amount():
                return any(value == mention.value for value, _ in self.money)


def code_seen(failure: Failure) -> str:
    """The only way in to an error's code, so that no verdict can betray a concealed one."""
    return CONCEALED if failure.concealed else failure.code.value


def rows(data: Json | None) -> Iterator[Row]:
    """Every object outside a `note`. Iterative, since a tool's data may nest without limit."""
    stack: list[tuple[str, Any, dict[str, str]]] = [("", data, {})]
    while stack:
        name, value, context = stack.pop()
        if isinstance(value, list):
            stack += [(name, item, context) for item in reversed(value)]
        elif isinstance(value, dict):
            fields = {key: item for key, item in value.items() if key != "note"}
            context = context | {key: str(fields[key]) for key in _INHERITED if fields.get(key)}
            yield Row(name, fields, context)
            stack += [(k, v, context) for k, v in fields.items() if isinstance(v, dict | list)]
        elif name:
            yield Row(name, {name: value}, context)


def number_in(value: object) -> Decimal | None:
    match = _DECIMAL.fullmatch(str(value))
    return Decimal(match[1]) if match else None


def gather(observation: Observation) -> Evidence:
    found = Evidence(days={observation.observed_at.timetuple()[:3]})
    found.ids.add(observation.call_id.casefold())
    if observation.error:
        code = code_seen(observation.error).casefold()
        found.ids |= {code, *code.split("_or_")}
    for row in rows(observation.data):
        for key, value in row.fields.items():
            if row.name == "passages" and key in ("text", "title", "passages"):
                _add_passage(found, str(value))
            elif isinstance(value, str | int | float) and len(str(value)) <= LONGEST_FIELD:
                _add_field(found, str(key), str(value), row.context.get("currency"))
        found.ids.update(str(key).casefold() for key in row.fields)
    return found


def combine(parts: list[Evidence]) -> Evidence:
    whole = Evidence()
    for part in parts:
        whole.ids |= part.ids
        whole.money |= part.money
        whole.numbers |= part.numbers
        whole.days |= part.days
        whole.passages += part.passages
    return whole


def _add_field(found: Evidence, key: str, value: str, currency: str | None) -> None:
    if day := iso_day(value):
        found.days.add(day)
        found.numbers.add(Decimal(value[:4]))
        return
    if (number := number_in(value)) is None:
        tokens = TOKEN.findall(value.casefold())
        found.ids.update(tokens)
        # People shorten "ord_1234" to "order 1234".
        found.ids.update(re.split("[_-]", token)[-1] for token in tokens)
        return
    found.numbers.add(number)
    name, currency = key.lower().replace("_", " "), currency and currency.upper()
    if has("<id_field>", name):
        found.ids.add(value)
    elif has("minor|cents|paise", name):
        found.money.add((number.scaleb(-exponent(currency or "")), currency))
    elif not has("<unit>", name) and (currency or has("<money_field>", name)):
        found.money.add((number, currency))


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
                found.money.update((mention.value, code) for code in mention.currencies or [None])
