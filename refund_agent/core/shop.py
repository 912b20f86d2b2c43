"""The shop's records: orders, payments and refunds.

Each record's `row()` is its public form, as shop files and tool results show it.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, Self, get_args

from pydantic import Field

from refund_agent.core.changes import OrderChange
from refund_agent.core.customers import Address, Customer
from refund_agent.core.goods import Item, Line, PaidTo, Return, Shipment, Variant
from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record, Stored

OrderStatus = Literal["pending", "paid", "shipped", "delivered", "cancelled"]
PaymentStatus = Literal["authorized", "captured", "failed", "voided", "pending"]
RefundStatus = Literal["processing", "succeeded", "failed", "cancelled"]
# How a payment was made. `card` covers everything that the gateway took and can refund. Staff
# refund the other two by hand.
Tender = Literal["card", "gift_card", "manual"]
# What a refund is for.
AgentReason = Literal[
    "duplicate", "cancelled", "customer_request", "returned", "lost", "damaged", "missing",
    "wrong_item", "not_received", "unshipped", "edited", "price_drop",
]  # fmt: skip
Reason = Literal[AgentReason, "goodwill"]  # only staff can ask for goodwill
# Where a record came from. `shop`: the shop's own file or endpoint. `export`: a platform's export.
# `old_export`: an export as 0.1.0 read it. `search`: the gateway's search. `stand_in`: a payment
# that we inferred from an orders export, whose id no gateway knows.
Origin = Literal["shop", "export", "old_export", "search", "stand_in"]

# The fields that `row()` leaves out: our own bookkeeping, and data that may be about somebody else.
INTERNAL = frozenset(
    {"origin", "other_tender", "payer", "described_orders", "other_ids", "may_be_released_hold"}
    | {"settles_a_return"}
)
GOODS = ("lines", "shipments", "returns")  # fields of an order, and tables of a shop file
_SHOWN_IF_SET = frozenset(
    {"tender", "marketplace", "goods_left", "refunded_amount_minor", "outstanding_balance_minor"}
    | {"shipping_minor", "items", "awaits_customer", "to"}
)

# The prefix of the made-up id of a refund that stands for an export's total refunded amount.
REFUNDED_SUM = "refunded_"


def customer_key(customer_id: str) -> str:
    """A customer id for comparing. An email address ignores case, and any other id is exact."""
    if "@" not in customer_id:
        return customer_id
    # The Kelvin sign lower-cases to "k", so it is kept, or two different addresses would match.
    return "\u212a".join(part.lower() for part in customer_id.split("\u212a"))


class Principal(Record):
    """On whose behalf a run acts. The application supplies it; the model never does."""

    customer_id: str
    workspace: str | None = None

    def owns(self, order: "Order") -> bool:
        return customer_key(order.customer_id) == customer_key(self.customer_id)


class Order(Record):
    order_id: str
    customer_id: str
    status: OrderStatus
    total_minor: int  # as it stands after any edit
    currency: str
    placed_at: datetime
    note: str | None = None
    goods_left: bool = False  # something was shipped, whatever the order's status is now
    refunded_amount_minor: int = 0  # by the shop's own count, in any tender
    outstanding_balance_minor: int = 0
    other_tender: bool = False  # an export says that a gateway did not take all of it
    origin: Origin = "shop"
    shipping_minor: int = 0  # included in the total
    cancelled_at: datetime | None = None
    edited_at: datetime | None = None  # when units were first removed, if the shop says
    # The zone of the order's records: an offset such as "-08:00", or a name such as "Asia/Kolkata".
    # `None` if they were all in UTC.
    time_zone: str | None = None
    address: Stored[Address | None] = None  # where its goods go
    # Comes with every read of the order, and is stored apart from it.
    customer: Customer | None = Field(None, exclude=True)
    lines: Stored[list[Line]] = Field(default_factory=list)
    shipments: Stored[list[Shipment]] = Field(default_factory=list)
    returns: Stored[list[Return]] = Field(default_factory=list)

    @property
    def has_shipped(self) -> bool:
        return self.goods_left or bool(self.shipments) or self.status in ("shipped", "delivered")

    @property
    def titles(self) -> list[str]:
        return [line.title for line in self.lines]

    @property
    def removed_minor(self) -> int:
        """What the units that an edit took out had cost."""
        return sum(line.removed_minor for line in self.lines)

    @property
    def setback_at(self) -> datetime | None:
        """The earliest time at which the order can have been cancelled, edited, returned or had a
        parcel lost, or `None` if none of these happened. The shop may have compensated for any of
        them with a later order.
        """
        moments = [parcel.shipped_at for parcel in self.shipments if parcel.status == "lost"]
        if self.status == "cancelled":
            moments.append(self.cancelled_at or self.placed_at)
        if any(line.removed for line in self.lines):
            moments.append(self.edited_at or self.placed_at)
        if any(returned.status == "received" for returned in self.returns):
            moments.append(
                min((parcel.shipped_at for parcel in self.shipments), default=self.placed_at)
            )
        return min(moments, default=None)

    def row(self) -> Json:
        return _row(self, self.currency) | ({"address": self.address.row()} if self.address else {})

    def goods_rows(self) -> Json:
        return {
            "lines": [line.row(self.currency) for line in self.lines],
            "shipments": [shipment.row() for shipment in self.shipments],
            "returns": [returned.row() for returned in self.returns],
        }


class ListedOrder(Order):
    """An order in a customer's history, which was read without its lines and parcels."""

    first_titles: list[str] = Field(default_factory=list, exclude=True)
    confirmation_number: str | None = None  # the customer may quote this instead of the order's id

    @property
    def titles(self) -> list[str]:
        return self.first_titles


