"""A fact that a reply can state: the name of a sentence, and the values that fill it in."""

from datetime import date
from decimal import Decimal
from operator import not_
from typing import Literal, Self

from pydantic import Field

from refund_agent.core.customers import Address
from refund_agent.core.money import to_major
from refund_agent.core.record import Record


class Value(Record):
    kind: Literal[
        "amount", "count", "date", "id", "text", "passage", "words", "address", "link", "items"
    ]
    text: str
    # The text of `words` in each language that has one. If this is empty, `text` does for all.
    by_language: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
    currency: str | None = None
    items: list[tuple[str, int]] = Field(default_factory=list)  # each item's title and quantity


def amount(major: Decimal | str | float, currency: str) -> Value:
    """An amount of money, in major units such as "16.63"."""
    return Value(kind="amount", text=f"{Decimal(str(major)):f}", currency=currency)


def titled(items: list[tuple[str, int]]) -> Value:
    """A list of things, each with its title and how many there are."""
    return Value(kind="items", text="", items=items)


def identifier(text: str | int) -> Value:
    """An id, which is written without quotation marks."""
    return Value(kind="id", text=str(text))


def money(minor: int, currency: str) -> Value:
    return amount(to_major(minor, currency), currency)


def postal(address: Address) -> Value:
    return Value(kind="address", text=address.on_one_line())


def words(text: str | dict[str, str]) -> Value:
    """The profile's own words, or code's. Unlike any other text, they are not quoted."""
    if isinstance(text, str):
        return Value(kind="words", text=text)
    return Value(kind="words", text=text.get("en") or next(iter(text.values())), by_language=text)


class Fact(Record):
    id: str  # the decider picks a fact by listing this in `say`
    sentence: str
    values: dict[str, Value] = Field(default_factory=dict)
    evidence: list[str] = Field(default_factory=list)  # the ids of the calls that show it
    order_id: str | None = None
    always_told: bool = False  # told even if not picked, when the ticket is about its order
    part_of: str = ""  # the id of the fact that this one continues, and is told with
    remark: str = ""  # shown only to staff, beside the finding
    play_money: bool = Field(False, exclude_if=not_)  # it tells of what only a sandbox did
    # A letter does without it in a language that lacks its sentence.
    is_optional: bool = Field(False, exclude_if=not_)

    @classmethod
    def of(cls, sentence: str, about: str = "", /, **values: Value | int | date | str) -> Self:
        """Build a fact. `about` distinguishes it from other facts with the same sentence.

        A plain text value is shortened and quoted in the reply.
        """
        typed = {name: _typed(value) for name, value in values.items()}
        return cls(id=f"{sentence}:{about}" if about else sentence, sentence=sentence, values=typed)

    def optional(self) -> Self:
        return self.model_copy(update={"is_optional": True})


def told_together(facts: list[Fact], about: str) -> list[Fact]:
    """Group facts under the first one's id, so that they are told in this order, or not at all."""
    first = [fact.model_copy(update={"id": f"{fact.sentence}:{about}"}) for fact in facts[:1]]
    return first + [
        fact.model_copy(update={"id": f"{first[0].id}+{place}", "part_of": first[0].id})
        for place, fact in enumerate(facts[1:], 1)
    ]


def _typed(value: Value | int | date | str) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, date):
        return Value(kind="date", text=value.isoformat()[:10])
    return Value(kind="count" if isinstance(value, int) else "text", text=str(value))
