"""The shop contract, on the sandbox, on Shopify and on the example of a shop's own."""

import pytest

from refund_ops.testing.shop_contract import ShopContract
from tests.support.fakes.shopify import FakeShopify
from tests.support.shops import LittleShopServer, SandboxShopServer, ShopifyServer


class TestTheSandbox(ShopContract):
    @pytest.fixture
    def server(self, world):
        return SandboxShopServer(world)


class TestShopify(ShopContract):
    @pytest.fixture
    async def server(self):
        async with FakeShopify() as fake:
            yield ShopifyServer(fake)


class TestAnOwnShop(ShopContract):
    @pytest.fixture
    def server(self):
        return LittleShopServer()
