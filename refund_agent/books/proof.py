"""What the records must show for each reason, and how long a customer has to ask. Pure.

Each function yields a denial's code and its reason, which the decider reads.
"""

from collections.abc import Iterator
from datetime import date, datetime

from refund_agent.books.asking import Ask
from refund_agent.core.days import shop_day
from refund_agent.core.goods import Shipment, count_of
from refund_agent.core.grants import ITEM_REASONS, Reason
from refund_agent.core.shop import Order
from refund_agent.core.terms import Policy

Denial = tuple[str, str]

MOST_LINES_NAMED = 20
_NO_WINDOW: tuple[Reason, ...] = ("returned", "lost", "unshipped", "edited")
_NEEDS = {
    "returned": "were shipped, have been received back, and are not refunded yet",
    "lost": "were in a parcel that is recorded as lost, and are not refunded yet",
    "customer_request": "are not refunded yet",
}


def denials(policy: Policy, ask: Ask) -> Iterator[Denial]:
    order = ask.books.records.order
    if ask.by_staff and not (ask.again and ask.again.cancels_order):
        yield from _denials_of_items(ask)
    elif ask.reason == "goodwill":
        yield "staff_only", "Only staff can give a goodwill refund."
    elif ask.items and ask.reason not in (*ITEM_REASONS, "customer_request"):
        yield "no_items", "That reason is about the whole order. Leave `items` out."
    elif ask.reason == "unshipped":
        if order.has_shipped:
            yield "shipped", "Goods have left, so the order cannot be stopped."
        if order.status == "cancelled" and not ask.again:
            yield "already_cancelled", "The order is cancelled already. Ask for `cancelled`."
        if ask.amount_minor < ask.most_minor and not ask.again:
            yield "not_whole", "Stopping an order refunds all of it. Give no amount."
        if ask.again and ask.again.cancels_order and not policy.cancels_orders:
            yield "may_not_cancel", "Policy no longer lets the agent cancel an order."
    elif ask.items:
        yield from _denials_of_items(ask)
    elif ask.reason in ITEM_REASONS and order.lines:
        if ask.reason in _NEEDS and not ask.parts:
            yield "not_owed", f"The order has no units that {_NEEDS[ask.reason]}."
        yield "needs_items", "Name the lines and quantities in `items`, and give no amount."


def window_denials(policy: Policy, ask: Ask, captured: list[datetime]) -> Iterator[Denial]:
    if ask.by_staff:
        return
    order, start, event = ask.books.records.order, min(captured, default=None), "payment"
    if policy.window_from == "delivery" and ask.reason != "duplicate":
        if ask.reason in _NO_WINDOW:
            return
        if ask.reason == "cancelled":
            if order.cancelled_at:
                start, event = order.cancelled_at, "cancellation"
        elif delivered := _delivered_at(order, [item.line_id for item in ask.items]):
            start, event = delivered, "delivery"

    def day_of(moment: datetime) -> date:
        return shop_day(moment, policy.time_zone, order.time_zone)

    if not start or (day_of(ask.inputs.received_at) - day_of(start)).days <= policy.window_days:
        return
    late = f"The ticket came over {policy.window_days} days after the {event}."
    if policy.window_from == "delivery" and event == "payment" and ask.is_complaint:
        yield "no_delivery_date", f"{late} No delivery date is on record, so a person must decide."
    yield "outside_window", late


def _denials_of_items(ask: Ask) -> Iterator[Denial]:
    units = ask.books.units.without(ask.again.grant_id) if ask.again else ask.books.units
    left = units.left_for(ask.reason)
    if any(item.line_id not in units.lines for item in ask.items):
        known = ", ".join(list(units.lines)[:MOST_LINES_NAMED])
        fix = f"Its lines are {known}." if known else "It has none on record: leave `items` out."
        yield "unknown_line", f"That line is not on this order. {fix}"
    for item in ask.items:
        if item.quantity > left[item.line_id]:
            if not (ask.by_staff or units.lines[item.line_id].ships):
                yield "not_goods", f"Line {item.line_id} never ships, so only staff can refund it."
            if units.paid_in_part[item.line_id] and not ask.by_staff:
                yield (
                    "paid_in_part",
                    f"An earlier refund paid only part of line {item.line_id}'s price, so a "
                    "person must decide on the rest.",
                )
            reason = "customer_request" if ask.by_staff else ask.reason
            needs = _NEEDS.get(reason, "were shipped, and are not refunded yet")
            yield "not_left", f"Line {item.line_id} has {left[item.line_id]} units that {needs}."
    price = units.price(ask.reason, ask.items)
    if price.offset_minor and not price.total_minor:
        yield "maybe_refunded", "An earlier refund that names no items may have been for these."
    if ask.items and not any(units.lines[item.line_id].total_minor for item in ask.items):
        fix = "Refund an amount, with no items." if ask.by_staff else "A person must price them."
        yield "priced_at_zero", f"Those lines are priced at zero, as a bundle's parts are. {fix}"
    if ask.again and not ask.again.has_sent and count_of(ask.again.to_stop) - units.still_to_ship:
        yield "shipped", "Some of the units have shipped or been cancelled since it was asked for."


def _delivered_at(order: Order, line_ids: list[str]) -> datetime | None:
    """When the first of these lines, or else the whole order, had all arrived."""

    def last_of(parcels: list[Shipment]) -> datetime | None:
        if any(one.status == "in_transit" for one in parcels):
            return None
        dates = [one.delivered_at for one in parcels if one.status == "delivered"]
        return max(filter(None, dates), default=None)

    def holding(line_id: str) -> list[Shipment]:
        return [
            parcel
            for parcel in order.shipments
            if not parcel.items or any(item.line_id == line_id for item in parcel.items)
        ]

    dates = [last_of(holding(line_id)) for line_id in line_ids] or [last_of(order.shipments)]
    return None if None in dates else min(filter(None, dates))
