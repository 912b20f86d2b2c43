"""Which words of a clause the rules do not know. Names and signatures need not be known."""

import re
from functools import cache
from itertools import dropwhile, pairwise, takewhile

from refund_agent.deciders.rules.clauses import Clause
from refund_agent.deciders.rules.phrases import plain, says, table, without

MAX_SIGNATURE_CLAUSES = 16
_ENDINGS = ("s", "es", "d", "ed", "ing", "ly")
_WRITTEN_WORD = re.compile(r"[^\W\d_][^\W_]*")


@cache
def words_of(*subjects: str) -> frozenset[str]:
    """The everyday words, and those of each subject in `wording/vocabulary.toml`."""
    lists = table("vocabulary")
    return frozenset(word for name in ("everyday", *subjects) for word in lists[name].split())


def unknown_words(clause: Clause, known: frozenset[str]) -> list[str]:
    words = without("harmless", clause.words).split()
    unknown = [word for word in words if not _is_known(word, known)]
    names = _names_in(clause.text) if unknown else set()
    return [word for word in unknown if word not in names]


def asks(clause: Clause) -> bool:
    """Whether a clause wants something other than help with the matter in hand."""
    words = without("no_ask", clause.words)
    is_a_question = clause.text.endswith("?") and words == clause.words
    return (is_a_question or says("ask", words)) and not says("plea", clause.words)


def without_signature(message: list[Clause]) -> list[Clause]:
    """A signature is names, titles and addresses: after a sign-off, or on the last lines."""
    ending = message[1:][-MAX_SIGNATURE_CLAUSES:]
    unknown = [clause for clause in ending if unknown_words(clause, words_of())]
    last_lines = list(takewhile(_could_end_a_mail, reversed(ending)))
    signed_off = list(dropwhile(lambda clause: not says("sign_off", clause.words), ending))[1:]
    signature = [
        clause
        for clause in unknown
        if clause in last_lines
        or (clause in signed_off and _is_names(clause))
        or ([clause] == signed_off and len(clause.words.split()) == 1)  # "thanks, sam"
    ]
    if signature and says("person", signature[0].words):
        return message  # "Manager" is a title under a name, and a demand without one
    return [clause for clause in message if clause.signs or clause not in signature]


def _could_end_a_mail(clause: Clause) -> bool:
    if not (clause.signs or unknown_words(clause, words_of())):
        return True
    is_shouted = clause.text.endswith("!") or (clause.text.isupper() and " " in clause.text)
    return clause.is_a_line and not is_shouted and _is_names(clause)


def _is_names(clause: Clause) -> bool:
    if clause.signs or clause.order_ids or asks(clause) or says("sentence_word", clause.words):
        return False
    capitalised = {plain(word) for word in _WRITTEN_WORD.findall(clause.text) if word[0].isupper()}
    return capitalised.issuperset(unknown_words(clause, words_of()))


def _is_known(word: str, known: frozenset[str]) -> bool:
    if word in known or any(map(str.isdigit, word)):
        return True
    stems = [word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending)]
    return any(len(stem) > 2 and (stem in known or f"{stem}e" in known) for stem in stems)


def _names_in(text: str) -> set[str]:
    """A capital inside a sentence, after a word that leads to a name: "my HDFC card"."""
    written = _WRITTEN_WORD.findall(text)
    if not any(word.islower() for word in written):
        return set()
    names, is_in_a_name = set(), False
    for before, word in pairwise(written):
        leads = is_in_a_name or says("before_a_name", before.lower())
        is_in_a_name = leads and word[0].isupper() and not says("person", word.lower())
        names |= {plain(word)} if is_in_a_name else set()
    return names
