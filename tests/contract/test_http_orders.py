"""The shop's order endpoint, served here on loopback."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from refund_agent.backends.endpoint.orders import MAX_REPLY_BYTES, HttpOrders
from refund_agent.core.errors import BadInput, Code, ToolError
from refund_agent.core.shop import Principal
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import CUSTOMER, error_codes

ASKER = Principal(customer_id=CUSTOMER)
NOW = datetime.now(UTC).isoformat()
ORDER = {"order_id": "1", "customer_id": CUSTOMER, "status": "paid", "placed_at": NOW}
ORDER |= {"total": "800.10", "currency": "INR"}
PAYMENT = {"payment_id": "p1", "order_id": "1", "status": "captured", "captured_at": NOW}
PAYMENT |= {"amount": 800.10, "currency": "INR"}
LINE = {"line_id": "L1", "order_id": "1", "title": "Cup", "quantity": 2, "total": "750.10"}
PARCEL = {"shipment_id": "s1", "order_id": "1", "status": "in_transit", "shipped_at": NOW}
RETURN = {"return_id": "r1", "order_id": "1", "line_id": "L1", "quantity": 1, "status": "received"}


class Endpoint:
    """Careless: it gives anyone all that it has."""

    def __init__(self):
        self.shop = {"orders": [ORDER], "payments": [PAYMENT, PAYMENT | {"payment_id": "p2"}]}
        self.reply = None
        self.requests = []
        self.delay = 0

    async def answer(self, request):
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        return web.Response(**self.reply) if self.reply else web.json_response(self.shop)


@pytest.fixture
async def endpoint():
    endpoint, app = Endpoint(), web.Application()
    app.router.add_get("/{path}", endpoint.answer)
    async with TestServer(app, host="127.0.0.1") as endpoint.server:
        endpoint.url = str(endpoint.server.make_url("/orders?shop=a"))
        yield endpoint


@pytest.fixture
async def source(endpoint):
    source = HttpOrders(endpoint.url, "token", 30)
    yield source
    await source.aclose()


async def test_the_request_names_the_order_and_the_asker(endpoint, source):
    order, payment_ids = await source.order(ASKER, "1")
    assert (order.total_minor, payment_ids) == (80_010, ["p1", "p2"])
    assert await source.order(Principal(customer_id=""), "2&x=#") is None
    assert await source.history(ASKER, 20) == [order]

    assert [dict(request.query) for request in endpoint.requests] == [
        {"shop": "a", "order_id": "1", "customer_id": CUSTOMER},
        {"shop": "a", "order_id": "2&x=#"},
        {"shop": "a", "customer_id": CUSTOMER, "limit": "20"},
    ]
    assert endpoint.requests[0].headers["Authorization"] == "Bearer token"


async def test_an_order_comes_with_its_own_goods(endpoint, source):
    endpoint.shop |= {
        "orders": [ORDER | {"shipping": 50}],
        "lines": [LINE, LINE | {"order_id": "2"}],
        "shipments": [PARCEL | {"tracking": 4111111111111111}],
        "returns": [RETURN, RETURN | {"return_id": "r2", "line_id": "L9"}],
    }
    order, _ = await source.order(ASKER, "1")

    assert (order.shipping_minor, order.goods_rows()["lines"]) == (5_000, [LINE])
    assert [parcel.tracking for parcel in order.shipments] == ["4111111111111111"]
    assert order.goods_rows()["returns"] == [RETURN]


async def test_a_shipment_with_no_status_says_only_that_goods_left(endpoint, source):
    endpoint.shop["shipments"] = [{"order_id": "1"}]
    order, _ = await source.order(ASKER, "1")
    assert (order.goods_left, order.shipments) == (True, [])


def body(**changes):
    return {"text": json.dumps({"orders": [ORDER], "payments": [PAYMENT]} | changes)}


@pytest.mark.parametrize(
    "reply",
    [
        *({"status": status} for status in (204, 401, 404, 429, 500)),
        {"status": 302, "headers": {"Location": "/elsewhere"}},
        *({"text": text} for text in ("<html>", "{}", "[]", "[" * 5000)),
        body(padding="a" * MAX_REPLY_BYTES),
        body(payments=None),
        body(payments=[PAYMENT, PAYMENT]),
        body(payments=[PAYMENT | {"captured_at": None}]),
        body(payments=[PAYMENT | {"amount": "1.005"}]),
        body(orders=[ORDER | {"placed_at": "2026-09-02T10:00:00"}]),
        body(orders=[ORDER | {"status": "lost"}]),
        body(lines=[LINE, LINE]),
        body(lines=[LINE | {"quantity": 0}]),
        body(shipments=[PARCEL | {"items": []}]),
        body(returns={"r1": RETURN}),
    ],
)
async def test_a_failure_is_never_a_missing_order(endpoint, source, reply):
    endpoint.reply = reply
    with pytest.raises(ToolError) as raised:
        await source.order(ASKER, "1")
    assert (raised.value.code, len(endpoint.requests)) == (Code.UNAVAILABLE, 1)


async def test_a_slow_endpoint_is_a_timeout_and_a_stopped_one_unavailable(endpoint, source):
    endpoint.delay, impatient = 1, HttpOrders(endpoint.url, None, 0.05)
    with pytest.raises(ToolError) as slow:
        await impatient.order(ASKER, "1")
    await impatient.aclose()
    await endpoint.server.close()
    with pytest.raises(ToolError) as stopped:
        await source.order(ASKER, "1")
    assert (slow.value.code, stopped.value.code) == (Code.TIMEOUT, Code.UNAVAILABLE)


def test_a_setting_that_cannot_work_is_named():
    with pytest.raises(BadInput, match="ORDERS_URL"):
        HttpOrders("shop.example.com/orders", None, 1)
    with pytest.raises(BadInput, match="ORDERS_TOKEN"):
        HttpOrders("https://shop.example.com/orders", "a\nb", 1)


async def test_a_served_duplicate_is_refunded_once_in_the_sandbox_and_only_for_its_owner(
    world, endpoint
):
    world.set(orders_url=endpoint.url)
    foreign = await world.run(customer="someone_else")
    assert set(error_codes(foreign)) == {"PERMISSION_DENIED"}
    assert "800.10" not in str(foreign)

    actions = [(await world.run())["action_taken"] for _ in range(2)]
    assert actions == ["refund_issued", "none"]
    assert await world.refunded("1") == ["800.10"]


async def test_the_sandbox_follows_what_is_served_now(world, endpoint):
    world.set(orders_url=endpoint.url)
    refund = {"refund_id": "r1", "payment_id": "p1", "status": "succeeded", "created_at": NOW}
    endpoint.shop["refunds"] = [refund | {"amount": "5", "currency": "INR"}]
    before = (await world.desk.books("1")).records
    endpoint.shop = {"orders": [ORDER], "payments": [PAYMENT]}
    after = (await world.desk.books("1")).records

    assert [(len(r.payments), len(r.refunds)) for r in (before, after)] == [(2, 1), (1, 0)]


async def test_a_real_gateway_is_asked_for_the_served_ids(world, endpoint):
    stripe = await world.use_gateway(FakeStripe())
    world.set(orders_url=endpoint.url)
    payment_id = stripe.add_payment("untagged", 50_000, "INR")
    endpoint.shop["payments"] = [PAYMENT | {"payment_id": payment_id}]

    (payment,) = ((await world.desk.books("1")).records).payments
    assert (payment.payment_id, payment.amount_minor) == (payment_id, 50_000)


async def test_an_endpoint_gives_edits_closed_returns_and_its_time_zone(endpoint, source):
    west = "2026-12-22T18:30:00-08:00"
    endpoint.shop |= {
        "orders": [ORDER | {"edited_at": NOW}],
        "lines": [LINE | {"removed": 1, "ships": False}],
        "shipments": [PARCEL | {"shipped_at": west}],
        "returns": [RETURN | {"closed_unpaid": True}],
    }
    order, _ = await source.order(ASKER, "1")
    assert (order.edited_at.isoformat(), order.time_zone) == (NOW, "-08:00")
    assert (order.lines[0].removed, order.lines[0].ships) == (1, False)
    assert order.returns[0].closed_unpaid and order.shipments[0].shipped_at.isoformat() == west

    endpoint.shop["lines"] = [LINE | {"removed": 3}]
    with pytest.raises(ToolError, match="removed is more than quantity"):
        await source.order(ASKER, "1")
