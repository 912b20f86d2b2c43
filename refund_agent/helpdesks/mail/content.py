"""What a person would see in a mail: its words and its files. Pure."""

import re
from collections.abc import Iterator
from email import policy
from email.headerregistry import BaseHeader, HeaderRegistry
from email.message import EmailMessage
from email.parser import BytesParser
from functools import lru_cache
from typing import NamedTuple, cast

from refund_agent import intake
from refund_agent.core.text import storable
from refund_agent.core.tickets import MAX_TICKET_CHARACTERS, cleaned_subject, cleaned_text
from refund_agent.intake.markup import from_html

MAX_REFERENCES = 20
MAX_SUBJECT_CHARACTERS = 200
# Python's parser takes minutes over a very long header, or very many parts.
MAX_HEADER_CHARACTERS, MAX_PARTS = 1_000, 300
_HEADERS = HeaderRegistry()
# No `=?`, because Python would decode it in a reply, line breaks and all.
_MESSAGE_ID = re.compile(r"<(?:(?!=\?)[!-;=?-~]){1,250}>")
# What mail programs leave in the text where a photo was pasted.
_PHOTOS_PLACE = re.compile(r"\ufffc|\[(?:cid:|image: )[^\]\n]{1,200}\]")


@lru_cache(maxsize=64)
def _header(name: str, value: str) -> BaseHeader:
    return _HEADERS(name, value[:MAX_HEADER_CHARACTERS])


_PARSER = BytesParser(policy=policy.default.clone(header_factory=_header))


class Content(NamedTuple):
    text: str  # with card numbers masked
    files: list[tuple[str, bytes]]


def headers_of(raw: bytes) -> EmailMessage:
    head = re.split(rb"\n\r?\n", raw[:1_000_000], maxsplit=1)[0]
    return _PARSER.parsebytes(head, headersonly=True)


def whole(raw: bytes) -> EmailMessage:
    """Raises `ValueError`."""
    if raw.count(b"\n--") > MAX_PARTS:
        raise ValueError(f"it has over {MAX_PARTS} parts")
    return _PARSER.parsebytes(raw)


def content_of(mail: EmailMessage) -> Content:
    """Raises `ValueError` or `LookupError` for a mail that cannot be read."""
    texts, files = [], []
    for part in _parts_of(mail):
        if isinstance(part, str):
            texts.append(part)
        else:
            files.append(part)
    text = "\n\n".join(filter(None, (_PHOTOS_PLACE.sub("", one).strip() for one in texts)))
    return Content(cleaned_text(_without_the_oldest_quotes(text)), files)


def subject_of(mail: EmailMessage) -> str:
    return cleaned_subject(storable(str(mail["Subject"] or ""))[:MAX_SUBJECT_CHARACTERS])


def message_id_of(mail: EmailMessage) -> str | None:
    return next(iter(_ids_in(mail, "message-id")), None)


def references_of(mail: EmailMessage) -> list[str]:
    """The mails that this one follows, the oldest first."""
    ids = list(dict.fromkeys(_ids_in(mail, "references") + _ids_in(mail, "in-reply-to")))
    return ids[:1] + ids[1:][-MAX_REFERENCES:]


def _without_the_oldest_quotes(text: str) -> str:
    """Each mail of a long conversation quotes all that came before it."""
    room = MAX_TICKET_CHARACTERS // 2
    if len(text) <= room:
        return text
    lines = []
    for line in intake.mark_history(text).split("\n"):
        room -= len(line) + 1
        if room > 0 or not intake.is_quoted(line):
            lines.append(line)
    return "\n".join(lines).strip()


def _ids_in(mail: EmailMessage, header: str) -> list[str]:
    values = [value for name, value in mail.raw_items() if name.lower() == header]
    return _MESSAGE_ID.findall(" ".join(values))


def _parts_of(part: EmailMessage) -> Iterator[str | tuple[str, bytes]]:
    """Each text and each file, in order. Apple Mail cuts its text at every pasted photo."""
    kind, inner = part.get_content_type(), cast(list[EmailMessage], list(part.iter_parts()))
    if kind == "message/rfc822":
        yield from _forwarded(part.get_content())
    elif kind == "multipart/alternative":
        yield from _the_plainest(inner)
    elif part.is_multipart():
        for one in inner:
            yield from _parts_of(one)
    elif part.get_content_maintype() == "multipart":
        raise ValueError("its parts cannot be told apart")
    elif kind in ("text/plain", "text/html") and not (part.is_attachment() or part.get_filename()):
        yield _text_of(part)
    else:
        data = part.get_payload(decode=True)
        yield (
            part.get_filename() or kind.replace("/", "."),
            data if isinstance(data, bytes) else b"",
        )


def _the_plainest(versions: list[EmailMessage]) -> Iterator[str | tuple[str, bytes]]:
    """The words of the first version that has any. Pasted photos come only with the last."""
    read = [list(_parts_of(version)) for version in versions]
    texts = ([one for one in parts if isinstance(one, str) and one.strip()] for parts in read)
    yield from next(filter(None, texts), [])
    yield from dict.fromkeys(one for parts in read for one in parts if not isinstance(one, str))


def _forwarded(mail: EmailMessage) -> Iterator[str | tuple[str, bytes]]:
    """Its words are not the sender's own, so they are quoted."""
    for part in _parts_of(mail):
        yield re.sub(r"(?m)^", "> ", part.strip()) if isinstance(part, str) else part


def _text_of(part: EmailMessage) -> str:
    # A mail that names no character set is nearly always in UTF-8, of which ASCII is a part.
    data, charset = cast(bytes, part.get_payload(decode=True)), part.get_content_charset("utf-8")
    text = data.decode(charset, errors="replace").replace("\r\n", "\n")
    if part.get_content_subtype() == "html":
        return from_html(f"<div>{text}</div>")
    if str(part.get_param("format", "")).lower() == "flowed":  # a trailing space joins two lines
        joint = "" if str(part.get_param("delsp", "")).lower() == "yes" else " "
        return re.sub(r"(?m)^(?!>|-- $)(.*) \n(?!>|$)", rf"\1{joint}", text)
    return text
