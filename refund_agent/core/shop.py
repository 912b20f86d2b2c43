"""The shop's records. `row()` is each one's public form: the shop file's, and the tools'."""

from datetime import datetime
from typing import Literal

from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record

OrderStatus = Literal["pending", "paid", "shipped", "delivered", "cancelled"]
PaymentStatus = Literal["authorized", "captured", "failed", "voided"]
RefundStatus = Literal["processing", "succeeded", "failed", "cancelled"]

# Starts the made-up id of a refund that stands for an export's refunded amount.
REFUNDED_SUM = "refunded_"


class Principal(Record):
    """On whose behalf a run acts. The application supplies it; the model never does."""

    customer_id: str
    workspace: str | None = None


class Order(Record):
    order_id: str
    customer_id: str
    status: OrderStatus
    total_minor: int
    currency: str
    placed_at: datetime
    note: str | None = None

    def row(self) -> Json:
        return _row(self, self.currency)


class Payment(Record):
    payment_id: str
    order_id: str
    amount_minor: int
    currency: str
    status: PaymentStatus
    captured_at: datetime | None = None
    disputed: bool = False

    def row(self) -> Json:
        return _row(self, self.currency)


class Refund(Record):
    refund_id: str
    payment_id: str
    amount_minor: int
    currency: str
    status: RefundStatus
    created_at: datetime
    note: str | None = None
    intent_id: str | None = None  # from the refund's metadata, when the agent made it

    @property
    def counts(self) -> bool:
        return self.status not in ("failed", "cancelled")

    def row(self) -> Json:
        return _row(self, self.currency)


class OrderRecords(Record):
    """One order, as the backends held it at one moment."""

    order: Order
    payments: list[Payment]
    refunds: list[Refund]

    def rows(self) -> Json:
        return {
            "order": self.order.row(),
            "payments": [payment.row() for payment in self.payments],
            "refunds": [refund.row() for refund in self.refunds],
        }


class RefundRequest(Record):
    """The exact request to a gateway. `intent_id` is its idempotency key and its metadata."""

    intent_id: str
    payment_id: str
    amount_minor: int
    currency: str
    reason: str


def made_for(intent_id: str, refunds: list[Refund], refund_id: str | None = None) -> Refund | None:
    """The gateway's refund for an intent: the recorded one, or else one that holds money."""
    ours = [one for one in refunds if intent_id == one.intent_id or refund_id == one.refund_id]
    return max(ours, key=lambda one: (one.refund_id == refund_id, one.counts), default=None)


def _row(record: Record, currency: str) -> Json:
    row = {}
    for key, value in record.model_dump(mode="json").items():
        if key.endswith("_minor"):
            row[key.removesuffix("_minor")] = to_major(value, currency)
        elif value is not None or key == "captured_at":
            row[key] = value
    return row
