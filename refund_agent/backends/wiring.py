"""Opens the connectors that the settings call for, and puts each shop together from them."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from refund_agent.backends import Gateway, Shop, store
from refund_agent.backends.connector import Finding, ShopConnector
from refund_agent.backends.paired import PairedShop, ShopBooks
from refund_agent.backends.sample_shop import sample_rows
from refund_agent.backends.sandbox import SandboxSettings
from refund_agent.backends.shop import CheckedShop
from refund_agent.backends.store import MAIN_SHOP, SAMPLE_SHOP
from refund_agent.backends.whole import WholeShop
from refund_agent.connectors import GATEWAYS
from refund_agent.core.account import Account, Mode
from refund_agent.core.errors import BadInput
from refund_agent.core.history_keys import KEY_NEEDED
from refund_agent.ledger.database import Database
from refund_agent.settings import Settings, connector_classes

if TYPE_CHECKING:
    from refund_agent.backends.tokens import OnRefused

SCRATCH_PREFIX = "scratch:"


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    # Every real gateway that has a key, since an earlier refund may have gone through any of them.
    gateways: dict[str, Gateway]
    served_orders: ShopBooks | None = None  # the main shop reads these in place of imported ones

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
        sources = (
            connector.open_orders(exits, settings.tool_timeout_seconds)
            for connector in _connectors(settings).values()
        )
        return cls(settings, database, gateways, next(filter(None, sources), None))

    @cached_property
    def _sandbox(self) -> SandboxSettings:
        return self.settings.of(SandboxSettings)

    @cached_property
    def runs_wait_out_outages(self) -> bool:
        chosen = _chosen_connector(self.settings)
        return bool(chosen and chosen.runs_wait_out_outages)

    @cached_property
    def is_all_in_the_ledger(self) -> bool:
        """Whether the shop's records are read with no call to another service."""
        return not (self.gateways or self.served_orders or self._sandbox.sandbox_delay_seconds)

    @property
    def recording_gateways(self) -> list[str]:
        """The names of the platforms that also keep a record of refunds paid by hand."""
        shops = [one for one in self.gateways.values() if isinstance(one, WholeShop)]
        return [shop.name for shop in shops if shop.can.record_refunds]

    async def shop_name(self, scratch: str | None = None) -> str:
        """The shop that a new run works on: the sample shop, until there are real records."""
        if scratch:
            return SCRATCH_PREFIX + scratch
        if self.settings.gateway != "sandbox" or self.served_orders:
            return MAIN_SHOP
        async with self.database.reading() as db:
            return MAIN_SHOP if await store.has_shop(db, MAIN_SHOP) else SAMPLE_SHOP

    def shop(self, name: str) -> CheckedShop:
        """Only the main shop can reach a real gateway, or the shop's endpoint."""
        gateway = self.gateways.get(self.settings.gateway) if name == MAIN_SHOP else None
        return CheckedShop(name, self._shop_with(name, gateway), self.database)

    def shop_as_it_was(
        self, name: str, gateway: str, mode: Mode | None = None
    ) -> CheckedShop | None:
        """The shop with the gateway that a refund was granted on, if that can still be reached."""
        shop = CheckedShop(name, self._shop_with(name, self.gateways.get(gateway)), self.database)
        return shop if shop.is_at(Account(name, gateway, mode)) else None

    def _shop_with(self, name: str, real_gateway: Gateway | None) -> Shop:
        if isinstance(real_gateway, WholeShop):
            return real_gateway
        served = self.served_orders if name == MAIN_SHOP else None
        if not real_gateway:
            return self._sandbox.open_shop(self.database, name, served)
        orders = served or self._sandbox.imported_orders(self.database, name)
        return PairedShop(orders, real_gateway, own_books=orders)


async def open_gateways(
    settings: Settings, exits: AsyncExitStack, on_refused: "OnRefused | None" = None
) -> dict[str, Gateway]:
    """The real gateways, by name. Raises `BadInput` if the chosen one cannot be opened.

    A shop's own gateway is listed twice: under its name, and under `package.module:factory`.
    """
    gateways: dict[str, Gateway] = {}
    if settings.gateway not in GATEWAYS:
        from refund_agent.backends.own_gateway import open_own_gateway

        own = await open_own_gateway(settings, exits)
        gateways[settings.gateway] = gateways[own.name] = own
    for name, connector in _connectors(settings).items():
        if gateway := connector.open_gateway(exits, on_refused):
            gateways[name] = gateway
        elif name == settings.gateway and connector.required_variables:
            raise connector.missing_credentials(name)
    return gateways


async def check_chosen_gateway(settings: Settings) -> Finding | None:
    """For `doctor`. None if the gateway has no check of its own."""
    chosen = _chosen_connector(settings)
    return await chosen.check() if chosen else None


def require_history_key(settings: Settings, gateways: dict[str, Gateway]) -> None:
    is_needed = settings.needs_history_key or _is_own_and_live(settings, gateways)
    if is_needed and not settings.history_key:
        raise BadInput(KEY_NEEDED)


def require_verified_approvers(settings: Settings, gateways: dict[str, Gateway]) -> None:
    causes = [
        connector.why_live
        for connector in _connectors(settings).values()
        if connector.is_live(settings.gateway)
    ]
    if _is_own_and_live(settings, gateways):
        causes.append('Your gateway counts as live, as it has no `mode = "test"`')
    if causes and not settings.verify_approvers:
        raise BadInput(
            f"{causes[-1]}, and approvers are not verified. Register them with "
            "`refund-agent approvers add`, and set REFUND_AGENT_VERIFY_APPROVERS=true."
        )


def _is_own_and_live(settings: Settings, gateways: dict[str, Gateway]) -> bool:
    is_own = settings.gateway not in GATEWAYS and settings.gateway in gateways
    return is_own and getattr(gateways[settings.gateway], "mode", "live") == "live"


def _connectors(settings: Settings) -> dict[str, ShopConnector]:
    return {
        name: settings.of(connector)
        for name, connector in connector_classes().items()
        if issubclass(connector, ShopConnector)
    }


def _chosen_connector(settings: Settings) -> ShopConnector | None:
    """None for a shop's own gateway, which has no settings here."""
    return _connectors(settings).get(settings.gateway)
