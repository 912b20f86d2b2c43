"""Shopify. `client` is the shop. `orders` and `catalogue` read it, by sending `queries` through
`api`, and `objects` and `goods` turn the replies into records. Each kind of write has a module."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, ClassVar

from pydantic import SecretStr

from refund_agent.backends.connector import Finding, ShopConnector
from refund_agent.core.errors import ToolError
from refund_agent.settings import AROUND_THE_PROXY, AccountName

if TYPE_CHECKING:
    from refund_agent.backends.shopify.client import Shopify
    from refund_agent.backends.tokens import OnRefused

REQUIRED_SCOPES = ("read_orders", "write_orders", "read_customers", "read_returns")
# Any one of these lets the app read a location, which it needs to keep units from shipping.
LOCATION_SCOPES = {"read_locations", "read_inventory", "write_locations", "write_inventory"}
# A change whose scopes the app lacks is made by hand.
SCOPES_FOR_CHANGES = {
    "start_return": {"write_returns"},
    "send_exchange": {"write_returns", "read_products"},
    "replace_items": {"write_orders", "read_products"},
    "edit_order": {"write_order_edits"},
    "change_address": {"write_orders"},
    "change_account_address": {"write_customers"},
}
_WITHOUT = {
    "read_all_orders": "orders older than 60 days are not found",
    "read_products": "the catalogue is not read, so staff handle exchanges, swaps, price drops "
    "and replacements",
    "write_returns": "staff start returns and send exchanges, and a return that the agent pays "
    "still shows as waiting",
    "write_order_edits": "staff make edits",
    "write_customers": "staff change an account's address",
}


class ShopifySettings(ShopConnector):
    shopify_store: AccountName | None = None
    shopify_client_id: str | None = None
    shopify_client_secret: SecretStr | None = None
    shopify_access_token: SecretStr | None = None
    shopify_api_base: str | None = None

    required_variables: ClassVar = "SHOPIFY_STORE, SHOPIFY_CLIENT_ID and SHOPIFY_CLIENT_SECRET"
    why_live: ClassVar = "Shopify counts as live"
    runs_wait_out_outages: ClassVar = True
    if_lost: ClassVar = {
        "shopify_store": "earlier refunds at Shopify would not be checked",
        "shopify_api_base": AROUND_THE_PROXY,
    }

    def is_live(self, gateway: str) -> bool:
        """Shopify's credentials do not show whether a store is for tests."""
        return gateway == "shopify"

    def open_gateway(self, exits: AsyncExitStack, on_refused: OnRefused | None) -> Shopify | None:
        has_secret = self.shopify_client_id and self.shopify_client_secret
        if not (self.shopify_store and (has_secret or self.shopify_access_token)):
            return None
        from refund_agent.backends.shopify.client import Shopify

        shopify = Shopify(self, on_refused)
        exits.push_async_callback(shopify.aclose)
        return shopify

    async def check(self) -> Finding:
        async with AsyncExitStack() as exits:
            if not (shopify := self.open_gateway(exits, None)):
                raise self.missing_credentials("shopify")
            try:
                return await _check_access(shopify)
            except ToolError as error:
                return Finding(False, str(error))


async def _check_access(shopify: Shopify) -> Finding:
    scopes = await shopify.scopes()
    if lacking := [scope for scope in REQUIRED_SCOPES if scope not in scopes]:
        return Finding(False, f"The app lacks {', '.join(lacking)}. Add them, and reinstall it.")
    newest = await shopify.newest_order()
    notes = ["The newest order was read." if newest else "There is no order to try a read on."]
    notes += [f"Without {one}, {loss}." for one, loss in _WITHOUT.items() if one not in scopes]
    if not scopes & LOCATION_SCOPES:
        notes.append("Without read_locations, staff must refund units that have not shipped.")
    return Finding(True, " ".join(notes))
