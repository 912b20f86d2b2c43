"""Cleans untrusted text for storing and for printing."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from refund_agent.intake.cards import mask_cards

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def storable(value: Any) -> Any:
    """Replace NULs, which Postgres refuses, and lone surrogates, which UTF-8 cannot hold."""
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item) for item in value]
    return value


def printable(text: str) -> str:
    """Escape the characters that would control a terminal or reverse a line's direction."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} characters cut]"


def admitted(text: str) -> str:
    """A person's text, made safe to store and pass on: storable, with card numbers masked."""
    return mask_cards(storable(text)).strip()


MAX_ID_CHARACTERS = 200


def _identifier(text: str) -> str:
    text = text.strip()
    if not 0 < len(text) <= MAX_ID_CHARACTERS or printable(text) != text or "\n" in text:
        raise ValueError(f"give 1 to {MAX_ID_CHARACTERS} printable characters on one line")
    return text


Identifier = Annotated[str, AfterValidator(_identifier)]
