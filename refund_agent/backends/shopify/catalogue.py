"""Shopify's products: their variants, prices and stock."""

import re

from refund_agent.backends.goods import as_code, as_label
from refund_agent.backends.shopify import queries
from refund_agent.backends.shopify.api import NAME, Api
from refund_agent.backends.shopify.goods import discounted_minor
from refund_agent.backends.shopify.scalars import gid_of, minor, number_of, quoted, search_for
from refund_agent.core.changes import Swap
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json
from refund_agent.core.shop import Order, OrderRecords

PRODUCTS_AT_ONCE = 100
MOST_WORDS = 10
KEPT_DISCOUNT = "As on the original purchase"  # the customer sees this beside the discount
_FOR_SALE = ("ACTIVE", "UNLISTED")


async def variants_of(api: Api, order: Order) -> list[Variant]:
    """At the prices of the order's own country and currency."""
    bought = sorted({line.variant_id for line in order.lines if line.variant_id})
    country = order.address.country if order.address else None
    found: dict[str, Variant] = {}
    for start in range(0, len(bought), PRODUCTS_AT_ONCE):
        ids = [gid_of("ProductVariant", one) for one in bought[start : start + PRODUCTS_AT_ONCE]]
        nodes = (await api.read(queries.PRODUCTS_OF, ids=ids))["nodes"]
        if not (products := {number_of(node["product"]["id"]) for node in nodes if node}):
            continue
        asked = {"search": f"product_ids:{','.join(sorted(products))}", "country": country}
        async for node in api.nodes(
            queries.VARIANTS, "productVariants", **asked, abroad=bool(country)
        ):
            if (variant := _variant_of(node, order.currency)).product_id in products:
                found[variant.variant_id] = variant
    return list(found.values())


async def find_variants(api: Api, query: str, limit: int) -> list[Variant]:
    """At the shop's own prices. A product that a customer cannot find in the shop is left out."""
    if "read_products" not in await api.scopes():
        raise ToolError(Code.TOOL_FAILED, f"The {NAME} app lacks the scope read_products.")
    query, words = query.strip(), [quoted(one) for one in re.findall(r"\w+", query)[:MOST_WORDS]]
    by_id = [f"id:{query}", f"product_id:{query}"] if re.fullmatch(r"[0-9]{1,18}", query) else []
    by_sku = [search_for("sku", query)] if len(query.split()) == 1 else []
    for search in dict.fromkeys([*by_id, *by_sku, " ".join(words), " OR ".join(words)]):
        if not search:
            continue
        data = await api.read(queries.VARIANTS, search=search, abroad=False)
        nodes = [one | {"shop": data["shop"]} for one in data["productVariants"]["nodes"]]
        if nodes := [one for one in nodes if one["product"]["status"] == "ACTIVE"]:
            return [_variant_of(one, data["shop"]["currencyCode"]) for one in nodes[:limit]]
    return []


def new_unit_price(order: Json, records: OrderRecords, swap: Swap) -> tuple[int, int]:
    """What one new unit is to cost before added tax, and the discount that brings it there.

    The customer keeps whatever they saved on the old unit, and so pays only the catalogue's
    difference. Shopify would otherwise charge the new unit's full price. It takes no surcharge, so
    after a fall in price the customer gets today's, and the planner asks a person.
    """
    lines = (one for one in order["lineItems"] if number_of(one["id"]) == swap.line_id)
    line: Json = next(lines, {})
    prices = {one.variant_id: one.price_minor for one in records.variants}
    old_id = number_of((line.get("variant") or {}).get("id", ""))
    if not {old_id, swap.variant_id} <= prices.keys():
        raise Refused(f"{NAME} no longer has the product on line {swap.line_id}.")
    listed = prices[swap.variant_id or ""]
    discount = min(listed, max(0, prices[old_id] - discounted_minor(line) // line["quantity"]))
    return listed - discount, discount


def require_unit_price(previewed: Json, wanted_minor: int) -> None:
    if minor(previewed["discountedUnitPriceSet"]) != wanted_minor:
        raise Refused(f"{NAME} would not price the new goods as its catalogue does.")


def _variant_of(node: Json, currency: str) -> Variant:
    price = (node.get("contextualPricing") or {}).get("price")
    if not price or currency == node["shop"]["currencyCode"] != price["currencyCode"]:
        price = {"amount": node["price"], "currencyCode": node["shop"]["currencyCode"]}
    is_counted = node["inventoryItem"]["tracked"] and node["inventoryPolicy"] == "DENY"
    stock = max(0, node["inventoryQuantity"] or 0) if is_counted else None
    options = {as_label(one["name"]): as_label(one["value"]) for one in node["selectedOptions"]}
    return Variant(
        variant_id=number_of(node["id"]),
        product_id=number_of(node["product"]["id"]),
        title=as_label(node["product"]["title"]),
        price_minor=to_minor(price["amount"], price["currencyCode"]),
        currency=price["currencyCode"],
        options={} if options == {"Title": "Default Title"} else options,
        stock=stock if node["product"]["status"] in _FOR_SALE else 0,
        sku=as_code(node["sku"] or "") or None,
    )
