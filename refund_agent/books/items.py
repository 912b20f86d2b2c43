"""Which units of an order can be refunded for each reason, and at what price."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from refund_agent.core.changes import OrderChange, Swap, difference_of, exchanges_to_send, some_of
from refund_agent.core.goods import Count, Item, Line, Variant, count_of, items_of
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


class PriceDrop(NamedTuple):
    """What an earlier refund took off the price of some units of one line."""

    line_id: str
    units: int
    amount_minor: int
    grant_id: str | None = None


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
    for_credit: bool = False  # the refund in question is paid in store credit
    changes: list[OrderChange] = field(default_factory=list)
    drops: list[PriceDrop] = field(default_factory=list)
    variants: dict[str, Variant] = field(default_factory=dict)  # if the catalogue was read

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
    def in_untracked_parcels(self) -> Count:
        parcels = [p for p in self.order.shipments if p.untracked and p.status == "in_transit"]
        held = (count_of(parcel.items) if parcel.items else self.ordered for parcel in parcels)
        return sum(held, Counter[str]())

    @property
    def lost(self) -> Count:
        """The units in lost parcels, except those that were sent again."""
        return self.in_parcels("lost") & (self.ordered - self.in_parcels("in_transit", "delivered"))

    @property
    def received_back(self) -> Count:
        """Those of an exchange are never owed as money, and those for credit never as cash."""
        rows = [row for row in self.order.returns if row.status == "received" and row.is_for_cash]
        # Those that have had their credit stay in the count, as their refund is taken off it.
        for_credit = self._back_for_credit
        return count_of(rows) + (for_credit if self.for_credit else for_credit & self._credited)

    @cached_property
    def resends(self) -> list[Swap]:
        return [swap for one in self.changes if one.stage == "made" for swap in one.effects.resends]

    @cached_property
    def sent_again(self) -> Count:
        """The units whose replacement or exchange has left, and has taken their place."""
        shipped: Count = Counter()
        made_at = [one.made_at for one in self.changes if one.made_at and one.effects.resends]
        for parcel in self.order.shipments if made_at else []:
            if parcel.shipped_at > min(made_at) and parcel.stage != "not_left":
                shipped += count_of(parcel.items or self.resends)
        by_the_shop = [row for row in self.order.returns if row.exchange_for and not row.change_id]
        exchanged = count_of(row for row in by_the_shop if row.status == "received")
        return (shipped & count_of(self.resends)) + exchanged

    @cached_property
    def being_made_good(self) -> Count:
        """The shipped units that a return, an exchange or a replacement has reserved."""
        rows = [row for row in self.order.returns if row.status != "declined"]
        held = count_of(row for row in rows if row.exchange_for and not row.change_id)
        # Staff may refund an exchange of ours until it is sent, which calls it off.
        ours = count_of(row for row in rows if row.exchange_for and row.change_id)
        held += self._exchanged if self.for_staff else ours
        for change in self.changes:
            if change.is_pending or (change.stage == "made" and not change.effects.returns):
                held += change.effects.units - count_of(
                    change.effects.removals + change.effects.held
                )
        rows = [row for row in rows if not row.exchange_for]
        # Staff may refund a return before it arrives.
        awaited = [
            r for r in rows if r.status == "requested" and (r.change_id or not r.is_for_cash)
        ]
        held += count_of([] if self.for_staff else awaited)
        return (held - self.sent_again) + (Counter() if self.for_credit else self.credit_due)

    @property
    def _exchanged(self) -> Count:
        sending = (
            one for one in self.changes if one.effects.exchange_id and one.stage != "dropped"
        )
        return count_of(swap for change in sending for swap in change.effects.resends)

    def exchanges_left(self) -> dict[str, list[Swap]]:
        """By change id, the units that have come back for an exchange, and that are neither sent
        nor refunded."""
        sending = [one.effects.resends for one in self.changes if one.stage in ("held", "made")]
        unshipped = count_of(swap for resends in sending for swap in resends) - self.sent_again
        free, left = self.ordered - self.refunded() - unshipped, dict[str, list[Swap]]()
        for change in self.changes:
            swaps = []
            for swap in exchanges_to_send(change, self.changes, "held", "made"):
                swaps += some_of([(swap, units := min(swap.quantity, free[swap.line_id]))])
                free[swap.line_id] -= units
            left |= {change.change_id: swaps} if swaps else {}
        return left

    @property
    def _credited(self) -> Count:
        """The returned units that we have paid for in store credit."""
        paid = [g for g in self.grants if (g.paid_to, g.reason) == ("store_credit", "returned")]
        return count_of(item for grant in paid for item in grant.items)

    @property
    def _back_for_credit(self) -> Count:
        rows = [row for row in self.order.returns if row.status == "received"]
        return count_of(row for row in rows if row.to == "store_credit" and not row.exchange_for)

    @cached_property
    def credit_due(self) -> Count:
        """The units that have come back for store credit, and have not had it."""
        return (self._back_for_credit - self._credited) & (self.ordered - self.refunded())

    @cached_property
    def held(self) -> Count:
        """All the units that a change has reserved."""
        pending = [change.effects for change in self.changes if change.is_pending]
        reserved = count_of(item for one in pending for item in (*one.removals, *one.held))
        return self.being_made_good + reserved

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
        drops = [drop for drop in self.drops if drop.grant_id != grant_id]
        return replace(self, taken=others, drops=drops)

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
        left = self.refundable - self.refunded() - self.held
        if reason == "price_drop":
            in_returns = count_of(row for row in self.order.returns if row.status != "declined")
            kept = left & (self.ordered - in_returns - self.sent_again)
            return kept - count_of(
                Item(line_id=one.line_id, quantity=one.units) for one in self.drops
            )
        if self.for_staff:
            return left
        if reason == "returned":
            return left & ((self.received_back & self.shipped) - self.refunded("returned"))
        if reason == "lost":
            return left & (self.lost - self.refunded(*_DID_NOT_ARRIVE) - self.being_made_good)
        if reason in COMPLAINTS:
            return left & (self.shipped - self.refunded(*ITEM_REASONS) - self.being_made_good)
        return left

    def proved(self, reason: Reason) -> Count:
        """The units in `left_for` that cannot be the same units as those of an earlier refund."""
        if reason == "returned":
            return self.left_for(reason) & (self.received_back - self.refunded())
        return self.left_for(reason) & (self.lost - (self.refunded() - self.refunded(*_ARRIVED)))

    def price(self, reason: Reason, items: list[Item]) -> Price:
        """The price of these items. Units that are not left for this reason count as nothing."""
        wanted = count_of(items) & self.left_for(reason)
        if reason == "price_drop":
            drops = {key: self._drop_on(self.lines[key], units) for key, units in wanted.items()}
            return Price(
                drops, lines_basis={k: LineBasis(n, wanted[k], 0) for k, n in drops.items()}
            )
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

    def paid_for(self, line_id: str, units: int) -> int:
        """What the customer paid for the line's next `units`."""
        return self._price_of(self.lines[line_id], units)

    def dropped_on(self, line_id: str, removed: int) -> int:
        """The part of a line's price drops that was paid for its first `removed` units."""
        drops = [drop for drop in self.drops if drop.line_id == line_id]
        covered, kept = sum(drop.units for drop in drops), self.lines[line_id].quantity - removed
        amount_minor = sum(drop.amount_minor for drop in drops)
        return amount_minor - amount_minor * min(covered, kept) // covered if covered else 0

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
        drops = [drop for drop in self.drops if drop.line_id == line.line_id]
        dropped = sum(d.amount_minor for d in drops) - self.dropped_on(line.line_id, line.removed)
        exchanges = [swap for swap in self.resends if swap.line_id == line.line_id]
        adjustments = [(sum(drop.units for drop in drops), -dropped)]
        adjustments += [(swap.quantity, difference_of([swap])) for swap in exchanges]
        kept = tuple((min(units, line.kept), minor) for units, minor in adjustments if minor)
        return LineBasis(kept_minor, line.kept, self.refunded()[line.line_id], kept)

    def _drop_on(self, line: Line, units: int) -> int:
        """What brings these units down to the catalogue's price, if that has dropped."""
        variant = self.variants.get(line.variant_id or "")
        if not variant or variant.currency != self.order.currency:
            return 0
        if line.unit_price_minor is not None and variant.price_minor >= line.unit_price_minor:
            return 0
        today = variant.price_minor * units
        if line.added_tax_minor:
            today += today * line.added_tax_minor // max(1, line.total_minor - line.added_tax_minor)
        return max(0, line.total_minor * units // line.quantity - today)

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
