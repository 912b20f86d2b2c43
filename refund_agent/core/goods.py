"""What an order was for, and where it went: its lines, parcels and returns."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field

from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record

T = TypeVar("T")
# A list that is one column of its owner's row, as JSON.
Nested = Annotated[list[T], BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]

Count = Counter[str]  # units, by line id
MAX_QUANTITY = 1_000_000
Quantity = Annotated[int, Field(gt=0, le=MAX_QUANTITY)]
ShipmentStatus = Literal["in_transit", "delivered", "lost"]
# Where a parcel in transit stands, if it is not simply on its way. `not_left` has only its label,
# and `undelivered` is one that the carrier gave up on, or whose label was voided.
ParcelStage = Literal["not_left", "ready_to_collect", "undelivered"]
ReturnStatus = Literal["requested", "received", "declined"]


class Item(Record):
    """Some units of one line."""

    line_id: str
    quantity: Quantity


class Line(Record):
    line_id: str  # unique only within its order
    order_id: str
    title: str
    sku: str | None = None
    quantity: Quantity  # as it was bought, before any edit
    total_minor: int = Field(ge=0)  # for all those units, after discounts and with tax
    removed: int = Field(0, ge=0)  # the units that an edit of the order took out
    ships: bool = True  # a tip, a digital card or insurance does not
    # The least and the most that `total_minor` could be. Set only where that total is our own
    # share-out of a discount or tax, and other share-outs fit the records too.
    total_between_minor: tuple[int, int] | None = None

    @property
    def kept(self) -> int:
        """The units that are still on the order."""
        return self.quantity - self.removed

    @property
    def removed_minor(self) -> int:
        return self.total_minor * self.removed // self.quantity

    def row(self, currency: str) -> Json:
        hidden = {"total_minor", "total_between_minor"}
        row = self.model_dump(mode="json", exclude=hidden, exclude_defaults=True)
        if self.total_between_minor:
            least, most = (to_major(total, currency) for total in self.total_between_minor)
            row |= {"total_at_least": least, "total_at_most": most}
        return row | {"total": to_major(self.total_minor, currency)}


class Shipment(Record):
    shipment_id: str
    order_id: str
    status: ShipmentStatus
    shipped_at: datetime
    delivered_at: datetime | None = None
    carrier: str | None = None
    tracking: str | None = None
    tracking_url: str | None = None
    items: list[Item] | None = None  # without them, the whole order
    untracked: bool | None = None  # it left, and nothing says whether it is still on its way
    stage: ParcelStage | None = None

    def row(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class Return(Record):
    return_id: str
    order_id: str
    line_id: str
    quantity: Quantity
    status: ReturnStatus
    closed_unpaid: bool = False  # the shop has closed it, and shows no refund for it

    def row(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)


def count_of(items: Iterable[Item]) -> Count:
    counted: Count = Counter()
    for item in items:
        counted[item.line_id] += item.quantity
    return counted


def items_of(counted: Count) -> list[Item]:
    return [Item(line_id=key, quantity=units) for key, units in sorted(counted.items())]
