"""Updating a row that is loaded already, without letting an older file undo what has happened.

A file does not say when it was made. So a row is taken to be older where it shows less to have
happened than the loaded row: a dispute, a refund or a shipment that is gone, or an earlier status.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from refund_agent.core.record import Record
from refund_agent.core.shop import Order
from refund_ops.importers.sources import Charge, Kind, Sale


@dataclass(frozen=True)
class _Fact:
    """Something about a row that only moves forward."""

    fields: tuple[str, ...]
    progress: Callable[[Any], int]


def _growing(field: str, *its_details: str) -> _Fact:
    return _Fact((field, *its_details), attrgetter(field))


def _status(steps: str, *its_details: str) -> _Fact:
    """`steps` are in order. Statuses that share a step, as a/b, may follow each other."""
    places = {word: n for n, step in enumerate(steps.split()) for word in step.split("/")}
    return _Fact(("status", *its_details), lambda row: places[row.status])


_FACTS: dict[Kind, list[_Fact]] = {
    "orders": [
        _status("pending paid shipped delivered cancelled", "cancelled_at"),
        _growing("refunded_amount_minor"),
        # A cancelled row often leaves `goods_left` out, so `with_goods_left` sees to that one.
        _Fact(("goods_left",), lambda order: order.has_shipped or order.status == "cancelled"),
        _Fact(("edited_at", "total_minor"), lambda order: bool(order.edited_at)),
    ],
    "payments": [
        _status("pending authorized captured/failed voided", "captured_at"),
        _growing("disputed"),
        _growing("marketplace"),
    ],
    # A refund that was wrongly taken to have failed would be paid again, so `succeeded` is last.
    "refunds": [_status("processing failed/cancelled succeeded"), _growing("amount_minor")],
    "lines": [_growing("removed")],
    "shipments": [_status("in_transit lost delivered", "delivered_at")],
    "returns": [_status("requested received declined"), _growing("closed_unpaid")],
}


def updated(kind: Kind, loaded: Any, row: Any) -> tuple[Record, bool]:
    """The row to keep, and whether anything in `row` was passed over as older."""
    if kind == "sales":
        return _updated_sale(loaded, row)
    if kind == "charges":
        return _updated_charge(loaded, row)
    behind = [fact for fact in _FACTS[kind] if fact.progress(row) < fact.progress(loaded)]
    is_ahead = any(fact.progress(row) > fact.progress(loaded) for fact in _FACTS[kind])
    # A row that is behind in one way and ahead in another is news, from a file that lacks a column.
    not_undone = {field: getattr(loaded, field) for fact in behind for field in fact.fields}
    kept = loaded if behind and not is_ahead else row.model_copy(update=not_undone)
    if kind == "orders":
        kept = with_goods_left(kept, loaded, row)
    return kept, bool(behind)


def with_goods_left(order: Order, *versions: Order) -> Order:
    """Goods that left by any version of an order have left, though it is cancelled since."""
    if order.has_shipped or not any(version.has_shipped for version in versions):
        return order
    return order.model_copy(update={"goods_left": True})


def _updated_sale(loaded: Sale, row: Sale) -> tuple[Sale, bool]:
    is_older = row.progress < loaded.progress
    kept = loaded if is_older else row.with_lines_of(loaded)
    order = with_goods_left(kept.order, loaded.order, row.order)
    return kept.model_copy(update={"order": order}), is_older


def _updated_charge(loaded: Charge, row: Charge) -> tuple[Charge, bool]:
    is_older = row.progress < loaded.progress
    kept = loaded if is_older else row
    disputed = loaded.payment.disputed or row.payment.disputed
    payment = kept.payment.model_copy(update={"disputed": disputed})
    return kept.model_copy(update={"payment": payment}), is_older
