"""The tools that change an order or an account, and the catalogue's."""

from refund_agent.books.views import variant_row
from refund_agent.core.arguments import (
    AddressArguments,
    EditArguments,
    ExchangeArguments,
    Id,
    ReplacementArguments,
    ReturnArguments,
)
from refund_agent.core.record import Strict
from refund_agent.core.results import Products
from refund_agent.profiles.tools import Tool, ToolContext, tool

VARIANTS_FOUND = 20


@tool
async def find_products(context: ToolContext, query: Id) -> Products:
    """Search the catalogue by a few words, or by a product's or a variant's id."""
    found = await context.shop.find_variants(query, VARIANTS_FOUND)
    first_of_each = {one.product_id: one for one in reversed(found)}.values()
    return Products(variants=[variant_row(one, described=one in first_of_each) for one in found])


def _change(name: str, description: str, arguments: type[Strict]) -> Tool:
    return Tool(name, description, arguments, route="change", kind=name)


start_return = _change(
    "start_return", "Start a return or an exchange of delivered units.", ReturnArguments
)
replace_items = _change("replace_items", "Send the same goods again, free.", ReplacementArguments)
edit_order = _change(
    "edit_order", "Remove units that have not shipped, or swap them for a variant.", EditArguments
)
change_address = _change(
    "change_address", "Set an unshipped order's address, or the account's.", AddressArguments
)
# Only the run that follows a parcel has this one.
send_exchange = _change(
    "send_exchange", "Send the new goods of an exchange that has arrived.", ExchangeArguments
)
