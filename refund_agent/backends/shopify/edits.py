"""An edit of an order. It is staged in a session, which is also its preview, and then committed.

The commit's note carries our marker for staff. Shopify does not give that note back, so an edit is
known by its result.
"""

from collections import Counter
from collections.abc import Sequence

from refund_agent.backends.shopify import catalogue, goods, queries
from refund_agent.backends.shopify.api import NAME, said
from refund_agent.backends.shopify.changes import Mutation, Writer, unexpected_total
from refund_agent.backends.shopify.scalars import gid_of, line_id_in, minor, money_input, number_of
from refund_agent.core.changes import Made, OrderChange, Swap, stock_of
from refund_agent.core.errors import Refused
from refund_agent.core.goods import count_of
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords


class Edit(Writer):
    async def price(self, records: OrderRecords, swaps: list[Swap]) -> list[int]:
        return (await self._stage(records, swaps))[1]

    async def find(self, change: OrderChange) -> Made | None:
        order, removals = await self.order_of(change), change.effects.removals
        before = Counter({one.line_id: one.removed_before for one in reversed(removals)})
        for place, edit in enumerate(order["edits"]):
            earlier = goods.removed_by(order["edits"][:place])
            if (
                all(earlier[line_id] >= units for line_id, units in before.items())
                and goods.removed_by([edit]) == count_of(removals)
                and _variants_added(order, edit) == stock_of(removals)
            ):
                return Made(differs=unexpected_total(order, change))
        return None

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        session, prices = await self._stage(records, change.effects.removals)
        if sum(prices) != change.effects.edit_adds_minor:
            raise Refused(f"{NAME} no longer prices the edit as it was agreed.")
        note = f"refund-agent {change.change_id}"
        return Mutation(queries.COMMIT_EDIT, {"id": session, "note": note})

    async def _stage(self, records: OrderRecords, swaps: Sequence[Swap]) -> tuple[str, list[int]]:
        """The session's id, and what each swap adds to the order's total."""
        order = await self.order_to_price(records)
        if why_not := order["merchantEditableErrors"]:
            raise Refused(said([{"message": message} for message in why_not]))
        staged = (await self.api.stage(queries.BEGIN_EDIT, id=order["id"]))["calculatedOrder"]
        session, prices = staged["id"], []
        found = self.api.nodes(queries.STAGED_LINES, "node", "lineItems", id=session)
        lines = {number_of(line["id"]): line async for line in found}
        for swap in swaps:
            before = minor(staged["totalOutstandingSet"])
            answer = await self._remove(session, lines.get(swap.line_id), swap)
            if swap.variant_id:
                answer = await self._add(session, order, records, swap)
            staged = answer["calculatedOrder"]
            prices.append(minor(staged["totalOutstandingSet"]) - before)
        return session, prices

    async def _remove(self, session: str, line: Json | None, swap: Swap) -> Json:
        if not line or line["editableQuantity"] < swap.quantity:
            raise Refused(f"{NAME} has too few units of line {swap.line_id} that can be edited.")
        line["editableQuantity"] -= swap.quantity
        line["quantity"] -= swap.quantity
        left = {"line": line["id"], "quantity": line["quantity"]}
        return await self.api.stage(queries.SET_QUANTITY, id=session, **left)

    async def _add(self, session: str, order: Json, records: OrderRecords, swap: Swap) -> Json:
        price_minor, discount_minor = catalogue.new_unit_price(order, records, swap)
        new = {
            "variant": gid_of("ProductVariant", swap.variant_id or ""),
            "quantity": swap.quantity,
        }
        answer = await self.api.stage(queries.ADD_VARIANT, id=session, **new)
        if discount_minor:
            value = money_input(discount_minor, records.order.currency)
            answer = await self.api.stage(
                queries.ADD_DISCOUNT,
                id=session,
                line=answer["calculatedLineItem"]["id"],
                discount={"description": catalogue.KEPT_DISCOUNT, "fixedValue": value},
            )
        catalogue.require_unit_price(answer["calculatedLineItem"], price_minor)
        return answer


def _variants_added(order: Json, edit: Json) -> Counter[str]:
    variants = {number_of(one["id"]): one.get("variant") or {} for one in order["lineItems"]}
    added: Counter[str] = Counter()
    for sale in edit["sales"]:
        if sale.get("lineItem") and (sale["quantity"] or 0) > 0:
            added[number_of(variants[line_id_in(sale)].get("id", ""))] += sale["quantity"]
    return added
