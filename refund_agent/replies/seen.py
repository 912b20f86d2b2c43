"""What a run has seen of each order, gathered from all of its calls."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from refund_agent.core.results import (
    Charges,
    DoubtRow,
    GateAnswer,
    History,
    LegRow,
    OneOrder,
    OrderBooks,
    OrderRow,
    PaymentRow,
    legs_in,
    parsed,
)
from refund_agent.core.transcript import Observation, Transcript
from refund_agent.intake.order_ids import (
    HISTORY_LIMIT,
    ID_PREFIX,
    orders_named,
    orders_not_in_history,
)

REFUND_TOOLS = ("issue_refund", "propose_refund")
MAX_OLDER = 2  # a third order that is not found would end the run


@dataclass
class SeenOrder:
    """The latest of each kind of read."""

    order_id: str
    order: OrderRow | None = None
    payments: list[PaymentRow] | None = None
    charges: Charges | None = None
    books: OrderBooks | None = None
    doubts: list[DoubtRow] = field(default_factory=list)
    gateway: str | None = None
    answers: list[tuple[str, GateAnswer]] = field(default_factory=list)  # the gate's, by call
    legs: dict[str, tuple[str, LegRow]] = field(default_factory=dict)  # this run's, with their call
    since_books: set[str] = field(default_factory=set)  # those that `books` is too old to know
    books_read_at: datetime | None = None
    gate_read_later: bool = False  # than `books`
    # The call that showed the "order", its "payments" and its "books".
    shown_by: dict[str, str] = field(default_factory=dict)

    @property
    def captures(self) -> list[PaymentRow]:
        return [payment for payment in self.payments or [] if payment.status == "captured"]

    def calls(self, *parts: str) -> list[str]:
        return list(dict.fromkeys(self.shown_by[part] for part in parts if part in self.shown_by))

    def take(self, call_id: str, read: OneOrder | Charges | OrderBooks) -> None:
        if read.order:
            self.order, self.shown_by["order"] = read.order, call_id
        if isinstance(read, OneOrder):
            return
        if read.payments is not None:
            self.payments, self.shown_by["payments"] = read.payments, call_id
        self.gateway = read.gateway or self.gateway
        if isinstance(read, OrderBooks):
            self.books, self.shown_by["books"] = read, call_id
            self.doubts, self.since_books = read.doubts, set()
            self.gate_read_later = False
        else:
            self.charges, self.doubts = read, self.doubts if self.books else read.doubts


def seen_orders(transcript: Transcript) -> dict[str, SeenOrder]:
    orders: dict[str, SeenOrder] = {}
    for call, seen in transcript.observed():
        reads = _reads_in(call.name, seen)
        if call.name in REFUND_TOOLS and (answer := parsed(GateAnswer, seen)):
            of = orders.setdefault(answer.order_id, SeenOrder(answer.order_id))
            of.answers.append((call.call_id, answer))
            of.gate_read_later = True
            of.legs |= {leg.intent_id: (call.call_id, leg) for leg in legs_in(seen)}
            of.since_books |= {leg.intent_id for leg in legs_in(seen)}
            of.doubts, reads = answer.doubts or of.doubts, [answer.books] if answer.books else []
        for read in reads:
            order_id = read.order.order_id if isinstance(read, OneOrder) else read.order_id
            of = orders.setdefault(order_id, SeenOrder(order_id))
            of.take(call.call_id, read)
            if isinstance(read, OrderBooks):
                of.books_read_at = seen.observed_at
    return orders


def history_of(transcript: Transcript) -> list[OrderRow]:
    reads = [parsed(History, seen) for _, seen in transcript.observed("fetch_order_history")]
    return next((read.orders for read in reversed(reads) if read), [])


def orders_confirmed(transcript: Transcript, text: str) -> list[str]:
    """The orders in the history whose confirmation number the text gives."""
    words = set(re.findall(r"[^\W_]+", text.upper()))
    history = history_of(transcript)
    return [one.order_id for one in history if (one.confirmation_number or "").upper() in words]


def older_orders_named(transcript: Transcript, text: str) -> list[str]:
    """What the text may name beyond a full history. A bare number that is a total is a sum."""
    history = history_of(transcript)
    if len(history) < HISTORY_LIMIT:
        return []
    totals = {f"{order.total.normalize():f}" for order in history}
    confirmations = {(order.confirmation_number or "").upper() for order in history}
    named = orders_not_in_history(text, [order.order_id for order in history])
    named = [one for one in named if one.upper() not in confirmations]
    return [one for one in named if one.lstrip(ID_PREFIX) not in totals][:MAX_OLDER]


def is_named(order_id: str, *texts: str) -> bool:
    return any(orders_named(text, [order_id]) for text in texts)


def _reads_in(tool: str, seen: Observation) -> list[OneOrder | Charges | OrderBooks]:
    if tool == "fetch_order_history":
        history = parsed(History, seen)
        return [OneOrder(order=order) for order in history.orders] if history else []
    read: OneOrder | Charges | OrderBooks | None = None
    if tool == "get_order":
        read = parsed(OneOrder, seen)
    elif tool == "get_payments":
        read = parsed(Charges, seen)
    elif tool in ("get_refund_status", *REFUND_TOOLS):
        read = parsed(OrderBooks, seen)
    return [read] if read else []
