"""The case file: everything that a run has learnt, typed and gathered by order.

The ledger stores each call's result as JSON. `CaseFile.of` is the one place that parses it. The
facts, the closing rules and the rule-based decider all read the case file.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self, TypeVar

from pydantic import ValidationError

from refund_agent.books.owed import DecidedRefund, StillOwed, still_owed
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.grants import Doubt, Grant, Leg, grants_of
from refund_agent.core.results import (
    ACTION_GATE,
    ActionAnswer,
    Charges,
    DoubtRow,
    GateAnswer,
    History,
    JobStatus,
    LegRow,
    OneOrder,
    OrderBooks,
    OrderRow,
    Passages,
    PaymentRow,
    Products,
    QuestionOutcome,
    Result,
    SavedNote,
    Services,
)
from refund_agent.core.transcript import Call, Failure, Observation, Transcript
from refund_agent.intake.order_ids import (
    HISTORY_LIMIT,
    ID_PREFIX,
    orders_named,
    orders_not_in_history,
)

R = TypeVar("R", bound=Result)

REFUND_TOOLS = ("issue_refund", "propose_refund")
MAX_OLDER_ORDERS = 2  # a third order that is not found would end the run

# What each bundled tool can return. When another ticket's refund came first, the gate answers with
# the order's books.
_RESULT_TYPES: dict[str, tuple[type[Result], ...]] = {
    "fetch_order_history": (History,),
    "get_order": (OneOrder,),
    "get_payments": (Charges,),
    "get_refund_status": (OrderBooks,),
    **dict.fromkeys(REFUND_TOOLS, (GateAnswer, OrderBooks)),
    "edit_order": (GateAnswer,),  # if it pays a refund, and otherwise as any action
    "find_products": (Products,),
    "ask_customer": (QuestionOutcome,),
    "draft_case_note": (SavedNote,),
    "search_policy": (Passages,),
    "search_docs": (Passages,),
    "read_job_status": (JobStatus,),
    "read_service_status": (Services,),
}


@dataclass(frozen=True)
class AnsweredCall:
    call: Call
    observation: Observation
    result: Result | None  # None for an error with no data, and for a profile's own look-up

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def ok(self) -> bool:
        return self.observation.ok

    @property
    def error(self) -> Failure | None:
        return self.observation.error

    @property
    def legs(self) -> list[LegRow]:
        return self.result.legs if isinstance(self.result, GateAnswer) else []

    @property
    def states(self) -> list[State]:
        """The state of the action, or of each refund leg, that the call asked for."""
        if isinstance(self.result, ActionAnswer):
            return [self.result.state]
        return [leg.state for leg in self.legs]

    @property
    def is_made(self) -> bool:
        """Whether it asked for a change, and got all of it."""
        return bool(self.states) and set(self.states) <= ACCEPTED


@dataclass
class SeenOrder:
    """The latest of each kind of read of one order, and the run's own refunds on that order."""

    order_id: str
    order: OrderRow | None = None
    payments: list[PaymentRow] | None = None
    charges: Charges | None = None
    books: OrderBooks | None = None
    books_read_at: datetime | None = None
    books_lack_a_payment: bool = False  # a later look-up of the payments showed a new capture
    doubts: list[DoubtRow] = field(default_factory=list)
    gateway: str | None = None
    # The id of the call that showed the "order", its "payments" and its "books".
    shown_by: dict[str, str] = field(default_factory=dict)

    gate_answers: list[tuple[str, GateAnswer]] = field(default_factory=list)  # with each call's id
    # By intent id: the legs as the gate's answers showed them, with each call's id.
    legs_shown: dict[str, tuple[str, LegRow]] = field(default_factory=dict)
    legs: list[Leg] = field(default_factory=list)  # as the ledger has them now
    legs_since_books: set[str] = field(default_factory=set)  # intent ids that `books` cannot know
    grant_since_books: Grant | None = None  # the latest one

    @property
    def captures(self) -> list[PaymentRow]:
        return [payment for payment in self.payments or [] if payment.status == "captured"]

    @cached_property
    def owed(self) -> StillOwed:
        decided = {
            intent_id: DecidedRefund(call_id, row.reason, row.amount_minor, row.state)
            for intent_id, (call_id, row) in self.legs_shown.items()
        }
        decided |= {leg.intent_id: DecidedRefund.of(leg) for leg in self.legs if not leg.denial}
        # Books never count a rejection, however late they were read.
        uncounted = [
            refund
            for intent_id, refund in decided.items()
            if intent_id in self.legs_since_books or refund.state == State.REJECTED
        ]
        owed_minor = self.books.owed_minor if self.books else None
        return still_owed(owed_minor, uncounted, self.grant_since_books)

    @property
    def currency(self) -> str:
        """Only an order whose money was read is sure to have one."""
        read = self.grant_since_books or self.books or self.charges or self.gate_answers[-1][1]
        return read.currency

    @property
    def unchecked_charges(self) -> Charges | None:
        """The look-up of the payments, if no reading of the refunds covers those payments."""
        is_covered = self.grant_since_books or (self.books and not self.books_lack_a_payment)
        return None if is_covered else self.charges

    @property
    def latest_doubts(self) -> list[Doubt]:
        """The doubts of whichever reading says what the order is owed."""
        if self.grant_since_books:
            return self.grant_since_books.doubts
        reading = self.unchecked_charges or self.books
        return [row.as_doubt() for row in reading.doubts] if reading else []

    def calls(self, *parts: str) -> list[str]:
        """The ids of the calls that showed these parts, as evidence for a fact."""
        return list(dict.fromkeys(self.shown_by[part] for part in parts if part in self.shown_by))

    def add_order(self, call_id: str, order: OrderRow) -> None:
        self.order = order
        self.shown_by["order"] = call_id

    def add_charges(self, call_id: str, charges: Charges) -> None:
        self._add_records(call_id, charges)
        self.charges = charges
        if self.books:
            known = {row.payment_id for row in self.books.refundable}
            self.books_lack_a_payment |= any(one.payment_id not in known for one in self.captures)
        else:
            self.doubts = charges.doubts

    def add_books(self, call_id: str, books: OrderBooks, read_at: datetime) -> None:
        self._add_records(call_id, books)
        self.books, self.books_read_at, self.doubts = books, read_at, books.doubts
        self.shown_by["books"] = call_id
        self.books_lack_a_payment = False
        self.legs_since_books = set()
        self.grant_since_books = None

    def add_gate_answer(self, call_id: str, answer: GateAnswer, given_at: datetime) -> None:
        self.gate_answers.append((call_id, answer))
        self.legs_shown |= {leg.intent_id: (call_id, leg) for leg in answer.legs}
        self.legs_since_books |= {leg.intent_id for leg in answer.legs}
        self.doubts = answer.doubts or self.doubts
        if answer.books:
            self.add_books(call_id, answer.books, given_at)

    def add_grant(self, grant: Grant) -> None:
        self.legs_since_books |= {leg.intent_id for leg in grant.legs}
        self.grant_since_books = grant

    def _add_records(self, call_id: str, read: Charges | OrderBooks) -> None:
        if read.order:
            self.add_order(call_id, read.order)
        if read.payments is not None:
            self.payments = read.payments
            self.shown_by["payments"] = call_id
        self.gateway = read.gateway or self.gateway


