"""Reads what a text claims about refunds. It knows English, and nothing of the record."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.generalities import is_impersonal, is_rule, opens_a_rule
from refund_agent.replies.claims.topics import Topic, last_noun, said_of, subject
from refund_agent.replies.claims.unlisted import split_unlisted
from refund_agent.replies.claims.words import ends, has, phrase, starts

# How far from a status its subject and its object are looked for, in characters.
REACH = 200


class Kind(Enum):
    SETTLED = auto()
    ISSUED = auto()
    ISSUED_NOW = auto()
    PROCESSING = auto()
    COMING = auto()
    OPEN = auto()
    EXISTS = auto()
    APPROVED = auto()
    AWAITING = auto()
    FAILED = auto()
    DECLINED = auto()
    LAPSED = auto()
    NO_REFUND = auto()
    NOT_SETTLED = auto()
    NOT_ISSUED_NOW = auto()
    NOT_PROCESSING = auto()
    NOT_APPROVED = auto()


@dataclass(frozen=True)
class Status:
    """One list of statuses.toml, and how its phrases are read."""

    words: str
    topics: set[Topic | None]  # it is a claim only when said of one of these
    plain: Kind | None  # None for a bare verb, which needs a "will" or a "did not"
    negated: Kind | None = None


@dataclass(frozen=True)
class Claim:
    kind: Kind
    clause: Clause
    before: str
    after: str  # starts with the status itself
    antecedent: str  # the clause that names its subject, when this one says "it" or nothing
    listed: bool  # False when the kind is assumed, since the wording is unknown

    @property
    def text(self) -> str:
        return self.before + self.after


_REFUND: set[Topic | None] = {Topic.REFUND}
_MONEY = _REFUND | {Topic.MONEY}
_PAID = _MONEY | {Topic.CHARGE}
_ASKED = _REFUND | {Topic.REQUEST}
_ANY = {None, *Topic}
# Where two overlap, the earlier one is read.
_STATUSES = [
    Status("<made_whole>", _ANY, Kind.SETTLED),
    Status("<got_approval>", _ANY, Kind.APPROVED, Kind.NOT_APPROVED),
    Status("<awaiting>", _ASKED | _MONEY, Kind.AWAITING),
    Status("<needs_approval>", _ASKED, Kind.NOT_APPROVED),
    Status("<failed>", _REFUND, Kind.FAILED),
    Status("<coming_back>", _PAID, Kind.COMING),
    Status("<sent_back>", _PAID, Kind.ISSUED, Kind.NO_REFUND),
    Status("<refunded>", _ANY, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<refunding>", _ANY, Kind.COMING),
    Status("<returned>", _PAID, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<settled>", _MONEY, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("<arrived>|<received>", _MONEY, Kind.SETTLED),
    Status("(?<!you )paid(?! nothing| no )", _REFUND, Kind.SETTLED, Kind.NOT_SETTLED),
    Status("getting|receiving", _REFUND, Kind.COMING),
    Status("<issuing>", _MONEY, Kind.COMING),
    Status("<sent>", _MONEY, Kind.ISSUED, Kind.NO_REFUND),
    Status("<open>", _REFUND, Kind.OPEN),
    Status("<created>", _REFUND, Kind.ISSUED, Kind.NO_REFUND),
    Status("<never_happened>", _REFUND, Kind.ISSUED, Kind.NO_REFUND),
    Status("<to_finish>", _MONEY, None, Kind.NOT_SETTLED),
    Status("<processing>", _MONEY, Kind.PROCESSING, Kind.NOT_PROCESSING),
    Status("<on_its_way>", _MONEY, Kind.COMING),
    Status("<approved>", _ASKED, Kind.APPROVED, Kind.NOT_APPROVED),
    Status("<declined>", _ASKED, Kind.DECLINED),
    Status("<lapsed>", _ASKED, Kind.LAPSED),
    Status("<exists>", _REFUND, Kind.EXISTS, Kind.NO_REFUND),
    Status("<to_refund>", _ANY, None, Kind.NOT_ISSUED_NOW),
    Status("<to_return>", _PAID, None),
    Status("<to_send>", _MONEY, None, Kind.NOT_ISSUED_NOW),
    Status("<to_arrive>", _MONEY, None),
]
_UNFINISHED = {Kind.PROCESSING, Kind.OPEN, Kind.AWAITING, Kind.NO_REFUND, Kind.NOT_SETTLED}
_SETBACKS = {Kind.FAILED, Kind.DECLINED, Kind.NOT_APPROVED, Kind.NOT_ISSUED_NOW}
_NO_PROMISE = {Kind.FAILED, Kind.DECLINED, Kind.LAPSED, Kind.AWAITING}


def read_claims(clauses: list[Clause], *, only_rules: bool) -> Iterator[Claim]:
    """`only_rules` is for a run that has read the policy and no order."""
    among_rules = only_rules
    topic: Topic | None = None
    antecedent = previous = ""
    for clause in clauses:
        among_rules = among_rules or opens_a_rule(clause)
        text = _with_shared_verb(clause.text, previous)
        if starts("which|that <auxiliary>", text) and topic is not Topic.REFUND:
            topic, antecedent = last_noun(previous) or topic, previous
        listed = list(_claims_in(text, clause, topic)) if clause.asserted else []
        if clause.asserted:
            for kind, before, after in listed or _assumed(text, clause, topic):
                if is_rule(before, after, among_rules) or (only_rules and is_impersonal(text)):
                    continue
                named = subject(before) or has("<refund>|<money>", after)
                yield Claim(kind, clause, before, after, "" if named else antecedent, bool(listed))
        if own := subject(text[:REACH]):
            topic, antecedent = Topic.OTHER if starts("<the_hold>", text) else own, text[:REACH]
        if listed and topic is Topic.CHARGE:
            topic = Topic.MONEY  # a charge that was sent back is now money in transit
        previous = text[:REACH]


def read_together(claims: list[Claim]) -> list[Claim]:
    """A text that says plainly that the refund is unfinished is not assumed to say the opposite."""
    plain = [c for c in claims if c.listed and not has("<formerly>", c.before)]
    unfinished = any(c.kind in _UNFINISHED for c in plain)
    # A setback may be overcome in its own sentence: "it failed at first, and then took".
    setbacks = {c.clause.sentence for c in claims if c.listed and c.kind in _SETBACKS}

    def stands(claim: Claim) -> bool:
        if claim.listed or claim.kind is not Kind.SETTLED or has("<plainly_over>", claim.text):
            return True
        return not (unfinished or setbacks - {claim.clause.sentence})

    return list(filter(stands, claims))


def count_statuses(text: str) -> int:
    return sum(1 for _ in _statuses(text))


def _with_shared_verb(text: str, previous: str) -> str:
    """Read "I have checked *and sent* it" as "I have sent it", and "so is X" in full."""
    if (echo := phrase("<echo>").match(text)) and (verb := phrase("<verb>").search(previous)):
        return f"{echo[1] or echo[2]} {previous[verb.start() :]}"
    if starts("and<adverbs> (?:<status>|<to_refund> (?:the|you|your|it))", text):
        lead = phrase("<lead>").search(previous)
        return f"{lead[0].replace(' not', '')} {text[4:]}" if lead else text
    return text


def _claims_in(text: str, clause: Clause, topic: Topic | None) -> Iterator[tuple[Kind, str, str]]:
    if denial := phrase("<no_refund>").search(text):
        if kind := _denial(text):
            yield kind, text[: denial.start()], text[denial.start() :]
        return
    for status, match in _statuses(text):
        before = text[max(0, match.start() - REACH) : match.start()]
        after = text[match.end() : match.end() + REACH]
        if said_of(match[0], before, after, topic) in status.topics:
            for kind in _kinds(status, before, match[0] + after, clause):
                yield kind, before, match[0] + after


def _assumed(text: str, clause: Clause, topic: Topic | None) -> list[tuple[Kind, str, str]]:
    """The strongest claim that a clause with no listed status could be making."""
    if clause.conditional and (has("<promise>", text) or not has("<past>", text)):
        return []
    if has("<not_yet>", clause.sentence.partition(clause.text)[2][:REACH]):
        return []  # the sentence goes on to say plainly where things stand
    if not (parts := split_unlisted(text[: 2 * REACH], topic)):
        return []
    before, after = parts
    if has("<place>", text) and not has("<over>|<with_the_customer>|<only_issued>", text):
        return [(Kind.EXISTS, before, after)]
    if has("<promise>", text) and not has("already(?! being)", text):
        return [(Kind.COMING, before, after)]
    made_one = ends("<we_did>", before) and has("an?<modifiers> refund|a new one", after)
    issued = made_one or has("<only_issued>", text)
    return [(Kind.ISSUED if issued else Kind.SETTLED, before, after)]


def _statuses(text: str) -> Iterator[tuple[Status, re.Match[str]]]:
    taken: set[int] = set()
    for status in _STATUSES:
        for match in phrase(status.words).finditer(text):
            if taken.isdisjoint(span := range(*match.span())):
                taken.update(span)
                yield status, match


def _denial(text: str) -> Kind | None:
    """What a clause with "no refund" in it denies."""
    if has(
        "<another>|refund requests|<not_about_existence>|<failed>|<approved>|<awaiting>|<declined>",
        text,
    ):
        return None
    if has("<in_this_run>|i<adverbs>(?: have| did)?<adverbs> (?:<sent>|<created>)", text):
        return Kind.NOT_ISSUED_NOW
    return Kind.NOT_SETTLED if has("<settled>|<arrived>", text) else Kind.NO_REFUND


def _kinds(status: Status, before: str, after: str, clause: Clause) -> list[Kind]:
    last_piece = before.rpartition(" , ")[2]
    negated = has("<negation>", last_piece if has("<verb>", last_piece) else before)
    doer = phrase("<we_did>$").search(before.rstrip())
    who = doer[1] if doer else None
    if ends("should be", before) and starts("<deserved>", after) and not has("<soon>", after):
        return []
    if ends("<future>", before) or has("<assurance>", before):
        waived = negated or clause.conditional or status.plain in _NO_PROMISE
        to_do = not status.plain and ends("<we_will>", before)  # so it is not yet done
        return [] if waived else [Kind.COMING, Kind.OPEN] if to_do else [Kind.COMING]
    if ends("<managed>", before) and not negated:
        return _affirmed(status.plain or Kind.ISSUED, before, after, who)
    if ends("<possibly>", before) and not ends("<did_not>|<surely_by_now>", before):
        return []
    if negated:
        return _negated(status, before, after, who)
    return _affirmed(status.plain, before, after, who) if status.plain else []


def _negated(status: Status, before: str, after: str, who: str | None) -> list[Kind]:
    if not status.negated or has("<another>", phrase("<the_duplicate>").sub("", before) + after):
        return []
    if not status.plain:
        if ends("yet to", before):
            return [Kind.NOT_SETTLED]
        return [status.negated] if ends("<did_not>", before) else []
    ours = who == "i" or has("<in_this_run>", before + after) or ends("<could_not>", before)
    if status.negated == Kind.NOT_SETTLED and has("(?:the|your|this) new", before):
        return [Kind.NOT_SETTLED]  # "the new refund" exists, so its sending is not denied
    about_sending = status.negated in (Kind.NO_REFUND, Kind.NOT_SETTLED)
    return [Kind.NOT_ISSUED_NOW if ours and about_sending else status.negated]


def _affirmed(kind: Kind, before: str, after: str, who: str | None) -> list[Kind]:
    received = kind is Kind.SETTLED and starts("<received>", after)
    if received and (who or has("provider|gateway|<approver>", before)):
        return []  # it is not the customer who has it
    if starts("<gerund>", after) and not ends("<under_way>", before):
        return []  # a noun, as in "I proposed refunding it"
    if kind not in (Kind.SETTLED, Kind.ISSUED, Kind.COMING):
        return [kind]
    if ends("<ongoing>", before):
        return [Kind.PROCESSING]
    # "We" is also the shop, which may have sent a refund long before this run.
    past = ends("we", before) or has("<earlier>|already|<date>", before + after)
    the_shop = (
        kind is Kind.COMING
        or past
        or (kind is Kind.SETTLED and not has("just|now|today", before + after))
    )
    return [Kind.ISSUED_NOW, kind] if who == "i" or (who and not the_shop) else [kind]
