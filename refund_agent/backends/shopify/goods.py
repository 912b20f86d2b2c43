"""A Shopify order's lines, edits, parcels and returns, as the shop's records. Pure.

Each connection is already a whole list, and our own exchanges are folded (`folding.py`).
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from refund_agent.backends.goods import MAX_URL_CHARACTERS, as_code, as_label
from refund_agent.backends.shopify import markers
from refund_agent.backends.shopify.scalars import line_id_in, minor, number_of
from refund_agent.core.goods import (
    Count,
    Line,
    ParcelStage,
    Return,
    ReturnStatus,
    Shipment,
    items_of,
)
from refund_agent.core.record import Json

_ARRIVED = ("DELIVERED", "PICKED_UP")
_ON_ITS_WAY = (
    "IN_TRANSIT",
    "OUT_FOR_DELIVERY",
    "CARRIER_PICKED_UP",
    "ATTEMPTED_DELIVERY",
    "DELAYED",
)
_STAGES: dict[str, ParcelStage] = {
    "LABEL_PURCHASED": "not_left",
    "LABEL_PRINTED": "not_left",
    "CONFIRMED": "not_left",  # the carrier expects the parcel, and does not have it yet
    "READY_FOR_PICKUP": "ready_to_collect",
    "NOT_DELIVERED": "undelivered",
    "FAILURE": "undelivered",
    "LABEL_VOIDED": "undelivered",
    "CANCELED": "undelivered",
}
_CAME_BACK = ("RESTOCKED", "NOT_RESTOCKED", "PROCESSING_REQUIRED")
_CALLED_OFF = ("DECLINED", "CANCELED")  # of a return
FAILED = ("FAILURE", "ERROR")  # of a transaction


def units_in(rows: list[Json]) -> Count:
    units: Count = Counter()
    for row in rows:
        units[line_id_in(row)] += row["quantity"] or 0
    return +units


def tax_minor(line: Json) -> int:
    return sum(minor(one["priceSet"]) for one in line["taxLines"])


def discounted_minor(line: Json) -> int:
    """Shopify's own discounted total would leave out the discounts on the whole order."""
    discounts = sum(minor(one["allocatedAmountSet"]) for one in line["discountAllocations"])
    return minor(line["originalTotalSet"]) - discounts


def total_after_edits_minor(order: Json) -> int:
    """Shopify has no such total: `totalPriceSet` keeps the units that an edit removed, and
    `currentTotalPriceSet` also falls with refunds and with a cancellation. The books add the
    difference of our own exchanges, so a return must not change the total here."""
    if not order["edits"] and order["returnStatus"] == "NO_RETURN":
        return minor(order["totalPriceSet"])
    changes = [minor(sale["totalAmount"]) for edit in order["edits"] for sale in edit["sales"]]
    return minor(order["originalTotalPriceSet"]) + sum(changes)


def removed_by(edits: list[Json]) -> Count:
    sales = [sale for edit in edits for sale in edit["sales"] if sale.get("lineItem")]
    removals = [sale for sale in sales if (sale["quantity"] or 0) < 0]
    return units_in([sale | {"quantity": -sale["quantity"]} for sale in removals])


def first_removal_at(order: Json) -> datetime | None:
    moments = [edit["happenedAt"] for edit in order["edits"] if removed_by([edit])]
    return datetime.fromisoformat(min(moments)) if moments else None


def refunds_without_edits(order: Json) -> Iterator[Json]:
    """Shopify also lists an edit as a refund, with the removed units and no money. Those units are
    left out here, because they were not refunded."""
    removed = removed_by(order["edits"])
    for refund in sorted(order["refunds"], key=_made_at):
        if refund["transactions"] or minor(refund["totalRefundedSet"]) or refund["return"]:
            yield refund
            continue
        units = units_in(refund["refundLineItems"])
        rest, removed = units - removed, removed - units
        rows = [{"lineItem": {"id": key}, "quantity": count} for key, count in rest.items()]
        yield refund | {"refundLineItems": rows}


def lines_of(order_id: str, order: Json) -> Iterator[Line]:
    removed = removed_by(order["edits"])
    for line in order["lineItems"]:
        added_tax = 0 if order["taxesIncluded"] else tax_minor(line)
        yield Line(
            line_id=number_of(line["id"]),
            order_id=order_id,
            title=as_label(line["name"]),
            sku=as_code(line["sku"]) if line["sku"] else None,
            quantity=line["quantity"],
            total_minor=discounted_minor(line) + added_tax,
            added_tax_minor=added_tax,
            variant_id=number_of(line["variant"]["id"]) if line.get("variant") else None,
            unit_price_minor=minor(line["originalTotalSet"]) // line["quantity"],
            removed=min(line["quantity"], removed[number_of(line["id"])]),
            ships=line["requiresShipping"],
        )