class Payment(Record):
    payment_id: str
    order_id: str
    amount_minor: int
    currency: str
    status: PaymentStatus
    captured_at: datetime | None = None
    disputed: bool = False
    tender: Tender = "card"
    marketplace: bool = False  # the money was passed on to a seller
    origin: Origin = "shop"
    payer: str | None = None  # an email address, in lower case
    described_orders: list[str] = Field(default_factory=list)  # orders named in its description
    other_ids: list[str] = Field(default_factory=list)  # such as a Stripe intent's charge id

    @property
    def ids(self) -> list[str]:
        return [self.payment_id, *self.other_ids]

    @property
    def joined_by_number(self) -> bool:
        """Whether only an order number links the payment to its order.

        Two shops on one gateway account may use the same number.
        """
        return self.origin in ("export", "old_export", "search")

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
    reason: Reason | None = None
    items: Stored[list[Item]] = Field(default_factory=list)
    # The amount equals the uncaptured part of its payment. Older Stripe accounts list the release
    # of that hold as a refund.
    may_be_released_hold: bool = False
    awaits_customer: bool = False  # `processing` until the customer acts on the gateway's mail
    to: PaidTo = "original"
    settles_a_return: bool = False  # a platform made it as part of a return, where it takes no key

    @property
    def counts(self) -> bool:
        return self.status not in ("failed", "cancelled")

    def row(self) -> Json:
        return _row(self, self.currency)


class UnpaidOrder(Record):
    """Another order of the customer's that is free, or has no payment of its own at the gateway.
    Shops make such orders to replace goods."""

    order_id: str
    placed_at: datetime
    total_minor: int
    currency: str


