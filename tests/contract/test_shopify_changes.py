"""Shopify's client, on orders that changed after they were placed."""

import asyncio

import pytest

from refund_agent.backends.shop import unpaid_orders
from refund_agent.backends.shopify import client
from refund_agent.core.effects import State
from refund_agent.core.errors import RefundRefused, Refused
from refund_agent.core.goods import Item
from refund_agent.core.grants import Grant
from refund_agent.core.shop import Principal
from refund_ops.testing.gateway_contract import ask
from tests.support.fakes.shopify import WAREHOUSE, FakeShopify
from tests.support.money import leg

CARA = Principal(customer_id="cara@example.com")
LINES = [("Lamp", 1, 60_000, 0, 0), ("Rug", 1, 30_000, 0, 0), ("Mug", 3, 9_000, 0, 0)]


@pytest.fixture
async def fake(monkeypatch):
    monkeypatch.setattr(client, "JOB_POLL_SECONDS", 0)
    async with FakeShopify() as fake:
        yield fake


@pytest.fixture
def order(fake):
    fake.pay(order := fake.add_order("101", lines=LINES))
    return order


async def read(fake):
    return await fake.gateway().records(CARA, "101")


def number(node):
    return node["id"].rpartition("/")[2]


def refund_units(fake, order, line, units, amount=0, credit=0):
    paid_back = [(order["transactions"][0], amount)] * bool(amount)
    return fake.refund(
        order, paid_back, lines=[{"lineItem": line, "quantity": units}], credit=credit
    )


async def test_an_edit_lowers_the_total_and_refunds_no_units(fake, order):
    _, rug, mug = order["lineItems"]
    fake.edit(order, remove=[(rug, 1), (mug, 1)])
    records = await read(fake)
    assert [line.removed for line in records.order.lines] == [0, 1, 1]
    assert (records.order.total_minor, records.in_customers_favour_minor) == (66_000, 33_000)
    assert records.order.edited_at and records.refunds + records.shop_refunds == []


async def test_refunds_and_a_cancellation_leave_an_edited_total_alone(fake, order):
    _, rug, mug = order["lineItems"]
    fake.edit(order, remove=[(rug, 1), (mug, 1)])
    refund_units(fake, order, mug, 1, 3_000)
    fake.cancel(order)
    records, [listed] = await read(fake), await fake.gateway().history(CARA, 5)
    assert (records.order.total_minor, listed.total_minor) == (66_000, 66_000)
    assert [line.removed for line in records.order.lines] == [0, 1, 1]
    assert records.refunds[0].items == [Item(line_id=number(mug), quantity=1)]


async def test_units_that_staff_took_off_without_an_edit_are_not_removed(fake, order):
    _, rug, mug = order["lineItems"]
    refund_units(fake, order, mug, 1)
    fake.edit(order, remove=[(rug, 1)])
    records = await read(fake)
    assert [line.removed for line in records.order.lines] == [0, 1, 0]
    assert [one.items for one in records.shop_refunds] == [[Item(line_id=number(mug), quantity=1)]]


async def test_many_edits_of_many_lines_come_whole(fake):
    order = fake.add_order("101", lines=[(f"Part {n}", 1, 100, 0, 0) for n in range(80)])
    fake.edit(order, remove=[(line, 1) for line in order["lineItems"][:60]])
    for line in order["lineItems"][60:67]:
        fake.edit(order, remove=[(line, 1)])
    read_order = (await read(fake)).order
    assert (sum(line.removed for line in read_order.lines), read_order.total_minor) == (67, 1_300)


async def test_a_plain_order_takes_no_extra_call_and_has_the_shops_time_zone(fake, order):
    records = await read(fake)
    assert (records.order.time_zone, records.in_customers_favour_minor) == ("Asia/Kolkata", 0)
    assert fake.operations == ["Find", "Order"]


@pytest.mark.parametrize(
    "disposition, refund, expected",
    [
        ("RESTOCKED", None, [("received", True)]),
        (None, None, [("requested", True)]),
        ("MISSING", None, [("requested", True)]),
        ("RESTOCKED", {"units": 2}, [("received", True)]),
        ("RESTOCKED", {"units": 1, "amount": 3_000}, [("received", True)]),
        ("RESTOCKED", {"units": 2, "amount": 6_000}, [("received", False)]),
        ("RESTOCKED", {"units": 2, "credit": 6_000}, [("received", False)]),
        (None, {"units": 2, "amount": 6_000}, []),
    ],
)
async def test_a_closed_return_is_unpaid_until_money_covers_its_units(
    fake, order, disposition, refund, expected
):
    fake.ship(order)
    fake.send_back(order, mug := order["lineItems"][2], 2, disposition, "CLOSED")
    if refund:
        refund_units(fake, order, mug, **refund)
    assert [(one.status, one.closed_unpaid) for one in (await read(fake)).order.returns] == expected


