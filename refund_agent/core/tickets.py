"""A customer's words as they enter: decoded, with their history marked, and with no card number.

Every way in builds one of these types, and a workflow builds it again from its input. So reading
what was already read must change nothing.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationInfo, model_validator

from refund_agent import intake
from refund_agent.core.record import Record
from refund_agent.core.text import admitted, storable

MAX_TICKET_CHARACTERS = 20_000
MAX_RAW_CHARACTERS = 500_000  # with its markup
MAX_SUBJECT_CHARACTERS = 1_000
MAX_ROUNDS = 5  # a helpdesk may escape HTML and wrap it in its own, but not again and again
EMPTY = "it is empty; give the customer's words"


def as_written(raw: str) -> str:
    """Empty if a person would see nothing. Raises `ValueError` with the cause and the fix."""
    _check_length(raw, MAX_RAW_CHARACTERS, "with its markup")
    text = _settled(lambda body: storable(intake.decoded(body)), storable(raw))
    _check_length(text, MAX_TICKET_CHARACTERS)
    return "" if _is_blank(text) else _settled(_marked_and_masked, text)


def reads_as(stored: str, text: str) -> bool:
    """Whether a stored ticket is this one. Earlier releases decoded, marked and masked less."""
    try:
        return as_written(stored) == as_written(text)
    except ValueError:
        return admitted(stored) == admitted(text)


def _marked_and_masked(text: str) -> str:
    # Marks and masks can pass the limit. What is cut then is the end, where the history is.
    return admitted(intake.mark_history(storable(intake.decoded(text))))[:MAX_TICKET_CHARACTERS]


def _settled(step: Callable[[str], str], text: str) -> str:
    for _ in range(MAX_ROUNDS):
        text, before = step(text), text
        if text == before:
            return text
    raise ValueError("it is encoded many times over; send its text")


def _check_length(text: str, limit: int, counted: str = "") -> None:
    if len(text) > limit:
        raise ValueError(
            f"it has {len(text):,} characters{counted and ' '}{counted} and the limit is "
            f"{limit:,}; leave out quoted mail and attachments"
        )


def _is_blank(text: str) -> bool:
    return not re.search(r"[^\s\x00-\x1f\u200b-\u200f\ufeff\ufffd]", text)


def _plain_words(text: str) -> str:
    _check_length(text, MAX_TICKET_CHARACTERS)
    if not re.search(r"[^\s\x00-\x1f\u200b-\u200f\ufeff]", text):
        raise ValueError(EMPTY)
    return admitted(text)[:MAX_TICKET_CHARACTERS]


def _customers_words(raw: str, info: ValidationInfo) -> str:
    try:
        if text := as_written(raw):
            return text
        raise ValueError(EMPTY)
    except ValueError:
        if info.mode != "json":
            raise
        return _plain_words(raw)  # a workflow's input: whatever 0.1.0 took has to replay


def _subject(raw: str) -> str:
    def read(subject: str) -> str:
        words = admitted(intake.from_encoded_words(" ".join(subject.split())))
        return words[:MAX_SUBJECT_CHARACTERS]

    if len(raw) > MAX_SUBJECT_CHARACTERS:
        raise ValueError(f"the limit is {MAX_SUBJECT_CHARACTERS:,} characters; put it in the text")
    return "" if _is_blank(raw) else _settled(read, storable(raw))


Words = Annotated[str, AfterValidator(_customers_words)]
Subject = Annotated[str, AfterValidator(_subject)]
Note = Annotated[str, AfterValidator(_plain_words)]  # by staff, who type it as they mean it


class Mail(Record):
    text: Words
    subject: Subject | None = None

    @property
    def ticket(self) -> str:
        """What the run reads."""
        return intake.with_subject(self.subject, self.text)

    @model_validator(mode="before")
    @classmethod
    def _subject_stands_in_for_no_body(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(subject := given.get("subject"), str):
            body = given.get("text")
            if body is None or (isinstance(body, str) and shows_nothing(body)):
                return given | {"text": _subject(subject), "subject": None}
        return given

    @model_validator(mode="after")
    def _fits_with_its_subject(self) -> Self:
        _check_length(self.ticket, MAX_TICKET_CHARACTERS, "with its subject")
        return self


def shows_nothing(raw: str) -> bool:
    try:
        return not as_written(raw)
    except ValueError:
        return False
