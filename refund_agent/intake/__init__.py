"""From a mail as a helpdesk delivers it to the text that a person sees. Pure.

Each step leaves text that does not need it alone, and imports its library only when it does.
"""

from refund_agent.intake.encodings import from_encoded_words, from_quoted_printable
from refund_agent.intake.history import is_quoted, mark_history, own_words, with_subject
from refund_agent.intake.markup import from_html

__all__ = [
    "decoded", "from_encoded_words", "is_quoted", "mark_history", "own_words", "with_subject",
]  # fmt: skip

_NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")


def decoded(body: str) -> str:
    """With one layer of each encoding taken off. Raises `ValueError` for unreadable HTML."""
    return from_html(from_quoted_printable(body)).translate(_NO_BREAK_SPACES)
