"""What every source does to an order: clean its text, attach its goods, and set its zone."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from refund_agent.core.goods import Item, Line, Return, Shipment
from refund_agent.core.shop import Order, Refund
from refund_agent.core.text import admitted, clip, storable

MAX_LABEL_CHARACTERS = 300
MAX_URL_CHARACTERS = 2_000
MAX_NOTE_CHARACTERS = 2_000


class OrphanRow(NamedTuple):
    """A row that was left out, because it names a line that its order does not have."""

    kind: str
    key: str
    line_id: str


def as_label(text: str) -> str:
    """Clean a title or a carrier's name, and mask any card number in it."""
    return as_code(admitted(text))


def as_note(text: str) -> str | None:
    return clip(admitted(text.replace("\r\n", "\n")), MAX_NOTE_CHARACTERS) if text else None


def as_code(text: str, limit: int = MAX_LABEL_CHARACTERS) -> str:
    """Clean a SKU or a tracking number. Its digits may look like a card number, so none is
    masked."""
    return " ".join(storable(text).split())[:limit].rstrip()


def with_goods(
    order: Order,
    lines: Sequence[Line],
    shipments: Sequence[Shipment],
    returns: Sequence[Return],
    refunds: Sequence[Refund],
) -> tuple[Order, list[Refund], list[OrphanRow]]:
    """Attach the goods to the order, leaving out whatever names a line that the order lacks.

    A partial list of parcels would mislead, so one orphan parcel drops them all, and the order
    shows only that goods left. A refund with an orphan item still counts, but without its items.
    """
    known, orphans = {line.line_id for line in lines}, []

    def fits(kind: str, key: str, items: Sequence[Item | Return]) -> bool:
        if unknown := [item.line_id for item in items if item.line_id not in known]:
            orphans.append(OrphanRow(kind, key, unknown[0]))
        return not unknown

    parcels = [one for one in shipments if fits("shipment", one.shipment_id, one.items or [])]
    parcels = parcels if len(parcels) == len(shipments) else []
    goods = {
        "lines": list(lines),
        "shipments": sorted(parcels, key=lambda one: (one.shipped_at, one.shipment_id)),
        "returns": [one for one in returns if fits("return", one.return_id, [one])],
        "goods_left": order.goods_left or len(parcels) < len(shipments),
    }
    refunds = [
        one
        if fits("items of refund", one.refund_id, one.items)
        else one.model_copy(update={"items": []})
        for one in refunds
    ]
    moments = [order.placed_at, order.cancelled_at, order.edited_at]
    moments += [moment for one in parcels for moment in (one.shipped_at, one.delivered_at)]
    return with_time_zone(order.model_copy(update=goods), moments), refunds, orphans


def zone_of(moment: datetime) -> str | None:
    """A name such as "Asia/Kolkata", an offset such as "-08:00", or None for UTC."""
    if isinstance(moment.tzinfo, ZoneInfo):
        return moment.tzinfo.key
    offset = f"{moment:%z}"
    return f"{offset[:3]}:{offset[3:5]}" if moment.utcoffset() else None


def with_time_zone(order: Order, moments: Iterable[datetime | None]) -> Order:
    """An order that has no zone yet takes the zone of the first moment that is not in UTC."""
    if order.time_zone:
        return order
    zone = next(filter(None, map(zone_of, filter(None, moments))), None)
    return order.model_copy(update={"time_zone": zone}) if zone else order
