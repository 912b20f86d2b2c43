"""Reading a text file as people save it."""

import codecs
import re
from pathlib import Path

from refund_agent.core.errors import BadInput

MAX_FILE_MB = 500
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
# Windows-1252 decodes almost anything. These bytes are damaged UTF-8, or another alphabet.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}")


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark; failing that, Windows-1252."""
    try:
        if path.stat().st_size > MAX_FILE_MB * 1_000_000:
            raise BadInput(f"{path} is over the limit of {MAX_FILE_MB} MB. Split it.")
        raw = path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if raw.startswith(_PACKED):
        raise BadInput(f"{path} is a workbook or an archive. Unpack it, or save it as CSV.")
    for encoding in _encodings(raw):
        if encoding == "cp1252" and _NOT_WESTERN.search(raw):
            break
        try:
            return raw.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise BadInput(f"{path} is not in an encoding that we can be sure of. Save it as UTF-8.")


def _encodings(raw: bytes) -> list[str]:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ["utf-32"]
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    if raw[1:2] == raw[3:4] == b"\0":
        return ["utf-16-le"]
    if raw[0:1] == raw[2:3] == b"\0":
        return ["utf-16-be"]
    return ["utf-8-sig", "cp1252"]
