"""Whole runs on Shopify orders that were edited, returned, cancelled or held up."""

import pytest

from tests.support.fakes.claude import calls, picks, use
from tests.support.fakes.shopify import WAREHOUSE, FakeShopify
from tests.support.staff import add_lead
from tests.support.world import doubts, open_cases, states

CARA = "cara@example.com"
LINES = [("Lamp", 1, 60_000, 0, 0), ("Rug", 1, 30_000, 0, 0)]


@pytest.fixture
async def shop(world):
    world.token = await add_lead(world, "asha")
    return await world.use_gateway(FakeShopify())


def paid(shop, name="101", lines=LINES, **more):
    shop.pay(order := shop.add_order(name, lines=lines, **more))
    return order


async def test_a_parcel_is_told_as_it_stands_and_a_failed_one_is_handed_over(world, shop):
    problem = "a problem with the delivery"
    for name, (shown, words) in enumerate(
        {
            "NOT_DELIVERED": problem,
            "FAILURE": problem,
            "LABEL_VOIDED": problem,
            "LABEL_PRINTED": "had not yet left us",
            "READY_FOR_PICKUP": "ready for you to collect",
        }.items(),
        101,
    ):
        shop.ship(paid(shop, name, email=f"{name}{CARA}"), shown)
        run = await world.run(f"Where is order {name}?", f"{name}{CARA}")
        assert words in run["customer_message"] and "on its way" not in run["customer_message"]
        assert ("left us on" in run["customer_message"]) == (shown != "LABEL_PRINTED")
        assert list(open_cases(run)) == ["handed_over"] * (words == problem)


async def test_a_failed_parcel_is_handed_over_whatever_the_model_reports_and_even_unpaid(
    world, shop
):
    shop.pay(order := shop.add_order("101", lines=LINES), status="PENDING", kind="AUTHORIZATION")
    shop.ship(order, "NOT_DELIVERED")
    await world.use_model(calls(picks("parcel_undelivered:101")))
    run = await world.run("Where is order 101?", CARA)
    assert "could not be delivered" in open_cases(run)["handed_over"]


async def test_a_return_closed_with_no_refund_waits_for_a_person(world, shop):
    shop.ship(order := paid(shop))
    shop.send_back(order, order["lineItems"][0], 1, "RESTOCKED", "CLOSED")
    run = await world.run("I returned the lamp of order 101. Where is my refund?", CARA)
    assert (doubts(run["pending_approval"]), shop.sends) == (["settled_otherwise"], [])


async def test_a_closed_return_with_no_disposition_is_kept_with_a_doubt(world, shop):
    shop.ship(order := paid(shop))
    shop.send_back(order, order["lineItems"][0], 1, status="CLOSED")
    run = await world.run("I returned the lamp of order 101. Where is my refund?", CARA)
    assert "closed with no refund" in open_cases(run)["handed_over"] and shop.sends == []
    assert "no return" not in run["customer_message"].lower()


@pytest.mark.parametrize("outstanding, state", [(-90_000, "succeeded"), (0, "awaiting_approval")])
async def test_a_cancelled_order_is_paid_alone_only_if_shopify_shows_it_as_owed(
    world, shop, outstanding, state
):
    shop.cancel(order := paid(shop))
    order["outstanding"] = outstanding
    run = await world.run("Order 101 was cancelled. Where is my refund?", CARA)
    assert states(run) == [state]


async def test_a_removed_rug_is_owed_and_leaves_the_lamp_its_whole_price(world, shop):
    order = paid(shop)
    shop.edit(order, remove=[(order["lineItems"][1], 1)])
    shop.ship(order)
    await world.run("Where is my refund for order 101?", CARA)
    assert await world.refunded("101") == ["300.00"] and "refundLineItems" not in shop.sends[0]

    run = await world.run("The lamp in order 101 is broken. I want a refund.", CARA)
    assert (run["pending_approval"]["amount"], doubts(run["pending_approval"])) == ("600.00", [])


@pytest.mark.parametrize("refunded_by_staff", [True, False])
async def test_an_edit_that_is_settled_owes_nothing_and_raises_no_doubt(
    world, shop, refunded_by_staff
):
    order = paid(shop)
    if refunded_by_staff:
        shop.edit(order, remove=[(order["lineItems"][1], 1)])
        shop.refund(order, [(order["transactions"][0], 30_000)])
    else:
        shop.edit(order, [(order["lineItems"][0], 1)], add=[("Tall lamp", 1, 60_000, 0, 0)])
    books = await world.desk.books("101")
    assert (books.proved_owed, books.doubts) == (0, [])
    assert books.refundable == (60_000 if refunded_by_staff else 90_000)


