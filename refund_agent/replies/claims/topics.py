"""What a status is said of. "Completed" is a claim about a refund only if a refund completed."""

import re
from enum import Enum

from refund_agent.replies.claims.words import ends, has, phrase, starts

# How many nouns back a subject is looked for.
_MOST_NOUNS = 6


class Topic(Enum):
    """Each value names the list of its nouns."""

    REQUEST = "<request>"
    REFUND = "<refund>"
    MONEY = "<money>"
    CHARGE = "<charge>"
    OTHER = "<other>"


def said_of(status: str, before: str, after: str, topic: Topic | None) -> Topic | None:
    """`topic` is what the text was last about, which a pronoun or a missing subject stands for."""
    doer = subject(before)
    if doer in (Topic.REFUND, Topic.MONEY) and not has("<we>", before):
        return doer
    passive = ends("<passive>", before) and not has("<word>ing", status)
    # In "sent the money back" the object is inside the status.
    acted_on = _object(status.partition(" ")[2], topic)
    if not acted_on and (not passive or ends("you(?: <auxiliary>){1,2}<adverbs>", before)):
        acted_on = _object(after, topic)
    if acted_on or doer:
        return acted_on or doer
    # "They will arrive" may be said of funds; "they will make a decision" is said of people.
    by_people = ends("they <future>", before) and not (passive or starts("<to_arrive>", status))
    named = starts("<own_subject>", before.rpartition(" , ")[2])
    return None if by_people or named or ends("<we_did>|<we> <future>", before) else topic


def subject(before: str) -> Topic | None:
    """The last noun that no preposition governs: "the *refund* for the order on your card"."""
    nouns = list(phrase("<noun>").finditer(before))
    for noun in reversed(nouns[-_MOST_NOUNS:]):
        lead = before[: noun.start()]
        label = noun is not nouns[0] and _is_label(noun[0], lead)
        aside = label or ends("<preposition><modifiers>", lead)
        if not aside or ends("<quantity> of<modifiers>", lead):
            return _topic(noun)
    return None


def last_noun(text: str) -> Topic | None:
    nouns = [noun for noun in phrase("<noun>").finditer(text) if not starts("<amount>", noun[0])]
    return _topic(nouns[-1]) if nouns else None


def _object(after: str, topic: Topic | None) -> Topic | None:
    if noun := phrase("(?:you )?<determiner>{0,4}?(<noun>)(?! <noun>)").match(after.lstrip()):
        return _topic(noun, 1)
    return (topic or Topic.CHARGE) if starts("<pronoun>", after) else None


def _is_label(noun: str, lead: str) -> bool:
    """An amount straight after a noun only describes it: "payment ID1 (AMOUNT2)"."""
    return starts("<amount>", noun) and ends("(?:<noun>|<id>)(?: ,)?", lead)


def _topic(noun: re.Match[str], group: int = 0) -> Topic:
    """Matched in place, since the words around a noun can decide what it is."""
    return next(t for t in Topic if phrase(t.value).match(noun.string, noun.start(group)))
