"""Cuts a message into clauses, each with the orders that it names and what it says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from itertools import zip_longest

from refund_agent.deciders.rules.phrases import after, plain, says, without
from refund_agent.intake.order_ids import Mention, find_amounts, find_mentions

# Stands in for an order id, so that a phrase can point at one and no dot or dash cuts it.
_MARK = re.compile(r"orderref(\d+)")
_SENTENCE_END = re.compile(
    r"(?i)((?<=[!?])|(?<!\bno)(?<!\brs)(?<!\bmr)(?<!\bp)(?<!\bp\.s)\.(?!\d)|\n(?-i:(?![a-z])))"
)
_LINE_WRAP = re.compile(r"(?<=[a-z,])\n(?=[a-z])")
_CLAUSE_END = re.compile(
    r"(?i);|,(?!\d)|\s[-–]\s|—|\s\(?\d\)\s|\((?=(?:\w+ ){0,3}orderref\d+ \w)"
    r"|\b(?:but|however|although|though|whereas|while(?= \w+ orderref)|because|plus"
    r"|(?:and|so)(?= (?:also|please|pls|can|could|i|we|my|the|it|you|now|then|order|orderref\d+"
    r"|leave order|change|update|send|cancel|delete|close|add|tell|how|what|when|where|is|do)\b))\b"
)
_TWO_ORDERS = re.compile(
    r"(?i)(orderref\d+)\)?(?: ?,| ?&| ?\+|,? and| as well as) ?(?:for |on |my )?(?:order )?"
    r"(?:no\.? |number )?#?(?=orderref\d+(?!\d)(?P<after>.{0,30}))"
)
_QUOTED_MAIL = re.compile(r"(?m)^>.*$")
_SIGNATURE_MARK = re.compile(r"(?m)^-- ?\r?$")  # it stands for a sign-off
# A mail or web address says nothing. Its dots are swapped for this look-alike, to end no sentence.
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w.-]{1,99}\w|(?:https?://|www\.)\S{1,300}")
_INNER_DOT = "\u2024"


class Sign(Enum):
    """Something that a clause says or asks for."""

    DUPLICATE = auto()
    ODD_CHARGE = auto()
    MONEY = auto()  # about money in some way that no phrase explains
    CANCELLED = auto()
    STATUS = auto()
    REQUEST = auto()
    PARTIAL = auto()
    UNCLEAR = auto()  # a refund is spoken of, and may not be a plain request for all of it
    HEDGED = auto()  # on a condition, as one of several choices, or while keeping the goods
    DECLINED = auto()
    POLICY = auto()
    GOODS = auto()  # something is wrong with what was bought
    CANCEL = auto()
    FINE = auto()


ABOUT_A_CHARGE = {Sign.DUPLICATE, Sign.ODD_CHARGE}
ABOUT_MONEY = ABOUT_A_CHARGE | {Sign.MONEY, Sign.CANCELLED, Sign.STATUS, Sign.REQUEST}


@dataclass(frozen=True, eq=False)
class Clause:
    text: str
    words: str
    order_ids: list[str]
    signs: set[Sign]
    amounts: list[Decimal]
    is_quoted: bool = False  # from earlier mail: it can name the order, and says nothing else
    is_a_line: bool = False  # no full stop ends its sentence
    runs_on: bool = False  # its sentence goes on in the next clause


def clauses_of(text: str, mentions: list[Mention]) -> list[Clause]:
    marked = _marked(text, mentions)
    own = _LINE_WRAP.sub(" ", _QUOTED_MAIL.sub("", marked))
    own = _SIGNATURE_MARK.sub("Regards", own)
    own = _ADDRESS.sub(lambda address: address[0].replace(".", _INNER_DOT), own)
    # "Can I get a refund?" asks for one only when the message is about a purchase.
    personal = any(says(kind, _words(own)) for kind in ("own_purchase", "goods"))
    pieces = _SENTENCE_END.split(own)
    clauses = [
        replace(clause, is_a_line=end != "." or len(sentence.split()) == 1)
        for sentence, end in zip_longest(pieces[::2], pieces[1::2])
        for clause in _sentence(sentence, mentions, personal)
    ]
    if not any(clause.signs & ABOUT_MONEY for clause in clauses):
        _mark_talk_of_money(clauses, has_a_number=bool(mentions or find_mentions(text)))
    _mark_doubts(clauses)
    if not _MARK.search(own):
        quoted = [_clause(line, mentions, set()) for line in _QUOTED_MAIL.findall(marked)]
        clauses += [replace(one, words="", is_quoted=True) for one in quoted if one.order_ids]
    return clauses


def _mark_talk_of_money(clauses: list[Clause], has_a_number: bool) -> None:
    """Mark a message that only hints at money, so that its order is read. That is harmless: without
    a plain request, only what the records prove is paid."""
    understood = {Sign.DECLINED, Sign.POLICY}
    unread = [clause for clause in clauses if not clause.signs & understood]
    words = " ".join(without("not_money", clause.words) for clause in unread)
    if says("not_duplicate", words):
        return
    on_policy = any(Sign.POLICY in clause.signs for clause in clauses)
    about_money = says("money_talk", words) or any(clause.amounts for clause in unread)
    awaited = says("money_back", words) and says("awaited", without("goods", words))
    if about_money and says("repeated", words):
        signs = {Sign.DUPLICATE}
    elif awaited and (about_money or on_policy):
        signs = {Sign.STATUS}
    elif on_policy:
        return
    elif says("refund", words):
        signs = {Sign.REQUEST, Sign.UNCLEAR}
    elif (about_money and has_a_number) or says("own_money", words):
        signs = {Sign.MONEY}
    else:
        return
    next((c for c in unread if says("money_talk", c.words)), unread[0]).signs.update(signs)


def _mark_doubts(clauses: list[Clause]) -> None:
    """A request is paid on the customer's word alone, so the whole message must bear it out."""

    def anywhere(kind: str) -> bool:
        return any(says(kind, clause.words) for clause in clauses)

    requests = [clause for clause in clauses if Sign.REQUEST in clause.signs]
    if not requests:
        return
    chasing = anywhere("chasing") and not anywhere("undelivered")
    doubtful = anywhere("doubt") or (anywhere("earlier_money") and not anywhere("goods"))
    names_a_part = anywhere("part_of_an_order")
    for clause in requests:
        if names_a_part and says("refund_it", clause.words):
            clause.signs.add(Sign.PARTIAL)
        if chasing:
            clause.signs.discard(Sign.REQUEST)
            clause.signs.add(Sign.STATUS)
        elif doubtful or (clause.text.endswith("?") and not says("asking", clause.words)):
            clause.signs.add(Sign.UNCLEAR)


