"""Which lines of Shopify's open returns some units are, for `returnProcess`. Pure."""

from refund_agent.backends.shopify.folding import exchanges_of, origins_in
from refund_agent.backends.shopify.scalars import line_id_in
from refund_agent.core.goods import Count
from refund_agent.core.record import Json


def returns_holding(order: Json, units: Count, *, have_arrived: bool) -> list[Json]:
    """An input for each open return that has some of these units. Empty unless they have them all.

    Returns whose parcel has been inspected come first, and those with an exchange last.
    """
    left, inputs = units.copy(), []
    still_open = [back for back in order["returns"] if back["status"] == "OPEN"]
    still_open.sort(key=lambda back: (not _is_inspected(back), bool(exchanges_of(back))))
    for back in still_open:
        if lines := take_lines(order, back, left, have_arrived=have_arrived):
            inputs.append({"returnId": back["id"], "returnLineItems": lines})
    return [] if left.total() else inputs


def take_lines(order: Json, back: Json, left: Count, *, have_arrived: bool) -> list[Json]:
    """The return's lines for these units, which are taken out of `left`."""
    origins, lines = origins_in(order), []
    for line in back["returnLineItems"]:
        if not (parcel_line := line.get("fulfillmentLineItem")):
            continue
        line_id = origins.get(line_id_in(parcel_line), line_id_in(parcel_line))
        if units := min(left[line_id], line["processableQuantity"]):
            left[line_id] -= units
            arrived = line["processedQuantity"] + units if have_arrived else 0
            dispositions = _dispositions(back, parcel_line["id"], arrived)
            lines.append({"id": line["id"], "quantity": units, "dispositions": dispositions})
    return lines


def has_a_return_of(order: Json, units: Count) -> bool:
    origins = origins_in(order)
    rows = [row for back in order["returns"] for row in back["returnLineItems"]]
    line_ids = [line_id_in(r["fulfillmentLineItem"]) for r in rows if r.get("fulfillmentLineItem")]
    return any(units[origins.get(line_id, line_id)] for line_id in line_ids)


def _dispositions(back: Json, parcel_line_id: str, arrived: int) -> list[Json]:
    """Units that staff received outside Shopify are recorded there, and are not restocked."""
    rows = [
        row
        for row in _reverse_lines(back)
        if (row["fulfillmentLineItem"] or {}).get("id") == parcel_line_id
    ]
    unrecorded, dispositions = arrived - sum(map(_disposed, rows)), []
    for row in rows:
        if (units := min(unrecorded, row["totalQuantity"] - _disposed(row))) > 0:
            unrecorded -= units
            dispositions.append(
                {
                    "reverseFulfillmentOrderLineItemId": row["id"],
                    "quantity": units,
                    "dispositionType": "NOT_RESTOCKED",
                }
            )
    return dispositions


def _is_inspected(back: Json) -> bool:
    processed = sum(line["processedQuantity"] for line in back["returnLineItems"])
    return bool(sum(map(_disposed, _reverse_lines(back))) > processed)


def _reverse_lines(back: Json) -> list[Json]:
    return [row for one in back["reverseFulfillmentOrders"] for row in one["lineItems"]]


def _disposed(reverse_line: Json) -> int:
    return sum(one["quantity"] for one in reverse_line["dispositions"])