class OrderRecords(Record):
    """One order, as the backends held it at one moment."""

    order: Order
    payments: list[Payment]
    refunds: list[Refund]
    not_theirs: list[Payment] = Field(default_factory=list)  # other people's; not in `payments`
    shop_refunds: list[Refund] = Field(default_factory=list)  # the shop's list, not the gateway's
    # whether the gateway was searched for payments that the shop never recorded
    searched: bool = True
    # The customer's other orders that look like this one, as after a double click.
    twin_orders: list[str] = Field(default_factory=list)
    # The gift cards that the gateway can refund, which are paid back before other payments.
    paid_back_first: list[str] = Field(default_factory=list)
    # For each return that may not be refunded at its full price, the reason.
    unclear_returns: list[str] = Field(default_factory=list)
    # The ids in `payments` that only a search found, with nothing to show that they are this
    # customer's.
    unmatched_payments: list[str] = Field(default_factory=list)
    # The customer's unpaid orders, from a day before `Order.setback_at` onwards.
    unpaid_orders: list[UnpaidOrder] = Field(default_factory=list)
    # What the shop owes the customer on this order, according to a platform that is read live.
    in_customers_favour_minor: int | None = None
    can_stop_units: bool = False  # whether the platform's refund can also stop units from shipping
    # Whether the platform itself keeps an exchange from shipping until its balance is paid.
    holds_unpaid_exchanges: bool = False
    # The catalogue's versions of the order's products. Only the reads that need them have them.
    variants: list[Variant] = Field(default_factory=list)
    # The ledger's changes to this order. `books.changed` has applied those that are made.
    changes: list[OrderChange] = Field(default_factory=list)
    unchanged: "OrderRecords | None" = None  # as the shop gave them, if any change was applied

    @classmethod
    def of_account(cls, customer: Customer, currency: str = "") -> Self:
        """Stands in for an order, so that a change to no order is judged like any other."""
        order = Order(
            order_id="",
            customer_id=customer.customer_id,
            customer=customer,
            status="paid",
            total_minor=0,
            currency=currency,
            placed_at=datetime.now(UTC),
        )
        return cls(order=order, payments=[], refunds=[])

    @property
    def shown_balance_minor(self) -> int:
        """What the shop shows as outstanding. It is negative in the customer's favour."""
        return self.order.outstanding_balance_minor - (self.in_customers_favour_minor or 0)

    def payments_by_id(self) -> dict[str, Payment]:
        """The payments, each listed under every id that it has."""
        return {name: payment for payment in self.payments for name in payment.ids}

    def rows(self) -> Json:
        customer = self.order.customer or Customer(customer_id=self.order.customer_id)
        return {
            "order": self.order.row(),
            "customer": customer.row(),
            "payments": [payment.row() for payment in self.payments],
            "refunds": [refund.row() for refund in self.refunds],
        } | self.order.goods_rows()


class RefundRequest(Record):
    """The exact request to a gateway. `intent_id` is its idempotency key and its metadata."""

    intent_id: str
    payment_id: str
    amount_minor: int
    currency: str
    reason: str


def made_for(intent_id: str, refunds: list[Refund], refund_id: str | None = None) -> Refund | None:
    """The gateway's refund for a leg: the refund with the recorded id, or else one that carries the
    leg's id, preferring one that has not failed.
    """
    ours = [
        refund
        for refund in refunds
        if intent_id == refund.intent_id or refund_id == refund.refund_id
    ]
    return max(
        ours, key=lambda refund: (refund.refund_id == refund_id, refund.counts), default=None
    )


def oldest_first(payments: Iterable[Payment]) -> list[Payment]:
    never = datetime.max.replace(tzinfo=UTC)
    return sorted(payments, key=lambda payment: (payment.captured_at or never, payment.payment_id))


def seems_to_be_for_another_order(
    payment: Payment, order: Order, payments: Iterable[Payment]
) -> bool:
    """Whether a payment with this order's number on it seems to be another order's."""
    if not payment.joined_by_number:
        return False
    addresses = {other.payer for other in payments if other.payer and not other.joined_by_number}
    if "@" in order.customer_id:
        addresses.add(order.customer_id.lower())
    if payment.payer and addresses and payment.payer not in addresses:
        return True
    described = [number.casefold() for number in payment.described_orders]
    return bool(described) and order.order_id.casefold() not in described


def unexplained_part_of(
    stand_in: Payment, order: Order, payments: Iterable[Payment]
) -> Payment | None:
    """The part of a stand-in payment that the order's real payments do not account for, if any."""
    real = [payment for payment in payments if payment.status != "failed"]
    if not real:
        return stand_in
    rest = order.total_minor - order.outstanding_balance_minor
    rest -= sum(payment.amount_minor for payment in real if payment.status != "voided")
    if stand_in.tender == "card" or rest <= 0:
        return None
    return stand_in.model_copy(update={"amount_minor": min(rest, stand_in.amount_minor)})


def _row(record: Record, currency: str) -> Json:
    row, fields = {}, type(record).model_fields
    for key, value in record.model_dump(mode="json", exclude={*INTERNAL, *GOODS}).items():
        if key in _SHOWN_IF_SET and value in (fields[key].default, []):
            continue
        if key.endswith("_minor"):
            row[key.removesuffix("_minor")] = to_major(value, currency)
        elif value is not None or key == "captured_at":
            row[key] = value
    return row


def reason_named(text: object) -> Reason | None:
    """The reason that a refund's text names, or `None` if it is free text."""
    word = "_".join(str(text).lower().replace("canceled", "cancelled").split())
    return next((reason for reason in get_args(Reason) if reason == word), None)
