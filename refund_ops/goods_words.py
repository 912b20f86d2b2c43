"""An order's goods in words for staff, on a terminal or a page."""

from collections.abc import Iterable

from refund_agent.core.goods import Item, Line, Return, Shipment
from refund_agent.core.record import Json
from refund_agent.core.shop import Order

TITLE_CHARACTERS = 60


def describe_items(order: Order | None, items: Iterable[Item]) -> list[str]:
    titles = {line.line_id: line.title for line in order.lines} if order else {}
    return [
        f"{item.quantity} × {_short(titles.get(item.line_id, 'line'))} ({item.line_id})"
        for item in items
    ]


def describe_parcel(order: Order, parcel: Shipment) -> str:
    state = "not tracked" if parcel.untracked else (parcel.stage or parcel.status).replace("_", " ")
    if parcel.delivered_at:
        state += f" on {parcel.delivered_at:%d %b %Y}"
    by = " ".join(filter(None, [parcel.carrier, parcel.tracking]))
    holds = ", ".join(describe_items(order, parcel.items or [])) or "the whole order"
    verb = "Labelled" if parcel.stage == "not_left" else "Sent"
    sent = f"{verb} on {parcel.shipped_at:%d %b %Y}"
    if by:
        sent += f" by {by}"
    return f"{parcel.shipment_id}: {state}. {sent}, with {holds}."


def describe_return(order: Order, one: Return) -> str:
    [what] = describe_items(order, [Item(line_id=one.line_id, quantity=one.quantity)])
    return f"{one.return_id}: {one.status}. {what}."


def describe_line(line: Line) -> str:
    """Its title, and what sets it apart from goods that are on the order."""
    marks = [f"{line.removed} removed"] * bool(line.removed) + ["never ships"] * (not line.ships)
    return f"{line.title} ({', '.join(marks)})" if marks else line.title


def what_approving_does(request: Json) -> str | None:
    """To the order's goods. `request` is a grant's fields, or what waits for approval."""
    if request.get("cancels_order"):
        return "The order is cancelled first. If it ships before that, nothing is paid."
    if request.get("stop_by_hand") and request["reason"] == "unshipped":
        return "The agent cannot cancel this order. Stop its shipment yourself first."
    if request.get("stop_by_hand"):
        return (
            "Some of these goods have not shipped, and the agent cannot stop them. Do that first."
        )
    if request.get("to_stop"):
        return "The units that have not shipped are taken off the order."
    return None


def _short(title: str) -> str:
    title = " ".join(title.split())
    return title[:TITLE_CHARACTERS] + "…" if len(title) > TITLE_CHARACTERS else title
