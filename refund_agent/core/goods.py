"""Goods: an order's lines, parcels and returns, and the catalogue's variants."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record, Stored

Count = Counter[str]  # units, by line id
MAX_NAME_CHARACTERS = 80
MAX_QUANTITY = 1_000_000
Quantity = Annotated[int, Field(gt=0, le=MAX_QUANTITY)]
ShipmentStatus = Literal["in_transit", "delivered", "lost"]
# The stage of a parcel in transit that is not simply on its way. `not_left` has only had its label
# printed. `undelivered` was given up by the carrier, or had its label voided.
ParcelStage = Literal["not_left", "ready_to_collect", "undelivered"]
ReturnStatus = Literal["requested", "received", "declined"]
PaidTo = Literal["original", "store_credit"]  # where money goes back to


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
    ships: bool = True  # False for a tip, a digital gift card or insurance
    # The lowest and highest that `total_minor` could be. Set only if we had to allocate a discount
    # or tax among the lines ourselves, and other allocations fit the records too.
    total_between_minor: tuple[int, int] | None = None
    variant_id: str | None = None
    unit_price_minor: int | None = None  # the catalogue's, when it was bought
    # The part of `total_minor` that is tax on top of the catalogue's price, if a platform says.
    added_tax_minor: int = Field(0, exclude=True)

    @property
    def kept(self) -> int:
        """The units that are still on the order."""
        return self.quantity - self.removed

    @property
    def removed_minor(self) -> int:
        return self.total_minor * self.removed // self.quantity

    def row(self, currency: str) -> Json:
        hidden = {"total_minor", "total_between_minor", "unit_price_minor"}
        row = self.model_dump(mode="json", exclude=hidden, exclude_defaults=True)
        if self.total_between_minor:
            least, most = (to_major(total, currency) for total in self.total_between_minor)
            row |= {"total_at_least": least, "total_at_most": most}
        if self.unit_price_minor is not None:
            row["unit_price"] = to_major(self.unit_price_minor, currency)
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
    items: list[Item] | None = None  # None means the whole order
    untracked: bool | None = None  # the parcel left, and nothing says whether it has arrived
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
    exchange_for: str | None = None  # the variant that the customer gets, in place of money
    to: PaidTo = "original"
    change_id: str | None = None  # set if the agent started it
    # A platform's return becomes a row for each line and status. This id outlasts those rows.
    part_of: str | None = Field(None, exclude=True)

    @property
    def lasting_id(self) -> str:
        return self.part_of or self.return_id

    @property
    def is_for_cash(self) -> bool:
        return not self.exchange_for and self.to == "original"

    def row(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)


class Resend(Item):
    """Goods that go to the customer again: a replacement, or the new half of an exchange."""

    variant_id: str | None


class Variant(Record):
    """One version of a product in the catalogue, such as a size."""

    variant_id: str
    product_id: str
    title: str
    price_minor: int = Field(ge=0)
    currency: str
    options: Stored[dict[str, str]] = Field(default_factory=dict)
    stock: int | None = None  # None if it is not counted
    sku: str | None = None
    description: str | None = None
    counted_at: datetime | None = Field(None, exclude=True)  # None if `stock` was read live

    @property
    def name(self) -> str:
        return name_of(self.title, self.options)

    def row(self) -> Json:
        row = self.model_dump(exclude={"price_minor"}, exclude_defaults=True)
        return row | {"price": to_major(self.price_minor, self.currency)}


def name_of(title: str, options: dict[str, str]) -> str:
    """A variant's title, and any options that the title does not give."""
    words = {word.casefold() for word in re.findall(r"\w+", title)}
    more = [one for one in options.values() if {*re.findall(r"\w+", one.casefold())} - words]
    if not more:
        return title
    # A letter cuts a long name at its end, and the options are what the customer chose.
    chosen = f" ({', '.join(more)})"
    room = max(20, MAX_NAME_CHARACTERS - len(chosen))
    return (title if len(title) <= room else title[: room - 1] + "…") + chosen


def count_of(items: Iterable[Item | Return]) -> Count:
    counted: Count = Counter()
    for item in items:
        counted[item.line_id] += item.quantity
    return counted


def items_of(counted: Count) -> list[Item]:
    return [Item(line_id=key, quantity=units) for key, units in sorted(counted.items())]
