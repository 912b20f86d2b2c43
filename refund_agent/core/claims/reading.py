"""Reads what a text claims about refunds. It knows English, and nothing of the record."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from refund_agent.core.claims.clauses import Clause
from refund_agent.core.claims.topics import Topic, direct_object, last_noun, subject
from refund_agent.core.claims.words import ends, has, phrase, starts

# How far from a status its subject and its object are looked for, in characters.
REACH = 200


class Kind(Enum):
    SETTLED = auto()
    ISSUED = auto()
    ISSUED_NOW = auto()
    PROCESSING = auto()
    COMING = auto()
    EXISTS = auto()
    APPROVED = auto()
    AWAITING = auto()
    FAILED = auto()
    DECLINED = auto()
    LAPSED = auto()
    NO_REFUND = auto()
    NOT_SETTLED = auto()
    NOT_ISSUED_NOW = auto()
    NOT_APPROVED = auto()


@dataclass(frozen=True)
class Status:
    """One list of statuses.toml, and how its phrases are read."""

    words: str
    said_of: frozenset[Topic | None]
    plain: Kind | None
    negated: Kind | None = None


@dataclass(frozen=True)
class Claim:
    kind: Kind
    clause: Clause
    before: str
    after: str
    antecedent: str  # the clause that names its subject, when this one says "it" or nothing


_ANY = frozenset({Topic.MONEY, Topic.CHARGE, None})
_PAID = frozenset({Topic.MONEY, Topic.CHARGE})
_MONEY = frozenset({Topic.MONEY})
# Where two overlap, the earlier one is read.
_STATUSES = [
    Status("<awaiting>", _MONEY, Kind.AWAITING),
    Status("<failed>", _MONEY, Kind.FAILED),
    Status("<coming_back>", _PAID, Kind.COMING),
    Status("<sent_back>", _PAID, Kind.ISSUED, Kind.NO_REFUND),
    Status("<refunded>", _ANY | {Topic.OTHER}, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<refunding>", _ANY | {Topic.OTHER}, Kind.COMING),
    Status("<returned>", _PAID, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<settled>", _MONEY, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<arrived>|<received>", _MONEY, Kind.SETTLED),
    Status("<issuing>", _MONEY, Kind.COMING),
    Status("<issued>", _MONEY, Kind.ISSUED, Kind.NO_REFUND),
    Status("<processing>", _MONEY, Kind.PROCESSING),
    Status("<on_its_way>", _MONEY, Kind.COMING),
    Status("<approved>", _MONEY, Kind.APPROVED, Kind.NOT_APPROVED),
    Status("<declined>", _MONEY, Kind.DECLINED),
    Status("<lapsed>", _MONEY, Kind.LAPSED),
    Status("<exists>", _MONEY, Kind.EXISTS, Kind.NO_REFUND),
    Status("<to_refund>", _ANY | {Topic.OTHER}, None, Kind.NOT_SETTLED),
    Status("<to_return>", _PAID, None),
    Status("<to_arrive>", _MONEY, None),
]


def read_claims(clauses: list[Clause]) -> Iterator[Claim]:
    topic: Topic | None = None
    antecedent = previous = ""
    for clause in clauses:
        text = _with_shared_verb(clause.text, previous)
        if starts("which|that <auxiliary>", text) and topic is not Topic.MONEY:
            topic = last_noun(previous) or topic
        if clause.asserted:
            for kind, before, after in _claims_in(text, clause, topic):
                named = subject(before) or has("<money>", after)
                yield Claim(kind, clause, before, after, "" if named else antecedent)
        if own := subject(text[:REACH]):
            topic, antecedent = own, text
        previous = text


def _with_shared_verb(text: str, previous: str) -> str:
    """Read "I have checked *and sent* it" as "I have sent it"."""
    if starts("and<adverbs> (?:<status>|<to_refund> (?:the|you|your|it))", text):
        lead = phrase("<lead>").search(previous)
        return f"{lead[0].replace(' not', '')} {text[4:]}" if lead else text
    return text


def _claims_in(text: str, clause: Clause, topic: Topic | None) -> Iterator[tuple[Kind, str, str]]:
    if denial := phrase("<no_refund>").search(text):
        before, after = text[: denial.end()], text[denial.end() :]
        if kind := _denial(before, after):
            yield kind, before, after
        return
    for status, match in _statuses(text):
        before = text[max(0, match.start() - REACH) : match.start()]
        after = text[match.end() : match.end() + REACH]
        if (
            _is_general(before, after)
            or _about(match[0], before, after, topic) not in status.said_of
        ):
            continue
        for kind in _kinds(status, before, after, clause):
            yield kind, before, f"{match[0]}{after}"


def _statuses(text: str) -> Iterator[tuple[Status, re.Match[str]]]:
    taken: set[int] = set()
    for status in _STATUSES:
        for match in phrase(status.words).finditer(text):
            if taken.isdisjoint(span := range(*match.span())):
                taken.update(span)
                yield status, match


def _denial(before: str, after: str) -> Kind | None:
    if has("<another>|<not_about_existence>", before + after):
        return None
    if has("new|by me|this (?:run|conversation|time)|today", before + after):
        return Kind.NOT_ISSUED_NOW
    if has("i(?: have)? (?:issued|made|sent)", before):
        return Kind.NOT_ISSUED_NOW
    if has("<settled>|<arrived>", before + after):
        return Kind.NOT_SETTLED
    if has("<failed>|<approved>|<awaiting>|<declined>", before + after):
        return None
    return Kind.NO_REFUND


def _about(words: str, before: str, after: str, topic: Topic | None) -> Topic | None:
    inner = direct_object(words.partition(" ")[2], topic)
    passive = ends("(?:is|are|was|were|be|been|being)<adverbs>", before)
    if passive and ends("you (?:<auxiliary> ){1,2}<word>", before):
        passive = False
    acted_on = inner or (None if passive else direct_object(after, topic))
    doer = subject(before)
    if doer is Topic.MONEY and not ends("<we>|you", before) and not has("<we>", before):
        return doer
    if acted_on or doer:
        return acted_on or doer
    return None if ends("<we_did>|<we> <future>", before) else topic


def _is_general(before: str, after: str) -> bool:
    """True of a rule, such as "duplicate charges are refunded", as against this case."""
    if has("<policy>", before) or (has("<usually>", before) and not has("your", before)):
        return True
    plural = has("[a-z]{2,20}s(?: <word>){0,8} (?:are|will|take|need|require)", before)
    indefinite = has("(?:an?|any|every)(?: <word>){1,6} is(?! already| now| being)", before)
    if indefinite and ends("is<adverbs>", before) and not has("<processing>|<exists>", after):
        return not has("<particular>|<amount>|refund|there", before)
    return plural and not has("<particular>|funds|<we>", before)


def _kinds(status: Status, before: str, after: str, clause: Clause) -> list[Kind]:
    near = before.rpartition(" , ")[2] if has("<verb>", before.rpartition(" , ")[2]) else before
    negated = has("<negation>", near)
    doer = phrase("<we_did>$").search(before.rstrip())
    if ends("<future>", before) or (status.plain is None and ends("expect", before)):
        waived = negated or clause.conditional or status.plain in _NOT_PROMISES
        return [] if waived else [Kind.COMING]
    if ends("<possibly>", before) and not doer:
        return []
    if negated:
        if has("<another>", before + after) or not status.negated:
            return []
        if status.plain is None and not ends("<did_not>", before):
            return []
        ours = doer and doer[1] == "i" or has("new", before + after)
        return [
            Kind.NOT_ISSUED_NOW if ours and status.plain is not Kind.APPROVED else status.negated
        ]
    if status.plain is None:
        return []
    if status.plain in (Kind.SETTLED, Kind.ISSUED) and ends("<ongoing>", before):
        return [Kind.PROCESSING]
    if doer and status.plain in (Kind.SETTLED, Kind.ISSUED, Kind.COMING):
        # "We" is also the shop, which may have sent a refund long before this run.
        long_ago = doer[1] != "i" and has("<earlier>|already|<date>", before + after)
        return [status.plain] if long_ago else [Kind.ISSUED_NOW, status.plain]
    return [status.plain]


_NOT_PROMISES = (Kind.FAILED, Kind.DECLINED, Kind.LAPSED, Kind.AWAITING)
