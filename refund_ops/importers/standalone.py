"""Customers and variants belong to no order, so they are saved as they come, with no joining."""

from collections.abc import Iterator, Sequence
from itertools import islice

from refund_agent.backends.store import MAIN_SHOP, ShopRows
from refund_agent.core.customers import Customer
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Variant
from refund_agent.ledger.database import Connection
from refund_ops.importers.formats import ShopFile
from refund_ops.importers.shopify_products import LAYOUT, UnpricedVariant
from refund_ops.importers.staging import BATCH_ROWS

TABLES = ("customers", "variants")


def batches(files: Sequence[ShopFile], currencies: Sequence[str]) -> Iterator[ShopRows]:
    """`currencies` are those that Shopify's products export may be in."""
    entries = (entry for file in files for entry in file.standalone)
    while batch := list(islice(entries, BATCH_ROWS)):
        customers, variants = [], {}
        for kind, key, body in batch:
            if kind == "customers":
                customers.append(Customer.model_validate_json(body))
            elif kind == "variants":
                variants[key] = Variant.model_validate_json(body)
            else:
                variants[key] = UnpricedVariant.model_validate_json(body).priced(_only(currencies))
        yield ShopRows(customers=customers, variants=list(variants.values()))


async def currencies_of_orders(db: Connection, files: Sequence[ShopFile]) -> list[str]:
    if not any(LAYOUT.name in file.formats for file in files):
        return []
    query = "select distinct currency from sandbox.orders where shop = $1 order by 1"
    return [row[0] for row in await db.fetch(query, MAIN_SHOP)]


async def counts(db: Connection) -> dict[str, int]:
    query = "select count(*) from sandbox.{} where shop = $1"
    return {table: await db.fetchval(query.format(table), MAIN_SHOP) for table in TABLES}


def _only(currencies: Sequence[str]) -> str:
    if len(currencies) != 1:
        orders = (
            f"the orders are in {' and '.join(currencies)}" if currencies else "no order is loaded"
        )
        raise BadInput(
            f"Shopify's products export names no currency, and {orders}. Give --currency, as in "
            "--currency USD. Nothing was loaded."
        )
    return currencies[0]
