"""What the shop's files say before they are joined, and how a newer row updates an older one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any, Literal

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
    variant_id: str | None = None
    unit_price: str | None = None

    def priced(self, currency: str) -> Line:
        between = [self._minor(total, currency) for total in self.total_between]
        return Line(
            **self.model_dump(exclude={"total", "total_between", "unit_price"}),
            unit_price_minor=self._minor(self.unit_price, currency) if self.unit_price else None,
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
        """Keep the earlier sale's lines if this export was made without the line item columns."""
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


@dataclass(frozen=True)
class _Milestone:
    """Something about a row that only moves forward."""

    fields: tuple[str, ...]
    progress: Callable[[Any], int]


def _growing(field: str, *related_fields: str) -> _Milestone:
    return _Milestone((field, *related_fields), attrgetter(field))


def _status(steps: str, *related_fields: str) -> _Milestone:
    """`steps` are in order. Statuses that share a step, as a/b, may follow each other."""
    places = {word: n for n, step in enumerate(steps.split()) for word in step.split("/")}
    return _Milestone(("status", *related_fields), lambda row: places[row.status])


_MILESTONES: dict[Kind, list[_Milestone]] = {
    "orders": [
        _status("pending paid shipped delivered cancelled", "cancelled_at"),
        _growing("refunded_amount_minor"),
        # A cancelled row often omits `goods_left`. `with_goods_left` restores it in that case.
        _Milestone(("goods_left",), lambda order: order.has_shipped or order.status == "cancelled"),
        _Milestone(("edited_at", "total_minor"), lambda order: bool(order.edited_at)),
    ],
    "payments": [
        _status("pending authorized captured/failed voided", "captured_at"),
        _growing("disputed"),
        _growing("marketplace"),
    ],
    # A refund that was wrongly taken to have failed would be paid again, so `succeeded` is last.
    "refunds": [_status("processing failed/cancelled succeeded"), _growing("amount_minor")],
    "lines": [_growing("removed")],
    "shipments": [_status("in_transit lost delivered", "delivered_at")],
    "returns": [_status("requested received declined"), _growing("closed_unpaid")],
}


def updated(kind: Kind, loaded: Any, row: Any) -> tuple[Record, bool]:
    """The row to keep, and whether anything in `row` was passed over as older.

    A file does not say when it was made. So a row is taken to be older where it shows less to have
    happened than the loaded row: a dispute, a refund or a shipment that is gone, or an earlier
    status.
    """
    if kind == "sales":
        return _updated_sale(loaded, row)
    if kind == "charges":
        return _updated_charge(loaded, row)
    behind = [
        milestone
        for milestone in _MILESTONES[kind]
        if milestone.progress(row) < milestone.progress(loaded)
    ]
    is_ahead = any(
        milestone.progress(row) > milestone.progress(loaded) for milestone in _MILESTONES[kind]
    )
    # A row that is behind in one way and ahead in another is newer, but comes from a file that
    # lacks a column.
    not_undone = {
        field: getattr(loaded, field) for milestone in behind for field in milestone.fields
    }
    kept = loaded if behind and not is_ahead else row.model_copy(update=not_undone)
    if kind == "orders":
        kept = with_goods_left(kept, loaded, row)
    return kept, bool(behind)


def with_goods_left(order: Order, *versions: Order) -> Order:
    """If any version of the order shows that goods left, they did, even if it is now cancelled."""
    if order.has_shipped or not any(version.has_shipped for version in versions):
        return order
    return order.model_copy(update={"goods_left": True})


def _updated_sale(loaded: Sale, row: Sale) -> tuple[Sale, bool]:
    is_older = row.progress < loaded.progress
    kept = loaded if is_older else row.with_lines_of(loaded)
    order = with_goods_left(kept.order, loaded.order, row.order)
    return kept.model_copy(update={"order": order}), is_older


def _updated_charge(loaded: Charge, row: Charge) -> tuple[Charge, bool]:
    is_older = row.progress < loaded.progress
    kept = loaded if is_older else row
    disputed = loaded.payment.disputed or row.payment.disputed
    payment = kept.payment.model_copy(update={"disputed": disputed})
    return kept.model_copy(update={"payment": payment}), is_older
