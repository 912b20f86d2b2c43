"""Which runs wait while Shopify is down."""

from tests.support.fakes.shopify import FakeShopify


async def test_only_runs_that_read_orders_wait_for_shopify(world):
    shopify = await world.use_gateway(FakeShopify())
    shopify.is_down = True
    await world.waits_for(await world.start("Where is order 101?", "cara@example.com"), "gateway")

    run = await world.run("Export J-42 failed.", "u1", profile="triage", workspace="ws_demo")
    assert run["state"] == "finished" and run["status"] != "failed"
