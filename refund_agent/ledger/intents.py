"""The reads that 0.1.0 had here. They come from `refund_agent.money.store`."""

from refund_agent.database import Connection
from refund_agent.money import store
from refund_agent.money.model import Account, Leg
from refund_agent.money.store import (
    WATCH_EVERY,
    WATCH_FOR,
    awaiting_approval,
    mark_checked,
    of_run,
    to_watch,
)
from refund_agent.money.store import find_leg as find
from refund_agent.money.store import get_leg as get
from refund_agent.money.store import oldest_unconfirmed_seconds as oldest_doubt_seconds

__all__ = [
    "WATCH_EVERY", "WATCH_FOR", "awaiting_approval", "find", "get", "mark_checked", "of_run",
    "oldest_doubt_seconds", "on_order", "to_watch",
]  # fmt: skip


async def on_order(db: Connection, shop: str, gateway: str, order_id: str) -> list[Leg]:
    return await store.on_order(db, Account(shop, gateway, "test"), order_id)
