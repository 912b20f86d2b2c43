"""Whole runs on records that could mean two things, or that wait for the customer."""

import json

import pytest

from tests.support.exports import EMAIL, WHEN, charge, check_texts, import_texts, shopify, table
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import doubts, states

NO_CARD = {"payment_method_details": None}
CANCELLED = "Order 1001 was cancelled. Please refund it."


@pytest.fixture
async def stripe(world):
    return await world.use_gateway(FakeStripe())


async def test_another_sites_payment_with_the_same_order_id_goes_to_a_person(world, stripe):
    (recorded,) = await world.add_order("1001", "400.00", captures=1)
    stripe.payments[recorded].fields = NO_CARD
    strangers = stripe.add_payment("1001", 40_000, "INR", **NO_CARD)
    run = await world.run("Order 1001 was charged twice.")

    (doubt,) = run["pending_approval"]["doubts"]
    assert (doubt["code"], strangers in doubt["detail"], stripe.sends) == ("not_theirs", True, [])


async def test_a_line_whose_discount_is_our_share_out_goes_to_a_person(world):
    header, head = shopify(Total="2100", **{"Discount Amount": "500"}).splitlines()
    header += ",Fulfillment Status,Lineitem quantity,Lineitem name,Lineitem price"
    export = f"{header}\n{head},fulfilled,1,Coat,2000\n#1001{',' * head.count(',')},,1,Scarf,600"
    _, scarf = check_texts(world.folder, export)["records"]["lines"]
    back = {"return_id": "r", "order_id": "1001", "line_id": scarf["line_id"], "quantity": 1}
    await import_texts(world, export, json.dumps({"returns": [back | {"status": "received"}]}))
    run = await world.run("I returned the scarf from order 1001. Please refund it.", EMAIL)

    by_code = {doubt["code"]: doubt["detail"] for doubt in run["pending_approval"]["doubts"]}
    assert "600.00" in by_code["estimated_price"] and await world.refunded("1001") == []


async def test_store_credit_counts_beside_a_larger_refund_at_stripe(world, stripe):
    stripe.add_refund(stripe.add_payment("1001", 90_000, "INR", "ch_1"), 30_000)
    order = shopify("200", Total="900", **{"Cancelled at": f"{WHEN} +0000"})
    await import_texts(world, order, table(charge(Amount="900", refunded="300")))
    waiting = (await world.run(CANCELLED, EMAIL))["pending_approval"]
    assert (waiting["amount"], doubts(waiting), stripe.sends) == ("400.00", ["books_differ"], [])


async def test_the_customer_is_told_to_act_on_stripes_mail_until_they_have(world, stripe):
    await world.add_order("1001", "400.00", captures=1, status="cancelled")
    stripe.new_refund_status = "requires_action"
    asking = "What is the status of my refund for order 1001?"
    first, again = await world.run(CANCELLED), await world.run(asking)
    assert states(first) == ["processing"]
    for run in (first, again):
        assert "email from Stripe" in run["customer_message"]
        assert "being processed" not in run["customer_message"]

    stripe.set_refund_status(stripe.refunds[0].refund_id, "processing")
    later = (await world.run(asking))["customer_message"]
    assert "being processed" in later and "Stripe" not in later
