"""Tickets about items, parcels and returns. What is not plain is left to a person."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import takewhile
from typing import Literal, get_args

from refund_agent.core.record import Json
from refund_agent.core.results import LineRow
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import ABOUT_A_CHARGE, Clause, Sign
from refund_agent.deciders.rules.order_file import ROUNDING, OrderFile
from refund_agent.deciders.rules.outcomes import Outcome
from refund_agent.deciders.rules.phrases import after, plain, says, without
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.deciders.rules.reading import Concern
from refund_agent.deciders.rules.titles import lines_named, only_lists, quantity_meant, shared_words
from refund_agent.intake import own_words
from refund_agent.replies.goods_facts import PARCELS, RETURN_TERMS, RETURNS
from refund_agent.replies.rendering import ENGLISH
from refund_agent.replies.voice import how_to_return

# A ticket is about the first of these that it mentions. Each but `damaged` is a kind of phrase.
Topic = Literal[
    "sent_back", "not_arrived", "wrong_item", "not_in_the_box", "damaged", "to_stop", "to_return",
    "where_is_it",
]  # fmt: skip
_TOPICS: tuple[Topic, ...] = get_args(Topic)
_COMPLAINTS: tuple[Topic, ...] = ("wrong_item", "not_in_the_box", "damaged")
_LEFT = ("shipped", "delivered")
_REASONS = {"not_arrived": "not_received", "not_in_the_box": "missing"}


@dataclass
class Plan:
    """What the run does about one order's goods."""

    outcome: Outcome = field(default_factory=Outcome)
    calls: list[Proposal] = field(default_factory=list)  # a question, or a refund
    # What the plan deals with. A clause about another topic or line is left over.
    topics: frozenset[Topic] = frozenset(_TOPICS)
    line_ids: set[str] | None = None  # None for every line
    takes_a_reason: bool = False  # it refunds or takes back the goods, whatever is wrong with them


@dataclass(frozen=True)
class Said:
    """All that was written about one order."""

    concern: Concern
    clauses: list[Clause]

    @property
    def words(self) -> str:
        return " ".join(clause.words for clause in self.clauses)

    @property
    def wants_money(self) -> bool:
        return Sign.REQUEST in self.concern.signs and Sign.HEDGED not in self.concern.signs

    @property
    def topic(self) -> Topic | None:
        return next((topic for topic in _TOPICS if self.about(topic)), None)

    def about(self, topic: Topic) -> list[Clause]:
        return [clause for clause in self.clauses if _is_about(topic, clause)]


def order_meant(run: Progress, said: Said) -> list[str] | None:
    """The order that has a title which the ticket names, or else the only order on its way. None if
    no order has a record of its goods."""
    orders = [o for o in run.case_file.history if o.order_id not in said.concern.ruled_out]
    if not any(order.titles or order.status == "shipped" for order in orders):
        return None
    named = [o for o in orders if any(shared_words(title, said.words) for title in o.titles)]
    if said.topic == "to_return" and not (named or said.concern.signs - {Sign.POLICY}):
        return None  # a question about the policy
    named = named or [o for o in orders if o.order_id in run.transcript.earlier_order_ids]
    if said.topic in ("where_is_it", "to_stop") and not named:
        named = [order for order in orders if order.status in ("paid", "shipped")]
    return [order.order_id for order in named or orders if len(named or orders) == 1]


def plan_for(run: Progress, file: OrderFile, said: Said) -> Plan | None:
    """A plan for the order's goods, or None if its payments are all that there is to go by."""
    books, topic, signs = file.books, said.topic, said.concern.signs
    has_parcels = books.shipments or file.order.status in _LEFT
    if file.order.status == "cancelled":
        stopped_here = run.case_file.calls_to(
            "issue_refund", order_id=file.order_id, reason="unshipped"
        )
        plan = Plan(Outcome(wanted=[f"order_cancelled:{file.order_id}"]))
        return plan if stopped_here or (books.lines and topic == "to_stop") else None
    if not (books.lines or has_parcels):
        return None
    if not (topic or said.concern.asks_about_the_purchase):
        return None
    order = _Planner(run, file, said)
    wanted = without("not_wanted", said.words)
    is_for_a_person = any(says(k, wanted) for k in ("wants_goods", "share_of_the_price", "doubt"))
    if is_for_a_person or Sign.DECLINED in signs:
        return order.left_to_a_person() if books.lines or not said.wants_money else None
    if topic == "where_is_it" and not said.wants_money:
        return order.telling_of_parcels()
    if topic == "not_arrived":
        return order.not_arrived()
    if not books.lines:
        return None
    if topic == "sent_back":
        return order.sent_back()
    if topic and topic in _COMPLAINTS:
        return order.complaint(topic)
    return order.not_wanted()


