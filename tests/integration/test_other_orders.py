"""A customer's other orders: twins, and unpaid ones that may have replaced the goods."""

import json
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from refund_agent.backends.wiring import Backends
from refund_agent.core.errors import ToolError
from refund_agent.core.shop import Principal
from tests.support.exports import NOW, import_texts
from tests.support.fakes.shopify import FakeShopify
from tests.support.fakes.stripe import FakeStripe
from tests.support.money import leg
from tests.support.world import CUSTOMER, doubts

ASKER = Principal(customer_id=CUSTOMER)
GRANT = leg(order_id="1", customer_id=CUSTOMER)


def ago(days):
    return (NOW - timedelta(days=days)).isoformat()


def order(order_id, days_ago, status="paid", total="640.00", **more):
    row = {"order_id": order_id, "customer_id": CUSTOMER, "status": status, "total": total}
    return row | {"currency": "INR", "placed_at": ago(days_ago)} | more


def payment(order_id, status="captured", **more):
    row = {"payment_id": f"pi_{order_id}", "order_id": order_id, "amount": "640.00"}
    return row | {"currency": "INR", "status": status, "captured_at": ago(9)} | more


CANCELLED = order("1", 9, "cancelled", cancelled_at=ago(5))
LATER = [order(f"later{n}", 3 - n / 100, "cancelled", "10.00") for n in range(60)]


class Endpoint:
    """It answers the queries that 0.2.0 documented, and refuses any other."""

    def __init__(self, shop):
        self.shop, self.most, self.lists_orders, self.queries = shop, 1_000, True, []

    async def answer(self, request):
        self.queries.append(query := dict(request.query))
        if query.keys() == {"customer_id", "limit"} and self.lists_orders:
            newest = sorted(self.shop["orders"], key=lambda row: row["placed_at"], reverse=True)
            return web.json_response({"orders": newest[: min(self.most, int(query["limit"]))]})
        if query.keys() - {"customer_id"} != {"order_id"}:
            return web.Response(status=400)
        return web.json_response(
            {
                name: [row for row in rows if row["order_id"] == query["order_id"]]
                for name, rows in self.shop.items()
            }
        )


async def serve(world, **shop):
    endpoint, app = Endpoint(shop), web.Application()
    app.router.add_get("/", endpoint.answer)
    server = await world.exits.enter_async_context(TestServer(app, host="127.0.0.1"))
    world.set(orders_url=str(server.make_url("/")))
    return endpoint


async def load(world, **shop):
    await import_texts(world, json.dumps(shop))


async def shop_of(world):
    exits = await world.exits.enter_async_context(AsyncExitStack())
    return (await Backends.open(world.settings, world.desk.ledger.database, exits)).shop("main")


@pytest.mark.parametrize("source", [load, serve])
async def test_orders_with_no_payment_of_their_own_are_found_past_the_latest_50(world, source):
    others = [
        order("made_first", 5.9, total="0"),
        order("by_hand", 4.9, "delivered"),
        order("gift_card", 4.8),
        order("no_payment", 4.7),
        order("failed_but_sent", 4.6, "pending", goods_left=True),
        order("too_early", 6.1, total="0"),
        order("paid", 4),
        order("awaits_payment", 4, "pending"),
        order("cancelled", 4, "cancelled"),
        order("a_strangers", 4, total="0", customer_id="cus_2"),
    ]
    payments = [
        *map(payment, ("1", "paid")),
        payment("by_hand", tender="manual"),
        payment("gift_card", tender="gift_card"),
        payment("failed_but_sent", "failed"),
    ]
    await source(world, orders=[CANCELLED, *others, *LATER], payments=payments)
    shop = await shop_of(world)

    for records in (await shop.records(ASKER, "1"), await shop.reread(30, GRANT)):
        assert [one.order_id for one in records.unpaid_orders] == [
            row["order_id"] for row in others[:5]
        ]
    assert (await shop.records(ASKER, "paid")).unpaid_orders == []


@pytest.mark.parametrize("source", [load, serve])
async def test_a_twin_is_found_around_the_orders_own_time(world, source):
    orders = [order("1", 9), order("twin", 9.01), order("next_day", 8), *LATER]
    await source(world, orders=orders, payments=[payment("1")])
    assert (await (await shop_of(world)).records(ASKER, "1")).twin_orders == ["twin"]


async def test_an_order_that_shows_the_cancelled_orders_payment_is_not_paid_for_again(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.add_payment("1", 64_000, "INR", "pi_1")
    payments = [payment("1"), payment("1A", payment_id="pi_1")]
    await serve(world, orders=[CANCELLED, order("1A", 5, "delivered")], payments=payments)
    run = await world.run("Order 1 was cancelled. Please refund it.")
    assert (doubts(run["pending_approval"]), stripe.sends) == (["settled_otherwise"], [])


@pytest.mark.parametrize("fault", [{"lists_orders": False}, {"most": 25}])
async def test_the_read_fails_if_later_orders_cannot_all_be_listed(world, fault):
    endpoint = await serve(world, orders=[CANCELLED, *LATER], payments=[payment("1")])
    vars(endpoint).update(fault)
    with pytest.raises(ToolError) as raised:
        await (await shop_of(world)).reread(30, GRANT)
    assert raised.value.transient


async def test_an_order_with_no_setback_costs_no_further_request(world):
    endpoint = await serve(world, orders=[order("1", 9), *LATER], payments=[payment("1")])
    await (await shop_of(world)).reread(30, GRANT)
    assert len(endpoint.queries) == 1


async def test_shopify_gives_twins_and_unpaid_orders(world):
    shopify, shirt = await world.use_gateway(FakeShopify()), [("Shirt", 1, 64_000, 0, 0)]
    shopify.add_order("0", lines=shirt, processedAt=ago(20))
    shopify.pay(shopify.add_order("1", lines=shirt, processedAt=ago(9), cancelledAt=ago(5)))
    shopify.pay(shopify.add_order("2", lines=shirt, processedAt=ago(8.99)))
    shopify.add_order("3", lines=shirt, processedAt=ago(4))
    shopify.pay(shopify.add_order("4", lines=shirt, processedAt=ago(3)))
    records = await (await shop_of(world)).records(Principal(customer_id="cara@example.com"), "1")
    assert (records.twin_orders, [one.order_id for one in records.unpaid_orders]) == (["2"], ["3"])
