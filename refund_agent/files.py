"""Reading a text file as people save it."""

import codecs
from pathlib import Path

from refund_agent.core.errors import BadInput

MAX_FILE_MB = 500


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark; failing that, Windows-1252."""
    try:
        if path.stat().st_size > MAX_FILE_MB * 1_000_000:
            raise BadInput(f"{path} is over the limit of {MAX_FILE_MB} MB. Split it.")
        raw = path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    for encoding in _encodings(raw):
        try:
            return raw.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise BadInput(f"{path} is not a text file that we can read. Save it as UTF-8.")


def _encodings(raw: bytes) -> list[str]:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    if raw[1:2] == raw[3:4] == b"\0":
        return ["utf-16-le"]
    if raw[0:1] == raw[2:3] == b"\0":
        return ["utf-16-be"]
    return ["utf-8-sig", "cp1252"]
