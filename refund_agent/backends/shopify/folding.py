"""Shows our exchanges and replacements as the books see them. Pure.

Shopify gives the new half of an exchange a line of its own, and lists the old half under a refund.
A replacement is another order. In the books, goods that are sent again take the place of the first
units, on the same line. So these lines are folded into the lines that they stand in for.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from refund_agent.backends.shopify import markers
from refund_agent.backends.shopify.goods import FAILED
from refund_agent.backends.shopify.scalars import gid_of, line_id_in, minor, number_of
from refund_agent.core.goods import Count
from refund_agent.core.record import Json


def folded(order: Json) -> Json:
    origins = origins_in(order)
    returns = [back | {"exchanges": exchanges_of(back)} for back in order["returns"]]
    parcels = [
        parcel | {"fulfillmentLineItems": rows}
        for one in order["replacements"]
        for parcel in one["fulfillments"]
        if (rows := [row for row in parcel["fulfillmentLineItems"] if line_id_in(row) in origins])
    ]
    parts = {
        "lineItems": [one for one in order["lineItems"] if number_of(one["id"]) not in origins],
        "fulfillments": order["fulfillments"] + parcels,
        "refunds": list(_refunds_without_exchanges(order["refunds"], returns)),
        "returns": returns,
    }
    result: Json = _pointing_to(origins, order | parts) if origins else order | parts
    return result


def origins_in(order: Json) -> dict[str, str]:
    """For each line that we sent in place of another, the id of that other line."""
    origins = {
        number_of(line["id"]): origin
        for back in order["returns"]
        for origin, exchange in exchanges_of(back) or []
        for line in exchange["lineItems"] or []
    }
    for line in (line for one in order["replacements"] for line in one["lineItems"]):
        properties = {one["key"]: one["value"] for one in line["customAttributes"]}
        if origin := properties.get(markers.REPLACED_LINE):
            origins[number_of(line["id"])] = origin
    return origins


def exchanges_of(back: Json) -> list[tuple[str, Json]] | None:
    """Each exchange line of a return of ours, with the id of the line that it answers. None if the
    return is not ours, or staff have changed what it exchanges."""
    if not markers.on_return(back):
        return None
    paired, unpaired = [], list(back["exchangeLineItems"])
    for line in back["returnLineItems"]:
        marker = markers.on_return_line(line)
        for wanted in marker.exchanges if marker else []:
            fitting = (one for one in unpaired if _variant_and_units(one) == wanted)
            if not (exchange := next(fitting, None)):
                return None
            unpaired.remove(exchange)
            paired.append((line_id_in(line["fulfillmentLineItem"]), exchange))
    return None if unpaired else paired


def _variant_and_units(exchange: Json) -> tuple[str, int]:
    return number_of(exchange["variantId"] or ""), exchange["quantity"]


def _refunds_without_exchanges(refunds: list[Json], returns: list[Json]) -> Iterator[Json]:
    """Units that were exchanged were not refunded. Refunds of no money are taken to list them
    first."""
    exchanged: dict[str, Count] = {back["id"]: Counter() for back in returns}
    for back in returns:
        for origin, exchange in back["exchanges"] or []:
            exchanged[back["id"]][origin] += exchange["processedQuantity"]
    for refund in sorted(refunds, key=_has_money):
        left = exchanged.get((refund["return"] or {}).get("id", ""), Counter())
        rows = []
        for row in refund["refundLineItems"]:
            units = min(row["quantity"], left[line_id_in(row)])
            left[line_id_in(row)] -= units
            rows.append(row | {"quantity": row["quantity"] - units})
        yield refund | {"refundLineItems": rows}


def _has_money(refund: Json) -> bool:
    moved = any(one["status"] not in FAILED for one in refund["transactions"])
    return moved or minor(refund["totalRefundedSet"]) > 0


def _pointing_to(origins: dict[str, str], value: Any) -> Any:
    """The same data, with every pointer to a folded line pointing to its origin."""
    if isinstance(value, list):
        return [_pointing_to(origins, one) for one in value]
    if not isinstance(value, dict):
        return value
    if value.get("lineItem") and (origin := origins.get(line_id_in(value))):
        return value | {"lineItem": {"id": gid_of("LineItem", origin)}}
    return {key: _pointing_to(origins, one) for key, one in value.items()}
