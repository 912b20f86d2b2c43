import pytest

from tests.support.on_shopify import OnShopify
from tests.support.shops import StockedShopify
from tests.support.staff import add_lead


@pytest.fixture
async def on(world):
    shop = await world.use_gateway(StockedShopify())
    return OnShopify(world, shop, await add_lead(world, "asha"))
