"""From what a decider names to what is judged: a reason, units, and amounts by payment. Pure."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from refund_agent.books.balance import Books, balance
from refund_agent.core.effects import State
from refund_agent.core.goods import Item, count_of, items_of
from refund_agent.core.grants import (
    COMPLAINTS,
    ITEM_REASONS,
    Account,
    Doubt,
    Grant,
    Leg,
    Reason,
    grants_of,
    total_minor,
)
from refund_agent.core.shop import OrderRecords
from refund_agent.core.terms import Policy

CUSTOMER_PERIOD = timedelta(days=30)


class PaymentShare(NamedTuple):
    """What is to go back to one payment."""

    payment_id: str
    amount_minor: int


class Requester(NamedTuple):
    """A member of staff who starts a refund, and what the ledger says of them."""

    name: str
    amount_minor: int
    refunded_minor: int  # of the order, when they looked
    objection: str | None = None  # why they may not ask at all
    needs_another: str | None = None  # why it needs a second approver


@dataclass(frozen=True)
class Request:
    """One call of `issue_refund` or `propose_refund`."""

    installation: str
    call_id: str
    account: Account
    reason: Reason
    part: PaymentShare | None = None  # without one, all that is owed
    draft: bool = False  # record the verdict, and reserve nothing
    messages_seen: int = 0
    items: list[Item] = field(default_factory=list)
    can_cancel: bool = False  # whether the order source can
    can_stop_units: bool = False  # whether a refund there also keeps its units from shipping
    requester: Requester | None = None


class AutoApprovedLeg(NamedTuple):
    """A leg that needed no approval."""

    intent_id: str
    order_id: str
    amount_minor: int


@dataclass(frozen=True)
class PolicyInputs:
    """All that a run's refund on one order is judged on."""

    run_id: str
    received_at: datetime
    records: OrderRecords
    order_legs: list[Leg]
    run_legs: list[Leg]  # on any order
    auto_approved_today_minor: int = 0
    customers_auto_approved: list[AutoApprovedLeg] = field(
        default_factory=list
    )  # in `CUSTOMER_PERIOD`
    ledger_doubts: list[Doubt] = field(default_factory=list)  # which the shop's records cannot show

    def without(self, legs: list[Leg]) -> "PolicyInputs":
        ids = {leg.intent_id for leg in legs}
        auto_approved = total_minor([leg for leg in legs if not leg.needs_approval])
        return replace(
            self,
            order_legs=[leg for leg in self.order_legs if leg.intent_id not in ids],
            run_legs=[leg for leg in self.run_legs if leg.intent_id not in ids],
            auto_approved_today_minor=self.auto_approved_today_minor - auto_approved,
            customers_auto_approved=[
                u for u in self.customers_auto_approved if u.intent_id not in ids
            ],
        )

    def held_back(self) -> Grant | None:
        """The run's grant on this order that is approved and still unsent. A run gets past one
        only when a customer's message has stopped it."""
        on_order = [leg for leg in self.run_legs if leg.order_id == self.records.order.order_id]
        unsent = [leg for leg in on_order if leg.state == State.APPROVED]
        return next(iter(grants_of(unsent)), None)


@dataclass(frozen=True)
class Ask:
    reason: Reason
    items: list[Item]
    parts: list[PaymentShare]
    inputs: PolicyInputs  # without the legs that are being judged
    books: Books
    again: Grant | None = None  # when it is judged again, before a send
    is_complaint: bool = False  # about the goods, whatever reason it is paid under
    requester: Requester | None = None  # when a person asks, and not when it is judged again

    @property
    def by_staff(self) -> bool:
        return self.books.units.for_staff

    @property
    def amount_minor(self) -> int:
        return sum(part.amount_minor for part in self.parts)

    @property
    def most_minor(self) -> int:
        if not (self.again and self.items):
            return self.books.most_for(self.reason, self.items)
        # Its shipping and its fee are fixed. Later grants may have changed how each line's price
        # rounds, by one minor unit.
        grant, units = self.again, self.books.units.without(self.again.grant_id)
        odd_units = len(self.items)
        lines = sum(units.price(self.reason, self.items).lines_minor.values()) + odd_units
        most = lines + grant.shipping_minor - grant.fee_minor - units.offset_minor
        paid = total_minor(grant.legs) - self.amount_minor
        return max(0, min(most - paid, self.books.refundable))

    @cached_property
    def doubts(self) -> list[Doubt]:
        """Staff who start a refund have the order themselves, and name their own amount."""
        of_ledger = [d for d in self.inputs.ledger_doubts if self.reason in d.needs_person_for]
        if self.by_staff:
            return self.books.doubts + [d for d in of_ledger if d.code != "with_staff"]
        return self.books.doubts_about(self.reason, self.items) + of_ledger

    def is_put_in_doubt_by(self, doubt: Doubt) -> bool:
        of_any_items = self.items and set(ITEM_REASONS) <= set(doubt.needs_person_for)
        return bool(of_any_items) or self.reason in doubt.needs_person_for


def ask_for(wanted: Request, policy: Policy, inputs: PolicyInputs) -> Ask:
    order = inputs.records.order
    books = balance(inputs.records, inputs.order_legs, policy)
    reason, items = wanted.reason, items_of(count_of(wanted.items))
    if requester := wanted.requester:
        books = books.for_staff()
        parts = split(books, reason, requester.amount_minor)
        if parts:  # what no payment has room for is denied, and never trimmed
            others = sum(part.amount_minor for part in parts[:-1])
            parts[-1] = PaymentShare(parts[-1].payment_id, requester.amount_minor - others)
        return Ask(reason, items, parts, inputs, books, requester=requester)
    if reason in COMPLAINTS and not (order.lines or items):
        reason = "customer_request"
    elif policy.cancels_orders and _is_for_a_whole_unshipped_order(wanted, books):
        reason, items = "unshipped", []
    elif reason in ("returned", "lost") and not (items or wanted.part):
        items = items_of(books.units.proved(reason) or books.units.left_for(reason))
    parts = [wanted.part] if wanted.part else split(books, reason, books.most_for(reason, items))
    return Ask(reason, items, parts, inputs, books, is_complaint=wanted.reason in COMPLAINTS)


def _is_for_a_whole_unshipped_order(wanted: Request, books: Books) -> bool:
    order = books.records.order
    if wanted.reason != "customer_request" or not books.units.ordered:
        return False
    if order.has_shipped or order.status == "cancelled":
        return False
    if wanted.part:
        return wanted.part.amount_minor == books.owed["customer_request"]
    return not wanted.items or count_of(wanted.items) == books.units.left_for("customer_request")


def split(books: Books, reason: Reason, owed: int) -> list[PaymentShare]:
    """An amount that is owed for this reason, shared among the payments that it came from."""
    twins = {twin.amount_minor for twin in books.surplus}
    spare = {twin.payment_id for twin in books.surplus}
    needed = [payment for payment in books.captures if payment.payment_id not in spare]
    if reason == "duplicate":
        in_turn = books.surplus + sorted(needed, key=lambda p: p.amount_minor not in twins)
    else:
        gift_cards = {p.payment_id for p in needed if p.tender == "gift_card"}
        gift_cards |= set(books.records.paid_back_first)
        in_turn = sorted(needed, key=lambda p: p.payment_id not in gift_cards) + books.surplus
    parts = []
    for payment in in_turn:
        if amount := min(owed, books.left[payment.payment_id]):
            parts.append(PaymentShare(payment.payment_id, amount))
            owed -= amount
    return parts
