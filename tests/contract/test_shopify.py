"""Shopify's client: what it reads, and what each kind of answer means for a send."""

import os

import pytest

from refund_agent.backends.shopify import queries
from refund_agent.books.balance import balance
from refund_agent.core.errors import BadInput, NotSent, RefundRefused, Refused, ToolError
from refund_agent.core.shop import Principal
from refund_agent.settings import read_settings
from refund_ops.testing.gateway_contract import ask
from tests.support.fakes.shopify import FakeShopify
from tests.support.fakes.shopify_schema import checked

CARA = Principal(customer_id="Cara@example.com")
LINES = [("Lamp", 1, 40_000, 1_000, 3_900), ("Mug", 3, 90_000, 100, 0)]
OPERATIONS = [
    *(
        text
        for name, text in vars(queries).items()
        if name.isupper() and str(text).startswith(("query", "mutation"))
    ),
    *queries.REST.values(),
]


@pytest.fixture
async def fake():
    async with FakeShopify() as fake:
        yield fake


async def books(fake, name="101"):
    return balance(await fake.gateway().records(CARA, name), [], None)


@pytest.mark.skipif(not os.environ.get("SHOPIFY_SCHEMA"), reason="SHOPIFY_SCHEMA names no schema")
def test_every_operation_fits_the_real_schema():
    """With that schema, the loopback server also checks the variables of every request."""
    assert len(OPERATIONS) == 46 and all(map(checked, OPERATIONS))


def test_no_operation_costs_more_than_the_limit():
    assert max(checked(one)[1] for one in OPERATIONS) <= 1_000


@pytest.mark.parametrize("included, totals", [(False, [42_900, 89_900]), (True, [39_000, 89_900])])
async def test_a_line_costs_its_price_less_discounts_with_its_tax_once(fake, included, totals):
    fake.pay(fake.add_order("101", lines=LINES, shipping=500, taxesIncluded=included))
    read = await books(fake)
    assert ([line.total_minor for line in read.records.order.lines], read.doubts) == (totals, [])


async def test_sixty_lines_come_whole_from_every_connection_under_throttling(fake):
    order = fake.add_order("101", lines=[(f"Part {n}", 1, 100, 0, 0) for n in range(60)])
    paid = fake.pay(order)
    fake.ship(order)
    units = [{"quantity": 1, "lineItem": line} for line in order["lineItems"][:45]]
    fake.refund(order, [(paid, 500)] * 9, lines=units)
    for line in order["lineItems"][50:57]:
        fake.send_back(order, line, 1, "RESTOCKED")
    fake.bucket = 0

    read = await books(fake)
    assert [len(read.records.order.lines), len(read.records.order.shipments[0].items)] == [60, 60]
    assert (read.refunded, read.units.refunded().total()) == (4_500, 45)
    assert read.units.received_back.total() == 7 and 0 < fake.throttled < len(fake.operations)


async def test_search_results_are_compared_exactly(fake):
    for number in range(1010, 1070):
        fake.add_order(f"101{number}", "ocara@example.com.au")
    shop = fake.gateway()
    assert await shop.records(CARA, "101") is None and await shop.history(CARA, 20) == []
    fake.add_order("101", "CARA@example.com", LINES)
    assert (await shop.records(CARA, "#101")).order.customer_id == "cara@example.com"
    assert [(o.order_id, o.titles) for o in await shop.history(CARA, 20)] == [
        ("101", ["Lamp", "Mug"])
    ]
    assert await shop.records(CARA, '" OR name:"101') is None


async def test_holds_tenders_and_disputes(fake):
    order = fake.add_order("101", total=1_000)
    hold = fake.pay(order, 600, kind="AUTHORIZATION")
    capture = fake.pay(order, 600, kind="CAPTURE", parent=hold)
    fake.pay(order, 300, "gift_card")
    fake.pay(
        order,
        100,
        "Cash on Delivery",
        parent=fake.pay(order, 100, "Cash on Delivery", status="PENDING"),
    )
    fake.refund(order, [(hold, 50)])
    records = (await books(fake)).records
    assert [(p.amount_minor, p.status, p.tender) for p in records.payments] == [
        (600, "captured", "card"), (300, "captured", "card"), (100, "captured", "manual"),
    ]  # fmt: skip
    assert capture["id"].endswith(records.refunds[0].payment_id)
    order["disputes"] = [{"status": "NEEDS_RESPONSE"}]
    assert all(payment.disputed for payment in (await books(fake)).records.payments)


