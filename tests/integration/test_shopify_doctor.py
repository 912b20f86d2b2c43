"""`doctor` on Shopify."""

import json

from tests.support.fakes.shopify import NOT_APPROVED, FakeShopify


async def checked(world):
    checks = json.loads((await world.cli("doctor", "--json")).stdout)
    return next((check["ok"], check["detail"]) for check in checks if check["name"] == "shopify")


async def test_it_reads_an_order_and_shows_why_shopify_refuses_that(world):
    shop = await world.use_gateway(FakeShopify())
    shop.add_order("101")
    ok, detail = await checked(world)
    assert ok and "Without read_locations" in detail
    assert "Without write_order_edits, staff make edits." in detail

    shop.may_see_customers = False
    ok, detail = await checked(world)
    assert not ok and NOT_APPROVED in detail
