"""What the shop's files say, before it is joined."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import Field

from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Line, Return, Shipment
from refund_agent.core.money import to_minor
from refund_agent.core.record import Record
from refund_agent.core.shop import Order, Payment, Refund
from refund_ops.importers.amounts import read_amount

_PAYMENT_STEPS = ("pending", "authorized", "failed", "voided", "captured")
_ORDER_STEPS = ("pending", "paid", "shipped", "delivered", "cancelled")


class WrittenLine(Record):
    """A line whose order, and so whose currency, may be in a file that has not been read yet."""

    line_id: str
    order_id: str
    title: str
    sku: str | None
    quantity: int
    total: str  # with a decimal point, and any currency that the row gave
    removed: int = 0
    ships: bool = True
    total_between: list[str] = Field(default_factory=list)  # the least and the most, or empty

    def priced(self, currency: str) -> Line:
        between = [self._minor(total, currency) for total in self.total_between]
        return Line(
            **self.model_dump(exclude={"total", "total_between"}),
            total_minor=self._minor(self.total, currency),
            total_between_minor=(min(between), max(between)) if between else None,
        )

    def _minor(self, total: str, currency: str) -> int:
        try:
            return to_minor(read_amount(total, "point", currency), currency)
        except ValueError as error:
            raise BadInput(
                f"Line {self.line_id} of order {self.order_id} has the total {total}, but "
                f"{error}. Correct the line or its order. Nothing was loaded."
            ) from None


class Sale(Record):
    """An order in Shopify's export."""

    order: Order
    stand_in: Payment | None
    refunded_minor: int

    @property
    def progress(self) -> tuple[int, ...]:
        step = _PAYMENT_STEPS.index(self.stand_in.status) if self.stand_in else -1
        return self.refunded_minor, _ORDER_STEPS.index(self.order.status), step

    def with_lines_of(self, earlier: "Sale") -> "Sale":
        """An export that was made without the line items' columns takes no lines away."""
        if self.order.lines or self.order.currency != earlier.order.currency:
            return self
        kept = {"lines": earlier.order.lines, "shipping_minor": earlier.order.shipping_minor}
        return self.model_copy(update={"order": self.order.model_copy(update=kept)})


class Charge(Record):
    """A row of Stripe's export."""

    payment: Payment  # with no order id yet
    payment_intent: str | None
    named_orders: list[str]
    other_numbers: list[str]  # in a description that names no order
    email: str
    refunded_minor: int
    refunded_at: datetime | None

    @property
    def progress(self) -> tuple[int, ...]:
        step = _PAYMENT_STEPS.index(self.payment.status)
        return step, self.refunded_minor, self.payment.disputed


class UnlistedRefund(Record):
    """A refund in the sandbox that no file lists: the agent's own, or an earlier import's sum."""

    payment: Payment
    refund: Refund


Kind = Literal[
    "orders", "payments", "refunds", "lines", "shipments", "returns", "sales", "charges", "held"
]
KINDS: dict[Kind, type[Record]] = {
    "orders": Order,
    "payments": Payment,
    "refunds": Refund,
    "lines": WrittenLine,
    "shipments": Shipment,
    "returns": Return,
    "sales": Sale,
    "charges": Charge,
    "held": UnlistedRefund,
}


@dataclass
class Sources:
    """One batch: each kind of row, by its id."""

    orders: dict[str, Order] = field(default_factory=dict)
    payments: dict[str, Payment] = field(default_factory=dict)
    refunds: dict[str, Refund] = field(default_factory=dict)
    lines: dict[str, WrittenLine] = field(default_factory=dict)  # by order and line
    shipments: dict[str, Shipment] = field(default_factory=dict)
    returns: dict[str, Return] = field(default_factory=dict)
    sales: dict[str, Sale] = field(default_factory=dict)
    charges: dict[str, Charge] = field(default_factory=dict)
    held: dict[str, UnlistedRefund] = field(default_factory=dict)  # oldest first

    def __len__(self) -> int:
        return sum(len(getattr(self, kind)) for kind in KINDS)
