"""The time zone of an order, from which the shop's own days are counted."""

from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

from refund_agent.core.shop import Order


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
