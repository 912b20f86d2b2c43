"""An order with lines, parcels and returns: a lamp, a rug and three mugs."""

from datetime import UTC, datetime, timedelta

from refund_agent.backends.store import ShopRows
from refund_agent.core.goods import Item, Line, Return, Shipment
from refund_agent.core.shop import Order, OrderRecords, Payment
from tests.support.fakes.claude import use

LINES = {"L1": ("Brass lamp", 1, 39_000), "L2": ("Wool rug", 1, 180_000), "L3": ("Mug", 3, 100_000)}


def items(**quantities):
    return [Item(line_id=key, quantity=units) for key, units in quantities.items()]


def claim(reason="damaged", order_id="1", **quantities):
    named = {"items": [item.model_dump() for item in items(**quantities)]} if quantities else {}
    return use("issue_refund", order_id=order_id, reason=reason, **named)


def goods(
    order_id="1",
    parcels=("delivered",),
    returns=(),
    lines=LINES,
    shipping=8_000,
    days=6,
    transit_days=4,
    now=None,
    refunds=(),
    **order,
):
    """A parcel is its status, or that and its items. A return is a line's id, units and status."""
    placed = (now or datetime.now(UTC)) - timedelta(days=days)
    total = order.pop("total_minor", sum(one[2] for one in lines.values()) + shipping)
    shipments = []
    for number, parcel in enumerate(parcels, 1):
        status, held = (parcel, None) if isinstance(parcel, str) else parcel
        arrived = placed + timedelta(days=transit_days or 0)
        shipments.append(
            Shipment(
                shipment_id=f"sh_{number}",
                order_id=order_id,
                status=status,
                shipped_at=placed + timedelta(days=1),
                delivered_at=arrived if status == "delivered" and transit_days else None,
                carrier="Kite Post",
                tracking=f"KP{number}00X",
                items=held,
            )
        )
    given = {"customer_id": "cus_1", "status": "shipped" if parcels else "paid"} | order
    money = {"order_id": order_id, "currency": "INR"}
    made = Order(
        **given | money,
        total_minor=total,
        shipping_minor=shipping,
        placed_at=placed,
        shipments=shipments,
        lines=[
            Line(line_id=key, order_id=order_id, title=title, quantity=units, total_minor=paid)
            for key, (title, units, paid) in lines.items()
        ],
        returns=[
            Return(return_id=f"rt_{n}", order_id=order_id, line_id=key, quantity=units, status=how)
            for n, (key, units, how) in enumerate(returns)
        ],
    )
    paid = {"amount_minor": total, "status": "captured", "captured_at": placed}
    payments = [Payment(payment_id=f"pay_{order_id}", **money, **paid)]
    return OrderRecords(order=made, payments=payments, refunds=list(refunds))


def changed(records, **of_order):
    return records.model_copy(update={"order": records.order.model_copy(update=of_order)})


def with_lines(records, **changes_by_line):
    lines = [
        line.model_copy(update=changes_by_line.get(line.line_id, {}))
        for line in records.order.lines
    ]
    return changed(records, lines=lines)


async def add_goods(world, *args, **changes):
    await save_goods(world, goods(*args, **changes))


async def save_goods(world, records):
    await world.save(ShopRows([records.order], records.payments, records.refunds))


async def add_gift_card_order(world, order_id="1", **order):
    """INR 800: 300 by card and 500 by gift card."""
    await world.add_order(order_id, "800.00", captures=0, **{"status": "delivered"} | order)
    paid = {"order_id": order_id, "currency": "INR", "status": "captured"}
    paid["captured_at"] = datetime.now(UTC)
    card = Payment(payment_id=f"pay_{order_id}", amount_minor=30_000, **paid)
    gift = Payment(payment_id=f"gift_{order_id}", amount_minor=50_000, tender="gift_card", **paid)
    await world.save(ShopRows(payments=[card, gift]))