def topics_of(clause: Clause) -> set[Topic]:
    return {topic for topic in _TOPICS if _is_about(topic, clause)}


def _ids(lines: list[LineRow]) -> set[str]:
    return {line.line_id for line in lines}


def _is_about(topic: Topic, clause: Clause) -> bool:
    if clause.signs & ABOUT_A_CHARGE and topic != "not_in_the_box":
        return False
    if topic == "damaged":
        return Sign.GOODS in clause.signs and not says("to_return", clause.words)
    if topic == "to_stop":
        return Sign.CANCEL in clause.signs and says(topic, clause.words)
    is_of_money = Sign.STATUS in clause.signs and topic != "sent_back"
    return not is_of_money and says(topic, clause.words)


@dataclass(frozen=True)
class _Planner:
    run: Progress
    file: OrderFile
    said: Said

    def telling(self, *sentences: str) -> Plan:
        plan = Plan()
        plan.outcome.say(self.file.order_id, *sentences)
        return plan

    def telling_of_parcels(self) -> Plan:
        """Tell where the parcels are. That does not answer a complaint about a delivered line."""
        plan = self.telling(*PARCELS)
        plan.topics = frozenset({"where_is_it", "not_arrived", "not_in_the_box"})
        if self.said.topic != "where_is_it":
            plan.line_ids = _ids([one for one in self.file.lines if not self._was_delivered([one])])
        return plan

    def left_to_a_person(
        self, *sentences: str, question: str = "What does the customer want"
    ) -> Plan:
        plan = self.telling(*sentences)
        plan.outcome.escalate(f"{question} on order {self.file.order_id}?")
        return plan

    def sent_back(self) -> Plan:
        books = self.file.books
        named = [
            line.line_id for fits in lines_named(books.lines, self.said.words) for line in fits
        ]
        returns = [one for one in books.returns if one.line_id in named or not named]
        refunded = {line.line_id for line in books.lines if line.refunded}
        unpaid = any(r.status == "received" and r.line_id not in refunded for r in returns)
        if not returns or any(one.status == "declined" for one in returns):
            return self.left_to_a_person(*RETURNS, question="What became of the return")
        if unpaid and books.on_request and not books.owed_for("returned"):
            return self.left_to_a_person(*RETURNS, question="Is the return to be refunded")
        plan = self.telling(*RETURNS)
        plan.topics -= {"where_is_it", "to_stop", "not_arrived", "not_in_the_box"}
        plan.line_ids, plan.takes_a_reason = {one.line_id for one in returns}, True
        return plan

    def not_arrived(self) -> Plan | None:
        books, states = self.file.books, {parcel.status for parcel in self.file.books.shipments}
        if "lost" in states:
            plan = self.telling_of_parcels()
            plan.topics |= {"to_stop"} if states == {"lost"} else set()
            return plan
        if not self._has_shipped and (self.said.wants_money or self.said.about("to_stop")):
            return self.not_wanted()
        if states == {"delivered"} or (not states and self.file.order.status == "delivered"):
            if not books.lines and self.said.wants_money:
                return None
            return self.complaint("not_arrived")
        if self.said.wants_money:
            return self.left_to_a_person(*PARCELS, question="Is it too late to wait for the parcel")
        return self.telling_of_parcels()

    def complaint(self, topic: Topic) -> Plan:
        lines, about = self.file.lines, self._with_their_subjects(self.said.about(topic))
        told = PARCELS if topic in _REASONS else ()
        if not (lines and self._has_shipped):
            return self.left_to_a_person(*told)
        meant, words = self._lines_meant(about), about
        if not meant and (says("every_item", self.said.words) or topic == "not_arrived"):
            meant, words = [[line] for line in lines], ""
        if topic in _REASONS and meant and not all(self._was_delivered(fits) for fits in meant):
            return self.telling_of_parcels()  # it is in another parcel
        if not self.said.wants_money:
            sentences = told if topic == "not_arrived" else ()
            return self.left_to_a_person(*sentences)
        meant = meant or [lines]
        if any(len(fits) > 1 for fits in meant):
            return self._asking_which()
        return self._claim(topic, [fits[0] for fits in meant], words)

    def not_wanted(self) -> Plan:
        """Stop the order if it has not shipped. Otherwise the refund has to wait for a return."""
        books = self.file.books
        if books.owed_for("edited") and (edit := self._about_an_edit()):
            return edit
        if self._has_shipped:
            if "in_transit" in {parcel.status for parcel in books.shipments} or not self._arrived:
                return self.left_to_a_person(*PARCELS, question="Can it still be stopped")
            if books.proved_owed or not books.on_request:
                plan = self.telling(*RETURNS[:-1])
                if books.on_request > books.proved_owed:  # the rest of the order is not refunded
                    plan.line_ids = {one.line_id for one in books.returns}
                    if not lines_named(books.lines, self.said.words) and not books.returns:
                        plan.outcome.escalate(f"Is more of order {self.file.order_id} wanted back?")
                return plan
            if self.said.topic not in ("to_return", "to_stop"):  # it may be a complaint
                return self.left_to_a_person(question="Why does the customer want a refund")
            return self._about_a_return()
        # "Cancel the mug. I still want the lamp" names every line too, so any title is a doubt.
        has_parts = sum(line.quantity for line in books.lines) > 1
        names_a_part = has_parts and lines_named(books.lines, self.said.words)
        is_part = names_a_part or Sign.PARTIAL in self.said.concern.signs
        endings = [after("to_stop", clause.words) for clause in self.said.about("to_stop")]
        is_plain = all(says("plain_ending", ending) for ending in endings)
        is_plain = is_plain and bool(endings or self.said.concern.wants_it_all_back)
        if is_part or not is_plain or self.said.concern.signs & {Sign.HEDGED, Sign.POLICY}:
            return self.left_to_a_person(*PARCELS)
        plan = Plan()
        if books.on_request:
            plan.calls = [call("issue_refund", order_id=self.file.order_id, reason="unshipped")]
        return plan

    def _about_a_return(self) -> Plan:
        """Start the return if the words plainly ask for one, and name its units. Otherwise say how
        a return works."""
        if not how_to_return(self.run.terms):
            return self.left_to_a_person(*RETURN_TERMS, question="How is an item returned")
        meant = self._lines_meant(self.said.words)
        named = [fits[0] for fits in meant if len(fits) == 1]
        named = named or (self.file.lines if len(self.file.lines) == 1 else [])
        plan = Plan(topics=frozenset({"to_return", "to_stop"}), takes_a_reason=True)
        started = self.run.case_file.calls_to("start_return", order_id=self.file.order_id)
        if started and started[-1].result:  # its own facts tell what came of it
            plan.calls = [call("start_return", **started[-1].call.arguments)]
            return plan
        if len(named) >= len(meant) and (items := self._plainly_returned(named)):
            plan.calls = [call("start_return", order_id=self.file.order_id, items=items)]
        plan.outcome.say(self.file.order_id, *RETURN_TERMS, *RETURNS[:-1])
        for line in named:
            plan.outcome.say(f"{self.file.order_id}:{line.line_id}", "return_would_pay")
        plan.outcome.wanted.append("how_to_return")
        return plan

    def _plainly_returned(self, lines: list[LineRow]) -> list[Json]:
        """Empty unless one clause both asks for the return and names all of these lines."""
        wishes = [one for one in self.said.clauses if says("wish_to_return", one.words)]
        is_unsure = self.said.concern.signs & {Sign.HEDGED, Sign.POLICY, Sign.PARTIAL}
        if len(wishes) != 1 or is_unsure or not self.run.offers("start_return"):
            return []
        words = self._with_their_objects(wishes[0])
        if len(self.file.lines) > 1 and not all(shared_words(one.title, words) for one in lines):
            return []
        items = [{"line_id": one.line_id, "quantity": quantity_meant(one, words)} for one in lines]
        is_new = not (self.file.books.returns or any(line.refunded for line in lines))
        return items if is_new and all(item["quantity"] for item in items) else []

    def _with_their_objects(self, wish: Clause) -> str:
        """In "I want to return the lamp and the rug", the rug is in a clause of its own."""
        later = self.said.clauses[self.said.clauses.index(wish) + 1 :]
        listed = takewhile(lambda clause: only_lists(self.file.lines, clause.words), later)
        return " and ".join(clause.words for clause in (wish, *listed))

    @property
    def _has_shipped(self) -> bool:
        order = self.file.order
        return bool(self.file.books.shipments) or order.goods_left or order.status in _LEFT

    @property
    def _arrived(self) -> bool:
        return bool(self.file.books.shipments) or self.file.order.status == "delivered"

    def _about_an_edit(self) -> Plan | None:
        """The records' own refund answers a ticket about what was taken out of the order."""
        removed = [line for line in self.file.books.lines if line.removed]
        if says("edited", self.said.words) or lines_named(removed, self.said.words):
            return Plan(topics=frozenset(), line_ids=_ids(removed))
        return None if self.said.about("to_stop") else self.left_to_a_person()

    def _with_their_subjects(self, complaints: list[Clause]) -> str:
        """In "the lamp and the rug are broken", the lamp is in a clause of its own."""
        kept: list[Clause] = []
        is_a_subject = False
        for clause in reversed(self.said.clauses):
            lists = is_a_subject and clause.runs_on and only_lists(self.file.lines, clause.words)
            if is_a_subject := lists or clause in complaints:
                kept.append(clause)
        return " and ".join(clause.words for clause in reversed(kept))

    def _lines_meant(self, about: str) -> list[list[LineRow]]:
        """The lines that the complaint names, or else those that any clause names without saying
        that they are fine."""
        lines = self.file.lines
        answers = plain(" ".join(map(own_words, self.run.transcript.messages)))
        rest = " ".join(c.words for c in self.said.clauses if Sign.FINE not in c.signs)
        meant = lines_named(lines, about) or lines_named(lines, f"{rest} {answers}")
        narrowed = [lines_named(fits, answers) if len(fits) > 1 else [] for fits in meant]
        return [fits for old, new in zip(meant, narrowed, strict=True) for fits in new or [old]]

    def _was_delivered(self, lines: list[LineRow]) -> bool:
        parcels = self.file.books.shipments
        return (not parcels and self._has_shipped) or any(
            not parcel.items or any(item.line_id == line.line_id for item in parcel.items)
            for parcel in parcels
            for line in lines
            if parcel.status == "delivered"
        )

    def _asking_which(self) -> Plan:
        plan = self.left_to_a_person(question="Which item does the customer mean")
        plan.takes_a_reason = True
        asked = {"about": "which_item", "order_id": self.file.order_id, "language": ENGLISH}
        plan.calls = [call("ask_customer", **asked)] if self.run.may_ask else []
        return plan

    def _claim(self, topic: Topic, lines: list[LineRow], words: str) -> Plan:
        """Ask for a refund of the units that `words` name. With no `words`, ask for all that are
        left."""
        returned = {one.line_id for one in self.file.books.returns if one.status != "declined"}
        items, price = [], Decimal(0)
        for line in (line for line in lines if line.refunded < line.quantity):
            named_in = words if shared_words(line.title, words) else self.said.words
            left = line.quantity - line.refunded
            quantity = quantity_meant(line, named_in) if words else left
            # "A mug is cracked, and another mug is chipped" may be two.
            times = sum(bool(shared_words(line.title, c.words)) for c in self.said.about(topic))
            is_open = quantity != left and times > 1
            if not quantity or quantity > left or is_open or line.line_id in returned:
                return self.left_to_a_person(question="Which units are to be refunded")
            items.append({"line_id": line.line_id, "quantity": quantity})
            price += line.total * quantity / line.quantity
        if any(abs(amount - price) >= ROUNDING for amount in self.said.concern.amounts_asked):
            return self.left_to_a_person(question="How much does the customer want back")
        plan = Plan(Outcome(wanted=["sorry_damaged" if topic == "damaged" else "sorry_trouble"]))
        plan.line_ids, plan.takes_a_reason = _ids(lines), True
        plan.topics -= set() if topic == "not_arrived" else {"where_is_it", "not_arrived"}
        if items and self.file.books.on_request:
            asked = {"order_id": self.file.order_id, "reason": _REASONS.get(topic, topic)}
            plan.calls = [Proposal(name="issue_refund", arguments=asked | {"items": items})]
        return plan
