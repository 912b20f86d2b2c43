"""Each whole shop, behind the server that the shop contract asks for."""

from examples.own_shop.little_shop import LittleShop
from refund_agent.backends import store
from refund_agent.backends.own_gateway import OwnShop
from refund_agent.backends.sandbox import SandboxSettings
from refund_agent.core.customers import Customer
from refund_agent.core.goods import Variant
from tests.support.fakes.shopify import EVERY_SCOPE, FakeShopify
from tests.support.goods import changed, goods, with_lines

LITTLE_SHOP = LittleShop()
PUNE = {"address1": "4 Lake Road", "city": "Pune", "zip": "411001", "countryCode": "IN"}


def little_shop():
    """A factory for workers in this process."""
    return LITTLE_SHOP


class StockedShopify(FakeShopify):
    """Every scope, shirts in four sizes, a mug, and Cara's account."""

    def __init__(self):
        super().__init__()
        self.scopes = list(EVERY_SCOPE)
        sizes = {"S": 50_000, "M": 60_000, "L": 60_000, "XL": 75_000}
        self.goods = {size: self.add_variant(1, "Shirt", n, 5, size) for size, n in sizes.items()}
        self.goods["mug"] = self.add_variant(2, "Mug", 15_000, sku="MUG-1")
        self.cara = self.add_customer("cara@example.com", "Cara Rao", PUNE | {"phone": "+91123"})


class ShopifyServer:
    def __init__(self, fake):
        self.fake, fake.scopes = fake, EVERY_SCOPE

    def shop(self):
        return self.fake.gateway()

    def add_product(self, title, prices_minor):
        added = {
            size: self.fake.add_variant(1, title, n, 5, size) for size, n in prices_minor.items()
        }
        return {size: variant["id"].rpartition("/")[2] for size, variant in added.items()}

    def add_order(self, customer_id, address, variant_id, units, delivered):
        customer = self.fake.add_customer(customer_id, "Cara Rao", PUNE)
        variant = self.fake.nodes[f"gid://shopify/ProductVariant/{variant_id}"]
        order = self.fake.sell("101", customer, [(variant, units)])
        if delivered:
            self.fake.ship(order)
        return "101"


def _records(customer_id, address, variant_id, units, delivered):
    lines, parcels = {"L1": ("Shirt", units, 60_000 * units)}, ("delivered",) * delivered
    records = goods("101", lines=lines, parcels=parcels, shipping=0, customer_id=customer_id)
    return changed(with_lines(records, L1={"variant_id": variant_id}), address=address)


class SandboxShopServer:
    def __init__(self, world):
        self.world = world

    def shop(self):
        return SandboxSettings().open_shop(self.world.desk.ledger.database, store.MAIN_SHOP, None)

    async def add_product(self, title, prices_minor):
        product = {"product_id": title, "title": title, "currency": "INR", "stock": 5}
        variants = [
            Variant(**product, variant_id=k, price_minor=n) for k, n in prices_minor.items()
        ]
        await self.world.save(store.ShopRows(variants=variants))
        return {size: size for size in prices_minor}

    async def add_order(self, customer_id, address, *goods):
        records, customer = (
            _records(customer_id, address, *goods),
            Customer(customer_id=customer_id, address=address),
        )
        await self.world.save(store.ShopRows([records.order], records.payments, [], [customer]))
        return "101"


class LittleShopServer:
    def __init__(self, own=None):
        self.own = own or LittleShop()

    def shop(self):
        return OwnShop(self.own, "test")

    def add_product(self, title, prices_minor):
        return {size: size for size in prices_minor}

    def add_order(self, *bought):
        records = _records(*bought)
        self.own.orders["101"], [self.own.payments_taken["101"]] = records.order, records.payments
        return "101"