def _sentence(sentence: str, mentions: list[Mention], personal: bool) -> list[Clause]:
    whole = _words(sentence)
    if not whole or says("footer", whole):
        return []
    if says("taken_back", whole):
        return [_clause(sentence, mentions, {Sign.DECLINED})]
    hedged = says("condition", without("courtesy", whole))
    if hedged and not mentions and sentence.endswith("?") and _is_hypothetical(whole):
        return [_clause(sentence, mentions, {Sign.POLICY})]
    parts = _CLAUSE_END.split(_TWO_ORDERS.sub(_joined, sentence))
    read = {
        part: _clause(part, mentions, set(_signs(words, hedged, personal)))
        for part in set(parts)
        if (words := _words(part))
    }
    clauses = [read[part] for part in parts if part in read]
    return [replace(clause, runs_on=True) for clause in clauses[:-1]] + clauses[-1:]


def _is_hypothetical(words: str) -> bool:
    return says("hypothetical", words) and says("refund", words) and not says("status", words)


def _clause(marked: str, mentions: list[Mention], signs: set[Sign]) -> Clause:
    words = _words(marked)
    named = [mentions[int(place)].order_id for place in _MARK.findall(marked)]
    written = _MARK.sub(lambda mark: mentions[int(mark[1])].order_id, marked)
    return Clause(
        written.replace(_INNER_DOT, ".").strip(), words, named, signs, _amounts(marked, words)
    )


def _words(marked: str) -> str:
    return plain(_MARK.sub(" orderref ", _ADDRESS.sub(_ids_only, marked.replace(_INNER_DOT, "."))))


def _ids_only(address: re.Match[str]) -> str:
    return " ".join(mark[0] for mark in _MARK.finditer(address[0]))


def _marked(text: str, mentions: list[Mention]) -> str:
    pieces, done = [], 0
    for place, mention in enumerate(mentions):
        pieces += [text[done : mention.start].replace("orderref", "order ref"), f"orderref{place}"]
        done = mention.end
    return "".join(pieces) + text[done:].replace("orderref", "order ref")


def _joined(pair: re.Match[str]) -> str:
    """Keep "A and B" in one clause, unless B starts a statement of its own."""
    before = plain(_MARK.sub("", pair.string[max(0, pair.start() - 40) : pair.start()]))
    statement = pair["after"].startswith(" ") and says("predicate", plain(pair["after"]))
    apart = statement and not says("lead_in", before or "order")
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
        yield from [Sign.CANCEL, Sign.HEDGED] if hedged else [Sign.CANCEL]
    if says("fine", words):
        yield Sign.FINE


def _money_signs(words: str, hedged: bool, personal: bool) -> Iterator[Sign]:
    if says("declined", words):
        yield Sign.DECLINED
        return
    if says("policy", words) and not says("own_refund", words):
        yield Sign.POLICY
        return
    if says("not_duplicate", words):
        yield Sign.FINE
    elif _is_a_duplicate(without("not_money", words)):
        yield Sign.DUPLICATE
    elif says("odd_charge", words):
        yield Sign.ODD_CHARGE
    if says("cancelled", words):
        yield Sign.CANCELLED
    yield from _refund_signs(words, hedged, personal)


def _is_a_duplicate(words: str) -> bool:
    return (says("repeated", words) and says("charge", words)) or says("duplicate", words)


def _refund_signs(words: str, hedged: bool, personal: bool) -> Iterator[Sign]:
    asked = without("not_an_ask", words)
    if says("status", words) and not (hedged and says("polite_request", words)):
        yield Sign.STATUS
    elif says("request", asked):
        yield from [Sign.HEDGED] if hedged else _request_signs(after("request", asked))
    elif says("polite_request", asked):
        meant = personal and not hedged
        yield from _request_signs(after("polite_request", asked)) if meant else [Sign.POLICY]
    elif says("refund_question", words):
        yield Sign.POLICY
    elif says("expected_refund", words):
        yield Sign.STATUS


def _request_signs(ending: str) -> list[Sign]:
    """A request is for everything only if it ends in listed words. The words that could narrow a
    request are too many to list."""
    return [Sign.REQUEST] if says("plain_ending", ending) else [Sign.REQUEST, Sign.UNCLEAR]
