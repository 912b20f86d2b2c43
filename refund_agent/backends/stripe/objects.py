"""Stripe's objects, and what they mean in the shop's terms."""

from typing import Any, Generic, Self

from pydantic import model_validator

from refund_agent.backends.payers import Marks, marks, numbers_in, phone_digits
from refund_agent.backends.remote import (
    INTENT_KEY,
    REASON_KEY,
    USUAL_TWO_DECIMALS,
    Amount,
    Currency,
    E,
    Entity,
    Seconds,
    Units,
    Wire,
    decimals_table,
    moment,
)
from refund_agent.core.shop import (
    Order,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    reason_named,
)

# UGX is left out: Stripe documents it both with no decimals and with two.
STRIPE_UNITS = Units(
    "Stripe",
    decimals_table(
        {
            0: "BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF",
            2: f"{USUAL_TWO_DECIMALS} ISK",
            3: "BHD JOD KWD OMR TND",
        }
    ),
)
_REFUND_STATUSES: dict[str | None, RefundStatus] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "cancelled",
}
_UNCHARGED_STATUSES: dict[str, PaymentStatus] = {
    "canceled": "voided",
    "processing": "pending",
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
    """A search result. It may be stale, so only its ids are used."""

    payment_intent: str | None = None


class StripeRefund(StripeObject):
    reason: str | None = None

    def as_refund(self, payment_id: str) -> Refund:
        # Of Stripe's own reasons only "duplicate" is trusted. Staff pick the others at random.
        reason = self.tag(REASON_KEY) or (self.reason if self.reason == "duplicate" else None)
        return Refund(
            refund_id=self.id,
            payment_id=payment_id,
            amount_minor=STRIPE_UNITS.from_wire(self.amount, self.currency),
            currency=self.currency,
            status=_REFUND_STATUSES.get(self.status, "processing"),
            created_at=moment(self.created),
            intent_id=self.tag(INTENT_KEY),
            reason=reason_named(reason),
            awaits_customer=self.status == "requires_action",
        )


class BillingDetails(Wire):
    email: str | None = None
    phone: str | None = None


class StripePayment(StripeObject):
    """What an intent and a charge both say of who paid, for what, and where the money went."""

    description: str | None = None
    customer: str | None = None
    receipt_email: str | None = None
    billing_details: BillingDetails | None = None
    transfer: Any = None
    transfer_data: Any = None
    transfer_group: Any = None
    destination: Any = None

    @property
    def emails(self) -> list[str]:
        given = (self.receipt_email, self.billing_details and self.billing_details.email)
        return [email.strip().lower() for email in given if email]

    @property
    def marks(self) -> Marks:
        phone = phone_digits(self.billing_details.phone) if self.billing_details else None
        emails = (marks(email=email) for email in self.emails)
        return marks(customer=self.customer, phone=phone).union(*emails)

    @property
    def passed_on(self) -> bool:
        return bool(self.transfer or self.transfer_data or self.transfer_group or self.destination)


class Charge(StripePayment):
    captured: bool
    amount_captured: Amount | None = None
    amount_refunded: Amount = 0
    refunded: bool = False
    disputed: bool = False
    payment_intent: str | None = None
    payment_method_details: dict[str, Any] | None = None

    @property
    def marks(self) -> Marks:
        """Cards and bank accounts have a fingerprint, under the name of the method's type."""
        methods = (self.payment_method_details or {}).values()
        fingerprints = (one.get("fingerprint") for one in methods if isinstance(one, dict))
        return super().marks | marks(card=next(filter(None, fingerprints), None))

    @property
    def taken(self) -> int:
        """The captured amount. It needs both flags: a hold is `succeeded` but not `captured`, and a
        pending debit is `captured` but has not `succeeded`."""
        if self.status != "succeeded" or not self.captured:
            return 0
        return self.amount if self.amount_captured is None else self.amount_captured

    @property
    def charge(self) -> Self:
        return self

    @property
    def names(self) -> set[str]:
        """Every id of this payment. A failed charge does not share its intent's id, because the
        intent may be charged again."""
        if self.payment_intent and self.status != "failed":
            return {self.id, self.payment_intent}
        return {self.id}

    def as_payment(self, order_id: str) -> Payment:
        status: PaymentStatus = "voided" if self.refunded else "authorized"
        if self.taken:
            status = "captured"
        elif self.status == "failed":
            status = "failed"
        elif self.status == "pending":
            status = "pending"
        return Payment(
            payment_id=self.id,
            order_id=order_id,
            amount_minor=STRIPE_UNITS.from_wire(self.taken or self.amount, self.currency),
            currency=self.currency,
            status=status,
            # A charge has no time of capture. Its creation is never later, so using that cannot
            # lengthen the refund window.
            captured_at=moment(self.created) if self.taken else None,
            disputed=self.disputed,
        )

    def as_payment_of(self, order: Order) -> Payment:
        return _in_detail(self.as_payment(order.order_id), order, self.names, [self])

    def as_refunds(self, listed: list[StripeRefund], payment_id: str) -> list[Refund]:
        """Before API version 2025-03-31, the released part of a partial capture is a refund too."""
        refunds = [refund.as_refund(payment_id) for refund in listed]
        released = self.amount - self.taken
        alike = [n for n, one in enumerate(listed) if one.amount == released and not one.metadata]
        if not (self.taken and released and alike):
            return refunds
        counted = sum(one.amount for one, its in zip(listed, refunds, strict=True) if its.counts)
        # More than was captured, so the lookalike must be the released hold.
        if counted > self.taken:
            del refunds[alike[0]]
        else:
            refunds[alike[0]] = refunds[alike[0]].model_copy(update={"may_be_released_hold": True})
        return refunds


class PaymentIntent(StripePayment):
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
    def marks(self) -> Marks:
        return super().marks | self.charge.marks if self.charge else super().marks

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

    def as_payment_of(self, order: Order) -> Payment:
        sources: list[StripePayment] = [self, self.charge] if self.charge else [self]
        return _in_detail(self.as_payment(order.order_id), order, self.names, sources)


def _in_detail(
    payment: Payment, order: Order, names: set[str], sources: list[StripePayment]
) -> Payment:
    emails = [email for source in sources for email in source.emails]
    description = next((source.description for source in sources if source.description), "")
    details = {
        "payer": max(emails, key=order.customer_id.lower().__eq__, default=None),
        "described_orders": numbers_in(description)[0],
        "marketplace": any(source.passed_on for source in sources),
        "other_ids": sorted(names - {payment.payment_id}),
    }
    return payment.model_copy(update=details)
