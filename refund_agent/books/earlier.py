"""An order's earlier refunds, each once, whether the gateway, the shop or the ledger lists it."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate

from refund_agent.books.items import RefundedUnits
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY
from refund_agent.core.goods import Item, count_of
from refund_agent.core.grants import Leg, grants_of, total_minor
from refund_agent.core.shop import Order, OrderRecords, Payment, Refund

# A shop's copy of our refund may be dated a little before it, if the two clocks differ.
CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class EarlierRefunds:
    listed: list[Refund]  # those that hold money, with the reason and items that anyone recorded
    unlisted: list[Leg]  # ours that hold money, and that no list shows yet
    shop_only_minor: int  # what the shop shows and the gateway does not
    taken: list[RefundedUnits]
    for_items_minor: int  # what was paid for those


def earlier_refunds(
    records: OrderRecords, legs: list[Leg], surplus: list[Payment]
) -> EarlierRefunds:
    listed, only_in_shop, shop_only_minor = _listed(records, legs, surplus)
    unlisted, ours = _match(listed, legs)
    of_items = [leg for leg in [*unlisted, *ours.values()] if leg.items]
    by_others = [r for r in listed + only_in_shop if r.items and r.refund_id not in ours]
    # A grant's units stay taken while any of its legs holds money.
    taken = [
        RefundedUnits(one.items, one.reason, total_minor(one.legs) < one.price_minor, one)
        for one in grants_of(of_items)
    ]
    paid = total_minor(of_items)
    for refund in by_others:
        worth = _worth(records.order, refund.items)
        # Its maker may have rounded each line down.
        is_short = refund.amount_minor < worth - len(refund.items)
        taken.append(RefundedUnits(refund.items, refund.reason, is_short))
        paid += min(refund.amount_minor, worth + records.order.shipping_minor)  # more names no item
    return EarlierRefunds(listed, unlisted, shop_only_minor, taken, paid)


def purpose_of(back: Refund | Leg, surplus: list[Payment]) -> str:
    if back.reason or back.items:
        return "duplicate" if back.reason == "duplicate" else "other"
    is_a_whole_twin = any(twin.amount_minor == back.amount_minor for twin in surplus)
    return "duplicate" if is_a_whole_twin else "unknown"


def _worth(order: Order, items: list[Item]) -> int:
    """Rounded up."""
    units = count_of(items)
    return sum(-(-line.total_minor * units[line.line_id] // line.quantity) for line in order.lines)


def _listed(
    records: OrderRecords, legs: list[Leg], surplus: list[Payment]
) -> tuple[list[Refund], list[Refund], int]:
    """The gateway's refunds; the shop's that match none of them; and what only the shop shows."""
    reasons = {leg.intent_id: leg.reason for leg in legs}
    ids = {refund.refund_id for refund in records.refunds}
    by_id = {copy.refund_id: copy for copy in records.shop_refunds}
    copies = _in_order([c for c in records.shop_refunds if c.counts and c.refund_id not in ids])
    listed, copied, by_staff = [], [], []
    for refund in _in_order([refund for refund in records.refunds if refund.counts]):
        copy = by_id.get(refund.refund_id) or _take_copy(copies, refund)
        reason = refund.reason or reasons.get(refund.intent_id or "") or (copy and copy.reason)
        known = {"reason": reason, "items": refund.items or (copy.items if copy else [])}
        listed.append(refund.model_copy(update=known))
        if copy:
            copied.append(refund)
        elif not refund.intent_id and purpose_of(listed[-1], surplus) != "duplicate":
            by_staff.append(refund)
    # Staff refund through the shop, so its figures may have theirs. It knows of ours, or of a
    # twin's, only if it lists them.
    in_its_list = sum(
        _beyond(_sum(_of(payment_id, copies)), _of(payment_id, by_staff))
        for payment_id in {copy.payment_id for copy in copies}
    )
    in_its_sum = _beyond(records.order.refunded_amount_minor - _sum(copied), by_staff)
    return listed, copies, max(in_its_sum, in_its_list)


def _beyond(shown_minor: int, at_gateway: list[Refund]) -> int:
    """The part of the shop's figure that the gateway's refunds do not explain.

    The figure may hold one of them, or all of them up to some day. It cannot hold a part of one:
    200 in the shop beside a refund of 300 is other money, such as store credit.
    """
    amounts = [refund.amount_minor for refund in at_gateway]
    may_hold = [0, *amounts, *accumulate(amounts)]
    return min((shown_minor - held for held in may_hold if held <= shown_minor), default=0)


def _take_copy(copies: list[Refund], refund: Refund) -> Refund | None:
    """The shop's record of this refund, under an id of its own."""
    for copy in copies:
        same = (copy.payment_id, copy.amount_minor) == (refund.payment_id, refund.amount_minor)
        if same and not (refund.intent_id and copy.created_at < refund.created_at - CLOCK_SKEW):
            copies.remove(copy)
            return copy
    return None


def _match(listed: list[Refund], legs: list[Leg]) -> tuple[list[Leg], dict[str, Leg]]:
    """The legs that hold money and are not listed, and the listed ones by their refund's id."""
    by_key = {key: one for one in listed for key in (one.refund_id, one.intent_id) if key}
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


def _of(payment_id: str, refunds: list[Refund]) -> list[Refund]:
    return [refund for refund in refunds if refund.payment_id == payment_id]


def _in_order(refunds: list[Refund]) -> list[Refund]:
    return sorted(refunds, key=lambda refund: (refund.created_at, refund.refund_id))
