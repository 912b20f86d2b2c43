"""Finds the clauses of a ticket that the run does not account for. Any such clause means a case.

A clause is accounted for if the rules know each of its words, and the run deals with whatever the
clause asks for or complains of. So a problem in unforeseen words reaches a person by default.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from refund_agent.deciders.rules import goods, policy_questions
from refund_agent.deciders.rules.clauses import ABOUT_A_CHARGE, ABOUT_MONEY, Clause, Sign
from refund_agent.deciders.rules.goods import Plan, Said
from refund_agent.deciders.rules.order_file import OrderFile, order_file
from refund_agent.deciders.rules.phrases import plain, says, without
from refund_agent.deciders.rules.progress import Progress
from refund_agent.deciders.rules.reading import Concern, Reading
from refund_agent.deciders.rules.titles import lines_named
from refund_agent.deciders.rules.vocabulary import (
    asks,
    unknown_words,
    without_signature,
    words_of,
)
from refund_agent.intake.cards import MASK

MAX_UNKNOWN_IN_A_REASON = 3
_PLAIN_MONEY = ABOUT_MONEY - {Sign.MONEY}
_NO_COMPLAINT = {Sign.POLICY, Sign.FINE}
_PROVABLE = ABOUT_A_CHARGE | {Sign.STATUS, Sign.CANCELLED}
_ANSWERED = ABOUT_A_CHARGE | {Sign.STATUS, Sign.REQUEST, Sign.POLICY, Sign.DECLINED}


@dataclass(frozen=True)
class _Matter:
    """What the run does about one order."""

    concern: Concern
    file: OrderFile | None
    plan: Plan | None
    clauses: set[Clause]

    @property
    def is_about_goods(self) -> bool:
        """Whether the ticket may describe the goods, as a request, an awaited refund or a
        cancellation usually does."""
        signs = self.concern.signs
        return bool(self.plan or (signs & _PLAIN_MONEY and not signs & ABOUT_A_CHARGE))

    @property
    def expects_a_denial(self) -> bool:
        """Whether "nothing has come" is what the ticket is about."""
        return self.is_about_goods or Sign.STATUS in self.concern.signs

    @property
    def takes_a_reason(self) -> bool:
        return self.plan.takes_a_reason if self.plan else self.concern.wants_it_all_back

    @cached_property
    def complains_of_a_line(self) -> bool:
        words = " ".join(c.words for c in self.clauses if Sign.GOODS in c.signs or c.runs_on)
        return bool(self.file and lines_named(self.file.books.lines, words))

    def deals_with(self, clause: Clause) -> bool:
        """Whether the run deals with what the clause says of the goods."""
        if not self.plan:
            return self.is_about_goods and (Sign.CANCEL in clause.signs or not asks(clause))
        return bool(self.plan.topics & goods.topics_of(clause))

    def leaves_out_a_line(self, clause: Clause) -> bool:
        if not (self.file and self.plan and self.plan.line_ids is not None):
            return False
        if Sign.FINE in clause.signs or (says("bought", clause.words) and not clause.signs):
            return False
        named = lines_named(self.file.books.lines, clause.words)
        if not named and Sign.GOODS in clause.signs and not says("about_the_goods", clause.words):
            # "The lamp is broken, and the other thing is missing."
            return self.complains_of_a_line
        return any(self.plan.line_ids.isdisjoint(line.line_id for line in fits) for fits in named)


def unaccounted(
    run: Progress, reading: Reading, orders: dict[str, Concern], plans: dict[str, tuple[Said, Plan]]
) -> list[Clause]:
    matters = _matters(run, reading, orders, plans)
    of_goods = words_of("money", "goods") | _title_words(run, matters)
    questions = set(policy_questions.judged_by_their_passage(reading.policy_questions))
    complaints = set(reading.left_over)
    left, has_its_reason = [], False
    for clause in (one for message in reading.messages for one in without_signature(message)):
        own = [matter for matter in matters if clause in matter.clauses]
        is_of_goods = any(matter.is_about_goods for matter in own) or not matters
        known = of_goods if is_of_goods or clause.signs & _NO_COMPLAINT else words_of("money")
        unknown = [] if clause in questions else unknown_words(clause, known)
        if unknown and not has_its_reason and _is_the_reason(clause, unknown, own):
            unknown, has_its_reason = [], True
        is_planned = any(matter.plan and matter.deals_with(clause) for matter in own)
        if (
            (unknown and not _is_a_turn_of_phrase(clause, unknown))
            or (clause in complaints and not is_planned)
            or _wants_more(run, clause, own, has_orders=bool(orders))
        ):
            left.append(clause)
    return left


def cautious(concern: Concern, said: list[Clause], is_accounted_for: bool) -> Concern:
    """The concern, less the refunds that the customer may not want.

    An extra charge is always theirs. Money for a return, a lost parcel or a cancellation is not,
    if they want goods, or if part of the ticket is unread and they do not ask for the money.
    """
    words = " ".join(clause.words for clause in said)
    wanted = " ".join(without("not_wanted", without("harmless", one.words)) for one in said)
    signs = concern.signs
    wants_goods = says("wants_goods", wanted) or bool(signs & {Sign.DECLINED, Sign.HEDGED})
    objects = Sign.CANCELLED in signs and says("denial", words) and not says("money_talk", words)
    asks_for_money = bool(signs & {Sign.REQUEST, Sign.STATUS}) or says("own_money", words)
    return replace(
        concern,
        signs=signs if is_accounted_for else signs | {Sign.UNCLEAR},
        may_want_goods=wants_goods or objects or not (is_accounted_for or asks_for_money),
    )


def _matters(
    run: Progress, reading: Reading, orders: dict[str, Concern], plans: dict[str, tuple[Said, Plan]]
) -> list[_Matter]:
    """What the run does about each order. A clause that names no order and has no sign belongs to
    every order."""
    loose = [one for one in reading.clauses if not (one.order_ids or one.signs - {Sign.FINE})]
    matters = []
    for order_id, concern in orders.items():
        said, plan = plans.get(order_id, (None, None))
        clauses = {*concern.clauses, *loose, *(said.clauses if said else ())}
        matters.append(_Matter(concern, order_file(run, order_id), plan, clauses))
    return matters


def _title_words(run: Progress, matters: list[_Matter]) -> set[str]:
    titles = [title for order in run.case_file.history for title in order.titles]
    titles += [line.title for one in matters if one.file for line in one.file.books.lines]
    return {form for w in plain(" ".join(titles)).split() for form in (w, w.removesuffix("s"))}


def _is_a_turn_of_phrase(clause: Clause, unknown: list[str]) -> bool:
    """Whether one unknown word is only colour, as in "you have dipped into my account twice"."""
    if len(unknown) > 1 or not clause.signs & _PROVABLE or says("joined", clause.words):
        return False
    is_about_goods = not unknown_words(clause, words_of("money", "goods"))
    return not is_about_goods and (Sign.STATUS in clause.signs or not asks(clause))


def _is_the_reason(clause: Clause, unknown: list[str], own: list[_Matter]) -> bool:
    """Whether the clause says what is wrong with the goods. Goods fail in too many ways to list, so
    one short statement may use unknown words."""
    matter = next((matter for matter in own if matter.takes_a_reason), None)
    if not matter or len(unknown) > MAX_UNKNOWN_IN_A_REASON or asks(clause):
        return False
    if clause.signs - {Sign.GOODS, Sign.PARTIAL} or says("joined", clause.words):
        return False
    if Sign.GOODS in matter.concern.signs:
        return Sign.GOODS in clause.signs
    rest = replace(clause, words=without("subject", clause.words))
    is_known = not unknown_words(rest, words_of("money", "goods"))
    tells_a_fault = is_known and unknown_words(rest, words_of("money"))
    return bool(clause.order_ids or tells_a_fault) or says("about_the_goods", clause.words)


def _wants_more(run: Progress, clause: Clause, own: list[_Matter], has_orders: bool) -> bool:
    """Whether a clause of known words still holds something that the run does not deal with."""
    words, signs = clause.words, clause.signs
    if says("for_a_person", words) or any(matter.leaves_out_a_line(clause) for matter in own):
        return True
    if says("shipping_charge", words) and Sign.POLICY not in signs:
        return not any(one.file and _gets_shipping_back(run, one.file) for one in own)
    if MASK in clause.text and says("masked_order", words):
        return True
    if not (signs or clause.order_ids) and says("addition", words):
        return True
    if signs & _ANSWERED or says("plea", words):
        return False
    if says("the_money", words) and any(matter.concern.about_money for matter in own):
        return False
    if goods.topics_of(clause) and Sign.FINE not in signs:
        return not any(matter.deals_with(clause) for matter in own)
    if clause.order_ids and not own:  # an order that the run leaves alone
        return has_orders and not signs and not says("aside", words)
    return _denies_something_else(clause, own) or (asks(clause) and Sign.CANCEL not in signs)


def _denies_something_else(clause: Clause, own: list[_Matter]) -> bool:
    """Beside a wrong charge, "the app never lets me in" is a further problem."""
    if clause.signs or not own or any(matter.expects_a_denial for matter in own):
        return False
    words = clause.words
    return says("denial", words) and not says("grumble", words) and not says("money_talk", words)


def _gets_shipping_back(run: Progress, file: OrderFile) -> bool:
    policy, books = run.terms.policy, file.books
    if not books.owed_for("returned"):
        return 0 < books.on_request <= books.proved_owed
    back = sum(one.quantity for one in books.returns if one.status == "received")
    is_whole = back >= sum(line.quantity for line in file.lines)
    return is_whole and bool(policy and policy.return_refunds_shipping)
