"""Turns a mail, as a helpdesk delivers it, into the text that a person would see. No I/O.

Each step returns the text unchanged if it does not apply, and imports its library only if it does.
"""

from refund_agent.intake.encodings import from_encoded_words, from_quoted_printable
from refund_agent.intake.history import (
    is_automatic,
    is_quoted,
    mark_history,
    own_words,
    quoted_words,
    with_subject,
)
from refund_agent.intake.markup import from_html

__all__ = [
    "decoded", "from_encoded_words", "is_automatic", "is_quoted", "mark_history", "own_words",
    "quoted_words", "with_subject",
]  # fmt: skip

_NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")


def decoded(body: str) -> str:
    """Undo one layer of quoted-printable and one of HTML.

    Raises `ValueError` for unreadable HTML.
    """
    return from_html(from_quoted_printable(body)).translate(_NO_BREAK_SPACES)
