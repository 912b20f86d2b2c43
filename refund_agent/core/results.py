"""What the bundled tools return.

Results are stored as JSON and shown to the model, with their keys in the order of these fields.
Every earlier release's results are read with the same classes, so a new field needs a default.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
    model_validator,
)

from refund_agent.core.customers import Address, Customer
from refund_agent.core.effects import State
from refund_agent.core.goods import Item, PaidTo, Resend, Return, Shipment
from refund_agent.core.grants import PROVED_REASONS, Doubt
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json, Record
from refund_agent.core.shop import OrderStatus, PaymentStatus, Reason, RefundStatus
from refund_agent.core.terms import Passage


class Result(Record):
    """A result's JSON has the fields that the result was given, and no others."""

    @model_serializer(mode="wrap")
    def _as_given(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in write(self).items() if key in self.model_fields_set}

    def with_any(self, **fields: object) -> Self:
        """A copy that also has those of these fields that are neither empty nor zero."""
        return self.model_copy(update={name: value for name, value in fields.items() if value})

    def as_json(self) -> Json:
        return self.model_dump(mode="json")


class DoubtRow(Result):
    code: str
    detail: str
    hand_over: str

    def as_doubt(self) -> Doubt:
        return Doubt.model_validate(dict(self))


class OrderRow(Result):
    order_id: str
    customer_id: str
    status: OrderStatus
    total: Decimal
    currency: str
    placed_at: datetime
    note: str | None = None
    goods_left: bool = False
    refunded_amount: Decimal | None = None
    outstanding_balance: Decimal | None = None
    shipping: Decimal | None = None
    cancelled_at: datetime | None = None
    edited_at: datetime | None = None
    time_zone: str | None = None
    address: Address | None = None  # never in a history
    confirmation_number: str | None = None  # only in a history
    titles: list[str] = Field(default_factory=list)  # only in a history

    @field_serializer("address")
    def _as_row(self, address: Address | None) -> Json | None:
        return address.row() if address else None


class LineRow(Result):
    line_id: str
    order_id: str
    title: str
    sku: str | None = None
    quantity: int
    removed: int = 0  # units
    ships: bool = True
    variant_id: str | None = None
    total_at_least: Decimal | None = None  # these two are set where `total` is an estimate
    total_at_most: Decimal | None = None
    unit_price: Decimal | None = None
    total: Decimal
    refunded: int = 0  # units

    @property
    def goods(self) -> int:
        """The units that the customer is to receive in a parcel."""
        return self.quantity - self.removed if self.ships else 0


class PaymentRow(Result):
    payment_id: str
    order_id: str
    amount: Decimal
    currency: str
    status: PaymentStatus
    captured_at: datetime | None
    disputed: bool
    tender: str = "card"
    marketplace: bool = False


class RefundRow(Result):
    refund_id: str
    payment_id: str
    amount: Decimal
    currency: str
    status: RefundStatus
    created_at: datetime
    note: str | None = None
    intent_id: str | None = None
    reason: str | None = None
    items: list[Item] = Field(default_factory=list)
    awaits_customer: bool = False
    to: PaidTo = "original"


class LegRow(Result):
    intent_id: str
    order_id: str
    payment_id: str
    amount: Decimal
    currency: str
    reason: Reason
    state: State
    refund_id: str | None
    verified: bool
    to: PaidTo = "original"
    needs_approval: bool = False

    @property
    def amount_minor(self) -> int:
        return to_minor(f"{self.amount:f}", self.currency)


class Refundable(Result):
    payment_id: str
    amount: Decimal


class VariantRow(Result):
    variant_id: str
    product_id: str
    title: str
    options: dict[str, str] = Field(default_factory=dict)
    price: Decimal
    currency: str
    stock: int | None = None  # absent if it is not counted
    description: str | None = None


class Products(Result):
    variants: list[VariantRow]


class OneOrder(Result):
    order: OrderRow


class History(Result):
    orders: list[OrderRow]
    customer: Customer | None = None

    @field_serializer("customer")
    def _as_row(self, customer: Customer | None) -> Json | None:
        return customer.row() if customer else None


class Charges(Result):
    order_id: str
    currency: str
    captured_total: Decimal
    unrecorded_payments_search: str
    payments: list[PaymentRow]
    owed_unless_refunded: Decimal = Decimal(0)
    doubts: list[DoubtRow] = Field(default_factory=list)
    order: OrderRow | None = None
    gateway: str | None = None


