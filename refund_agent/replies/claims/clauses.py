"""Cuts marked text into clauses, and notes which of them assert nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from refund_agent.replies.claims.words import expand, has, phrase, starts

_SENTENCE = re.compile(r"[^.!?\n]+[.!?]?")
_STRONG_BREAK = re.compile(expand(r";|—| -+ |, (?=and )|\b(?=<contrast>\b)"))
_WEAK_BREAK = re.compile(expand(r"[,():]|\b(?=<joiner>\b)"))


@dataclass(frozen=True)
class Clause:
    text: str
    sentence: str
    asserted: bool  # not a question, a condition, a doubt or someone else's words
    conditional: bool  # it hangs on a condition in another clause


def clauses(text: str) -> Iterator[Clause]:
    for sentence in _SENTENCE.findall(text):
        for part in _STRONG_BREAK.split(sentence):
            conditional = has("<condition>", phrase("<courtesy>").sub("", part))
            hedged = False
            for piece in _pieces(part):
                hedged = hedged or (part.endswith("?") and starts("(?:and )?<asking>", piece))
                hedge = phrase("<doubt>|<hearsay>").search(piece)
                hedged_from = 0 if hedged else hedge.start() if hedge else len(piece)
                own = piece[:hedged_from]
                if own:
                    yield Clause(own, sentence, not starts("<condition>", own), conditional)
                if rest := piece[hedged_from:]:
                    yield Clause(rest, sentence, False, conditional)
                hedged = hedged or bool(hedge)


def _pieces(part: str) -> list[str]:
    """Words with no verb join a neighbour: "the refund, of AMOUNT1, is done" is one clause."""
    pieces: list[str] = []
    waiting: list[str] = []
    for fragment in filter(None, (f.strip(" .!?\"'-") for f in _WEAK_BREAK.split(part))):
        condition = starts("<condition>", fragment)
        if condition and waiting:
            pieces.append(" , ".join(waiting))
            waiting = []
        waiting.append(fragment)
        if condition or (has("<verb>|<status>", fragment) and not starts("<either>", fragment)):
            pieces.append(" , ".join(waiting))
            waiting = []
    if waiting:
        pieces.append(" , ".join([pieces.pop(), *waiting] if pieces else waiting))
    return pieces
