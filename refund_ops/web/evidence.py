"""A run's orders as the backends hold them now: a timeline, and the sum of what is owed."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from refund_agent.backends.wiring import Backends
from refund_agent.core import policy
from refund_agent.core.errors import BadInput, ToolError
from refund_agent.core.intents import Intent
from refund_agent.core.money import spoken
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger import intents
from refund_ops.desk import Desk

READ_SECONDS = 6  # someone is waiting for the page
MAX_ORDERS = 3


class Event(NamedTuple):
    at: datetime | None
    kind: str
    id: str
    amount: str
    status: str
    of: str = ""  # a refund's payment


class Owed(NamedTuple):
    """In minor units, as policy would work it out now."""

    charges: int
    captured: int
    order_total: int
    refunded: int
    amount: int


@dataclass(frozen=True)
class Evidence:
    order_id: str
    events: list[Event] = field(default_factory=list)
    owed: Owed | None = None  # for the order of the request that waits
    problem: str | None = None


async def gather(desk: Desk, run: Run, view: Json) -> list[Evidence]:
    """The order of a waiting request comes first."""
    async with desk.ledger.reading() as db:
        asked = await intents.of_run(db, run.run_id)
    pending_id = (view["pending_approval"] or {}).get("intent_id")
    orders: dict[str, Intent | None] = {}
    for intent in sorted(asked, key=lambda one: one.intent_id != pending_id):
        orders.setdefault(intent.order_id, intent)
    for attempt in view["attempts"]:
        if attempt["name"] == "get_order" and attempt["outcome"] == "ok":
            orders.setdefault(str(attempt["arguments"].get("order_id", "")), None)

    async def about(order_id: str, intent: Intent | None) -> Evidence:
        try:
            records = await asyncio.wait_for(_read(desk, run, order_id, intent), READ_SECONDS)
        except (ToolError, BadInput, TimeoutError) as error:
            return Evidence(order_id, problem=str(error) or "They did not answer in time.")
        if intent and intent.intent_id == pending_id:
            return Evidence(order_id, _timeline(records), await _owed(desk, intent, records))
        return Evidence(order_id, _timeline(records))

    named = [pair for pair in orders.items() if pair[0]]
    return await asyncio.gather(*(about(*pair) for pair in named[:MAX_ORDERS]))


async def _read(desk: Desk, run: Run, order_id: str, intent: Intent | None) -> OrderRecords:
    assert run.shop, "a run that has named an order has been opened"
    async with AsyncExitStack() as exits:
        backends = await Backends.open(desk.settings, desk.ledger.database, exits)
        if not intent:
            return await backends.shop(run.shop).records(run.principal, order_id)
        if shop := backends.shop_as_it_was(run.shop, intent.gateway):
            return await shop.reread(READ_SECONDS, intent)
        raise BadInput(f"This server has no key for {intent.gateway}. Give it the worker's.")


async def _owed(desk: Desk, intent: Intent, records: OrderRecords) -> Owed:
    async with desk.ledger.reading() as db:
        on_order = await intents.on_order(db, intent.shop, intent.gateway, intent.order_id)
    others = [one for one in on_order if one.intent_id != intent.intent_id]
    captures = [payment.amount_minor for payment in policy.captures(records)]
    return Owed(
        charges=len(captures),
        captured=sum(captures),
        order_total=records.order.total_minor,
        refunded=policy.refunded(records, others),
        amount=policy.owed(records, others, intent.reason),
    )


def _timeline(records: OrderRecords) -> list[Event]:
    order = records.order
    total = spoken(order.total_minor, order.currency)
    events = []
    for paid in records.payments:
        amount = spoken(paid.amount_minor, paid.currency)
        status = "disputed" if paid.disputed else paid.status
        events.append(Event(paid.captured_at, "charge", paid.payment_id, amount, status))
    for back in records.refunds:
        amount = spoken(back.amount_minor, back.currency)
        events.append(
            Event(back.created_at, "refund", back.refund_id, amount, back.status, back.payment_id)
        )
    events.sort(key=lambda event: (event.at is None, event.at or order.placed_at))
    return [Event(order.placed_at, "order", order.order_id, total, order.status), *events]
