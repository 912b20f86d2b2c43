"""Returns and exchanges: pricing one, starting it, and releasing its new goods on receipt."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from refund_agent.backends.shopify import catalogue, folding, markers, queries
from refund_agent.backends.shopify.api import NAME
from refund_agent.backends.shopify.changes import Mutation, Writer
from refund_agent.backends.shopify.processing import take_lines
from refund_agent.backends.shopify.scalars import gid_of, line_id_in, minor, money_input, number_of
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.errors import Refused
from refund_agent.core.goods import count_of
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords


class _Share(NamedTuple):
    """Those units of a swap that one parcel held. A return names parcels' lines."""

    place: int  # of the swap
    swap: Swap
    parcel_line: str


class StartReturn(Writer):
    async def price(self, records: OrderRecords, swaps: list[Swap]) -> list[int]:
        order = await self.order_to_price(records)
        shares = await self._shares(order, swaps)
        wanted = _return_input(order, records, shares)
        preview = (await self.api.read(queries.CALCULATE_RETURN, input=wanted))["returnCalculate"]
        if not preview:
            raise Refused(f"{NAME} cannot price that return.")

        def with_tax(row: Json) -> int:
            added_tax = 0 if order["taxesIncluded"] else minor(row["totalTaxSet"])
            return abs(minor(row["subtotalSet"])) + abs(added_tax)

        origins, worth, units = folding.origins_in(order), Counter[str](), count_of(swaps)
        for row in preview["returnLineItems"]:
            line_id = line_id_in(row["fulfillmentLineItem"])
            worth[origins.get(line_id, line_id)] += with_tax(row)
        prices = []
        for swap in swaps:
            prices.append(-(worth[swap.line_id] * swap.quantity // units[swap.line_id]))
            worth[swap.line_id] += prices[-1]
            units[swap.line_id] -= swap.quantity
        exchanged = [share for share in shares if share.swap.variant_id]
        for share, row in zip(exchanged, preview["exchangeLineItems"], strict=True):
            catalogue.require_unit_price(
                row, catalogue.new_unit_price(order, records, share.swap)[0]
            )
            prices[share.place] += with_tax(row)
        return prices

    async def find(self, change: OrderChange) -> Made | None:
        return Made() if _return_of(await self.order_of(change), change.change_id) else None

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        order, effects = await self.order_of(change), change.effects
        shares = await self._shares(order, effects.returns)
        wanted = _return_input(order, records, shares)
        for line in wanted["returnLineItems"]:
            swaps = [one.swap for one in shares if one.parcel_line == line["fulfillmentLineItemId"]]
            line["returnReasonNote"] = markers.return_note(
                change.change_id, effects.fee_minor, swaps
            )
        # The fee is taken once for each order, by whichever of its returns is paid first.
        still_open = [markers.on_return(one) for one in order["returns"] if one["status"] == "OPEN"]
        if effects.fee_minor and not any(marker and marker.fee_minor for marker in still_open):
            fee = money_input(effects.fee_minor, records.order.currency)
            wanted["returnShippingFee"] = {"amount": fee}
        return Mutation(queries.CREATE_RETURN, {"input": wanted})

    async def _shares(self, order: Json, swaps: list[Swap]) -> list[_Share]:
        """The goods that were first sent come before those of an exchange."""
        origins, rows = folding.origins_in(order), []
        async for parcel in self.api.nodes(
            queries.RETURNABLE, "returnableFulfillments", id=order["id"]
        ):
            await self.api.unpage("ReturnableFulfillment", parcel)
            rows += parcel["returnableFulfillmentLineItems"]
        rows.sort(key=lambda row: line_id_in(row["fulfillmentLineItem"]) in origins)
        return [
            share for place, swap in enumerate(swaps) for share in _take(rows, origins, place, swap)
        ]


class SendExchange(Writer):
    """Processing makes the new goods' fulfilment order, which Shopify holds until any balance is
    paid. It is known by how many of the return's exchange units are processed."""

    async def find(self, change: OrderChange) -> Made | None:
        back = _return_of(await self.order_of(change), change.effects.exchange_id)
        left = _by_line_and_variant([*change.effects.exchanged_before, *change.effects.resends])
        for line_id, new in (folding.exchanges_of(back) if back else None) or []:
            left[line_id, number_of(new["variantId"])] -= new["processedQuantity"]
        return None if +left else Made()

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        order, resends = await self.order_of(change), change.effects.resends
        back = _return_of(order, change.effects.exchange_id)
        if not back or back["status"] != "OPEN" or not (pairs := folding.exchanges_of(back)):
            raise Refused(f"{NAME} no longer has that exchange open, as it was agreed.")
        left, old_units, new_lines = _by_line_and_variant(resends), count_of(resends), []
        for line_id, new in pairs:
            key = line_id, number_of(new["variantId"])
            if units := min(left[key], new["processableQuantity"]):
                new_lines.append({"id": new["id"], "quantity": units})
                left[key] -= units
        old_lines = take_lines(order, back, old_units, have_arrived=True)
        if left.total() or old_units.total():
            raise Refused(f"{NAME} has fewer of the exchange's units left to process.")
        wanted = {"returnId": back["id"], "note": f"refund-agent {change.change_id}"}
        wanted |= {"returnLineItems": old_lines, "exchangeLineItems": new_lines}
        return Mutation(queries.PROCESS_RETURN, {"input": wanted})


def _by_line_and_variant(swaps: list[Swap]) -> Counter[tuple[str, str | None]]:
    units: Counter[tuple[str, str | None]] = Counter()
    for swap in swaps:
        units[swap.line_id, swap.variant_id] += swap.quantity
    return units


def _return_of(order: Json, change_id: str | None) -> Json | None:
    for back in order["returns"]:
        if (marker := markers.on_return(back)) and marker.change_id == change_id:
            return dict(back)
    return None


def _take(rows: list[Json], origins: dict[str, str], place: int, swap: Swap) -> Iterator[_Share]:
    """Take the swap's units out of the returnable rows."""
    wanted = swap.quantity
    for row in rows:
        line_id = line_id_in(row["fulfillmentLineItem"])
        if origins.get(line_id, line_id) == swap.line_id and (
            units := min(wanted, row["quantity"])
        ):
            row["quantity"] -= units
            wanted -= units
            part = swap.model_copy(update={"quantity": units})
            yield _Share(place, part, row["fulfillmentLineItem"]["id"])
    if wanted:
        raise Refused(f"{NAME} has too few units of line {swap.line_id} that can be returned.")


def _return_input(order: Json, records: OrderRecords, shares: list[_Share]) -> Json:
    """What a return and its preview have in common."""
    units: Counter[str] = Counter()
    exchanges = []
    for _, swap, parcel_line in shares:
        units[parcel_line] += swap.quantity
        if not swap.variant_id:
            continue
        new: Json = {
            "variantId": gid_of("ProductVariant", swap.variant_id),
            "quantity": swap.quantity,
        }
        if discount_minor := catalogue.new_unit_price(order, records, swap)[1]:
            value = {"amount": money_input(discount_minor, records.order.currency)}
            new["appliedDiscount"] = {"description": catalogue.KEPT_DISCOUNT, "value": value}
        exchanges.append(new)
    returned = [{"fulfillmentLineItemId": key, "quantity": n} for key, n in units.items()]
    return {"orderId": order["id"], "returnLineItems": returned, "exchangeLineItems": exchanges}
