"""Stripe's objects, and what they mean in the shop's terms."""

from typing import Any, Generic, Self

from pydantic import model_validator

from refund_agent.backends.remote import (
    INTENT_KEY,
    Amount,
    Currency,
    E,
    Entity,
    Seconds,
    Wire,
    moment,
)
from refund_agent.backends.units import STRIPE_UNITS
from refund_agent.core.shop import Payment, PaymentStatus, Refund, RefundStatus

_REFUND_STATUSES: dict[str | None, RefundStatus] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "cancelled",
}
_UNCHARGED_STATUSES: dict[str, PaymentStatus] = {
    "canceled": "voided",
    "processing": "authorized",
    "requires_capture": "authorized",
}


class StripeObject(Entity):
    amount: Amount
    currency: Currency
    created: Seconds
    status: str | None = None
    metadata: dict[str, Any] | None = None

    def tag(self, key: str) -> str | None:
        value = (self.metadata or {}).get(key)
        return value if isinstance(value, str) else None


class Page(Wire, Generic[E]):
    data: list[E]
    has_more: bool
    next_page: str | None = None


class Hit(Entity):
    """A search result may be stale, so nothing is taken from it but which object it is."""

    payment_intent: str | None = None


class Charge(StripeObject):
    captured: bool
    amount_captured: Amount | None = None
    amount_refunded: Amount = 0
    refunded: bool = False
    disputed: bool = False
    payment_intent: str | None = None

    @property
    def taken(self) -> int:
        """`succeeded` alone is only an authorisation, and a pending debit is already `captured`."""
        if self.status != "succeeded" or not self.captured:
            return 0
        return self.amount if self.amount_captured is None else self.amount_captured

    @property
    def charge(self) -> Self:
        return self

    @property
    def names(self) -> set[str]:
        """Every id of this money. An intent outlives a failed charge and may be charged again."""
        if self.payment_intent and self.status != "failed":
            return {self.id, self.payment_intent}
        return {self.id}

    def as_payment(self, order_id: str) -> Payment:
        status: PaymentStatus = "voided" if self.refunded else "authorized"
        if self.taken:
            status = "captured"
        elif self.status == "failed":
            status = "failed"
        return Payment(
            payment_id=self.id,
            order_id=order_id,
            amount_minor=STRIPE_UNITS.from_wire(self.taken or self.amount, self.currency),
            currency=self.currency,
            status=status,
            # A charge has no time of capture. Its creation is never later, so no window grows.
            captured_at=moment(self.created) if self.taken else None,
            disputed=self.disputed,
        )


class PaymentIntent(StripeObject):
    latest_charge: Charge | None = None

    @model_validator(mode="after")
    def _success_has_a_charge(self) -> Self:
        if self.status == "succeeded" and not self.latest_charge:
            raise ValueError("only the charge shows what was captured, refunded or disputed")
        return self

    @property
    def charge(self) -> Charge | None:
        return self.latest_charge

    @property
    def names(self) -> set[str]:
        return {self.id, self.charge.id} if self.charge else {self.id}

    def as_payment(self, order_id: str) -> Payment:
        if not self.charge:
            return Payment(
                payment_id=self.id,
                order_id=order_id,
                amount_minor=STRIPE_UNITS.from_wire(self.amount, self.currency),
                currency=self.currency,
                status=_UNCHARGED_STATUSES.get(self.status or "", "failed"),
            )
        payment = self.charge.as_payment(order_id)
        voided = self.status == "canceled" and payment.status == "authorized"
        status = "voided" if voided else payment.status
        return payment.model_copy(update={"payment_id": self.id, "status": status})


class StripeRefund(StripeObject):
    def as_refund(self, payment_id: str) -> Refund:
        return Refund(
            refund_id=self.id,
            payment_id=payment_id,
            amount_minor=STRIPE_UNITS.from_wire(self.amount, self.currency),
            currency=self.currency,
            status=_REFUND_STATUSES.get(self.status, "processing"),
            created_at=moment(self.created),
            intent_id=self.tag(INTENT_KEY),
        )
