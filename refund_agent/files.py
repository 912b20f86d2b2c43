"""Reads text files in the encodings that spreadsheets and editors save, and refuses to guess."""

import codecs
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from refund_agent.core.errors import BadInput

MAX_FILE_MB = 500  # applies only to a file that is read into memory whole
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP_START = b"\x1f\x8b"
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# These encodings are detected only so that we can refuse them. Otherwise such a file would be read
# as Windows-1252, with the wrong letters.
_OTHER_ALPHABETS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030"]
_BLOCK_BYTES = 65_536
# Bytes that are valid UTF-8 but hold these may be UTF-16, UTF-32, or no text at all.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def read_text(path: Path) -> str:
    with open_bytes(path) as file:
        if file.seek(0, io.SEEK_END) > MAX_FILE_MB * 1_000_000:
            raise BadInput(f"{path} is over the limit of {MAX_FILE_MB} MB. Split it.")
        with as_text(str(path), file) as text:
            return text.read()


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open `path` as a seekable file. A pipe is first copied to a temporary file."""
    with ExitStack() as exits:
        try:
            file: BinaryIO = exits.enter_context(path.open("rb"))
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
        if not file.seekable():
            pipe, file = file, exits.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        yield file


@contextmanager
def as_text(name: str, file: BinaryIO) -> Iterator[TextIO]:
    """Decode a file as UTF-8, UTF-16, UTF-32 or Windows-1252, leaving its line ends unchanged."""
    file.seek(0)
    if file.read(4).startswith((*WORKBOOK_STARTS, _GZIP_START)):
        raise BadInput(f"{name} is a workbook or an archive. Unpack it, or save it as CSV.")
    if not (encoding := _encoding_of(_sample(file))) or encoding in _OTHER_ALPHABETS:
        raise unknown_encoding_error(name)
    if encoding == "cp1252":
        _refuse_damaged_utf8(name, file)
    file.seek(0)
    try:
        with io.TextIOWrapper(file, encoding, newline="") as text:
            yield text
    except UnicodeError:
        raise unknown_encoding_error(name) from None


def _encoding_of(sample: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        if not _CONTROL_CHARACTER.search(sample.decode()):
            return "utf-8-sig"
    import chardet  # slow to load, and every command that reads a profile gets this far

    encodings = _ENCODINGS + _OTHER_ALPHABETS
    return chardet.detect(sample, include_encodings=encodings, compat_names=False)["encoding"]


def unknown_encoding_error(name: str) -> BadInput:
    return BadInput(f"{name} is not in an encoding that we can be sure of. Save it as UTF-8.")


def _refuse_damaged_utf8(name: str, file: BinaryIO) -> None:
    """One bad byte makes a UTF-8 file look like Windows-1252, which would garble its accents."""
    file.seek(0)
    blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
    if all(text.isascii() for text in codecs.iterdecode(blocks, "utf-8", "ignore")):
        return
    file.seek(0)
    for number, line in enumerate(file, 1):
        try:
            line.decode()
        except UnicodeDecodeError:
            raise BadInput(
                f"{name}, line {number}: a character here is not UTF-8, though others in the file "
                "are. Retype it, or export the file again as UTF-8."
            ) from None


def _sample(file: BinaryIO) -> bytes:
    """The bytes from which to detect the encoding: those around the first non-ASCII byte, which may
    be far into a file that is too large to hold in memory.
    """
    file.seek(0)
    first = block = file.read(_BLOCK_BYTES)
    while block and block.isascii():
        block = file.read(_BLOCK_BYTES)
    return (block or first) + file.read(_BLOCK_BYTES)
