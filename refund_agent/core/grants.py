"""A grant is one decision to refund. Its legs pay it, one for each payment."""

import hashlib
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

from pydantic import Field

from refund_agent.core.account import Account, Mode
from refund_agent.core.effects import (
    ACCEPTED,
    Effect,
    State,
    plans_of,
    to_send,
    waiting,
)
from refund_agent.core.goods import Item, PaidTo
from refund_agent.core.money import format_money, to_major
from refund_agent.core.record import Json, Record
from refund_agent.core.shop import Principal, Reason, RefundRequest, Tender

# The records alone can prove these reasons. The others rest on the customer's word.
PROVED_REASONS: tuple[Reason, ...] = ("duplicate", "cancelled", "returned", "lost", "edited")
COMPLAINTS: tuple[Reason, ...] = ("damaged", "missing", "wrong_item", "not_received")
ITEM_REASONS: tuple[Reason, ...] = ("returned", "lost", *COMPLAINTS)


class Doubt(Record):
    """A way in which an order's records may mislead."""

    code: str
    detail: str  # one plain sentence, with its figures
    needs_person_for: list[Reason] = Field(default_factory=list)
    # Whether a run that saw this doubt is handed over. With `unless_decided` it is not if a refund
    # on the order was paid or rejected.
    hand_over: Literal["no", "unless_decided", "always"] = "unless_decided"

    def row(self) -> Json:
        return {"code": self.code, "detail": self.detail}


class LineBasis(NamedTuple):
    """A line, as it stood before a grant."""

    total_minor: int
    quantity: int
    refunded: int  # units
    # Price drops and exchanges: how many units each covers, and what it adds to their price. They
    # count for the line's last units, so that no earlier refund's price changes.
    adjustments: tuple[tuple[int, int], ...] = ()

    def price_through(self, units: int) -> int:
        """The price of the units already refunded, plus `units` more."""
        through = self.refunded + units
        return self.total_minor * through // self.quantity + sum(
            minor * max(0, through - (self.quantity - covered)) // covered
            for covered, minor in self.adjustments
        )


class Decision(Record):
    """The fields of a grant. They are stored once, and each of its legs is loaded with them."""

    grant_id: str = ""
    run_id: str
    call_id: str
    asked_by: str | None = None  # a member of staff; None for the agent
    supersedes: str | None = None  # the grant that an approver lowered to this one
    shop: str
    customer_id: str
    order_id: str
    currency: str
    reason: Reason
    items: list[Item] = Field(default_factory=list)
    lines_minor: dict[str, int] = Field(default_factory=dict)  # the price of the items, by line
    lines_basis: dict[str, LineBasis] = Field(default_factory=dict)
    shipping_minor: int = 0  # added to the items' price
    fee_minor: int = 0  # the return fee, deducted from the price
    offset_minor: int = 0  # deducted for an earlier refund that names no items
    cancels_order: bool = False  # the order is cancelled before the refund is paid
    to_stop: list[Item] = Field(default_factory=list)  # refunded units that have not shipped
    stop_by_hand: bool = False  # neither a cancellation nor the refund itself stops the goods
    paid_to: PaidTo = "original"
    edit_id: str | None = None  # the change that takes goods off the order before the refund
    edit_summary: str = ""  # that change, for its approver
    policy_version: str
    # Payments that only a search found. Later reads ask for them by id, since another search may
    # miss them.
    order_payments: list[str] = Field(default_factory=list)
    denial: str | None = None  # policy's reason, as a code
    owed_minor: int = 0  # what was owed for this reason before this grant
    still_owed_minor: int = 0  # what is owed for all proved reasons after this grant
    doubts: list[Doubt] = Field(default_factory=list)
    messages_seen: int = 0  # how many later messages its decider or approver had read
    approval_lasts: timedelta = timedelta(hours=72)
    created_at: datetime

    @property
    def principal(self) -> Principal:
        return Principal(customer_id=self.customer_id)

    @property
    def was_agreed(self) -> bool:
        """Whether the customer agreed to exactly this refund, so that nobody may lower it."""
        return bool(self.edit_id) or self.paid_to == "store_credit"

    @property
    def units_used(self) -> list[Item]:
        """A price drop names units, and the customer keeps them."""
        return [] if self.reason == "price_drop" else self.items

    @property
    def price_minor(self) -> int:
        """The price of the grant's items. A person may have granted less than this."""
        return (
            sum(self.lines_minor.values())
            + self.shipping_minor
            - self.fee_minor
            - self.offset_minor
        )


