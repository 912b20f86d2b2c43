"""Shopify's products export, and the names and addresses in its orders export."""

import pytest

from refund_agent.core.errors import BadInput
from refund_ops.desk.orders import open_backends
from tests.support.exports import import_texts, shopify, table

SHIRT = {"Handle": "shirt", "Option1 Name": "Size", "Variant Inventory Tracker": "shopify"}
PRODUCTS = table(
    SHIRT
    | {
        "Title": "Linen shirt",
        "Option1 Value": "M",
        "Variant SKU": "SH-M",
        "Variant Price": "800.00",
        "Variant Inventory Qty": "3",
    },
    SHIRT
    | {
        "Title": "",
        "Option1 Value": "L",
        "Variant SKU": "SH-L",
        "Variant Price": "850.00",
        "Variant Inventory Qty": "-2",
    },
)
LINE = {
    "Lineitem quantity": "1",
    "Lineitem name": "Linen shirt - M",
    "Lineitem price": "800.00",
    "Lineitem sku": "SH-M",
}
TO = {
    "Shipping Name": "Mira Rao",
    "Billing Name": "Mira Rao",
    "Shipping Address1": "4 Lake Road",
    "Shipping City": "Pune",
    "Shipping Zip": "'011001",
    "Shipping Country": "IN",
}


async def test_an_orders_line_finds_its_variants_whichever_file_came_first(world):
    await import_texts(world, PRODUCTS, shopify(**LINE | TO))
    order = (await world.desk.books("1001")).records.order
    assert (order.customer.name, order.address.on_one_line()) == (
        "Mira Rao",
        "4 Lake Road, Pune, 011001, IN",
    )
    variants = await world.desk.variants_of(order)
    assert sorted((one.name, one.price_minor, one.stock) for one in variants) == [
        ("Linen shirt - L", 85_000, 0),
        ("Linen shirt - M", 80_000, 3),
    ]
    async with open_backends(world.desk, "", None) as backends:
        found = await backends.shop("main").find_variants("linen shirts in L", 1)
    assert [one.sku for one in found] == ["SH-L"]


async def test_a_variant_without_a_price_is_not_taken_for_a_picture(world):
    with pytest.raises(BadInput, match="line 3, column Price"):
        await import_texts(world, PRODUCTS.replace("850.00", ""), shopify(**LINE | TO))
