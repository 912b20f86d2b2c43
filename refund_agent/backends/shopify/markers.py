"""How our writes say that they are ours, and how that is read back. Pure.

Shopify lists nothing by its idempotency key, and most of its mutations take none.
"""

import re
from typing import NamedTuple

from refund_agent.backends.shopify.scalars import number_of
from refund_agent.core.changes import Swap
from refund_agent.core.record import Json
from refund_agent.core.shop import Reason, RefundRequest, reason_named

_REFUND = re.compile(r"\brefund-agent (ri_[0-9a-f]{32}) (\w+)(?: credit (\d+) (\d+))?")
_RETURN = re.compile(r"refund-agent (ra_[0-9a-f]{32}) fee (\d+)((?: \d+x\d+)*)")
_REPLACES = "replaces-"
REPLACED_LINE = "_replaces_line"  # Shopify hides a line's property that begins with "_"


class RefundMarker(NamedTuple):
    intent_id: str
    reason: Reason | None
    credit_payment_id: str | None  # store credit has no transaction to name its payment
    credit_minor: int


class ReturnMarker(NamedTuple):
    """On each line of a return."""

    change_id: str
    fee_minor: int
    exchanges: list[tuple[str, int]]  # the variants that units of this line become


def refund_note(request: RefundRequest, *, as_credit: bool = False) -> str:
    credit = f" credit {request.payment_id} {request.amount_minor}" if as_credit else ""
    return f"refund-agent {request.intent_id} {request.reason}{credit}"


def on_refund(refund: Json) -> RefundMarker | None:
    if not (found := _REFUND.search(refund["note"] or "")):
        return None
    return RefundMarker(found[1], reason_named(found[2]), found[3], int(found[4] or 0))


def return_note(change_id: str, fee_minor: int, swaps: list[Swap]) -> str:
    exchanges = "".join(f" {one.variant_id}x{one.quantity}" for one in swaps if one.variant_id)
    return f"refund-agent {change_id} fee {fee_minor}{exchanges}"


def on_return_line(line: Json) -> ReturnMarker | None:
    if not (found := _RETURN.fullmatch(line["returnReasonNote"] or "")):
        return None
    exchanges = [(variant, int(units)) for variant, units in re.findall(r"(\d+)x(\d+)", found[3])]
    return ReturnMarker(found[1], int(found[2]), exchanges)


def on_return(back: Json) -> ReturnMarker | None:
    return next(filter(None, map(on_return_line, back["returnLineItems"])), None)


def replacement_tag(order_gid: str) -> str:
    """On a free order that replaces goods of this one. Its other tag is the change's id."""
    return _REPLACES + number_of(order_gid)


def is_a_replacement(order: Json) -> bool:
    tags = order["tags"]
    return any(t.startswith(_REPLACES) for t in tags) and any(t.startswith("ra_") for t in tags)
