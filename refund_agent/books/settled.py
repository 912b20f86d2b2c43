"""Signs that the shop has already made the customer good with goods or credit. Pure.

A cancelled order, a received return or a lost parcel proves money owed only if there is none.
"""

from collections.abc import Iterator
from datetime import timedelta

from refund_agent.books.items import Units
from refund_agent.core.goods import count_of
from refund_agent.core.grants import Doubt, Reason
from refund_agent.core.money import format_money
from refund_agent.core.shop import OrderRecords

# Staff may place the replacement just before they cancel or edit the order that it replaces.
REPLACED_UP_TO = timedelta(days=1)


def settled_otherwise(
    records: OrderRecords, units: Units, owed_minor: int, reasons: list[Reason]
) -> Iterator[Doubt]:
    """`owed_minor` is what the customer is due for these reasons, if the signs mislead."""
    if signs := list(_signs(records, units, owed_minor)):
        due = format_money(owed_minor, records.order.currency)
        meanings = (
            f"If the shop made the customer good that way, nothing is owed. If not, {due} is."
        )
        yield Doubt(
            code="settled_otherwise",
            detail=" ".join([*signs, meanings]),
            needs_person_for=reasons,
        )


def _signs(records: OrderRecords, units: Units, owed_minor: int) -> Iterator[str]:
    order = records.order
    sent = count_of(item for parcel in order.shipments for item in parcel.items or [])
    for line in order.lines:
        if line.ships and (count := sent[line.line_id]) > line.kept:
            yield f"Of line {line.line_id}, the order has {line.kept} and its parcels held {count}."
            break
    for one in order.returns:
        if one.closed_unpaid and units.left_for("returned")[one.line_id]:
            yield f"Return {one.return_id} was closed with no refund."
            break
    for other in records.unpaid_orders:
        if order.setback_at and other.placed_at >= order.setback_at - REPLACED_UP_TO:
            total = format_money(other.total_minor, other.currency)
            how = f"has no payment of its own for its {total}" if other.total_minor else "is free"
            yield f"The customer's order {other.order_id} {how}, so it may be a replacement."
            break
    in_favour = records.in_customers_favour_minor
    if order.status == "cancelled" and in_favour is not None and in_favour < owed_minor:
        yield f"The shop shows {format_money(in_favour, order.currency)} in the customer's favour."
