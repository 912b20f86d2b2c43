"""A file that a customer sent: as a caller gives it, as it is kept, and as a run lists it."""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record, Strict
from refund_agent.core.text import admitted, clip, printable
from refund_agent.intake.attachments import (
    MAX_FILE_BYTES,
    MAX_FILES,
    Picture,
    picture_in,
    type_by_name,
)

NO_WORDS = "(an attachment, with no text)"  # stands for the text of a message that has none
MAX_NAME_CHARACTERS = 120
SMALLEST_PHOTO_PIXELS = 200
TOO_LARGE = f"a file may have {MAX_FILE_BYTES // 2**20} MB at most"
# An id has only letters, so that nothing takes a part of it for a card number.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
FileIds = Annotated[
    list[Annotated[str, Field(pattern="^file_[a-p]{32}$")]],
    Field(max_length=MAX_FILES, exclude_if=lambda ids: not ids),
]


def _decoded(given: object) -> object:
    data = given
    if isinstance(given, str):
        try:
            data = base64.b64decode("".join(given.split()), validate=True)
        except ValueError:
            raise ValueError("give the file in base64, with no `data:` before it") from None
    if isinstance(data, bytes) and len(data) > MAX_FILE_BYTES:
        raise ValueError(TOO_LARGE)
    return data


class GivenFile(Strict):
    """A file that came with the customer's words."""

    model_config = ConfigDict(hide_input_in_errors=True)

    name: str
    data: Annotated[bytes, BeforeValidator(_decoded)] = Field(
        description=f"In base64. Up to {MAX_FILE_BYTES // 2**20} MB.", repr=False
    )


class File(NamedTuple):
    """What the ledger keeps. Its id is a hash of that, so keeping it twice changes nothing."""

    file_id: str
    name: str
    content_type: str
    picture: Picture | None

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        """Decoding is slow, so call this in a thread."""
        name = " ".join(printable(re.split(r"[/\\]", name[-1_000:])[-1]).split())
        name = clip(admitted(name).strip(), MAX_NAME_CHARACTERS) or "unnamed"
        picture = picture_in(data) if data else None
        digest = hashlib.sha256(name.encode() + b"\0" + (picture.jpeg if picture else b""))
        file_id = "file_" + digest.hexdigest()[:32].translate(_AS_LETTERS)
        return cls(file_id, name, picture.content_type if picture else type_by_name(name), picture)


class Attachment(Record):
    """A file that came with the ticket, or with a later message."""

    name: str
    content_type: str
    file_id: str
    message: int = Field(description="0 for the ticket, 1 for the first later message.")
    width: int | None = Field(description="Null unless it is an image that could be read.")
    height: int | None

    def describe(self) -> str:
        return f"{self.name} ({'image' if self.width else 'unreadable'})"


def text_or_placeholder(text: str, files: Sequence[object]) -> str:
    """A customer may send a file with no words, but a ticket must have some text."""
    return NO_WORDS if files and not text.strip() else text


def read_files(given: Sequence[GivenFile]) -> list[File]:
    if len(given) > MAX_FILES:
        raise BadInput(f"There are {len(given)} files, and the limit is {MAX_FILES}. Send fewer.")
    return [File.of(one.name, one.data) for one in given]


def read_mailed_files(files: Sequence[tuple[str, bytes]]) -> list[File]:
    """Unlike a caller, a mail's sender cannot be told to send fewer files. So past the limit we
    keep the largest, which are the likeliest to be photos, and count the rest."""
    if len(files) > MAX_FILES:
        largest = sorted(files, key=lambda one: -len(one[1]))[: MAX_FILES - 1]
        files = [*largest, (f"{len(files) - len(largest)} more files", b"")]
    return [_unless_decoration(File.of(*one)) for one in files]


def _unless_decoration(file: File) -> File:
    """A signature's logo is shown like any image, but is no photo of the goods."""
    if file.picture and min(file.picture.width, file.picture.height) < SMALLEST_PHOTO_PIXELS:
        return file._replace(picture=file.picture._replace(thumbnail=None))
    return file