@pytest.mark.parametrize("cause", ["older", "failed", "names another return", "an open return"])
async def test_another_refund_of_the_line_does_not_pay_a_closed_return(fake, order, cause):
    fake.ship(order)
    fake.send_back(order, mug := order["lineItems"][2], 1, "RESTOCKED", "CLOSED")
    refund = refund_units(fake, order, mug, 1, 3_000)
    if cause == "older":
        refund["createdAt"] = order["processedAt"]
    elif cause == "failed":
        refund["transactions"][0]["status"] = "FAILURE"
    elif cause == "an open return":
        fake.send_back(order, mug, 1, "RESTOCKED")
    else:
        refund["return"] = fake.send_back(order, mug, 1, "RESTOCKED", "CLOSED")
    assert (await read(fake)).order.returns[0].closed_unpaid


async def test_a_line_that_never_ships_is_in_no_parcel(fake, order):
    lamp, card, tip = order["lineItems"]
    card["requiresShipping"] = tip["requiresShipping"] = False
    fake.ship(order, "FULFILLED", [card])
    waiting, [listed] = (await read(fake)).order, await fake.gateway().history(CARA, 5)
    assert [line.ships for line in waiting.lines] == [True, False, False]
    assert (waiting.has_shipped, listed.has_shipped) == (False, False)

    fake.ship(order, lines=[lamp, tip])
    arrived = (await read(fake)).order
    assert arrived.status == "delivered"
    assert [one.items for one in arrived.shipments] == [[Item(line_id=number(lamp), quantity=1)]]


async def test_an_order_of_digital_goods_alone_is_delivered_once_fulfilled(fake, order):
    for line in order["lineItems"]:
        line["requiresShipping"] = False
    fake.ship(order, "FULFILLED")
    assert (await read(fake)).order.status == "delivered"


async def test_a_confirmation_number_finds_only_the_customers_own_order(fake, order):
    order["confirmationNumber"] = "XPAV284CT"
    fake.add_order("102", "omar@example.com", confirmationNumber="XPAV284CT")
    fake.add_order("103", "omar@example.com", confirmationNumber="QQ77RR88S")
    shop = fake.gateway()
    assert (await shop.records(CARA, "#xpav284ct")).order.order_id == "101"
    assert [await shop.records(CARA, other) for other in ("QQ77RR88S", "XPAV284")] == [None, None]


async def test_a_cancel_job_that_fails_is_a_refusal_in_shopifys_words(fake, order):
    fake.cancel_error = "The warehouse has begun to pack it."
    with pytest.raises(Refused, match="begun to pack"):
        await fake.gateway().cancel(CARA, "101")


async def test_a_cancel_job_that_outlasts_its_caller_is_followed_and_not_sent_again(
    fake, order, monkeypatch
):
    fake.cancel_error, shop = "No.", fake.gateway()
    monkeypatch.setattr(client, "JOB_POLL_SECONDS", 60)
    waiting = asyncio.create_task(shop.cancel(CARA, "101"))
    while not (shop._cancel_jobs or waiting.done()):
        await asyncio.sleep(0.01)
    waiting.cancel()
    with pytest.raises(Refused):
        await shop.cancel(CARA, "101")
    assert fake.operations.count("Cancel") == 1


async def refund_stopping_two_mugs(fake, order):
    mug, paid = number(order["lineItems"][2]), number(order["transactions"][0])
    units = {"items": [Item(line_id=mug, quantity=3)], "to_stop": [Item(line_id=mug, quantity=2)]}
    units |= {"lines_minor": {mug: 9_000}, "order_id": "101", "customer_id": CARA.customer_id}
    only = leg(9_000, paid, State.APPROVED, intent_id=ask(paid).intent_id, **units)
    pay = await fake.gateway().prepare_refund(Grant.of([only]))
    await pay(only)


async def test_only_the_units_to_stop_are_cancelled_at_their_location(fake, order):
    fake.scopes.append("read_locations")
    await refund_stopping_two_mugs(fake, order)
    sent = fake.sends[0]["refundLineItems"]
    assert [(row["quantity"], row["restockType"], row.get("locationId")) for row in sent] == [
        (2, "CANCEL", WAREHOUSE),
        (1, "NO_RESTOCK", None),
    ]


@pytest.mark.parametrize(
    "scopes, line, why",
    [
        ([], {}, "lacks the scope read_locations"),
        (["read_locations"], {"location": None}, "names no location"),
        (["read_locations"], {"unfulfilledQuantity": 1}, "have left"),
    ],
)
async def test_units_that_cannot_be_stopped_are_not_refunded(fake, order, scopes, line, why):
    fake.scopes += scopes
    order["lineItems"][2] |= line
    with pytest.raises(RefundRefused, match=why):
        await refund_stopping_two_mugs(fake, order)
    assert fake.sends == []


async def test_later_orders_come_in_one_call_and_credit_is_no_payment_of_their_own(fake, order):
    fake.cancel(order)
    gateways = ["shopify_payments", "gift_card", "shopify_store_credit", "Cash on Delivery"]
    for name, gateway in enumerate(gateways, 102):
        later = fake.add_order(name, lines=LINES, processedAt=order["cancelledAt"])
        fake.pay(later, gateway=gateway)
    fake.add_order("99", total=0, processedAt="2020-01-01T00:00:00Z")
    records = await read(fake)
    fake.operations.clear()
    unpaid = await unpaid_orders(fake.gateway(), CARA, records)
    assert [one.order_id for one in unpaid] == ["103", "104", "105"]
    assert fake.operations == ["HistoryWithPayments"]
