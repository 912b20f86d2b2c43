"""A new address for an order or an account. It takes no marker, so it is known by its result."""

import re

from refund_agent.backends.shopify import objects, queries
from refund_agent.backends.shopify.api import NAME
from refund_agent.backends.shopify.changes import Mutation, Writer, unexpected_total
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.customers import Address
from refund_agent.core.errors import Refused
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords

_LEFT = "Goods had left by then, so their parcel may have the old address."


class OrderAddress(Writer):
    async def find(self, change: OrderChange) -> Made | None:
        order = await self.order_of(change)
        if not _is_at(order["shippingAddress"], change.effects.address):
            return None
        has_left = objects.records_of(order).order.has_shipped
        found = [unexpected_total(order, change), _LEFT if has_left else None]
        return Made(differs=" ".join(filter(None, found)) or None)

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        order = await self.order_of(change)
        if not (old := order["shippingAddress"]):
            raise Refused("The order is not for delivery, so it has no address to change.")
        if objects.records_of(order).order.has_shipped:  # Shopify would save the address anyway
            raise Refused("Goods have left.")
        address = _input_for(change.effects.address, old)
        return Mutation(
            queries.SET_ADDRESS, {"input": {"id": order["id"], "shippingAddress": address}}
        )


class AccountAddress(Writer):
    """The old address stays in the account's address book."""

    async def find(self, change: OrderChange) -> Made | None:
        account = await self.orders.account(change.customer_id) or {}
        return Made() if _is_at(account.get("defaultAddress"), change.effects.address) else None

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        if not (account := await self.orders.account(change.customer_id)):
            raise Refused(f"{NAME} has no account for this customer.")
        address = _input_for(change.effects.address, account["defaultAddress"] or account)
        return Mutation(queries.ADD_ADDRESS, {"id": account["id"], "address": address})


def _input_for(new: Address | None, old: Json) -> Json:
    """Shopify overwrites a whole address, so the recipient's name and phone are given again."""
    assert new
    is_code = re.fullmatch(r"(?:[A-Z]{2}-)?[A-Z0-9]{1,3}", new.region or "")
    return {key: old.get(key) for key in ("firstName", "lastName", "phone")} | {
        "address1": new.line1,
        "address2": new.line2,
        "city": new.city,
        # Only the deprecated field takes a region's name, which is what customers give.
        "provinceCode" if is_code else "province": new.region,
        "zip": new.postal_code,
        "countryCode": new.country,
    }


def _is_at(shown: Json | None, wanted: Address | None) -> bool:
    """Shopify may change the case and spacing of what it is given, and work out the region."""
    assert wanted
    if not shown:
        return False
    theirs = [shown[key] for key in ("address1", "address2", "city", "zip", "countryCodeV2")]
    ours = [wanted.line1, wanted.line2, wanted.city, wanted.postal_code, wanted.country]
    code = _plain(shown["provinceCode"])
    regions = ["", _plain(shown["province"]), code, f"{_plain(wanted.country)}-{code}"]
    return list(map(_plain, theirs)) == list(map(_plain, ours)) and _plain(wanted.region) in regions


def _plain(text: str | None) -> str:
    return "".join((text or "").casefold().split())