@dataclass(frozen=True)
class CaseFile:
    transcript: Transcript
    legs: list[Leg]  # the run's own, as the ledger has them now
    other_legs: list[Leg] = field(default_factory=list)  # other runs', on its orders
    answered: list[AnsweredCall] = field(default_factory=list)  # oldest first
    # By id, in the order in which the run first saw them.
    orders: dict[str, SeenOrder] = field(default_factory=dict)
    # Those whose money the run has read or asked for. A history shows no money.
    orders_read: dict[str, SeenOrder] = field(default_factory=dict)

    @classmethod
    def of(cls, transcript: Transcript, legs: list[Leg] | None = None) -> Self:
        """Go through a run's calls in order, so that each read replaces the one before it.

        Without `legs`, the case file holds only what the run's decider was shown.
        """
        case_file = cls(transcript, legs or [])
        # A lowered grant has the same call as the grant that it replaces, and comes later.
        grants = {grant.call_id: grant for grant in grants_of(case_file.legs)}
        for call in transcript.calls:
            if grant := grants.get(call.call_id):  # a run can end before the gate has answered
                case_file._order_read(grant.order_id).add_grant(grant)
            if observation := transcript.observations.get(call.call_id):
                case_file._add(AnsweredCall(call, observation, _parse(call, observation)))
        for leg in case_file.legs:
            case_file._order(leg.order_id).legs.append(leg)
        return case_file

    def _add(self, answered: AnsweredCall) -> None:
        self.answered.append(answered)
        call_id, answered_at = answered.call_id, answered.observation.observed_at
        match answered.result:
            case History(orders=listed):
                for order in listed:
                    self._order(order.order_id).add_order(call_id, order)
            case OneOrder(order=order):
                self._order(order.order_id).add_order(call_id, order)
            case Charges() as charges:
                self._order_read(charges.order_id).add_charges(call_id, charges)
            case OrderBooks() as books:
                self._order_read(books.order_id).add_books(call_id, books, answered_at)
            case GateAnswer() as answer:
                self._order_read(answer.order_id).add_gate_answer(call_id, answer, answered_at)
            case ActionAnswer(books=OrderBooks() as books):
                self._order_read(books.order_id).add_books(call_id, books, answered_at)

    def _order(self, order_id: str) -> SeenOrder:
        return self.orders.setdefault(order_id, SeenOrder(order_id))

    def _order_read(self, order_id: str) -> SeenOrder:
        return self.orders_read.setdefault(order_id, self._order(order_id))

    def with_other_legs(self, other_legs: list[Leg]) -> Self:
        """Those that none of the run's reads showed are taken off what their order is owed."""
        unseen = {leg.intent_id for leg in other_legs} - {*self.intent_ids_read}
        if not unseen:
            return replace(self, other_legs=other_legs)
        case_file = replace(self.of(self.transcript, self.legs), other_legs=other_legs)
        for leg in other_legs:
            if leg.intent_id in unseen and (order := case_file.orders.get(leg.order_id)):
                order.legs.append(leg)
                order.legs_since_books.add(leg.intent_id)
        return case_file

    @property
    def all_legs(self) -> list[Leg]:
        return [*self.other_legs, *self.legs]

    def calls_to(self, *tools: str, **arguments: object) -> list[AnsweredCall]:
        """The answered calls to any of these tools that had these arguments, oldest first."""
        return [
            one
            for one in self.answered
            if one.call.name in tools
            and all(one.call.arguments.get(name) == value for name, value in arguments.items())
        ]

    def latest(self, kind: type[R], *tools: str, **arguments: object) -> R | None:
        """The latest result of this kind among those calls."""
        results = (one.result for one in reversed(self.calls_to(*tools, **arguments)))
        return next((result for result in results if isinstance(result, kind)), None)

    @property
    def last_turn(self) -> list[AnsweredCall]:
        """The calls of the decider's latest turn that have an answer by now."""
        return [one for one in self.answered if one.call in self.transcript.turns[-1].calls]

    @cached_property
    def history(self) -> list[OrderRow]:
        """The customer's latest orders, newest first. Empty if the run did not list them."""
        listed = self.latest(History, "fetch_order_history")
        return listed.orders if listed else []

    @property
    def customer_name(self) -> str | None:
        listed = self.latest(History, "fetch_order_history")
        names = [listed.customer.name] if listed and listed.customer else []
        read = (one.result for one in self.answered if isinstance(one.result, OrderBooks))
        return next(filter(None, [*names, *(books.customer_name for books in read)]), None)

    @cached_property
    def actions(self) -> list[tuple[ActionAnswer, AnsweredCall]]:
        """Each action once, in the order asked for, with the last call that showed the action."""
        by_id = {
            one.result.action_id: (one.result, one)
            for one in self.answered
            if isinstance(one.result, ActionAnswer)
        }
        return list(by_id.values())

    def was_put_right(self, answered: AnsweredCall) -> bool:
        """Whether a later call of the same tool, for the same order, made its change."""
        later = self.answered[self.answered.index(answered) + 1 :]
        return any(
            one.call.name == answered.call.name
            and one.call.arguments.get("order_id") == answered.call.arguments.get("order_id")
            and one.is_made
            for one in later
        )

    @property
    def intent_ids_read(self) -> list[str]:
        """The legs that the run's reads showed, of any run. Its reply may tell of them."""
        books = [order.books for order in self.orders.values() if order.books]
        refunds = [row.intent_id for one in books for row in one.refunds if row.intent_id]
        return refunds + [leg.intent_id for one in books for leg in one.open_requests]

    def customer_names(self, order_id: str) -> bool:
        return any(orders_named(text, [order_id]) for text in self.transcript.texts)

    def orders_confirmed_in(self, text: str) -> list[str]:
        """The orders in the history whose confirmation number the text gives."""
        words = set(re.findall(r"[^\W_]+", text.upper()))
        return [
            order.order_id
            for order in self.history
            if (order.confirmation_number or "").upper() in words
        ]

    def older_orders_named_in(self, text: str) -> list[str]:
        """The ids in the text that may be of orders too old for a full history to list. A number
        that equals a listed order's total is taken for that amount, and not for an id."""
        if len(self.history) < HISTORY_LIMIT:
            return []
        totals = {f"{order.total.normalize():f}" for order in self.history}
        confirmations = {(order.confirmation_number or "").upper() for order in self.history}
        named = [
            order_id
            for order_id in orders_not_in_history(text, [order.order_id for order in self.history])
            if order_id.upper() not in confirmations and order_id.lstrip(ID_PREFIX) not in totals
        ]
        return named[:MAX_OLDER_ORDERS]


def _parse(call: Call, observation: Observation) -> Result | None:
    is_action = observation.source == ACTION_GATE
    for kind in (ActionAnswer,) if is_action else _RESULT_TYPES.get(call.name, ()):
        # A failed call has no data, and a profile's own tool may share a bundled tool's name.
        with suppress(ValidationError):
            return kind.model_validate(observation.data)
    return None
