"""Which tickets need no reply: a bare thanks, and machines' mail."""

import re

from refund_agent.core.transcript import Transcript
from refund_agent.deciders.rules.phrases import plain, says, without
from refund_agent.intake import is_automatic, own_words

MAX_THANKS_CHARACTERS = 200
_NO_NAME = ("money_talk", "goods", "cancel", "person", "ask", "plea", "awaited", "wants_goods")
_NAME_ON_THE_LAST_LINE = re.compile(r"\n[A-Z][a-z]+(?: [A-Z][a-z]*\.?)?\s*$")


def needs_no_reply(transcript: Transcript) -> bool:
    return all(is_automatic(text) or _is_a_bare_thanks(text) for text in transcript.texts)


def _is_a_bare_thanks(text: str) -> bool:
    """Every word has to be a listed one, so that a request in other words is never missed."""
    own = own_words(text).strip()
    if "?" in own or len(own) > MAX_THANKS_CHARACTERS:
        return False
    if (name := _NAME_ON_THE_LAST_LINE.search(own)) and not says("sentence_word", plain(name[0])):
        is_a_name = not any(says(kind, plain(name[0])) for kind in _NO_NAME)
        own = own[: name.start()] if is_a_name else own
    words = plain(own)
    return says("thanks", words) and not without("beside_thanks", without("thanks", words))
