"""Stripe: `gateway` calls its API, and `objects` reads the replies."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, ClassVar

from pydantic import SecretStr

from refund_agent.backends.connector import ShopConnector
from refund_agent.settings import AROUND_THE_PROXY

if TYPE_CHECKING:
    from refund_agent.backends import Gateway
    from refund_agent.backends.tokens import OnRefused


class StripeSettings(ShopConnector):
    stripe_api_key: SecretStr | None = None
    stripe_api_base: str = "https://api.stripe.com"

    required_variables: ClassVar = "STRIPE_API_KEY"
    if_lost: ClassVar = {
        "stripe_api_key": "earlier refunds at Stripe would not be checked",
        "stripe_api_base": AROUND_THE_PROXY,
    }

    def is_live(self, gateway: str) -> bool:
        key = self.stripe_api_key.get_secret_value() if self.stripe_api_key else ""
        return key.startswith(("sk_live_", "rk_live_"))

    def open_gateway(self, exits: AsyncExitStack, on_refused: OnRefused | None) -> Gateway | None:
        if not self.stripe_api_key:
            return None
        from refund_agent.backends.stripe.gateway import StripeGateway

        gateway = StripeGateway(self.stripe_api_key.get_secret_value(), self.stripe_api_base)
        exits.push_async_callback(gateway.aclose)
        return gateway
