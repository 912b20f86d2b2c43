"""JSON and JSON Lines. A number is kept as it was written, and never becomes a float."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TextIO

from refund_agent.core.errors import BadInput

# The longest that one row may be. This much text is always read ahead.
_MAX_VALUE_CHARACTERS = 2_000_000
_SPACE = re.compile(r"[\s\ufeff]*")


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(```\w*\s*)?(\{|\[\s*[{\]])", text))


class Document:
    """Steps through JSON text, with only a part of it in memory. `json` parses each value.
    Streaming parsers such as ijson are not used because their errors give no line or column."""

    def __init__(self, name: str, text: str | TextIO) -> None:
        self._name = name
        self._text, self._rest = (text, io.StringIO()) if isinstance(text, str) else ("", text)
        self._rest.seek(0)
        self._at = 0
        self._counted_to, self._line, self._line_start = 0, 1, 0
        self._decoder = json.JSONDecoder(
            parse_int=str, parse_float=_digits, parse_constant=str, object_pairs_hook=_object
        )

    @property
    def line(self) -> int:
        return self._place(self._at)[0]

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            ahead = len(self._text) - self._at
            if ahead > _MAX_VALUE_CHARACTERS or not (
                more := self._rest.read(_MAX_VALUE_CHARACTERS)
            ):
                return self._text[self._at : self._at + 1]
            self._place(self._at)
            self._line_start -= self._at
            self._text, self._at, self._counted_to = self._text[self._at :] + more, 0, 0

    def value(self) -> Any:
        self.peek()
        try:
            value, self._at = self._decoder.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            raise self._invalid(error.pos, error.msg) from None
        except ValueError as error:
            raise BadInput(f"{self._name}, from line {self.line}: {error}.") from None
        except RecursionError:
            why = "the JSON is nested too deeply"
            raise BadInput(f"{self._name}, from line {self.line}: {why}.") from None
        return value

    def items(self) -> Iterator[Any]:
        """The values of the list that comes next."""
        return (self.value() for _ in self._members("[", "]"))

    def names(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller reads the value of each."""
        seen = set()
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._invalid(self._at, "Expecting property name enclosed in double quotes")
            if (name := self.value()) in seen:
                raise BadInput(f"{self._name}, line {self.line}: {_twice(name)}.")
            seen.add(name)
            self._take(":")
            yield name

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(self._at, f"Expecting '{mark}'")
        self._at += 1

    def _place(self, at: int) -> tuple[int, int]:
        """The line and column of the offset `at`, which must not be less than in the last call."""
        if ends := self._text.count("\n", self._counted_to, at):
            self._line += ends
            self._line_start = self._text.rindex("\n", self._counted_to, at) + 1
        self._counted_to = at
        return self._line, at - self._line_start + 1

    def _invalid(self, at: int, why: str) -> BadInput:
        line, column = self._place(at)
        found = self._text[at : at + 3]
        if found.startswith(("//", "/*", "#", "```")):
            why = "remove the Markdown fence" if found == "```" else "remove the comment"
        elif found[:1] in ("]", "}") and self._text[:at].rstrip().endswith(","):
            why = f"remove the comma before {found[0]}"
        elif not found[:1].isascii():
            why = f"retype the {unicodedata.name(found[0], 'character').lower()} as plain text"
        elif len(self._text) - self._at > _MAX_VALUE_CHARACTERS and (
            at + 1 >= len(self._text) or why.startswith("Unterminated")
        ):
            why = f"a row may have up to {_MAX_VALUE_CHARACTERS:,} characters"
        elif not found or why.startswith("Unterminated"):
            why = "the file ends too soon; check that it is complete"
        return BadInput(
            f"{self._name}, line {line}, column {column}: that is not valid JSON ({why})."
        )


def values_in(file: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    document = Document(file, text)
    while document.peek():
        yield document.line, document.value()


def _digits(number: str) -> str:
    """Write 1e3 as 1000. An exponent of three digits or more is left, to be refused later."""
    return f"{Decimal(number):f}" if re.search(r"[eE][+-]?\d\d?$", number) else number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(_twice(name))
            seen.add(name)
    return found


def _twice(name: str) -> str:
    return f'an object has the key "{name[:60]}" twice; remove one'
