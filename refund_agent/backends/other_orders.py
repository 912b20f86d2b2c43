"""What a customer's other orders say about one order: a twin of it, or a replacement for it."""

from datetime import timedelta

from refund_agent.backends import OrderSource
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.shop import Order, OrderRecords, Principal, UnpaidOrder

TWINS_WITHIN = timedelta(hours=1)
# Staff may make the replacement first, and cancel or edit the order afterwards.
REPLACED_UP_TO = timedelta(days=1)
# Every source lists at least this many orders, so a shorter list was not cut.
_SHORTEST_CUT_LIST = 20


async def twins_of(source: OrderSource, principal: Principal, order: Order) -> list[str]:
    start, end = order.placed_at - TWINS_WITHIN, order.placed_at + TWINS_WITHIN
    around = await source.placed_between(principal, start, end)
    return [
        other.order_id
        for other in around.orders
        if principal.owns(other)
        and other.order_id != order.order_id
        and (other.total_minor, other.currency) == (order.total_minor, order.currency)
    ]


async def unpaid_orders(
    source: OrderSource, principal: Principal, records: OrderRecords
) -> list[UnpaidOrder]:
    """The orders with which the shop may have made this order's setback good, oldest first."""
    order = records.order
    if not order.setback_at:
        return []
    since = order.setback_at - REPLACED_UP_TO
    # The period takes in the order itself, so that a list which was cut short shows.
    start = min(since, order.placed_at)
    rows = await source.placed_between(principal, start, None, with_payments=True)
    others = [other for other in rows.orders if other.order_id != order.order_id]
    if len(others) == len(rows.orders) >= _SHORTEST_CUT_LIST:
        raise ToolError(
            Code.UNAVAILABLE,
            f"The shop listed only the customer's latest {len(others)} orders, which stop short "
            "of this one. It must list as many as it is asked for.",
        )
    # A reissued order may show the first order's payment, which is not a payment of its own.
    taken = records.payments_by_id()
    # Beside the gateway's own records, a payment that only an export vouches for shows nothing.
    knows_the_gateway = any(payment.origin != "stand_in" for payment in records.payments)
    paid = {
        payment.order_id
        for payment in rows.payments
        if payment.tender == "card"
        and payment.status not in ("failed", "voided")
        and payment.payment_id not in taken
        and not (knows_the_gateway and payment.origin == "stand_in")
    }
    return [
        UnpaidOrder.model_validate(other, from_attributes=True)
        for other in sorted(others, key=lambda other: (other.placed_at, other.order_id))
        if principal.owns(other)
        and other.placed_at >= since
        and _gives_goods(other)
        and not (other.total_minor and other.order_id in paid)
    ]


def _gives_goods(order: Order) -> bool:
    awaits_payment = order.status == "pending" and order.total_minor > 0
    return order.has_shipped or not (order.status == "cancelled" or awaits_payment)
