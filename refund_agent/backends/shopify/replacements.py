"""A replacement: a free order, whose tags name the change and the order that it makes good."""

from refund_agent.backends.shopify import markers, objects, queries
from refund_agent.backends.shopify.changes import Mutation, Writer
from refund_agent.backends.shopify.scalars import gid_of, money_input
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.errors import Refused
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords

_ADDRESS_FIELDS = (
    "firstName", "lastName", "company", "phone", "address1", "address2", "city", "provinceCode",
    "zip",
)  # fmt: skip


class Replacement(Writer):
    if_not_shown = Made()  # the search lags

    async def find(self, change: OrderChange) -> Made | None:
        return Made() if await self.orders.tagged(change.change_id) else None

    async def prepare(self, change: OrderChange, records: OrderRecords) -> Mutation:
        order = await self.order_of(change)
        if not (address := order["shippingAddress"]):
            raise Refused("The order has no address to send the goods to.")
        if not all(one.variant_id for one in change.effects.resends):
            raise Refused("A line is for a product that the catalogue does not have.")
        currency = order["shop"]["currencyCode"]
        free: Json = {
            "email": order["email"],
            "phone": order["phone"],
            "currency": currency,
            "financialStatus": "PAID",
            "note": f"A free replacement for order {order['name']}.",
            "tags": [markers.replacement_tag(order["id"]), change.change_id],
            "shippingAddress": {key: address[key] for key in _ADDRESS_FIELDS}
            | {"countryCode": address["countryCodeV2"]},
            "lineItems": [
                {
                    "variantId": gid_of("ProductVariant", one.variant_id or ""),
                    "quantity": one.quantity,
                    "requiresShipping": True,
                    "priceSet": {"shopMoney": money_input(0, currency)},
                    "properties": [{"name": markers.REPLACED_LINE, "value": one.line_id}],
                }
                for one in change.effects.resends
            ],
        }
        if objects.account_of(order["account"], change.customer_id):
            free["customer"] = {"toAssociate": {"id": order["account"]["id"]}}
        return Mutation(queries.CREATE_ORDER, {"order": free})
