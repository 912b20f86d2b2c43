"""Cuts a message into clauses, each with the orders that it names and what it says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

from refund_agent.deciders.rules.order_ids import Mention, find_amounts
from refund_agent.deciders.rules.phrases import plain, says, without

# Stands in for an order id, so that a phrase can point at one and no dot or dash cuts it.
_MARK = re.compile(r"orderref(\d+)")
_SENTENCE_END = re.compile(
    r"(?i)(?<=[!?])|(?<!\bno)(?<!\brs)(?<!\bmr)(?<!\bp)(?<!\bp\.s)\.(?!\d)|\n(?![a-z])"
)
_LINE_WRAP = re.compile(r"(?<=[a-z,])\n(?=[a-z])")
_CLAUSE_END = re.compile(
    r"(?i);|,(?!\d)|\s[-–]\s|—|\b(?:but|however|although|though|whereas|while(?= \w+ orderref)"
    r"|because|plus|(?:and|so)(?= (?:also|please|pls|can|could|i|we|my|the|it|you|now|then|order"
    r"|orderref\d+|change|update|send|cancel|delete|close|add|tell|how|what|when|where|is|do)\b))\b"
)
_TWO_ORDERS = re.compile(
    r"(?i)(orderref\d+)\)?(?: ?,| ?&| ?\+|,? and| as well as) ?(?:for |on |my )?(?:order )?"
    r"(?:no\.? |number )?#?(?=orderref\d+(?!\d)(?P<after>.{0,30}))"
)
_QUOTED_MAIL = re.compile(r"(?m)^>.*$")


class Sign(Enum):
    DUPLICATE = auto()
    ODD_CHARGE = auto()
    CANCELLED = auto()
    STATUS = auto()
    REQUEST = auto()
    PARTIAL = auto()
    HEDGED = auto()  # on a condition, as one of several choices, or while keeping the goods
    DECLINED = auto()
    POLICY = auto()
    GOODS = auto()  # something is wrong with what was bought
    CANCEL = auto()
    OTHER = auto()
    FINE = auto()


@dataclass(frozen=True)
class Clause:
    text: str
    words: str
    order_ids: list[str]
    signs: set[Sign]
    amounts: list[Decimal]


def clauses_of(text: str, mentions: list[Mention]) -> list[Clause]:
    marked = _QUOTED_MAIL.sub("", _LINE_WRAP.sub(" ", _marked(text, mentions)))
    # "Can I get a refund?" asks for one only when the message is about a purchase.
    personal = any(says(kind, _words(marked)) for kind in ("own_purchase", "goods"))
    sentences = _SENTENCE_END.split(marked)
    clauses = [clause for each in sentences for clause in _sentence(each, mentions, personal)]
    if mentions and not any(clause.signs for clause in clauses):
        # Talk of money on a named order is worth a look: only what the records prove is paid.
        for clause in clauses:
            if says("money_talk", clause.words):
                clause.signs.add(Sign.ODD_CHARGE)
    return clauses


def _sentence(sentence: str, mentions: list[Mention], personal: bool) -> list[Clause]:
    whole = _words(sentence)
    if says("footer", whole):
        return []
    hedged = says("condition", without("courtesy", whole))
    clauses = [
        _clause(part, mentions, set(_signs(words, hedged, personal)))
        for part in _CLAUSE_END.split(_TWO_ORDERS.sub(_joined, sentence))
        if (words := _words(part))
    ]
    if says("taken_back", whole):
        return [_clause(sentence, mentions, {Sign.DECLINED})]
    unread = not any(clause.signs for clause in clauses) and says("new_topic", whole)
    if unread and not says("small_talk", whole):
        return [_clause(sentence, mentions, {Sign.OTHER})]
    return clauses


def _clause(marked: str, mentions: list[Mention], signs: set[Sign]) -> Clause:
    words = _words(marked)
    named = [mentions[int(place)].order_id for place in _MARK.findall(marked)]
    written = _MARK.sub(lambda mark: mentions[int(mark[1])].order_id, marked)
    return Clause(written.strip(), words, named, signs, _amounts(marked, words))


def _words(marked: str) -> str:
    return plain(_MARK.sub(" orderref ", marked))


def _marked(text: str, mentions: list[Mention]) -> str:
    pieces, done = [], 0
    for place, mention in enumerate(mentions):
        pieces += [text[done : mention.start].replace("orderref", "order ref"), f"orderref{place}"]
        done = mention.end
    return "".join(pieces) + text[done:].replace("orderref", "order ref")


def _joined(pair: re.Match[str]) -> str:
    """Keep "A and B" in one clause, unless B starts a statement of its own."""
    before = plain(_MARK.sub("", pair.string[max(0, pair.start() - 40) : pair.start()]))
    apart = says("predicate", plain(pair["after"])) and not says("lead_in", before or "order")
    return pair[0] if apart else f"{pair[1]} & "


def _amounts(part: str, words: str) -> list[Decimal]:
    bare = re.findall(r"(?:refund|back|return|reimburse)(?: me| of)? (\d{1,9})(?: |$)", words)
    return find_amounts(part) or [Decimal(amount) for amount in bare]


def _signs(words: str, hedged: bool, personal: bool) -> Iterator[Sign]:
    money = list(_money_signs(words, hedged, personal))
    yield from money
    if says("partial", words):
        yield Sign.PARTIAL
    if says("keeping", words):
        yield Sign.HEDGED
    if Sign.POLICY in money:
        return
    wanted = without("not_wanted", words)
    if says("goods", without("no_complaint", words)) and Sign.STATUS not in money:
        yield Sign.GOODS
    if says("cancel", wanted) and Sign.DUPLICATE not in money:
        yield Sign.CANCEL
    if says("fine", words):
        yield Sign.FINE
    if says("other_problem", wanted) or (not money and _asks_for_something_else(wanted)):
        yield Sign.OTHER


def _money_signs(words: str, hedged: bool, personal: bool) -> Iterator[Sign]:
    if says("declined", words):
        yield Sign.DECLINED
        return
    if says("policy", words) and not says("own_refund", words):
        yield Sign.POLICY
        return
    if says("not_duplicate", words):
        yield Sign.FINE
    elif says("duplicate", without("repeated_effort", words)):
        yield Sign.DUPLICATE
    elif says("odd_charge", words):
        yield Sign.ODD_CHARGE
    if says("cancelled", words):
        yield Sign.CANCELLED
    yield from _refund_signs(words, hedged, personal)


def _refund_signs(words: str, hedged: bool, personal: bool) -> Iterator[Sign]:
    asked = without("not_an_ask", words)
    if says("status", words) and not (hedged and says("polite_request", words)):
        yield Sign.STATUS
    elif says("request", asked):
        yield Sign.HEDGED if hedged else Sign.REQUEST
    elif says("polite_request", asked):
        yield Sign.REQUEST if personal and not hedged else Sign.POLICY
    elif says("refund_question", words):
        yield Sign.POLICY
    elif says("expected_refund", words):
        yield Sign.STATUS


def _asks_for_something_else(words: str) -> bool:
    if says("ask", words) and says("other_topic", words):
        return True
    return says("task", words) and not says("plea", words)
