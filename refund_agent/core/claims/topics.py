"""What a status is said of. "Completed" is a claim about a refund only if a refund completed."""

from enum import Enum, auto

from refund_agent.core.claims.words import ends, phrase, starts


class Topic(Enum):
    MONEY = auto()
    CHARGE = auto()
    OTHER = auto()


def subject(before: str) -> Topic | None:
    """The last noun that no preposition governs: "the *refund* for the order on your card"."""
    found = None
    for noun in phrase("<noun>").finditer(before):
        lead = before[: noun.start()]
        aside = ends("<preposition><modifiers>", lead) or (found and _is_bare(noun[0], lead))
        if not aside or ends("(?:status|state) of<modifiers>", lead):
            found = _topic(noun[0])
    return found


def last_noun(text: str) -> Topic | None:
    nouns = [noun for noun in phrase("<noun>").findall(text) if not starts("<amount>", noun)]
    return _topic(nouns[-1]) if nouns else None


def direct_object(after: str, topic: Topic | None) -> Topic | None:
    """The noun that a verb acts on. A pronoun stands for `topic`."""
    if noun := phrase("(?:you )?<determiner>{0,4}?(<noun>)(?! <noun>)").match(after.lstrip()):
        return _topic(noun[1])
    return topic if starts("<pronoun>", after) else None


def _is_bare(noun: str, lead: str) -> bool:
    """An amount straight after a noun only describes it: "payment ID1 (AMOUNT2)"."""
    return starts("<amount>", noun) and ends("(?:<noun>|<id>)(?: ,)?", lead)


def _topic(noun: str) -> Topic:
    if starts("<money>", noun):
        return Topic.MONEY
    return Topic.CHARGE if starts("<charge>", noun) else Topic.OTHER
