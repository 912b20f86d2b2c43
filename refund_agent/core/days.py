"""Dates in the shop's time zone.

Refund windows, deadlines and the dates in replies all use them.
"""

from datetime import UTC, date, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


def zone_named(name: str) -> tzinfo:
    """Parse an offset such as "-08:00", or a name such as "Asia/Kolkata". Raises `ValueError`."""
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise ValueError(
            'a time zone is a name such as "Asia/Kolkata", or an offset such as "+05:30"'
        ) from None


def shop_day(moment: datetime, profile_zone: str | None, order_zone: str | None) -> date:
    """The shop's date at `moment`.

    The profile's zone is used if it has one. Otherwise a time with an offset keeps its own date,
    and a time in UTC is converted to the zone of the order's records.
    """
    zone = profile_zone or (None if moment.utcoffset() else order_zone)
    return (moment.astimezone(zone_named(zone)) if zone else moment).date()
