"""Lists an order's earlier refunds, each once, whether the gateway, the shop or
the ledger has it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, pairwise

from refund_agent.books.items import PriceDrop, RefundedUnits
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY
from refund_agent.core.goods import Item, count_of
from refund_agent.core.grants import Leg, grants_of, total_minor
from refund_agent.core.shop import Order, OrderRecords, Payment, Refund

# The shop's record of our refund may be dated slightly before the refund, if the clocks differ.
CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class EarlierRefunds:
    listed: list[Refund]  # the refunds that have not failed, with any recorded reason and items
    unlisted: list[Leg]  # our legs that hold money, and that no list of refunds shows yet
    shop_only_minor: int  # refunded according to the shop, but not at the gateway
    taken: list[RefundedUnits]
    for_items_minor: int  # what was refunded for the units in `taken`, and in `drops`
    drops: list[PriceDrop]


def earlier_refunds(
    records: OrderRecords, legs: list[Leg], surplus: list[Payment]
) -> EarlierRefunds:
    listed, only_in_shop, shop_only_minor = _merge_gateway_and_shop(records, legs, surplus)
    unlisted, ours = _match_legs_to_refunds(listed, legs)
    of_items = [leg for leg in [*unlisted, *ours.values()] if leg.items]
    by_others = [r for r in listed + only_in_shop if r.items and r.refund_id not in ours]
    drops = list(_price_drops(of_items, by_others))
    of_items = [leg for leg in of_items if leg.reason != "price_drop"]
    by_others = [refund for refund in by_others if refund.reason != "price_drop"]
    # A grant's units stay used up while any of its legs holds money.
    taken = [
        RefundedUnits(grant.items, grant.reason, total_minor(grant.legs) < grant.price_minor, grant)
        for grant in grants_of(of_items)
    ]
    paid = total_minor(of_items) + sum(drop.amount_minor for drop in drops)
    for refund in by_others:
        worth = _worth(records.order, refund.items)
        # Whoever made the refund may have rounded each line down.
        is_short = refund.amount_minor < worth - len(refund.items)
        taken.append(RefundedUnits(refund.items, refund.reason, is_short))
        # Anything above the items' price and the shipping was not for those items.
        paid += min(refund.amount_minor, worth + records.order.shipping_minor)
    return EarlierRefunds(listed, unlisted, shop_only_minor, taken, paid, drops)


def _price_drops(legs: list[Leg], by_others: list[Refund]) -> Iterator[PriceDrop]:
    """Each refund is shared out over its lines: by their drops if it is ours, or else evenly."""
    for grant in grants_of([leg for leg in legs if leg.reason == "price_drop"]):
        weights = [grant.lines_minor.get(item.line_id, 0) for item in grant.items]
        yield from _shared_out(grant.items, weights, total_minor(grant.legs), grant.grant_id)
    for refund in (refund for refund in by_others if refund.reason == "price_drop"):
        weights = [item.quantity for item in refund.items]
        yield from _shared_out(refund.items, weights, refund.amount_minor, None)


def _shared_out(
    items: list[Item], weights: list[int], amount_minor: int, grant_id: str | None
) -> Iterator[PriceDrop]:
    through = [amount_minor * weight // (sum(weights) or 1) for weight in accumulate([0, *weights])]
    for item, (before, after) in zip(items, pairwise(through), strict=True):
        yield PriceDrop(item.line_id, item.quantity, after - before, grant_id)


def purpose_of(refund: Refund | Leg, surplus: list[Payment]) -> str:
    """What a refund was for: "duplicate", "other" or "unknown".

    A refund with no reason that equals a duplicate charge is taken to be for that charge.
    """
    if refund.reason or refund.items:
        return "duplicate" if refund.reason == "duplicate" else "other"
    equals_a_duplicate_charge = any(
        duplicate.amount_minor == refund.amount_minor for duplicate in surplus
    )
    return "duplicate" if equals_a_duplicate_charge else "unknown"


def _worth(order: Order, items: list[Item]) -> int:
    """The price of these items, with each line rounded up."""
    units = count_of(items)
    return sum(-(-line.total_minor * units[line.line_id] // line.quantity) for line in order.lines)


def _merge_gateway_and_shop(
    records: OrderRecords, legs: list[Leg], surplus: list[Payment]
) -> tuple[list[Refund], list[Refund], int]:
    """Return the gateway's refunds, the shop's refunds that match none of them, and the amount that
    only the shop shows as refunded.
    """
    reasons = {leg.intent_id: leg.reason for leg in legs}
    at_gateway = records.refunds + list(_credit_of_ours(records, legs))
    ids = {refund.refund_id for refund in at_gateway}
    by_id = {copy.refund_id: copy for copy in records.shop_refunds}
    copies = _oldest_first([c for c in records.shop_refunds if c.counts and c.refund_id not in ids])
    listed, copied, by_staff = [], [], []
    for refund in _oldest_first([refund for refund in at_gateway if refund.counts]):
        copy = by_id.get(refund.refund_id) or _take_copy(copies, refund)
        reason = refund.reason or reasons.get(refund.intent_id or "") or (copy and copy.reason)
        known = {"reason": reason, "items": refund.items or (copy.items if copy else [])}
        listed.append(refund.model_copy(update=known))
        if copy:
            copied.append(refund)
        elif not refund.intent_id and purpose_of(listed[-1], surplus) != "duplicate":
            by_staff.append(refund)
    # Staff refund through the shop, so the shop's figures may include staff's refunds at the
    # gateway. They include our refunds, or the refund of a duplicate charge, only if the shop lists
    # them.
    only_in_shop_list = sum(
        _unexplained_part(_sum(_on_payment(payment_id, copies)), _on_payment(payment_id, by_staff))
        for payment_id in {copy.payment_id for copy in copies}
    )
    only_in_shop_total = _unexplained_part(
        records.order.refunded_amount_minor - _sum(copied), by_staff
    )
    return listed, copies, max(only_in_shop_total, only_in_shop_list)


def _credit_of_ours(records: OrderRecords, legs: list[Leg]) -> Iterator[Refund]:
    """Store credit that settled a return names no payment, so only our leg can place it."""
    by_refund_id = {leg.refund_id: leg for leg in legs}
    for refund in records.shop_refunds:
        if refund.settles_a_return and (leg := by_refund_id.get(refund.refund_id)):
            yield refund.model_copy(update={"payment_id": leg.payment_id, "to": leg.paid_to})


def _unexplained_part(shown_minor: int, at_gateway: list[Refund]) -> int:
    """The part of the shop's refunded figure that the gateway's refunds do not explain.

    The figure may include one of those refunds, or all of them up to some day. It cannot include
    part of a refund: 200 in the shop beside a refund of 300 is other money, such as store credit.
    """
    amounts = [refund.amount_minor for refund in at_gateway]
    may_hold = [0, *amounts, *accumulate(amounts)]
    return min((shown_minor - held for held in may_hold if held <= shown_minor), default=0)


def _take_copy(copies: list[Refund], refund: Refund) -> Refund | None:
    """Find the shop's record of this refund under a different id, and remove it from `copies`."""
    for copy in copies:
        same = (copy.payment_id, copy.amount_minor) == (refund.payment_id, refund.amount_minor)
        if same and not (refund.intent_id and copy.created_at < refund.created_at - CLOCK_SKEW):
            copies.remove(copy)
            return copy
    return None