class Leg(Effect, Decision):
    """The refund of one payment. Its id is the gateway's idempotency key."""

    intent_id: str
    payment_id: str
    amount_minor: int
    tender: Tender = "card"
    gateway: str
    mode: Mode | None = None
    refund_id: str | None = None
    verified_at: datetime | None = None
    awaits_customer: bool = False  # as the gateway last showed the refund
    reference: str | None = None  # the payment's reference, if staff paid by hand

    @property
    def key(self) -> str:
        return self.intent_id

    @property
    def change_id(self) -> str:
        return self.grant_id

    @property
    def kind_name(self) -> str:
        return "cancel" if self.cancels_order else "edit_and_refund" if self.edit_id else "refund"

    @property
    def is_reserved(self) -> bool:
        return not self.denial and self.state != State.DRAFT

    def describe(self) -> str:
        return describe(self)

    def for_history(self) -> Json:
        return self.row()

    @property
    def amount(self) -> str:
        return to_major(self.amount_minor, self.currency)

    @property
    def account(self) -> Account:
        return Account(self.shop, self.gateway, self.mode)

    @property
    def request(self) -> RefundRequest:
        return RefundRequest.model_validate(self, from_attributes=True)

    def row(self) -> Json:
        return {
            "intent_id": self.intent_id,
            "order_id": self.order_id,
            "payment_id": self.payment_id,
            "amount": self.amount,
            "currency": self.currency,
            "reason": self.reason,
            "state": self.state.value,
            "refund_id": self.refund_id,
            "verified": self.verified_at is not None,
        } | ({"to": self.paid_to} if self.paid_to != "original" else {})


class Grant(Decision):
    legs: list[Leg]  # never empty: a denied request keeps one leg, which holds no money

    @classmethod
    def of(cls, legs: list[Leg]) -> Self:
        return cls(legs=legs, **{name: getattr(legs[0], name) for name in Decision.model_fields})

    @property
    def account(self) -> Account:
        return self.legs[0].account

    @property
    def waiting(self) -> list[Leg]:
        return waiting(self.legs)

    @property
    def has_sent(self) -> bool:
        return any(leg.sends for leg in self.legs)

    @property
    def to_pay(self) -> list[Leg]:
        return to_send(self.legs)


def grants_of(legs: list[Leg]) -> list[Grant]:
    return [Grant.of(plan) for plan in plans_of(legs)]


def superseded(legs: list[Leg]) -> set[str]:
    """The ids of the grants that these legs replaced when an approver lowered them."""
    return {leg.supersedes for leg in legs if leg.supersedes}


def total_minor(legs: list[Leg]) -> int:
    return sum(leg.amount_minor for leg in legs)


def intent_id_of(installation: str, run_id: str, call_id: str, position: int = 0) -> str:
    """A leg's id. It is the same on every retry, and short and plain enough to be any gateway's
    idempotency key.
    """
    name = f"{installation}\n{run_id}\n{call_id}" + (f"\n{position}" if position else "")
    return "ri_" + hashlib.sha256(name.encode()).hexdigest()[:32]


def grant_id_of(installation: str, run_id: str, call_id: str) -> str:
    return "rg_" + intent_id_of(installation, run_id, call_id).removeprefix("ri_")


_IN_WORDS = {
    State.DRAFT: "was drafted and not sent",
    State.AWAITING_APPROVAL: "is waiting for approval and has not been sent",
    State.APPROVED: "is approved and has not been sent",
    State.BY_HAND: "has to be paid by hand, as the gateway did not take that payment",
    State.DISPATCHED: "was sent, and the outcome is not known yet",
    State.UNKNOWN: "was sent, and the outcome is unknown",
    State.PROCESSING: "was accepted by the gateway and is processing",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.DENIED: "was stopped before it was sent",
    State.REJECTED: "was rejected by an approver and not sent",
    State.EXPIRED: "expired and was not sent",
    State.CANCELLED: "was cancelled and not sent",
}


def describe(leg: Leg) -> str:
    """One leg, in a sentence for staff."""
    if leg.denial:  # its amount and payment may be the decider's invention
        return f"A refund on order {leg.order_id} was denied by policy and not sent."
    name = f"Refund {leg.refund_id}" if leg.refund_id else "A refund"
    name += " in store credit" if leg.paid_to == "store_credit" else ""
    amount = format_money(leg.amount_minor, leg.currency)
    where = f"payment {leg.payment_id} of order {leg.order_id}"
    words = _IN_WORDS[leg.state]
    if leg.state == State.BY_HAND and leg.paid_to == "store_credit":
        words = "has to be issued by hand, as the agent cannot do that in this shop"
    if leg.state in ACCEPTED and not leg.sends:
        reference = f", reference {leg.reference}" if leg.reference else ""
        words = f"was paid by hand (recorded by {leg.resolved_by}{reference})"
    elif leg.state in ACCEPTED:
        words += " (verified at the gateway)" if leg.verified_at else " (not verified yet)"
    return f"{name} of {amount} on {where} {words}."
