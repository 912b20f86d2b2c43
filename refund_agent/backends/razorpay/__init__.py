"""Razorpay's settings. `gateway` calls its API."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, ClassVar

from pydantic import SecretStr

from refund_agent.backends.connector import ShopConnector
from refund_agent.settings import AROUND_THE_PROXY

if TYPE_CHECKING:
    from refund_agent.backends import Gateway
    from refund_agent.backends.tokens import OnRefused


class RazorpaySettings(ShopConnector):
    razorpay_key_id: str | None = None
    razorpay_key_secret: SecretStr | None = None
    razorpay_api_base: str = "https://api.razorpay.com/v1"

    required_variables: ClassVar = "RAZORPAY_KEY_ID and RAZORPAY_KEY_SECRET"
    if_lost: ClassVar = {
        "razorpay_key_secret": "earlier refunds at Razorpay would not be checked",
        "razorpay_api_base": AROUND_THE_PROXY,
    }

    def is_live(self, gateway: str) -> bool:
        return (self.razorpay_key_id or "").startswith("rzp_live_")

    def open_gateway(self, exits: AsyncExitStack, on_refused: OnRefused | None) -> Gateway | None:
        if not (self.razorpay_key_id and self.razorpay_key_secret):
            return None
        from refund_agent.backends.razorpay.gateway import RazorpayGateway

        secret = self.razorpay_key_secret.get_secret_value()
        gateway = RazorpayGateway(self.razorpay_key_id, secret, self.razorpay_api_base)
        exits.push_async_callback(gateway.aclose)
        return gateway
