"""A refund intent: the ledger's record of one refund, from proposal to the customer's bank."""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record
from refund_agent.core.shop import Principal, RefundRequest

Reason = Literal["duplicate", "cancelled", "customer_request"]


class State(StrEnum):
    DRAFT = "draft"
    AWAITING_APPROVAL = "awaiting_approval"
    APPROVED = "approved"
    DISPATCHED = "dispatched"
    UNKNOWN = "unknown"
    PROCESSING = "processing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


UNSENT = frozenset({State.AWAITING_APPROVAL, State.APPROVED})
IN_DOUBT = frozenset({State.DISPATCHED, State.UNKNOWN})
ACCEPTED = frozenset({State.PROCESSING, State.SUCCEEDED})
HOLDS_MONEY = UNSENT | IN_DOUBT | ACCEPTED

MOVES = {
    State.AWAITING_APPROVAL: {State.APPROVED, State.REJECTED, State.EXPIRED, State.CANCELLED},
    State.APPROVED: {State.DISPATCHED, State.DENIED, State.EXPIRED, State.CANCELLED},
    State.DISPATCHED: {State.UNKNOWN, State.PROCESSING, State.SUCCEEDED, State.FAILED},
    State.UNKNOWN: {State.PROCESSING, State.SUCCEEDED, State.FAILED},
    State.PROCESSING: {State.SUCCEEDED, State.FAILED},
    State.SUCCEEDED: {State.FAILED},  # a bank can return a refund weeks later
    State.FAILED: {State.PROCESSING, State.SUCCEEDED},  # the gateway contradicts a `resolve`
}


def intent_id_of(installation: str, run_id: str, call_id: str) -> str:
    """The same on every retry, and short and plain enough to be any gateway's key."""
    return "ri_" + hashlib.sha256(f"{installation}\n{run_id}\n{call_id}".encode()).hexdigest()[:32]


class Intent(Record):
    intent_id: str
    run_id: str
    call_id: str
    shop: str
    gateway: str
    customer_id: str
    order_id: str
    payment_id: str
    amount_minor: int
    currency: str
    reason: Reason
    state: State
    policy_version: str
    # As first judged. Later reads name them, since a gateway's search may not find them again.
    order_payments: list[str] = Field(default_factory=list)
    created_at: datetime
    expires_at: datetime
    needs_approval: bool = False
    verdict: str = ""  # policy's reasons, in words
    denial: str | None = None  # policy's reason, as a code
    owed_minor: int = 0
    detail: str = ""  # what last happened to it
    approver: str | None = None
    decided_at: datetime | None = None
    sends: int = 0
    first_sent_at: datetime | None = None
    refund_id: str | None = None
    verified_at: datetime | None = None
    resolved_by: str | None = None

    @property
    def amount(self) -> str:
        return to_major(self.amount_minor, self.currency)

    @property
    def principal(self) -> Principal:
        return Principal(customer_id=self.customer_id)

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
        }
