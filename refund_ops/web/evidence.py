"""A run's orders as the backends hold them now: a timeline, and their books."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from refund_agent.agent.run_document import RunDocument
from refund_agent.books.balance import Books
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.grants import Grant
from refund_agent.core.money import format_money
from refund_agent.core.runs import Run
from refund_ops.desk import Desk

READ_SECONDS = 6  # someone is waiting for the page
MAX_ORDERS = 3
_LOOK_UPS = ("get_order", "get_payments", "get_refund_status")


class TimelineRow(NamedTuple):
    at: datetime | None
    kind: str
    id: str
    amount: str
    status: str
    of: str = ""  # a refund's payment
    tender: str = "card"


@dataclass(frozen=True)
class OrderEvidence:
    order_id: str
    events: list[TimelineRow] = field(default_factory=list)
    books: Books | None = None
    problem: str | None = None


async def gather(desk: Desk, run: Run, document: RunDocument) -> list[OrderEvidence]:
    """Read the orders that the run is about. The order of a waiting request comes first."""
    orders: dict[str, Grant | None] = {}
    for grant in sorted(await desk.grants(run.run_id), key=lambda one: not one.waiting):
        orders.setdefault(grant.order_id, grant)
    for attempt in document.attempts:
        if attempt.name in _LOOK_UPS and attempt.outcome == "ok":
            orders.setdefault(str(attempt.arguments.get("order_id", "")).strip(), None)

    async def about(order_id: str, grant: Grant | None) -> OrderEvidence:
        try:
            if grant:
                books = await desk.books_behind(grant, READ_SECONDS)
            else:
                books = await desk.books(order_id, run.shop, READ_SECONDS)
        except (BadInput, SetupError) as error:
            return OrderEvidence(order_id, problem=str(error))
        return of_books(books)

    named = [pair for pair in orders.items() if pair[0]]
    found = await asyncio.gather(*(about(*pair) for pair in named[:MAX_ORDERS]))
    first = {one.order_id: one for one in reversed(found)}  # two spellings may name one order
    return [one for one in found if first[one.order_id] is one]


def of_books(books: Books) -> OrderEvidence:
    return OrderEvidence(books.records.order.order_id, _timeline(books), books)


def refund_statuses(orders: list[OrderEvidence]) -> dict[str, str]:
    """Each refund's status by its id at the gateway, which knows it before the ledger does."""
    events = (event for order in orders for event in order.events)
    return {event.id: event.status for event in events if event.kind == "refund"}


def _timeline(books: Books) -> list[TimelineRow]:
    records, order = books.records, books.records.order
    total = format_money(order.total_minor, order.currency)
    events = []
    for paid in records.payments:
        amount = format_money(paid.amount_minor, paid.currency)
        status = "disputed" if paid.disputed else paid.status
        events.append(
            TimelineRow(
                paid.captured_at, "charge", paid.payment_id, amount, status, tender=paid.tender
            )
        )
    for back in records.refunds:
        amount = format_money(back.amount_minor, back.currency)
        events.append(
            TimelineRow(
                back.created_at, "refund", back.refund_id, amount, back.status, back.payment_id
            )
        )
    for leg in books.unlisted:  # only the ledger has these: paid by hand, or not paid yet
        at = leg.first_sent_at or leg.decided_at or leg.created_at
        name = leg.reference or leg.refund_id or ""
        amount = format_money(leg.amount_minor, leg.currency)
        events.append(
            TimelineRow(at, "refund", name, amount, leg.state, leg.payment_id, leg.tender)
        )
    events.sort(key=lambda event: (event.at is None, event.at or order.placed_at))
    return [TimelineRow(order.placed_at, "order", order.order_id, total, order.status), *events]
