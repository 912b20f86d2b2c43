"""One value in a shop's row, read as text, a choice, a quantity, an amount or a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from refund_agent.core.errors import BadInput
from refund_agent.core.goods import MAX_QUANTITY
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json

T = TypeVar("T")

_YES_NO = dict.fromkeys(["true", "yes", "y", "t", "1"], True)
_YES_NO |= dict.fromkeys(["false", "no", "n", "f", "0"], False)
_MOMENT = TypeAdapter(datetime)


class Fields(ABC):
    """One row, read by column name. A bad value raises `BadInput`, which says where it is."""

    __slots__ = ()

    @abstractmethod
    def refuse(self, column: str, why: str) -> BadInput: ...

    @abstractmethod
    def text(self, column: str) -> str:
        """Empty if the row has no such column."""

    @abstractmethod
    def identifier(self, column: str) -> str: ...

    @abstractmethod
    def local_moment(self, column: str) -> datetime:
        """A time, in the zone that it was written in."""

    @abstractmethod
    def item_rows(self) -> "Iterable[Fields] | None":
        """The rows within the column `items`. None if the row gives none."""

    @abstractmethod
    def inner_row(self, column: str) -> "Fields | None":
        """The object in this column. None if the row gives none."""

    @abstractmethod
    def options(self) -> Mapping[str, object]:
        """The column `options`, such as a variant's size and colour."""

    def filled(self, column: str) -> bool:
        return bool(self.text(column))

    def code(self, column: str) -> str:
        """Text that may be all digits, such as a tracking number."""
        return self.value(column)

    def order_id(self, column: str) -> str:
        return self.identifier(column)

    def major(self, column: str, currency: str | None = None) -> str:
        """An amount, written as "2000.00"."""
        return self.value(column)

    def moment(self, column: str) -> datetime:
        return self.local_moment(column)

    def order_time_zone(self) -> str | None:
        """None leaves `with_time_zone` to take the zone from the order's times."""
        return None

    def value(self, column: str) -> str:
        if not self.filled(column):
            raise self.refuse(column, "a value is needed")
        return self.text(column)

    def choice(self, column: str, meanings: Mapping[str, T]) -> T:
        word = re.sub(r"[\s-]+", "_", self.value(column).lower()).replace("canceled", "cancelled")
        if word not in meanings:
            raise self.refuse(column, f"it must be one of {', '.join(meanings)}")
        return meanings[word]

    def flag(self, column: str, default: bool = False) -> bool:
        return self.choice(column, _YES_NO) if self.filled(column) else default

    def quantity(self, column: str, least: int = 1) -> int:
        whole = re.fullmatch(r"([0-9]{1,7})(?:[.,]00?)?", self.value(column))
        if not whole or not least <= int(whole[1]) <= MAX_QUANTITY:
            raise self.refuse(
                column, f"a quantity is a whole number from {least} to {MAX_QUANTITY}"
            )
        return int(whole[1])

    def stock(self, column: str) -> int | None:
        """A shop that has sold more than it had counts below zero, which is none."""
        if not self.filled(column):
            return None
        if not (whole := re.fullmatch(r"'?(-?[0-9]{1,9})(?:[.,]00?)?", self.text(column))):
            raise self.refuse(column, "stock is a whole number, or empty if it is not counted")
        return max(0, int(whole[1]))

    def identifier_if_any(self, column: str) -> str | None:
        return self.identifier(column) if self.filled(column) else None

    def currency(self, column: str) -> str:
        if not re.fullmatch("[A-Za-z]{3}", code := self.value(column)):
            raise self.refuse(column, "a currency is a three-letter code, such as INR")
        return code.upper()

    def one_of(self, column: str, literal: Any) -> Any:
        return self.choice(column, _words_of(literal))

    def minor(self, column: str, currency: str) -> int:
        try:
            return to_minor(self.major(column, currency), currency)
        except ValueError as error:
            raise self.refuse(column, str(error)) from None

    def minor_if_any(self, column: str, currency: str) -> int:
        return self.minor(column, currency) if self.filled(column) else 0


@dataclass(frozen=True)
class JsonRow(Fields):
    """A row that a program wrote, so nothing in it is guessed at.

    Errors quote no value, as the row may be another customer's and a run's history keeps them.
    """

    place: str
    row: Json

    def refuse(self, column: str, why: str) -> BadInput:
        return BadInput(f"in {self.place}, {column}: {why}")

    def text(self, column: str) -> str:
        return "" if (value := self.row.get(column)) is None else str(value)

    def identifier(self, column: str) -> str:
        if self.filled(column) and not isinstance(self.row[column], str):
            raise self.refuse(column, "an id is text or a number")
        return self.value(column)

    def local_moment(self, column: str) -> datetime:
        try:
            moment = _MOMENT.validate_python(self.value(column))
        except ValidationError:
            raise self.refuse(column, "write a time like 2026-09-02T11:15:04+05:30") from None
        if not moment.tzinfo:
            raise self.refuse(column, "a time needs its zone")
        return moment

    def item_rows(self) -> Iterable[Fields] | None:
        if (items := self.row.get("items")) is None:
            return None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.refuse("items", 'write them like [{"line_id": "L1", "quantity": 2}]')
        return [JsonRow(f"{self.place}, item {n}", item) for n, item in enumerate(items, 1)]

    def inner_row(self, column: str) -> Fields | None:
        if (inner := self.row.get(column)) is not None and not isinstance(inner, dict):
            raise self.refuse(column, "write it as an object")
        return JsonRow(f"{self.place}, {column}", inner) if inner else None

    def options(self) -> Mapping[str, object]:
        if not isinstance(options := self.row.get("options") or {}, dict):
            raise self.refuse("options", 'write them like {"size": "M"}')
        return options


@cache
def _words_of(literal: Any) -> dict[str, str]:
    return {word: word for word in get_args(literal)}
