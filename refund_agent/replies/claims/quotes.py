"""Words quoted from a passage state a rule, and claim nothing about this case."""

import re

from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.words import has

# A few words, such as "refunded in full", occur in a passage by chance.
FEWEST_WORDS = 5
_QUOTATION = re.compile(r'(?<!\w)"(?=\w)[^"]+"')
_SENTENCE = re.compile(r'[^.!?:\n"]+')


def without_quotes(marked: Marked, passages: list[str]) -> str:
    known = [_words(passage) for passage in passages]

    def cut(match: re.Match[str]) -> str:
        words = _words(marked.quote(match[0]))
        quoted = len(words.split()) >= FEWEST_WORDS and any(words in text for text in known)
        return "." if quoted else match[0]

    def cut_if_impersonal(match: re.Match[str]) -> str:
        """With no quotation marks, "your refund was sent" is said of this customer's."""
        return match[0] if has("your (?:<refund>|<money>)|i|we have", match[0]) else cut(match)

    return _SENTENCE.sub(cut_if_impersonal, _QUOTATION.sub(cut, marked.text))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))
