"""The settings of a shop's own order endpoint. `orders` reads from it."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, SecretStr

from refund_agent.backends.connector import ShopConnector

if TYPE_CHECKING:
    from refund_agent.backends.paired import ShopBooks


class EndpointSettings(ShopConnector):
    orders_url: str | None = Field(default=None, alias="REFUND_AGENT_ORDERS_URL")
    orders_token: SecretStr | None = Field(default=None, alias="REFUND_AGENT_ORDERS_TOKEN")

    if_lost: ClassVar = {
        "orders_url": "runs would read imported or sample orders",
        "orders_token": "the order endpoint would get no token",
    }

    def open_orders(self, exits: AsyncExitStack, timeout_seconds: float) -> ShopBooks | None:
        if not self.orders_url:
            return None
        from refund_agent.backends.endpoint.orders import HttpOrders

        token = self.orders_token.get_secret_value() if self.orders_token else None
        orders = HttpOrders(self.orders_url, token, timeout_seconds)
        exits.push_async_callback(orders.aclose)
        return orders
