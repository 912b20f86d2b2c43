"""Whole runs on Shopify."""

import pytest

from refund_agent.core.errors import BadInput
from tests.support.fakes.shopify import FakeShopify
from tests.support.staff import add_lead
from tests.support.world import eventually, open_cases, states

CARA, BROKEN = "cara@example.com", "The lamp in order 101 is broken. I want a refund."
LINES = [("Lamp", 1, 40_000, 1_000, 0), ("Mug", 3, 100_000, 0, 0)]


@pytest.fixture
async def shop(world):
    shop = await world.use_gateway(FakeShopify())  # first, since it brings a history key
    world.token = await add_lead(world, "asha")
    return shop


def delivered(shop, *payments, lines=LINES, **more):
    order = shop.add_order("101", lines=lines, **more)
    for payment in payments or [()]:
        shop.pay(order, *payment)
    shop.ship(order)
    return order


async def approved(world, text=BROKEN):
    return await world.approve(await world.run(text, CARA), token=world.token)


async def test_it_counts_as_live(world, shop):
    world.set(verify_approvers=False)
    with pytest.raises(BadInput, match="Shopify counts as live"):
        await world.start_worker()


async def test_the_gift_card_goes_first_and_only_one_leg_carries_lines_and_shipping(world, shop):
    tenders = (20_000, "Cash on Delivery"), (17_000,), (10_000, "gift_card")
    order = delivered(shop, *tenders, lines=LINES[:1], shipping=8_000)
    run = await approved(world)
    assert (states(run), list(open_cases(run))) == (
        ["succeeded", "by_hand", "succeeded"],
        ["by_hand"],
    )
    sent = [
        (s["transactions"][0]["gateway"], "refundLineItems" in s, "shipping" in s)
        for s in shop.sends
    ]
    assert sent == [("gift_card", True, True), ("shopify_payments", False, False)]
    assert order["refunds"][0]["refundLineItems"][0]["lineItem"]["name"] == "Lamp"


@pytest.mark.parametrize("keeps_keys", [True, False])
async def test_a_lost_answer_makes_one_refund_and_a_later_failure_a_case(world, shop, keeps_keys):
    delivered(shop)
    shop.keeps_keys, shop.new_refund_status = keeps_keys, "PENDING"
    shop.faults.extend(["THROTTLED", "drop"])
    run = await approved(world)
    assert (run["status"], states(run), len(shop.refunds)) == ("completed", ["processing"], 1)
    shop.set_refund_status(run["refunds"][0]["refund_id"], "failed")
    await world.desk.reconcile()
    assert list(open_cases(await world.desk.view(run["run_id"]))) == ["failed_late"]


@pytest.mark.parametrize("more, paid", [(1, ["390.00"]), (500, [])])
async def test_it_stops_where_shopify_prices_the_items_otherwise(world, shop, more, paid):
    delivered(shop)["lineItems"][0]["paid"] += more
    run = await approved(world)
    assert await world.refunded("101") == paid
    assert paid or "Shopify prices these items at INR 395.00" in open_cases(run)["unpaid"]


async def test_an_unshipped_order_is_cancelled_and_then_refunded(world, shop):
    shop.pay(order := shop.add_order("101", lines=LINES))
    shop.faults.append("THROTTLED")
    run = await approved(world, "Please cancel order 101.")
    assert (run["status"], await world.refunded("101")) == ("completed", ["1390.00"])
    assert order["cancelledAt"] and shop.operations.index("Job") < shop.operations.index(
        "CreateRefund"
    )


async def test_an_untracked_parcel_is_not_said_to_be_on_its_way_and_is_not_anothers_to_see(
    world, shop
):
    shop.pay(order := shop.add_order("101", lines=LINES))
    shop.ship(order, "FULFILLED")
    told = (await world.run("Where is my order?", CARA))["customer_message"]
    assert "left us on" in told and "KP1" in told and "on its way" not in told
    assert "KP1" not in (await world.run("Where is order 101?", f"o{CARA}"))["customer_message"]


async def test_an_outage_delays_a_refund_and_a_revoked_secret_opens_one_case(world, shop):
    delivered(shop)
    run = await world.run(BROKEN, CARA)
    shop.is_down = True
    await world.rule(run, token=world.token)
    await world.waits_for(run["run_id"], "gateway")
    shop.is_down, shop.revoked = False, True
    await eventually(world.desk.open_cases)
    asked = await world.start("Where is order 101?", CARA)
    await world.waits_for(asked, "gateway")
    shop.revoked = False
    assert (await world.finished(asked))["status"] == "completed"
    assert states(await world.finished(run["run_id"])) == ["succeeded"]
    assert [case.subject for case in await world.desk.open_cases()] == ["SHOPIFY_CLIENT_SECRET"]
