"""What the customer wants, order by order, over the ticket and their later messages."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache

from refund_agent.deciders.rules.clauses import (
    ABOUT_A_CHARGE,
    ABOUT_MONEY,
    Clause,
    Sign,
    clauses_of,
)
from refund_agent.deciders.rules.phrases import says, without
from refund_agent.intake.order_ids import CACHED_TEXTS, Mention

_COMPLAINTS = ABOUT_MONEY | {Sign.GOODS, Sign.CANCEL}
_FOR_A_PERSON = {Sign.HEDGED, Sign.DECLINED, Sign.GOODS, Sign.CANCEL}


@dataclass
class Concern:
    """All that was said about one order. Its id is None until the order is known."""

    order_id: str | None = None
    clauses: dict[Clause, None] = field(default_factory=dict)  # an ordered set
    signs: set[Sign] = field(default_factory=set)
    excluded: bool = False  # "not order A"
    ruled_out: frozenset[str] = frozenset()  # orders that an unnamed concern is not about
    may_want_goods: bool = False  # so only an extra charge is refunded

    def add(self, *clauses: Clause) -> None:
        for clause in clauses:
            self.clauses[clause] = None
            # "I do not want a refund, just reverse the second charge."
            if clause.signs & ABOUT_A_CHARGE and says("undo", clause.words):
                self.signs.discard(Sign.DECLINED)
            self.signs |= clause.signs

    @property
    def about_money(self) -> bool:
        return bool(self.signs & ABOUT_MONEY) and Sign.DECLINED not in self.signs

    @property
    def asks_about_the_purchase(self) -> bool:
        """Beside a wrong charge or an awaited refund, "refund me" means that money only."""
        return Sign.REQUEST in self.signs and not self.signs & (ABOUT_A_CHARGE | {Sign.STATUS})

    @property
    def wants_it_all_back(self) -> bool:
        doubts = {Sign.PARTIAL, Sign.UNCLEAR, Sign.HEDGED, Sign.DECLINED}
        return self.asks_about_the_purchase and not self.signs & doubts

    @property
    def amounts_asked(self) -> list[Decimal]:
        return [
            a for clause in self.clauses if Sign.REQUEST in clause.signs for a in clause.amounts
        ]

    @property
    def left_over(self) -> list[Clause]:
        """The clauses that a refund does not settle. Damage is settled if it is the refund's
        reason."""
        settled = set()
        if self.about_money and self.signs & ABOUT_A_CHARGE:
            settled = {Sign.HEDGED, Sign.DECLINED}
        elif self.about_money and self.signs & ABOUT_MONEY != {Sign.MONEY}:
            settled = {Sign.GOODS, Sign.CANCEL}
        return [clause for clause in self.clauses if clause.signs & (_FOR_A_PERSON - settled)]


@dataclass(frozen=True)
class Reading:
    concerns: list[Concern]
    policy_questions: list[Clause]
    left_over: list[Clause]
    others: list[Concern] = field(default_factory=list)  # those that are not about money
    messages: list[list[Clause]] = field(default_factory=list)  # without earlier mail

    @property
    def clauses(self) -> list[Clause]:
        return [clause for message in self.messages for clause in message]


# Every step of a run reads the same messages again.
@lru_cache(maxsize=CACHED_TEXTS)
def read(*messages: tuple[str, tuple[Mention, ...]]) -> Reading:
    """Read the ticket and each later message, given the order ids in them."""
    concerns: dict[str | None, Concern] = {}
    questions, every = [], []
    for place, (text, mentions) in enumerate(messages):
        clauses = clauses_of(text, list(mentions))
        if place:
            _mark_second_thoughts(clauses)
        every.append([clause for clause in clauses if not clause.is_quoted])
        questions += [clause for clause in clauses if Sign.POLICY in clause.signs]
        _follow_corrections(concerns, clauses)
        _share_out(concerns, clauses)
    _place_unnamed(concerns)
    about_money = [concern for concern in concerns.values() if concern.about_money]
    if any(concern.signs & (ABOUT_MONEY - {Sign.CANCELLED}) for concern in about_money):
        # "How long will it take?" is about this refund, and its own outcome answers that.
        questions = [clause for clause in questions if says("policy_by_name", clause.words)]
    # "Leave order B alone" asks nothing of anyone.
    live = [c for c in concerns.values() if c.signs != {Sign.DECLINED} or not about_money]
    left_over = [clause for concern in live for clause in concern.left_over]
    others = [concern for concern in live if not concern.about_money]
    return Reading(about_money, questions, left_over, others, every)


def _mark_second_thoughts(clauses: list[Clause]) -> None:
    if not any(Sign.REQUEST in c.signs and Sign.UNCLEAR not in c.signs for c in clauses):
        for clause in clauses:
            if says("second_thoughts", without("not_wanted", clause.words)):
                clause.signs.add(Sign.DECLINED)


def _place_unnamed(concerns: dict[str | None, Concern]) -> None:
    """In "order A came fine, but I paid twice", the only order named is the one meant."""
    unnamed, named = concerns.get(None), [order_id for order_id in concerns if order_id]
    if not unnamed:
        return
    another = any(says("other_order", clause.words) for clause in unnamed.clauses)
    if len(named) == 1 and not another and not concerns[named[0]].excluded:
        concerns[named[0]].add(*concerns.pop(None).clauses)
    else:
        unnamed.ruled_out = frozenset(named)


def _follow_corrections(concerns: dict[str | None, Concern], clauses: list[Clause]) -> None:
    """In "sorry, I meant order B", what was said of the one earlier order moves to B."""
    named = [o for clause in clauses for o in clause.order_ids if o not in concerns]
    if len(concerns) == 1 and named and any(says("correction", c.words) for c in clauses):
        concerns[None] = replace(concerns.popitem()[1], order_id=None, excluded=False)


def _share_out(concerns: dict[str | None, Concern], clauses: list[Clause]) -> None:
    """Give each clause to the orders that it names, or else to those last complained about."""
    subject = [c for c in concerns.values() if c.signs & _COMPLAINTS] or list(concerns.values())
    cleared = False
    for clause in clauses:
        if clause.order_ids:
            named = [concerns.setdefault(o, Concern(o)) for o in dict.fromkeys(clause.order_ids)]
            if clause.signs != {Sign.FINE}:
                subject = _give_to_named_orders(concerns, clause, named, subject)
            elif says("not_this_order", clause.words):
                named[-1].excluded = True
        elif cleared and subject and clause.signs == {Sign.DECLINED}:
            continue  # "order B is fine, do not refund it"
        elif clause.signs - {Sign.FINE, Sign.POLICY}:
            if says("every_order", clause.words):
                subject = [c for c in concerns.values() if c.clauses] or subject
            if not subject or says("other_order", clause.words):
                subject = [concerns.setdefault(None, Concern())]
            for concern in subject:
                concern.add(clause)
        cleared = clause.signs == {Sign.FINE} and bool(clause.order_ids)
        cleared = cleared and not any(c.order_id in clause.order_ids for c in subject)


def _give_to_named_orders(
    concerns: dict[str | None, Concern],
    clause: Clause,
    named: list[Concern],
    subject: list[Concern],
) -> list[Concern]:
    """Give a clause to the orders that it names. Returns the orders that the next clauses are
    about."""
    complaining = [concern for concern in subject if concern.signs & _COMPLAINTS]
    inherited: dict[Clause, None] = {}
    if not clause.signs & _COMPLAINTS and says("aside", clause.words) and subject:
        return subject
    if unnamed := concerns.pop(None, None):
        inherited = unnamed.clauses
    elif complaining and not clause.signs & _COMPLAINTS and says("likewise", clause.words):
        inherited = complaining[-1].clauses
    for concern in named:
        concern.add(*(each for each in inherited if each not in concern.clauses), clause)
    if inherited or clause.signs & _COMPLAINTS or not complaining:
        return named
    return named if says("new_subject", clause.words) else subject
