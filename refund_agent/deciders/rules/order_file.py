"""What the look-ups showed about one order, and the refunds that follow from it."""

from dataclasses import dataclass
from decimal import Decimal

from refund_agent.books.owed import DecidedRefund, still_owed
from refund_agent.core.effects import State
from refund_agent.core.errors import HELD_BACK
from refund_agent.core.grants import PROVED_REASONS
from refund_agent.core.results import (
    GateAnswer,
    LineRow,
    OrderBooks,
    OrderRow,
    PaymentRow,
)
from refund_agent.core.shop import Reason
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Sign
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.deciders.rules.reading import Concern
from refund_agent.replies.case_file import REFUND_TOOLS, AnsweredCall

LOOK_UPS = ("get_order", "get_payments", "get_refund_status")
# People round: "refund my $80" is a request for all of 79.99.
ROUNDING = Decimal(1)
_GAPS = ("not_searched", "twin_order")


@dataclass(frozen=True)
class OrderFile:
    """An order of the case file that has been read in full, and what the rules make of it."""

    order: OrderRow
    payments: list[PaymentRow]
    books: OrderBooks  # from before this run's own refunds

    @property
    def order_id(self) -> str:
        return self.order.order_id

    @property
    def lines(self) -> list[LineRow]:
        """The goods: no line that never ships, and no unit that an edit removed."""
        return [
            line.model_copy(update={"quantity": line.goods, "removed": 0})
            for line in self.books.lines
            if line.goods
        ]

    @property
    def captures(self) -> list[Decimal]:
        return [payment.amount for payment in self.payments if payment.status == "captured"]

    @property
    def money_is_going_back(self) -> bool:
        live = (refund.status in ("processing", "succeeded") for refund in self.books.refunds)
        return any(live) or bool(self.books.open_requests)

    def owed(self, reason: Reason) -> Decimal:
        return (
            self.books.on_request if reason == "customer_request" else self.books.owed_for(reason)
        )

    def doubts_about(self, concern: Concern) -> bool:
        """Whether "nothing more is owed" may be the wrong answer to this concern."""
        codes = {doubt.code for doubt in self.books.doubts if doubt.hand_over != "no"}
        return bool(codes - {"twin_order"}) or self.may_hide_a_duplicate(concern)

    def may_hide_a_duplicate(self, concern: Concern) -> bool:
        unproved = Sign.DUPLICATE in concern.signs and len({*self.captures}) == len(self.captures)
        return unproved and any(doubt.code in _GAPS for doubt in self.books.doubts)

    def reasons_to_refund(self, concern: Concern) -> list[Reason]:
        """The reasons that the records prove. If there are none, a refund on the customer's word
        alone needs a plain request for everything."""
        if proved := [reason for reason in PROVED_REASONS if self.owed(reason)]:
            return [one for one in proved if one == "duplicate" or not concern.may_want_goods]
        may_chase_a_refund = self.money_is_going_back and Sign.GOODS not in concern.signs
        if may_chase_a_refund or concern.may_want_goods:
            return []
        kept = self.books.on_request
        whole = all(amount > kept - ROUNDING for amount in concern.amounts_asked)
        return ["customer_request"] if kept and whole and concern.wants_it_all_back else []


def gate_answers(run: Progress, order_id: str) -> list[AnsweredCall]:
    """The run's requests for a refund, except those that a new message held back."""
    return [
        answer
        for answer in run.case_file.calls_to(*REFUND_TOOLS, order_id=order_id)
        if not (answer.error and answer.error.code in HELD_BACK)
    ]


def still_to_ask(run: Progress, file: OrderFile, concern: Concern) -> list[Reason]:
    """The reasons for which money is due and the run has not yet asked for all of it."""
    answers = [one for one in gate_answers(run, file.order_id) if one.ok]
    if any(
        isinstance(one.result, GateAnswer) and one.result.lowered_by_approver for one in answers
    ):
        return []
    # A draft pays nothing, but asking again would only make another draft.
    asked = [
        DecidedRefund(one.call_id, leg.reason, leg.amount_minor, State.APPROVED)
        for one in answers
        for leg in one.legs
    ]
    left = still_owed(file.books.owed_minor, asked).by_reason_minor
    return [reason for reason in file.reasons_to_refund(concern) if left[reason]]


def books_of(run: Progress, order_id: str) -> OrderBooks | None:
    """The books as the run last looked them up. When another ticket's refund came first, the
    gate's answer is such a look-up too."""
    return run.case_file.latest(OrderBooks, "get_refund_status", *REFUND_TOOLS, order_id=order_id)


def look_ups(run: Progress, order_id: str) -> list[Proposal]:
    """The look-up of this order, unless it has been made. It shows the payments too."""
    return run.untried(call("get_refund_status", order_id=order_id))


def is_concealed(run: Progress, order_id: str) -> bool:
    """Whether a look-up said that this customer has no such order."""
    return any(
        o.error and o.error.concealed for o in run.case_file.calls_to(*LOOK_UPS, order_id=order_id)
    )


def order_file(run: Progress, order_id: str) -> OrderFile | None:
    """The order's file, or None unless every look-up answered. A failed read is not an empty
    one."""
    books = books_of(run, order_id)
    seen = run.case_file.orders.get(books.order_id) if books else None
    if books and seen and seen.order and seen.payments is not None:
        return OrderFile(seen.order, seen.payments, books)
    return None
