"""Which order source and gateway the settings call for."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from refund_agent.backends import Gateway, Platform, store
from refund_agent.backends.imported import ImportedOrders
from refund_agent.backends.own_gateway import open_own_gateway
from refund_agent.backends.sample_shop import sample_rows
from refund_agent.backends.sandbox import Sandbox
from refund_agent.backends.shop import Shop
from refund_agent.backends.store import MAIN_SHOP, SAMPLE_SHOP, SERVED_SHOP
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Account, Mode
from refund_agent.core.history_keys import KEY_NEEDED
from refund_agent.ledger.database import Database
from refund_agent.settings import GATEWAYS, Settings

if TYPE_CHECKING:
    from refund_agent.backends.http_orders import HttpOrders
    from refund_agent.backends.tokens import OnRefused

SCRATCH_PREFIX = "scratch:"


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    # Every real gateway that has a key, since an earlier refund may have gone through any of them.
    gateways: dict[str, Gateway]
    endpoint: "HttpOrders | None" = None

    @classmethod
    async def open(
        cls,
        settings: Settings,
        database: Database,
        exits: AsyncExitStack,
        on_refused: "OnRefused | None" = None,
    ) -> Self:
        gateways = await open_gateways(settings, exits, on_refused)
        async with database.transaction() as db:
            if not await store.has_shop(db, MAIN_SHOP) and await store.create_shop(db, SAMPLE_SHOP):
                await store.save(db, SAMPLE_SHOP, sample_rows())
        return cls(settings, database, gateways, _endpoint(settings, exits))

    async def shop_name(self, scratch: str | None = None) -> str:
        """The shop that a new run works on: the sample one, until the shop has its own records."""
        if scratch:
            return SCRATCH_PREFIX + scratch
        if self.settings.gateway != "sandbox" or self.endpoint:
            return MAIN_SHOP
        async with self.database.reading() as db:
            return MAIN_SHOP if await store.has_shop(db, MAIN_SHOP) else SAMPLE_SHOP

    def shop(self, name: str) -> Shop:
        """Only the main shop can reach a real gateway, or the shop's endpoint."""
        gateway = self.gateways.get(self.settings.gateway) if name == MAIN_SHOP else None
        return self._shop(name, gateway)

    def shop_as_it_was(self, name: str, gateway: str, mode: Mode | None = None) -> Shop | None:
        """The shop with the gateway that a leg froze, if that gateway can still be reached."""
        shop = self._shop(name, self.gateways.get(gateway))
        return shop if shop.is_at(Account(name, gateway, mode)) else None

    def _shop(self, name: str, real: Gateway | None) -> Shop:
        settings = self.settings
        endpoint = self.endpoint if name == MAIN_SHOP else None
        imported = ImportedOrders(self.database, name, settings.sandbox_delay_seconds)
        if isinstance(real, Platform):
            return Shop(name, real, real, canceller=real, platform=real)
        if real:
            return Shop(name, endpoint or imported, real, own_books=endpoint or imported)
        sandbox = Sandbox(
            self.database,
            SERVED_SHOP if endpoint else name,
            settings.sandbox_settle_seconds,
            settings.sandbox_fault,
        )
        if not endpoint:
            return Shop(name, imported, sandbox, canceller=sandbox)
        from refund_agent.backends.http_orders import Mirrored

        return Shop(name, Mirrored(endpoint, self.database), sandbox)


def _endpoint(settings: Settings, exits: AsyncExitStack) -> "HttpOrders | None":
    if not settings.orders_url:
        return None
    from refund_agent.backends.http_orders import HttpOrders  # its client is slow to import

    token = settings.orders_token.get_secret_value() if settings.orders_token else None
    endpoint = HttpOrders(settings.orders_url, token, settings.tool_timeout_seconds)
    exits.push_async_callback(endpoint.aclose)
    return endpoint


def _is_own_and_live(settings: Settings, gateways: dict[str, Gateway]) -> bool:
    is_own = settings.gateway not in GATEWAYS and settings.gateway in gateways
    return is_own and getattr(gateways[settings.gateway], "mode", "live") == "live"


def require_history_key(settings: Settings, gateways: dict[str, Gateway]) -> None:
    is_needed = settings.needs_history_key or _is_own_and_live(settings, gateways)
    if is_needed and not settings.history_key:
        raise BadInput(KEY_NEEDED)


def require_verified_approvers(settings: Settings, gateways: dict[str, Gateway]) -> None:
    own_is_live = _is_own_and_live(settings, gateways)
    if (settings.has_live_key or own_is_live) and not settings.verify_approvers:
        cause = (
            "Shopify counts as live"
            if settings.gateway == "shopify"
            else "A live gateway key is set"
        )
        if own_is_live:
            cause = 'Your gateway counts as live, as it has no `mode = "test"`'
        raise BadInput(
            f"{cause}, and approvers are not verified. Register them with "
            "`refund-agent approvers add`, and set REFUND_AGENT_VERIFY_APPROVERS=true."
        )


async def open_gateways(
    settings: Settings, exits: AsyncExitStack, on_refused: "OnRefused | None" = None
) -> dict[str, Gateway]:
    """By name. A shop's own is there under its setting too. Raises `BadInput`."""
    gateways: dict[str, Gateway] = {}
    if settings.gateway not in GATEWAYS:
        own = await open_own_gateway(settings, exits)
        gateways[settings.gateway] = gateways[own.name] = own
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
    has_secret = settings.shopify_client_id and settings.shopify_client_secret
    if settings.shopify_store and (has_secret or settings.shopify_access_token):
        from refund_agent.backends.shopify.client import Shopify

        shopify = Shopify(settings, on_refused)
        exits.push_async_callback(shopify.aclose)
        gateways[shopify.name] = shopify
    if settings.gateway != "sandbox" and settings.gateway not in gateways:
        keys = {
            "stripe": "STRIPE_API_KEY",
            "razorpay": "RAZORPAY_KEY_ID and RAZORPAY_KEY_SECRET",
            "shopify": "SHOPIFY_STORE, SHOPIFY_CLIENT_ID and SHOPIFY_CLIENT_SECRET",
        }
        raise BadInput(f"The gateway is {settings.gateway}, so set {keys[settings.gateway]}.")
    return gateways