async def test_a_voided_sale_is_no_twin(fake):
    order = fake.add_order("101", total=800)
    fake.pay(order, kind="VOID", parent=fake.pay(order))
    fake.pay(order)
    assert (await books(fake)).owed["duplicate"] == 0


async def test_store_credit_counts_and_needs_a_person(fake):
    order = fake.add_order("101", total=800)
    fake.pay(order)
    fake.cancel(order)
    fake.refund(order, credit=300)
    read = await books(fake)
    assert (read.owed["cancelled"], [doubt.code for doubt in read.doubts]) == (
        500,
        ["books_differ"],
    )


@pytest.mark.parametrize(
    "back, owed, doubts",
    [
        ({"disposition": "NOT_RESTOCKED"}, 42_900, []),
        ({}, 0, []),
        ({"status": "CLOSED"}, 0, ["settled_otherwise"]),
        ({"disposition": "MISSING", "status": "CLOSED"}, 0, ["settled_otherwise"]),
        ({"disposition": "RESTOCKED", "status": "CANCELED"}, 0, []),
        ({"disposition": "RESTOCKED", "exchange": True}, 42_900, ["return_terms"]),
    ],
)
async def test_only_goods_that_came_back_for_money_are_owed(fake, back, owed, doubts):
    fake.pay(order := fake.add_order("101", lines=LINES))
    fake.ship(order)
    fake.send_back(order, order["lineItems"][0], 1, **back)
    read = await books(fake)
    assert (read.owed.get("returned", 0), [doubt.code for doubt in read.doubts]) == (owed, doubts)


@pytest.mark.parametrize(
    "fault, kind, made",
    [
        ("THROTTLED", NotSent, 0),
        (429, NotSent, 0),
        (502, ToolError, 0),
        ("drop", ToolError, 1),
        ("INTERNAL_SERVER_ERROR", ToolError, 1),
    ],
)
async def test_what_each_failure_of_a_send_means(fake, fault, kind, made):
    paid = fake.add_payment("101", 10_000, "INR")
    fake.faults.append(fault)
    with pytest.raises((ToolError, RefundRefused)) as caught:
        await fake.gateway().send_refund(CARA, ask(paid))
    assert (isinstance(caught.value, ToolError), isinstance(caught.value, NotSent)) == (
        True,
        kind is NotSent,
    )
    assert len(fake.refunds) == made


async def test_a_token_is_renewed_and_a_refused_credential_sends_nothing(fake):
    paid, shop = fake.add_payment("101", 10_000, "INR"), fake.gateway()
    await shop.refunds(CARA, paid)
    fake.tokens.clear()
    await shop.send_refund(CARA, ask(paid))
    for change, why in (
        ({"scopes": []}, "lacks a scope"),
        ({"revoked": True}, "SHOPIFY_CLIENT_SECRET"),
    ):
        vars(fake).update(change)
        with pytest.raises(NotSent, match=why) as caught:
            await shop.send_refund(CARA, ask(paid, call=2))
        assert "shpss" not in str(caught.value)
    assert len(fake.refunds) == 1


async def test_cancelling_twice_is_no_refusal_and_a_shipped_order_is_one(fake):
    fake.add_order("101", lines=LINES)
    fake.ship(fake.add_order("102", lines=LINES))
    shop = fake.gateway()
    for _ in range(2):
        await shop.cancel(CARA, "101")
    with pytest.raises(Refused):
        await shop.cancel(CARA, "102")
    assert [bool(order.get("cancelledAt")) for order in fake.orders] == [True, False]


def test_a_store_is_named_in_any_usual_way_and_never_as_another_host():
    for given in ("lamps", "Lamps.myshopify.com", "https://lamps.myshopify.com/"):
        assert read_settings({"SHOPIFY_STORE": given}).shopify_store == "lamps"
    for wrong in ({"SHOPIFY_STORE": "example.com/x"}, {"ZENDESK_SUBDOMAIN": "lamps"}):
        with pytest.raises(BadInput):
            read_settings(wrong)