class OrderBooks(Result):
    """An order's refunds and what it is owed. The gate's short answer lacks the last five fields,
    and so do some results that 0.1.0 and 0.2.0 stored."""

    already_refunding: bool = False  # the gate's answer when another ticket's refund came first
    order_id: str
    currency: str
    owed: dict[Reason, Decimal]
    refundable: list[Refundable]
    open_requests: list[LegRow]
    refunds: list[RefundRow]
    lines: list[LineRow] = Field(default_factory=list)
    shipments: list[Shipment] = Field(default_factory=list)
    returns: list[Return] = Field(default_factory=list)
    resends: list[Resend] = Field(default_factory=list)
    balance_due: Decimal = Decimal(0)
    added_by_changes: Decimal = Decimal(0)  # to the order's total, by swaps and exchanges
    # What returns that have arrived still call for, besides the cash in `owed`.
    credit_due_for: list[Item] = Field(default_factory=list)
    exchanges_due: list[str] = Field(default_factory=list)  # by change id
    variants: list[VariantRow] = Field(default_factory=list)  # of the order's own products
    variants_left_out: int = 0
    doubts: list[DoubtRow] = Field(default_factory=list)
    refundable_on_request: Decimal | None = None
    order: OrderRow | None = None
    payments: list[PaymentRow] | None = None
    gateway: str | None = None
    customer_name: str | None = None

    @field_serializer("shipments", "returns")
    def _as_rows(self, records: list[Shipment] | list[Return]) -> list[Json]:
        return [record.row() for record in records]

    @property
    def proved_owed(self) -> Decimal:
        return sum(map(self.owed_for, PROVED_REASONS), Decimal(0))

    def owed_for(self, reason: Reason) -> Decimal:
        return self.owed.get(reason, Decimal(0))

    @property
    def on_request(self) -> Decimal:
        """The most that the customer could get back by asking."""
        return self.owed.get("customer_request") or self.refundable_on_request or Decimal(0)

    @property
    def owed_minor(self) -> dict[Reason, int]:
        """By reason, as `books.balance` had it."""
        owed: dict[Reason, Decimal] = self.owed | {"customer_request": self.on_request}
        return {reason: to_minor(f"{amount:f}", self.currency) for reason, amount in owed.items()}


class LimitsRow(Result):
    window_days: int


class GateAnswer(Result):
    """What the gate made of a request for a refund."""

    order_id: str
    currency: str
    limits: LimitsRow
    legs: list[LegRow] = Field(default_factory=list)  # empty if policy denied the request
    denial: str | None = None
    lowered_by_approver: bool = False
    doubts: list[DoubtRow] = Field(default_factory=list)
    books: OrderBooks | None = None  # read afresh, if the refund was denied or stopped

    @model_validator(mode="before")
    @classmethod
    def _with_its_only_leg(cls, stored: object) -> object:
        """A grant of one leg is stored as that leg's row, with the other fields beside it."""
        if isinstance(stored, dict) and "payment_id" in stored:
            return stored | {"legs": [stored]}
        return stored


ACTION_GATE = "action gate"  # the source of every observation of an action
_ACTION_STATES = {
    State.DRAFT: "was drafted and not carried out",
    State.AWAITING_APPROVAL: "is waiting for approval",
    State.APPROVED: "is approved and has not been carried out",
    State.BY_HAND: "has to be done by hand, as the agent cannot do it in this shop",
    State.DISPATCHED: "was called, and the outcome is not known yet",
    State.UNKNOWN: "was called, and the outcome is unknown",
    State.SUCCEEDED: "was carried out",
    State.FAILED: "was called, and did not take effect",
    State.DENIED: "was stopped before it was called",
    State.REJECTED: "was rejected by an approver",
    State.EXPIRED: "expired and was not carried out",
    State.CANCELLED: "was cancelled and not carried out",
}


class ActionAnswer(Result):
    action_id: str
    name: str
    state: State
    result: dict[str, Any] | None = None
    hands_over: bool = False  # it was denied for a reason that a person can overrule
    books: OrderBooks | None = None  # of the order that it changed, read afresh

    def describe(self) -> str:
        """A sentence for staff. It quotes no argument, so `erase` need not remove it."""
        return f"The action {self.name} ({self.action_id}) {_ACTION_STATES[self.state]}."


class QuestionOutcome(Result):
    answered: bool


class Passages(Result):
    passages: list[Passage]


class SavedNote(Result):
    saved: bool
    note: str


class Job(Result):
    error_code: str | None = None
    job_id: str
    workspace: str
    kind: str
    service: str | None = None
    status: str
    updated_at: datetime
    note: str | None = None


class JobAccount(Result):
    account_id: str
    role: str


class JobStatus(Result):
    job: Job
    account: JobAccount


class Service(Result):
    service: str
    status: str
    incident_id: str | None = None
    since: datetime | None = None


class Services(Result):
    services: list[Service]