def with_a_tip_and_a_card(shop):
    extras = [("Tip", 1, 1_000, 0, 0), ("Gift card", 1, 5_000, 0, 0)]
    order = paid(shop, lines=LINES[:1] + extras, shipping=4_000)
    _, tip, card = order["lineItems"]
    tip["requiresShipping"] = card["requiresShipping"] = False
    shop.ship(order, "FULFILLED", [card])
    return order


async def test_a_tip_is_not_waiting_to_ship_and_withholds_no_shipping(world, shop):
    order = with_a_tip_and_a_card(shop)
    shop.ship(order, lines=order["lineItems"][:1])
    assert "Tip" not in (await world.run("Where is order 101?", CARA))["customer_message"]
    run = await world.run("The lamp in order 101 is broken. I want a refund.", CARA)
    assert run["pending_approval"]["amount"] == "640.00"


async def test_a_digital_card_does_not_block_a_cancellation(world, shop):
    order = with_a_tip_and_a_card(shop)
    run = await world.approve(await world.run("Please cancel order 101.", CARA), token=world.token)
    assert order["cancelledAt"] and states(run) == ["succeeded"]


async def test_a_cancel_job_that_fails_is_sent_once_and_opens_a_case(world, shop):
    paid(shop)
    shop.cancel_error = "The warehouse has begun to pack it."
    run = await world.approve(await world.run("Please cancel order 101.", CARA), token=world.token)
    assert (states(run), shop.operations.count("Cancel"), shop.sends) == (["denied"], 1, [])
    assert "begun to pack" in open_cases(run)["unpaid"]


@pytest.mark.parametrize("number", ["XPAV284CT", "XPAVQRSCT"])
async def test_a_confirmation_number_names_the_customers_own_order(world, shop, number):
    shop.ship(paid(shop, confirmationNumber=number))
    paid(shop, "102", LINES[:1])
    asked = f"Where is my order #{number}?"
    assert "KP1" in (await world.run(asked, CARA))["customer_message"]
    assert "KP1" not in str(await world.run(asked, "omar@example.com"))


async def asks_to_drop_the_rug(world, shop):
    order = paid(shop)
    rug = {"line_id": order["lineItems"][1]["id"].rpartition("/")[2], "quantity": 1}
    asked = use("issue_refund", order_id="101", reason="customer_request", items=[rug])
    await world.use_model(calls(asked, picks()), calls(picks()))
    return order, await world.run("Please take the rug off order 101.", CARA)


async def test_unshipped_units_are_stopped_by_their_refund(world, shop):
    shop.scopes.append("read_locations")
    order, run = await asks_to_drop_the_rug(world, shop)
    run = await world.approve(run, token=world.token)
    [row] = shop.sends[0]["refundLineItems"]
    assert (row["restockType"], row["locationId"], open_cases(run)) == ("CANCEL", WAREHOUSE, {})
    assert [line["unfulfilledQuantity"] for line in order["lineItems"]] == [1, 0]


async def test_an_app_that_reads_no_locations_refunds_and_has_staff_stop_the_units(world, shop):
    _, run = await asks_to_drop_the_rug(world, shop)
    run = await world.approve(run, token=world.token)
    assert states(run) == ["succeeded"] and "Stop their shipment" in open_cases(run)["handed_over"]
    assert len(await world.desk.open_cases()) == 1


async def test_units_that_leave_before_the_approval_are_not_refunded(world, shop):
    shop.scopes.append("read_locations")
    order, run = await asks_to_drop_the_rug(world, shop)
    shop.ship(order, "IN_TRANSIT")
    run = await world.approve(run, token=world.token)
    assert (states(run), shop.sends, list(open_cases(run))) == (["denied"], [], ["unpaid"])


async def test_a_reissued_order_that_is_free_makes_a_cancelled_one_wait(world, shop):
    shop.cancel(paid(shop))
    shop.add_order(
        "102", lines=[("Lamp", 1, 60_000, 60_000, 0)], processedAt=shop.orders[0]["cancelledAt"]
    )
    run = await world.run("Order 101 was cancelled. Where is my refund?", CARA)
    assert doubts(run["pending_approval"]) == ["settled_otherwise"]