def parcels_of(order_id: str, order: Json) -> Iterator[Shipment]:
    """Shopify fulfils a digital card too, but that fulfilment is no parcel."""
    never_ship = {number_of(one["id"]) for one in order["lineItems"] if not one["requiresShipping"]}
    for fulfilment in order["fulfillments"]:
        held = items_of(units_in(fulfilment["fulfillmentLineItems"]))
        goods = [item for item in held if item.line_id not in never_ship]
        if fulfilment["status"] != "SUCCESS" or (held and not goods):
            continue
        shown = fulfilment["displayStatus"]
        stage = _STAGES.get(shown)  # it is the latest word, even after a delivery
        arrived = not stage and (fulfilment["deliveredAt"] or shown in _ARRIVED)
        tracking: Json = next(iter(fulfilment["trackingInfo"]), {})
        yield Shipment(
            shipment_id=number_of(fulfilment["id"]),
            order_id=order_id,
            status="delivered" if arrived else "in_transit",
            shipped_at=fulfilment["createdAt"],
            delivered_at=fulfilment["deliveredAt"] if arrived else None,
            carrier=as_label(tracking.get("company") or "") or None,
            tracking=as_code(tracking.get("number") or "") or None,
            tracking_url=as_code(tracking.get("url") or "", MAX_URL_CHARACTERS) or None,
            items=goods or None,
            untracked=None if arrived or stage or shown in _ON_ITS_WAY else True,
            stage=stage,
        )


def returns_of(order_id: str, order: Json) -> Iterator[Return]:
    """Only a disposition shows that a unit came back. A return's own status does not."""
    unpaid = _unpaid_units(order)
    for back in order["returns"]:
        marker, is_cancelled = markers.on_return(back), back["status"] == "CANCELED"
        if is_cancelled and not marker:
            continue
        received = Counter[str]() if is_cancelled else _came_back(back) | _exchanged(back)
        is_closed = back["status"] == "CLOSED"
        waiting: ReturnStatus = "declined" if back["status"] in _CALLED_OFF else "requested"
        variants = {line: number_of(new["variantId"]) for line, new in back["exchanges"] or []}
        for line_id, asked in sorted(_asked(back).items()):
            closed_unpaid = is_closed and line_id in unpaid[back["id"]]
            here = min(asked, received[line_id])
            # Nobody is waiting for the rest of a return that was closed and paid.
            rest = 0 if is_closed and not closed_unpaid else asked - here
            parts: dict[ReturnStatus, int] = {"received": here, waiting: rest}
            for status, units in parts.items():
                if units:
                    yield Return(
                        return_id=f"{number_of(back['id'])}-{line_id}-{status}",
                        order_id=order_id,
                        line_id=line_id,
                        quantity=units,
                        status=status,
                        closed_unpaid=closed_unpaid,
                        exchange_for=variants.get(line_id),
                        change_id=marker.change_id if marker else None,
                        part_of=number_of(back["id"]),
                    )


def why_unclear(back: Json) -> str | None:
    name = f"Return {number_of(back['id'])}"
    if back["status"] == "CANCELED":
        return None
    if back["exchangeLineItems"] and back["exchanges"] is None:
        return f"{name} is an exchange, so the customer may have goods in place of the money."
    marker, fee = (
        markers.on_return(back),
        sum(minor(f["amountSet"]) for f in back["returnShippingFees"]),
    )
    is_our_fee = fee <= (marker.fee_minor if marker else 0)
    if not is_our_fee or any(row.get("restockingFee") for row in back["returnLineItems"]):
        return f"{name} has a fee in Shopify, which the agent's figure does not take off."
    return None


def _unpaid_units(order: Json) -> dict[str, Count]:
    """By return, the units that no refund has paid for.

    A refund that names no return may be for any return that is older. Open returns take such a
    refund first, so that a closed return is never taken as paid on the strength of another's money.
    """
    paying = [refund for refund in order["refunds"] if _paid_money(refund)]
    spare = {refund["id"]: units_in(refund["refundLineItems"]) for refund in paying}
    newest_first = sorted(order["returns"], key=lambda back: back["createdAt"], reverse=True)
    unpaid = {}
    for back in sorted(newest_first, key=lambda back: back["status"] == "CLOSED"):
        units = Counter[str]() if back["status"] in _CALLED_OFF else _asked(back) - _exchanged(back)
        for refund in paying:
            named = refund["return"]
            if named["id"] == back["id"] if named else _made_at(refund) >= back["createdAt"]:
                units, spare[refund["id"]] = (
                    units - spare[refund["id"]],
                    spare[refund["id"]] - units,
                )
        unpaid[back["id"]] = units
    return unpaid


def _paid_money(refund: Json) -> bool:
    """Store credit has no transaction, and shows only in the refund's total."""
    if refund["transactions"]:
        return any(one["status"] not in FAILED for one in refund["transactions"])
    return minor(refund["totalRefundedSet"]) > 0 or bool(markers.on_refund(refund))


def _made_at(refund: Json) -> str:
    """Shopify writes every time in UTC and in one format, so they compare as text."""
    return str(refund["createdAt"] or refund["processedAt"])


def _asked(back: Json) -> Count:
    rows = [row for row in back["returnLineItems"] if row.get("fulfillmentLineItem")]
    return units_in([row | row["fulfillmentLineItem"] for row in rows])


def _exchanged(back: Json) -> Count:
    """The units of our own return whose new goods Shopify has released."""
    units: Count = Counter()
    for line_id, exchange in back["exchanges"] or []:
        units[line_id] += exchange["processedQuantity"]
    return units


def _came_back(back: Json) -> Count:
    units: Count = Counter()
    for row in (row for one in back["reverseFulfillmentOrders"] for row in one["lineItems"]):
        if line := row["fulfillmentLineItem"]:
            kept = [one["quantity"] for one in row["dispositions"] if one["type"] in _CAME_BACK]
            units[line_id_in(line)] += sum(kept)
    return units
