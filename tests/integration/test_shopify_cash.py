"""A cash refund that staff have paid is recorded in Shopify, once."""

from datetime import UTC, datetime

import pytest

from tests.support.browser import signed_in_client, submit
from tests.support.fakes.shopify import FakeShopify
from tests.support.staff import add_lead
from tests.support.world import open_cases

LINES = [("Lamp", 1, 40_000, 0, 0), ("Mug", 3, 90_000, 0, 0)]


@pytest.fixture
async def shop(world):
    shop = await world.use_gateway(FakeShopify())  # first, since it brings a history key
    world.token = await add_lead(world, "asha")
    return shop


@pytest.fixture
async def run(world, shop):
    """It has left the lamp's refund to be paid by hand."""
    shop.pay(order := shop.add_order("101", lines=LINES), gateway="Cash on Delivery")
    shop.ship(order)
    asked = await world.run("The lamp in order 101 is broken. I want a refund.", "cara@example.com")
    return await world.approve(asked, token=world.token)


async def resolve(world, run, paid=True):
    await world.desk.resolve_any(run["refunds"][0]["intent_id"], paid, "asha", "At the till.")


async def counted(world):
    books = await world.desk.books("101")
    return books.refunded, books.units.refunded().total(), [doubt.code for doubt in books.doubts]


async def test_it_is_recorded_with_its_lines_when_the_console_resolves_it_and_counts_once(
    world, shop, run
):
    await world.desk.reconcile()
    assert shop.sends == []
    console = await signed_in_client(world, token=world.token)
    await submit(console, await console.get("/cases"), outcome="succeeded", note="At the till.")
    [sent] = shop.sends
    assert (sent["transactions"][0]["amount"], len(sent["refundLineItems"])) == ("400.00", 1)

    shop.operations.clear()
    assert (await world.desk.reconcile()).open_cases == 0 and shop.operations == []
    assert await counted(world) == (40_000, 1, [])


async def test_it_is_recorded_once_through_an_outage_and_a_lost_answer(world, shop, run):
    shop.is_down, shop.keeps_keys = True, False
    intent_id = run["refunds"][0]["intent_id"]
    await world.cli_json(
        "resolve", intent_id, "--as", "succeeded", "--by", "asha", "--note", "Paid"
    )
    await world.desk.reconcile()
    shop.is_down = False
    shop.faults.append("drop")
    for _ in range(3):
        summary = await world.desk.reconcile()
    assert (len(shop.refunds), summary.open_cases) == (1, 0)
    assert await counted(world) == (40_000, 1, [])


async def test_one_that_was_not_paid_is_not_recorded(world, shop, run):
    await resolve(world, run, paid=False)
    await world.desk.reconcile()
    assert shop.sends == []


@pytest.mark.parametrize("amount, cases", [(40_000, []), (39_000, ["contradicted"])])
async def test_what_staff_recorded_themselves_is_not_recorded_again(
    world, shop, run, amount, cases
):
    [order] = shop.orders
    theirs = shop.refund(order, [(order["transactions"][0], amount)])
    theirs["createdAt"] = datetime.now(UTC).isoformat()  # whole seconds could precede the request
    await resolve(world, run)
    await world.desk.reconcile()
    assert (shop.sends, list(open_cases(await world.desk.view(run["run_id"])))) == ([], cases)


async def test_a_payment_that_the_gateway_would_pay_back_is_never_recorded(world, shop, run):
    shop.orders[0]["transactions"][0]["manualPaymentGateway"] = False
    await resolve(world, run)
    assert shop.sends == [] and "contradicted" in open_cases(await world.desk.view(run["run_id"]))
