"""Finding an order in Shopify, and reading all of it."""

from collections.abc import AsyncIterator

from refund_agent.backends.shopify import markers, objects, queries
from refund_agent.backends.shopify.api import NAME, Api
from refund_agent.backends.shopify.scalars import gid_of, number_of, search_for
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.record import Json
from refund_agent.core.shop import Order, Principal, customer_key


class Orders:
    def __init__(self, api: Api) -> None:
        self.api = api

    async def named(self, principal: Principal, order_id: str) -> Json | None:
        gid = await self.gid_of(principal, order_id)
        return await self.read(gid) if gid else None

    async def to_change(self, customer_id: str, order_id: str | None) -> Json:
        """Raises `Refused` if the order is gone."""
        if not (order := await self.named(Principal(customer_id=customer_id), order_id or "")):
            raise Refused(f"{NAME} no longer shows the order.")
        return order

    async def read(self, gid: str) -> Json | None:
        """The order, with each connection as a whole list."""
        api, tag = self.api, markers.replacement_tag(gid)
        data = await api.read(queries.ORDER, id=gid, replacing=search_for("tag", tag))
        if not data["order"]:
            return None
        order: Json = data["order"] | {"shop": data["shop"], "scopes": await api.scopes()}
        order["edits"] = await api.edits(gid) if order["edited"] else []
        await api.unpage("Order", order)
        for parcel in order["fulfillments"]:
            await api.unpage("Fulfillment", parcel)
        for refund in order["refunds"]:
            await api.unpage("Refund", refund)
        order["returns"] = [await self._return(one["id"]) for one in order["returns"]]
        tagged = data["orders"]["nodes"]
        if data["orders"]["pageInfo"]["hasNextPage"]:
            tagged = await self.tagged(tag)
        # Staff who duplicate a replacement copy its tags, perhaps for another customer.
        order["replacements"] = [
            await self._replacement(one["id"])
            for one in tagged
            if tag in one["tags"] and objects.customer_of(one) == objects.customer_of(order)
        ]
        return order

    async def tagged(self, tag: str) -> list[Json]:
        found = self.api.nodes(queries.TAGGED, "orders", search=search_for("tag", tag))
        return [order async for order in found if tag in order["tags"]]

    async def gid_of(self, principal: Principal, order_id: str) -> str | None:
        """The search matches prefixes, so each name is compared in full. Of two orders with the
        same name, the customer's own is taken."""
        name, owner = order_id.strip().removeprefix("#"), customer_key(principal.customer_id)
        for spelt in (f"#{name}", name):
            found = await self._find("name", spelt)
            named = [one for one in found if objects.order_id_of(one).lower() == name.lower()]
            theirs = [one for one in named if objects.customer_of(one) == owner]
            if len(theirs or named) > 1 and (theirs or not owner):
                raise ToolError(Code.TOOL_FAILED, f"{NAME} has several orders of that name.")
            if named:
                return str((theirs or named)[0]["id"])
        return await self._gid_by_confirmation(owner, name) if owner else None

    async def of_customer(self, principal: Principal, query: str) -> AsyncIterator[Json]:
        """Newest first. The search matches parts of an address, so each result is compared."""
        address = customer_key(principal.customer_id)
        search = search_for("email" if "@" in address else "phone", address)
        async for order in self.api.nodes(query, "orders", search=search):
            if objects.customer_of(order) == address:
                yield order

    async def listed(self, order: Json) -> Order:
        """An order's edits are read only if its own total may mislead."""
        is_lowered = order["currentTotalPriceSet"] != order["totalPriceSet"]
        needs_edits = order["edited"] and (is_lowered or order["returnStatus"] != "NO_RETURN")
        edits = await self.api.edits(order["id"]) if needs_edits else []
        return objects.listed_order(order | {"edits": edits})

    async def account(self, customer_id: str) -> Json | None:
        who = {"emailAddress" if "@" in customer_id else "phoneNumber": customer_id}
        found = (await self.api.read(queries.CUSTOMER, who=who))["customerByIdentifier"]
        return found if objects.account_of(found, customer_id) else None

    async def payment(self, payment_id: str) -> Json:
        found: Json = {}
        if number_of(payment_id).isdecimal():
            gid = gid_of("OrderTransaction", payment_id)
            found = (await self.api.read(queries.ORDER_OF_PAYMENT, id=gid))["node"] or {}
        if not found.get("order"):
            raise ToolError(Code.UNAVAILABLE, f"Payment {payment_id} could not be read at {NAME}.")
        return found

    async def _find(self, field: str, value: str) -> list[Json]:
        found = self.api.nodes(queries.FIND, "orders", search=search_for(field, value))
        return [order async for order in found]

    async def _gid_by_confirmation(self, owner: str, number: str) -> str | None:
        """A confirmation number is not unique, so it names only an order of the customer's own."""
        theirs = [
            str(one["id"])
            for one in await self._find("confirmation_number", number)
            if (one["confirmationNumber"] or "").lower() == number.lower()
            and objects.customer_of(one) == owner
        ]
        if len(theirs) > 1:
            raise ToolError(Code.TOOL_FAILED, f"{NAME} has several orders with that number.")
        return theirs[0] if theirs else None

    async def _return(self, gid: str) -> Json:
        back: Json = (await self.api.read(queries.RETURN, id=gid))["node"]
        await self.api.unpage("Return", back)
        for reverse in back["reverseFulfillmentOrders"]:
            await self.api.unpage("ReverseFulfillmentOrder", reverse)
        return back

    async def _replacement(self, gid: str) -> Json:
        order: Json = (await self.api.read(queries.REPLACEMENT, id=gid))["order"]
        for parcel in order["fulfillments"]:
            await self.api.unpage("Fulfillment", parcel)
        return order | {"lineItems": order["lineItems"]["nodes"]}
