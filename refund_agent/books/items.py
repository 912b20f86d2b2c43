"""Which units of an order can be refunded for each reason, and at what price."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from refund_agent.core.goods import Count, Item, Line, count_of, items_of
from refund_agent.core.grants import COMPLAINTS, ITEM_REASONS, Grant, LineBasis
from refund_agent.core.shop import Order, Reason

_ARRIVED = ("damaged", "wrong_item", "returned")  # units refunded for these were in no lost parcel
_DID_NOT_ARRIVE = ("lost", "not_received")


class RefundedUnits(NamedTuple):
    """The units that one earlier refund names."""

    items: list[Item]
    reason: str | None
    is_short: bool = False  # the refund paid less than the units cost
    grant: Grant | None = None  # set if the refund is ours


@dataclass(frozen=True)
class Price:
    """The price of some units. These fields are copied onto a grant."""

    lines_minor: dict[str, int] = field(default_factory=dict)
    shipping_minor: int = 0
    fee_minor: int = 0
    offset_minor: int = 0
    lines_basis: dict[str, LineBasis] = field(default_factory=dict)

    @property
    def total_minor(self) -> int:
        gross = sum(self.lines_minor.values()) + self.shipping_minor
        return gross - self.fee_minor - self.offset_minor


@dataclass(frozen=True)
class Units:
    """An order's units, and the earlier refunds that used some of them up."""

    order: Order
    taken: list[RefundedUnits]
    unnamed_minor: int  # refunded for the purchase without naming any items
    return_fee_minor: int = 0
    return_refunds_shipping: bool = False
    for_staff: bool = False  # staff need no proof in the records

    @cached_property
    def lines(self) -> dict[str, Line]:
        return {line.line_id: line for line in self.order.lines}

    @cached_property
    def ordered(self) -> Count:
        """The goods on the order, without the units that an edit removed or
        lines that never ship.
        """
        return +Counter({line.line_id: line.kept for line in self.order.lines if line.ships})

    @cached_property
    def refundable(self) -> Count:
        """The units that could be refunded at all.

        Only staff can refund a line that never ships.
        """
        every_line = +Counter({line.line_id: line.kept for line in self.order.lines})
        return every_line if self.for_staff else self.ordered

    @cached_property
    def shipped(self) -> Count:
        if not self.order.shipments:
            return self.ordered if self.order.has_shipped else Counter()
        return self.in_parcels("in_transit", "delivered", "lost")

    @property
    def still_to_ship(self) -> Count:
        """The units that would leave the warehouse, unless somebody stops them."""
        if self.order.status == "cancelled":
            return Counter()
        stopped = [
            item
            for refund in self.taken
            for item in (refund.grant.to_stop if refund.grant else refund.items)
            if refund.grant or refund.reason not in ITEM_REASONS
        ]
        return self.ordered - self.shipped - count_of(stopped)

    @property
    def only_labelled(self) -> Count:
        """The units in parcels that have a label but have not left. A refund cannot stop these."""
        parcels = [parcel for parcel in self.order.shipments if parcel.stage == "not_left"]
        held = (count_of(parcel.items) if parcel.items else self.ordered for parcel in parcels)
        return sum(held, Counter[str]())

    @property
    def lost(self) -> Count:
        """The units in lost parcels, except those that were sent again."""
        return self.in_parcels("lost") & (self.ordered - self.in_parcels("in_transit", "delivered"))

    @property
    def received_back(self) -> Count:
        returns = [returned for returned in self.order.returns if returned.status == "received"]
        return count_of(
            Item(line_id=returned.line_id, quantity=returned.quantity) for returned in returns
        )

    @property
    def offset_minor(self) -> int:
        """The part of `unnamed_minor` that no grant has yet deducted from its price."""
        return max(0, self.unnamed_minor - sum(grant.offset_minor for grant in self.grants))

    @property
    def grants(self) -> list[Grant]:
        """Our grants that name items and hold money."""
        return [refund.grant for refund in self.taken if refund.grant]

    @property
    def paid_in_part(self) -> Count:
        """The units of refunds that paid less than those units cost."""
        return count_of(item for refund in self.taken if refund.is_short for item in refund.items)

    def without(self, grant_id: str) -> "Units":
        others = [
            refund
            for refund in self.taken
            if not (refund.grant and refund.grant.grant_id == grant_id)
        ]
        return replace(self, taken=others)

    def in_parcels(self, *statuses: str) -> Count:
        parcels = [parcel for parcel in self.order.shipments if parcel.status in statuses]
        held = (count_of(parcel.items) if parcel.items else self.ordered for parcel in parcels)
        return sum(held, Counter[str]()) & self.ordered

    def refunded(self, *reasons: str) -> Count:
        """The units refunded or reserved for these reasons, or for any reason if none is given."""
        taken = [refund for refund in self.taken if not reasons or refund.reason in reasons]
        kept = Counter({line.line_id: line.kept for line in self.order.lines})
        return count_of(item for refund in taken for item in refund.items) & kept

    def left_for(self, reason: Reason) -> Count:
        """The most units that could be refunded for this reason. No unit is ever refunded twice."""
        left = self.refundable - self.refunded()
        if self.for_staff:
            return left
        if reason == "returned":
            return left & ((self.received_back & self.shipped) - self.refunded("returned"))
        if reason == "lost":
            return left & (self.lost - self.refunded(*_DID_NOT_ARRIVE))
        if reason in COMPLAINTS:
            return left & (self.shipped - self.refunded(*ITEM_REASONS))
        return left

    def proved(self, reason: Reason) -> Count:
        """The units in `left_for` that cannot be the same units as those of an earlier refund."""
        if reason == "returned":
            return self.left_for(reason) & (self.received_back - self.refunded())
        return self.left_for(reason) & (self.lost - (self.refunded() - self.refunded(*_ARRIVED)))

    def price(self, reason: Reason, items: list[Item]) -> Price:
        """The price of these items. Units that are not left for this reason count as nothing."""
        wanted = count_of(items) & self.left_for(reason)
        lines = {key: self._price_of(self.lines[key], units) for key, units in wanted.items()}
        shipping = 0
        if self.refunds_shipping(reason) and self._is_completed_by(wanted):
            paid_back = sum(grant.shipping_minor for grant in self.grants)
            shipping = max(0, self.order.shipping_minor - paid_back)
        gross = sum(lines.values()) + shipping
        # If someone else refunded a return, they may have deducted the fee without recording it.
        by_others = any(refund.reason == "returned" and not refund.grant for refund in self.taken)
        takes_fee = reason == "returned" and not (
            by_others or any(g.fee_minor for g in self.grants)
        )
        fee = min(gross, self.return_fee_minor) if takes_fee else 0
        basis = {key: self._basis_of(self.lines[key]) for key in wanted}
        return Price(lines, shipping, fee, min(gross - fee, self.offset_minor), basis)

    def refunds_shipping(self, reason: Reason) -> bool:
        """Whether a grant for this reason pays the shipping back, if it completes the order."""
        if reason == "returned":
            return self.return_refunds_shipping
        return reason != "customer_request"

    def unshipped_among(self, reason: Reason, items: list[Item]) -> Count:
        """Which of these items have not shipped.

        A complaint or a return is taken to be about shipped units first. Any other request is taken
        to be about unshipped units first.
        """
        wanted = count_of(items)
        if reason in ITEM_REASONS:
            wanted -= self.shipped - self.refunded(*ITEM_REASONS)
        return wanted & self.still_to_ship

    def owed_minor(self, reason: Reason, purchase_minor: int) -> int:
        """The amount that the records prove is owed for `returned` or `lost`, up to
        `purchase_minor`.
        """
        if self.order.lines:
            price = self.price(reason, items_of(self.proved(reason)))
            return min(purchase_minor, price.total_minor)
        parcels = self.order.shipments
        all_lost = parcels and all(
            parcel.status == "lost" and not parcel.items for parcel in parcels
        )
        return purchase_minor if reason == "lost" and all_lost else 0

    def _is_completed_by(self, wanted: Count) -> bool:
        """Whether refunding `wanted` leaves no goods unrefunded.

        A request that still waits for approval does not count, since it may be rejected.
        """
        decided = [refund for refund in self.taken if not (refund.grant and refund.grant.waiting)]
        gone = count_of(item for refund in decided for item in refund.items)
        return bool(wanted & self.ordered) and not self.ordered - gone - wanted

    def _basis_of(self, line: Line) -> LineBasis:
        kept_minor = line.total_minor - line.removed_minor
        return LineBasis(kept_minor, line.kept, self.refunded()[line.line_id])

    def _price_of(self, line: Line, units: int) -> int:
        """The price of the line's next `units`, rounded so that all its refunds
        sum to its total.
        """
        basis = self._basis_of(line)
        paid = basis.price_through(0)
        ours = [grant for grant in self.grants if line.line_id in grant.lines_minor]
        if sum(count_of(grant.items)[line.line_id] for grant in ours) == basis.refunded:
            # Use what our grants really paid. It differs from the computed figure only if a grant
            # between them was rejected, and took a rounding unit with it.
            paid = sum(grant.lines_minor[line.line_id] for grant in ours)
        return max(0, basis.price_through(units) - paid)
