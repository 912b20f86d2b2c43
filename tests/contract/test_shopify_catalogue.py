"""Reading Shopify's catalogue, accounts and long orders."""

import pytest

from refund_agent.backends.shop import CheckedShop
from refund_agent.core.changes import Swap
from refund_agent.core.errors import Refused, ToolError
from refund_agent.core.shop import Principal
from tests.support.fakes.shopify import SCOPES
from tests.support.fakes.shopify_changes import number_of
from tests.support.shops import PUNE, StockedShopify

CARA = Principal(customer_id="cara@example.com")


@pytest.fixture
async def fake():
    async with StockedShopify() as fake:
        yield fake


async def with_catalogue(fake):
    shop = CheckedShop("main", fake.gateway())
    return await shop.with_catalogue(CARA, await shop.records(CARA, "101"))


async def test_prices_are_those_of_the_orders_country_and_currency(fake):
    fake.prices_by_country["US"] = ("USD", 0.0125)
    abroad = fake.add_customer(CARA.customer_id, "Cara Rao", PUNE | {"countryCode": "US"})
    fake.sell("101", abroad, [(fake.goods["M"], 1)], currency="USD")
    variants = (await with_catalogue(fake)).variants
    assert [(one.name, one.price_minor, one.currency) for one in variants[:2]] == [
        ("Shirt (S)", 625, "USD"),
        ("Shirt (M)", 750, "USD"),
    ]


async def test_stock_counts_only_where_shopify_would_stop_a_sale(fake):
    fake.goods["S"]["inventoryPolicy"] = "CONTINUE"
    fake.goods["L"]["inventoryQuantity"] = -2
    fake.goods["mug"]["product"]["status"] = "ARCHIVED"
    fake.sell("101", fake.cara, [(fake.goods["M"], 1), (fake.goods["mug"], 1)])
    assert [one.stock for one in (await with_catalogue(fake)).variants] == [None, 5, 0, 5, 0]


@pytest.mark.parametrize(
    "query, found",
    [
        ("xl shirt", ["Shirt (XL)"]),
        ("MUG-1", ["Mug"]),
        ("a blue mug", ["Mug"]),
        ("2", ["Mug"]),
        ("secret", []),
        ('" OR product_status:draft', []),
        ("…", []),
    ],
)
async def test_a_search_is_by_id_sku_or_words_and_hides_drafts(fake, query, found):
    fake.add_variant(3, "Secret lamp", 100, status="DRAFT")
    assert [one.name for one in await fake.gateway().find_variants(query, 5)] == found


async def test_without_its_scope_the_catalogue_is_not_asked_for(fake):
    fake.scopes = SCOPES
    fake.sell("101", fake.cara, [(fake.goods["M"], 1)])
    assert (await with_catalogue(fake)).variants == []
    with pytest.raises(ToolError, match="lacks the scope read_products"):
        await fake.gateway().find_variants("shirt", 5)


async def test_another_persons_account_on_an_order_is_not_shown(fake):
    order = fake.sell("101", fake.cara, [(fake.goods["M"], 1)])
    assert (await with_catalogue(fake)).order.customer.name == "Cara Rao"
    order["customer"] = fake.add_customer("omar@example.com", "Omar Ali", PUNE)
    assert (await with_catalogue(fake)).order.customer is None


@pytest.mark.parametrize("is_return", [True, False])
async def test_an_order_of_250_lines_is_read_and_priced_within_the_cost_limit(fake, is_return):
    parts = [fake.add_variant(10 + n, f"Part {n}", 100 + n, 9) for n in range(250)]
    order = fake.sell("101", fake.cara, [(part, 2) for part in parts])
    if is_return:
        fake.ship(order)
    records = await with_catalogue(fake)
    lines = records.order.lines if is_return else records.order.lines[-3:]
    swaps = [Swap(line_id=line.line_id, quantity=1) for line in lines]
    prices = await fake.gateway().price_swaps(records, swaps, is_return=is_return)
    assert (len(records.variants), prices) == (250, [-line.unit_price_minor for line in lines])


async def test_a_tag_that_staff_copied_shows_no_other_customers_parcel(fake):
    order = fake.sell("101", fake.cara, [(fake.goods["M"], 1)])
    tags = [f"replaces-{number_of(order)}", "ra_1"]
    omar = fake.add_customer("omar@example.com", "Omar Ali", PUNE)
    copy = fake.sell("102", omar, [(fake.goods["M"], 1)], tags=tags)
    line_id = number_of(order["lineItems"][0])
    copy["lineItems"][0]["customAttributes"] = [{"key": "_replaces_line", "value": line_id}]
    fake.ship(copy)
    assert (await with_catalogue(fake)).order.shipments == []


async def test_a_replacement_is_not_priced_for_another_change(fake):
    fake.sell("101", fake.cara, [(fake.goods["M"], 1)], tags=["replaces-1", "ra_1"])
    records = await with_catalogue(fake)
    swaps = [Swap(line_id=records.order.lines[0].line_id, quantity=1)]
    with pytest.raises(Refused, match="free replacement"):
        await fake.gateway().price_swaps(records, swaps, is_return=False)
