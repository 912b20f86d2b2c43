"""A customer's text as it enters: decoded, with quoted mail marked and card numbers masked.

Every entry point builds one of these types, and the workflow validates its input again. So cleaning
a text must be idempotent.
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
MAX_ROUNDS = 5  # a helpdesk may escape HTML and wrap it in more HTML, but only a few times
EMPTY = "it is empty; give the customer's words"


def cleaned_text(raw: str) -> str:
    """The cleaned text, or "" if a person would see nothing in it.

    Raises `ValueError` with the cause and the fix.
    """
    _check_length(raw, MAX_RAW_CHARACTERS, "with its markup")
    text = _repeat_until_stable(lambda body: storable(intake.decoded(body)), storable(raw))
    _check_length(text, MAX_TICKET_CHARACTERS)
    return "" if _is_blank(text) else _repeat_until_stable(_marked_and_masked, text)


def is_same_ticket(stored: str, text: str) -> bool:
    """Whether a stored ticket is the same as `text`.

    Both are cleaned again, since earlier releases decoded, marked and masked less.
    """
    try:
        return cleaned_text(stored) == cleaned_text(text)
    except ValueError:
        return admitted(stored) == admitted(text)


def _marked_and_masked(text: str) -> str:
    # Marking and masking can push a text over the limit. Then we cut its end, where quoted mail is.
    return admitted(intake.mark_history(storable(intake.decoded(text))))[:MAX_TICKET_CHARACTERS]


def _repeat_until_stable(step: Callable[[str], str], text: str) -> str:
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
        if text := cleaned_text(raw):
            return text
        raise ValueError(EMPTY)
    except ValueError:
        if info.mode != "json":
            raise
        return _plain_words(raw)  # a workflow's input; whatever 0.1.0 accepted must replay


def cleaned_subject(raw: str) -> str:
    def read(subject: str) -> str:
        words = admitted(intake.from_encoded_words(" ".join(subject.split())))
        return words[:MAX_SUBJECT_CHARACTERS]

    if len(raw) > MAX_SUBJECT_CHARACTERS:
        raise ValueError(f"the limit is {MAX_SUBJECT_CHARACTERS:,} characters; put it in the text")
    return "" if _is_blank(raw) else _repeat_until_stable(read, storable(raw))


Words = Annotated[str, AfterValidator(_customers_words)]
Subject = Annotated[str, AfterValidator(cleaned_subject)]
Note = Annotated[str, AfterValidator(_plain_words)]  # typed by staff, so it is not decoded


class Mail(Record):
    text: Words
    subject: Subject | None = None

    @property
    def ticket(self) -> str:
        """The text that the run reads: the subject and the body together."""
        return intake.with_subject(self.subject, self.text)

    @model_validator(mode="before")
    @classmethod
    def _subject_stands_in_for_no_body(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(subject := given.get("subject"), str):
            body = given.get("text")
            if body is None or (isinstance(body, str) and has_no_visible_text(body)):
                return given | {"text": cleaned_subject(subject), "subject": None}
        return given

    @model_validator(mode="after")
    def _fits_with_its_subject(self) -> Self:
        _check_length(self.ticket, MAX_TICKET_CHARACTERS, "with its subject")
        return self


def has_no_visible_text(raw: str) -> bool:
    try:
        return not cleaned_text(raw)
    except ValueError:
        return False
