"""The checker's vocabulary, read from the TOML files beside this module."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

# No phrase that is read from the end of a text is longer, in characters.
_LONGEST_ENDING = 80
_REFERENCE = re.compile(r"<([a-z_]+)>")


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


# Read at import, so that a check itself touches no file.
TABLES = _load("tables.toml")
FACTS = _load("facts.toml")
_PHRASES: dict[str, list[str]] = (
    _load("grammar.toml")
    | _load("statuses.toml")
    | _load("unlisted.toml")
    | _load("particulars.toml")
)


def expand(template: str) -> str:
    """Replace each `<name>` with a pattern for any phrase of that list."""
    return _REFERENCE.sub(lambda name: f"(?:{expand('|'.join(_PHRASES[name[1]]))})", template)


@cache
def phrase(template: str) -> re.Pattern[str]:
    """A pattern that starts and ends on whole words."""
    return re.compile(rf"(?<!\w)(?:{expand(template)})(?!\w)")


def has(template: str, text: str) -> bool:
    return bool(phrase(template).search(text))


def starts(template: str, text: str) -> bool:
    return bool(phrase(template).match(text.lstrip(" ,")))


def ends(template: str, text: str) -> bool:
    text = text.rstrip()
    return bool(phrase(f"(?:{template})$").search(text, max(0, len(text) - _LONGEST_ENDING)))
