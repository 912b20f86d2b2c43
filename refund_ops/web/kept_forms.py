"""Carrying what a person typed across a redirect, so that no form's answer has to be a page.

A form that did not go through comes back filled in, by way of a cookie. A form that has to be
confirmed travels in the address of its confirmation page, so that Back and Reload work there.
"""

import base64
import binascii
import hashlib
import json
import zlib
from typing import NamedTuple

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Request

COOKIE = "refund_agent_typed"
SECONDS = 15 * 60  # long enough to sign in again
HEADER_BYTES = 2_800  # a proxy may allow a response only 4 KB of headers
UNPACKED_BYTES = 100_000
_NOT_KEPT = ("csrf", "token")

Typed = dict[str, str]


class KeptForm(NamedTuple):
    address: str  # of the page that the form is on
    author: str  # as `author_mark` gives it
    typed: Typed


def author_mark(name: str) -> str:
    """Every form carries this, because a sign-in that has ended no longer says whose it was."""
    return digest(name)


def digest(text: str) -> str:
    """The same for a text and for what a browser posts back of it, with other line ends."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:16]


async def typed_into(request: Request) -> Typed:
    """Nothing that another site posted is kept, or it could fill in our forms."""
    if request.method == "GET" or comes_from_elsewhere(request):
        return {}
    form = await request.form()
    typed = {
        key: value for key, value in form.items() if isinstance(value, str) and key not in _NOT_KEPT
    }
    # A reply that is still the agent's draft is not kept: the next page may have a newer draft.
    if typed.get("draft_digest") == digest(typed.get("text", "")):
        typed.pop("text", None)
    return typed


def comes_from_elsewhere(request: Request) -> bool:
    """Another port of this host can plant a cookie, but cannot make a browser lie about this."""
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def as_cookie(form: KeptForm) -> str | None:
    """None if the form is too long for a cookie."""
    value = base64.urlsafe_b64encode(_compressed(form)).decode()
    return value if len(value) <= HEADER_BYTES else None


def from_cookie(request: Request) -> KeptForm | None:
    try:
        raw = base64.urlsafe_b64decode(request.cookies.get(COOKIE, ""))
        address, author, typed = json.loads(zlib.decompressobj().decompress(raw, UNPACKED_BYTES))
        return KeptForm(address, author, {str(key): str(value) for key, value in typed.items()})
    except (binascii.Error, zlib.error, ValueError, TypeError, AttributeError):
        return None


def sealed(typed: Typed, sign_in_key: str) -> str | None:
    """For an address, which logs and the browser's history keep. Only this sign-in can read it.
    None if the form is too long for an address."""
    value = Fernet(sign_in_key).encrypt(_compressed(typed)).decode()
    return value if len(value) <= HEADER_BYTES else None


def unsealed(value: str, sign_in_key: str) -> Typed | None:
    try:
        compressed = Fernet(sign_in_key).decrypt(value.encode(errors="replace"))
    except InvalidToken:
        return None
    typed: Typed = json.loads(zlib.decompress(compressed))
    return typed


def prose_in(typed: Typed) -> list[str]:
    """What would take a while to write again."""
    return [typed[key] for key in ("text", "note") if typed.get(key, "").strip()]


def _compressed(value: KeptForm | Typed) -> bytes:
    return zlib.compress(json.dumps(value, ensure_ascii=False).encode(errors="replace"), 9)