def _match_legs_to_refunds(
    listed: list[Refund], legs: list[Leg]
) -> tuple[list[Leg], dict[str, Leg]]:
    """Return the legs that hold money and that no listed refund matches, and the matched legs by
    their refund's id.
    """
    by_key = {
        key: refund for refund in listed for key in (refund.refund_id, refund.intent_id) if key
    }
    by_staff = [refund for refund in listed if not refund.intent_id]
    unlisted, ours = [], {}
    for leg in sorted(legs, key=lambda leg: (leg.created_at, leg.intent_id)):
        refund = by_key.get(leg.intent_id) or by_key.get(leg.refund_id or "")
        if not refund and leg.state in ACCEPTED and not leg.sends:
            refund = _take_record_of(leg, by_staff)
        if refund:
            ours[refund.refund_id] = leg
        elif leg.state in HOLDS_MONEY:
            unlisted.append(leg)
    return unlisted, ours


def _take_record_of(paid_by_hand: Leg, by_staff: list[Refund]) -> Refund | None:
    """Find the refund that staff recorded for a leg paid by hand, and remove it from `by_staff`."""
    for refund in by_staff:
        same = (refund.payment_id, refund.amount_minor) == (
            paid_by_hand.payment_id,
            paid_by_hand.amount_minor,
        )
        if same and refund.created_at >= paid_by_hand.created_at:
            by_staff.remove(refund)
            return refund
    return None


def _sum(refunds: list[Refund]) -> int:
    return sum(refund.amount_minor for refund in refunds)


def _on_payment(payment_id: str, refunds: list[Refund]) -> list[Refund]:
    return [refund for refund in refunds if refund.payment_id == payment_id]


def _oldest_first(refunds: list[Refund]) -> list[Refund]:
    return sorted(refunds, key=lambda refund: (refund.created_at, refund.refund_id))
