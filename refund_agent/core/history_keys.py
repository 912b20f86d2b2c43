"""The keys that encrypt Temporal's histories. The first key encrypts, and any key can decrypt."""

import base64
import hashlib
import re
import secrets

VARIABLE = "REFUND_AGENT_HISTORY_KEY"
KEY_NEEDED = (
    f"With a live gateway or a helpdesk, histories must be encrypted, and {VARIABLE} is not set. "
    "Give it the key that the workers have. If there is none yet, make one with `openssl rand "
    "-base64 32`, keep a copy, and give it to every worker, `serve`, command and client."
)
_32_BYTES = re.compile(r"[A-Za-z0-9+/_-]{43}=?")


def new_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def notice_id(task_queue: str) -> str:
    """The id of a paused schedule that exists while the queue's workers encrypt.

    A client with only a Temporal connection looks for it to learn that it needs a key.
    """
    return f"{task_queue}-is-encrypted"


def read_keys(text: str | None) -> dict[str, bytes]:
    """The keys by their ids, which reveal nothing about them.

    Raises `ValueError`, and never quotes a key.
    """
    keys = {}
    for number, word in enumerate((text or "").replace(",", " ").split(), start=1):
        if not _32_BYTES.fullmatch(word):
            raise ValueError(
                f"key {number} is not 32 bytes in base64. Make one with `openssl rand -base64 32`, "
                "and put commas between several"
            )
        key = base64.urlsafe_b64decode(word + "=")
        keys[hashlib.sha256(b"history key id" + key).hexdigest()[:12]] = key
    if text and text.strip() and not keys:
        raise ValueError("it holds no key. Make one with `openssl rand -base64 32`")
    return keys
