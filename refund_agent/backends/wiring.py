"""Which order source and gateway the settings call for."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Self

from refund_agent.backends import Gateway, store
from refund_agent.backends.sample_shop import sample_rows
from refund_agent.backends.sandbox import Sandbox
from refund_agent.backends.shop import Shop
from refund_agent.backends.store import MAIN_SHOP, SAMPLE_SHOP
from refund_agent.core.errors import BadInput
from refund_agent.database import Database
from refund_agent.settings import Settings

SCRATCH_PREFIX = "scratch:"


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    # Every real gateway that has a key, since an earlier refund may have gone through any of them.
    gateways: dict[str, Gateway]

    @classmethod
    async def open(cls, settings: Settings, database: Database, exits: AsyncExitStack) -> Self:
        gateways = _real_gateways(settings, exits)
        if settings.gateway != "sandbox" and settings.gateway not in gateways:
            keys = {
                "stripe": "STRIPE_API_KEY",
                "razorpay": "RAZORPAY_KEY_ID and RAZORPAY_KEY_SECRET",
            }
            raise BadInput(f"The gateway is {settings.gateway}, so set {keys[settings.gateway]}.")
        async with database.transaction() as db:
            if not await store.has_shop(db, MAIN_SHOP) and await store.create_shop(db, SAMPLE_SHOP):
                await store.save(db, SAMPLE_SHOP, sample_rows())
        return cls(settings, database, gateways)

    async def shop_name(self, scratch: str | None = None) -> str:
        """The shop that a new run works on: the sample one, until the shop has its own records."""
        if scratch:
            return SCRATCH_PREFIX + scratch
        if self.settings.gateway != "sandbox":
            return MAIN_SHOP
        async with self.database.reading() as db:
            return MAIN_SHOP if await store.has_shop(db, MAIN_SHOP) else SAMPLE_SHOP

    def shop(self, name: str) -> Shop:
        """Only the main shop can reach a real gateway."""
        sandbox = self._sandbox(name)
        gateway = self.gateways.get(self.settings.gateway) if name == MAIN_SHOP else None
        return Shop(name, sandbox, gateway or sandbox)

    def shop_as_it_was(self, name: str, gateway: str) -> Shop | None:
        """The shop with the gateway that an intent froze, if that gateway can still be reached."""
        found = self._sandbox(name) if gateway == "sandbox" else self.gateways.get(gateway)
        return Shop(name, self.shop(name).orders, found) if found else None

    def _sandbox(self, name: str) -> Sandbox:
        settings = self.settings
        return Sandbox(self.database, name, settings.sandbox_settle_seconds, settings.sandbox_fault)


def _real_gateways(settings: Settings, exits: AsyncExitStack) -> dict[str, Gateway]:
    gateways: dict[str, Gateway] = {}
    if settings.stripe_api_key:
        from refund_agent.backends.stripe import StripeGateway  # the SDK is slow to import

        stripe = StripeGateway(settings.stripe_api_key.get_secret_value(), settings.stripe_api_base)
        exits.push_async_callback(stripe.aclose)
        gateways[stripe.name] = stripe
    if settings.razorpay_key_id and settings.razorpay_key_secret:
        from refund_agent.backends.razorpay import RazorpayGateway

        secret = settings.razorpay_key_secret.get_secret_value()
        razorpay = RazorpayGateway(settings.razorpay_key_id, secret, settings.razorpay_api_base)
        exits.push_async_callback(razorpay.aclose)
        gateways[razorpay.name] = razorpay
    return gateways
