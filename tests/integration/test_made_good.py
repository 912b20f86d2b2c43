"""Whole runs on orders that the shop may have settled, edited or not yet shipped."""

from datetime import datetime

from tests.support.fakes.claude import calls, picks
from tests.support.goods import add_goods, changed, claim, goods, items, save_goods, with_lines
from tests.support.world import doubts, open_cases

PAIR = {"L1": ("Brass lamp", 1, 30_000), "L2": ("Mug", 1, 30_000)}
BOTH_BACK = [(key, 1, "received") for key in PAIR]


async def test_an_open_case_holds_up_all_but_a_duplicate_on_each_order_of_its_ticket(world):
    for order_id in "123":
        await add_goods(world, order_id, parcels=["lost"], lines=PAIR, days=5 + int(order_id))
    await world.add_order("4", "400.00")
    lost = [calls(claim("lost", order_id), picks()) for order_id in "23"]
    await world.use_model(
        calls(picks(status="escalated")), *lost, calls(claim("duplicate", "4"), picks())
    )
    first = await world.run("Please send order 1, order 2 and order 4 again.")
    assert list(open_cases(first)) == ["handed_over"]

    held = await world.run("When will order 2 come?")
    assert doubts(held["pending_approval"]) == ["with_staff"]
    assert [doubt.code for doubt in (await world.desk.books("2")).doubts] == ["with_staff"]
    await world.run("Where is order 3?")
    await world.run("Order 4 was charged twice.")
    assert [await world.refunded(one) for one in "234"] == [[], ["680.00"], ["400.00"]]


async def test_an_edit_is_refunded_and_explained(world):
    records = with_lines(goods(lines=PAIR, shipping=0, parcels=()), L2={"removed": 1})
    await save_goods(world, changed(records, total_minor=30_000))
    await world.use_model(calls(claim("edited"), picks("order_not_shipped:1")))
    run = await world.run("You took the mug off order 1. Where is my money?")
    assert (run["status"], await world.refunded("1")) == ("completed", ["300.00"])
    assert "no longer includes “Mug”" in run["customer_message"]


async def test_a_tip_is_never_said_to_be_unshipped(world):
    records = goods(lines=PAIR | {"T": ("Tip", 1, 500)}, parcels=[("delivered", items(L1=1))])
    await save_goods(world, with_lines(records, T={"ships": False}))
    told = (await world.run("Where is order 1?"))["customer_message"]
    assert "not yet shipped “Mug”." in told and "Tip" not in told


async def test_a_refund_of_one_unshipped_line_opens_a_case_to_stop_it(world):
    await add_goods(world, lines=PAIR, parcels=())
    await world.use_model(calls(claim("customer_request", L2=1), picks()))
    waiting = await world.run("Cancel just the mug in order 1.")
    assert waiting["pending_approval"]["stop_by_hand"]
    run = await world.approve(waiting)
    assert await world.refunded("1") == ["300.00"]
    assert "not shipped: 1 of line L2. Stop their shipment" in open_cases(run)["handed_over"]


async def test_staff_who_refund_a_whole_unshipped_order_get_a_case_to_stop_it(world):
    await add_goods(world, lines=PAIR, parcels=())
    await world.start_worker()
    asked = ("refund", "1", "--by", "asha", "--reason", "goodwill", "--amount", "680", "--yes")
    assert "Stop their shipment" in open_cases(await world.cli_json(*asked))["handed_over"]


async def test_a_request_that_cancels_an_order_cannot_be_lowered(world):
    await add_goods(world, lines=PAIR, parcels=())
    run = await world.run("Please cancel order 1.")
    done = await world.cli("approve", run["run_id"], "--approver", "a", "--amount", "500", "--yes")
    assert done.returncode == 2 and "cancels the whole order" in " ".join(done.stderr.split())
    assert (await world.desk.run(run["run_id"])).waiting_for == "approval"


async def test_a_claim_after_a_whole_order_was_lowered_by_amount_opens_a_case(world):
    await add_goods(world)
    await world.use_model(
        calls(claim(L1=1, L2=1, L3=3), picks()), calls(picks()), calls(claim(L2=1), picks())
    )
    run = await world.run("Order 1 arrived smashed.")
    await world.cli_json("approve", run["run_id"], "--approver", "a", "--amount", "390", "--yes")
    assert not (await world.finished(run["run_id"]))["cases"]
    later = await world.run("The rug in order 1 is torn too.")
    assert list(open_cases(later)) == ["handed_over"] and await world.refunded("1") == ["390.00"]


async def test_shipping_that_two_overlapping_requests_both_left_out_gets_a_case(world):
    await add_goods(world, lines=PAIR, parcels=[("delivered", items(L1=1)), ("lost", items(L2=1))])
    await world.use_model(
        calls(claim(L1=1), picks()), calls(claim("lost"), picks()), calls(picks())
    )
    lamp = await world.run("The lamp in order 1 is broken.")
    await world.run("Where is the mug of order 1?")
    assert "shipping of INR 80.00 is not" in open_cases(await world.approve(lamp))["handed_over"]
    assert await world.refunded("1") == ["300.00", "300.00"]


async def test_a_whole_return_is_told_that_its_delivery_charge_is_kept(world):
    await add_goods(world, lines=PAIR, returns=BOTH_BACK)
    await world.use_model(calls(claim("returned"), picks()))
    run = await world.run("I sent order 1 back. Refund it, with the delivery charge.")
    assert "The delivery charge of ₹80.00 is not refunded" in run["customer_message"]


async def test_staff_see_what_a_return_is_owed_after_its_fee(world):
    world.change_profile(return_fee="50.00")
    await add_goods(world, lines=PAIR, returns=BOTH_BACK)
    assert (await world.cli_json("order", "1"))["owed"]["returned"] == "550.00"
    await world.run("I returned order 1. Where is my refund?")
    assert await world.refunded("1") == ["550.00"]


async def test_a_letter_gives_the_day_of_the_profiles_time_zone(world):
    world.change_profile(time_zone="America/Los_Angeles")
    records = goods()
    arrived = {"delivered_at": datetime.fromisoformat("2026-12-23T02:30Z")}
    parcel = records.order.shipments[0].model_copy(update=arrived)
    await save_goods(world, changed(records, shipments=[parcel]))
    assert "December 22, 2026" in (await world.run("Where is order 1?"))["customer_message"]


async def test_one_billing_customers_many_requests_come_to_a_person(world):
    runs = []
    for order_id in "123":
        await world.add_order(order_id, "140.00", 1, currency="USD")
        runs.append(await world.run(f"I want a refund for order {order_id}.", profile="billing"))
    assert [bool(run["pending_approval"]) for run in runs] == [False, False, True]
