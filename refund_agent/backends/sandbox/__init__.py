"""The sandbox, which stands in wherever no real gateway is chosen. `gateway` moves play money."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from refund_agent.backends import CHANGES
from refund_agent.backends.connector import ShopConnector

if TYPE_CHECKING:
    from refund_agent.backends import Shop
    from refund_agent.backends.paired import ShopBooks
    from refund_agent.ledger.database import Database

Fault = Literal["stall_lookup", "stall_before_refund", "stall_after_refund"]


class SandboxSettings(ShopConnector):
    sandbox_settle_seconds: float = Field(
        default=60, ge=0, alias="REFUND_AGENT_SANDBOX_SETTLE_SECONDS"
    )
    # Added to each look-up of an imported order.
    sandbox_delay_seconds: float = Field(
        default=0, ge=0, alias="REFUND_AGENT_SANDBOX_DELAY_SECONDS"
    )
    sandbox_fault: Fault | None = Field(default=None, alias="REFUND_AGENT_SANDBOX_FAULT")

    def require_fit_with(self, gateway: str) -> None:
        if self.sandbox_fault and gateway != "sandbox":
            raise ValueError("REFUND_AGENT_SANDBOX_FAULT works on the sandbox only; unset it")

    def imported_orders(self, database: Database, shop_name: str) -> ShopBooks:
        from refund_agent.backends.store import ImportedOrders

        return ImportedOrders(database, shop_name, self.sandbox_delay_seconds)

    def open_shop(self, database: Database, shop_name: str, served: ShopBooks | None) -> Shop:
        """Play money on the orders that an endpoint serves, or else on the imported ones."""
        from refund_agent.backends.paired import PairedShop
        from refund_agent.backends.sandbox.gateway import MirroredOrders, Sandbox
        from refund_agent.backends.store import SERVED_SHOP

        stored_as = SERVED_SHOP if served else shop_name
        sandbox = Sandbox(database, stored_as, self.sandbox_settle_seconds, self.sandbox_fault)
        orders = (
            MirroredOrders(served, database)
            if served
            else self.imported_orders(database, shop_name)
        )
        return PairedShop(
            orders,
            sandbox,
            cancel_order=None if served else sandbox.cancel,
            pay_credit=sandbox.pay_credit,
            in_the_ledger=CHANGES,
        )
