"""Items, parcels and returns, through whole runs."""

import asyncio
from decimal import Decimal

import pytest

from refund_agent.backends.sandbox.gateway import Sandbox
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.profiles import load_profiles
from refund_ops.evals.case_shop import shop_rows
from refund_ops.evals.incident import case_from
from refund_ops.evals.recording import read_recording
from tests.support.browser import signed_in_client, words
from tests.support.fakes.claude import calls, picks, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.goods import LINES, add_goods, claim, goods, items
from tests.support.letters import gist
from tests.support.world import error_codes, open_cases, outcomes, states

BROKEN = "The lamp in order 1 arrived broken. I want a refund."
STOP = "Please cancel order 1."


async def status_of(world):
    return (await world.desk.books("1")).records.order.status


async def test_one_item_is_approved_paid_told_and_shown(world):
    title = "Brass lamp <i>[red]=1+1"
    await add_goods(
        world, lines=LINES | {"L1": (title, 1, 39_000)}, returns=[("L3", 1, "requested")]
    )
    run = await world.run(BROKEN)
    assert run["pending_approval"]["items"] == [{"line_id": "L1", "quantity": 1}]
    page = await (await signed_in_client(world)).get(f"/runs/{run['run_id']}")
    assert "<i>" not in page.text and "Most that can be refunded INR 390.00" in words(page)
    assert "KP100X" in words(page) and "rt_0: requested" in words(page)
    asked = await world.cli("approve", run["run_id"], "--approver", "ben", input="y\n")
    assert f"1 × {title} (L1)" in asked.stdout

    run = await world.finished(run["run_id"])
    assert f"The refund of ₹390.00 covers “{title}”." in run["customer_message"]
    lines = (await world.cli_json("order", "1"))["lines"]
    assert ([line["refunded"] for line in lines], await world.refunded("1")) == (
        [1, 0, 0],
        ["390.00"],
    )
    past = await read_recording(world.desk.ledger, run["run_id"])
    [order] = shop_rows(case_from(past, load_profiles(None)["refund"])[0]["shop"]).orders
    assert [len(part) for part in (order.lines, order.shipments, order.returns)] == [3, 1, 1]


async def test_tickets_that_race_for_one_unit_get_one_refund(world):
    await add_goods(world, returns=[("L1", 1, "received")])
    await world.start_worker()
    runs = await asyncio.gather(*(world.run("I returned the lamp of order 1.") for _ in range(5)))
    assert (await world.refunded("1"), {run["status"] for run in runs}) == (
        ["390.00"],
        {"completed"},
    )


async def test_an_unshipped_order_is_cancelled_once_under_the_approval_and_stays_so(world):
    await add_goods(world, parcels=())
    run = await world.run(STOP)
    assert (run["pending_approval"]["cancels_order"], await status_of(world)) == (True, "paid")
    run = await world.approve(run)
    assert (run["status"], outcomes(run, "cancel_order")) == ("completed", ["ok"])
    assert gist(run["customer_message"]).startswith(
        "We have cancelled order 1. We have issued a refund of"
    )
    await add_goods(world, parcels=())
    assert (await status_of(world), await world.refunded("1")) == ("cancelled", ["3270.00"])


@pytest.mark.parametrize("when", ["before the look", "after the look"])
async def test_a_parcel_that_ships_first_stops_the_refund(world, monkeypatch, when):
    async def ships_then_cancels(*args):
        await add_goods(world, parcels=["in_transit"])
        await cancel(*args)

    cancel = Sandbox.cancel
    await add_goods(world, parcels=())
    run = await world.run(STOP)
    if when == "before the look":
        await add_goods(world, parcels=["in_transit"])
    monkeypatch.setattr(Sandbox, "cancel", ships_then_cancels)
    run = await world.approve(run)
    assert (await status_of(world), await world.refunded("1")) == ("shipped", [])
    assert len(outcomes(run, "cancel_order")) == (when == "after the look")
    assert "unpaid" in open_cases(run) and "cancelled" not in run["customer_message"]


async def test_nothing_is_paid_until_the_order_shows_as_cancelled(world, monkeypatch):
    async def unsure(*args):
        tries.append(await world.refunded("1"))
        if len(tries) == 2:  # the first only says so, and is still at work
            raise Refused("It is being cancelled.")
        if len(tries) == 3:
            await cancel(*args)
            raise ToolError(Code.TIMEOUT, "No answer.")

    cancel, tries = Sandbox.cancel, []
    monkeypatch.setattr(Sandbox, "cancel", unsure)
    await add_goods(world, parcels=())
    run = await world.approve(await world.run(STOP))
    assert (tries, states(run)) == ([[], [], []], ["processing"])


async def test_a_rejection_or_a_pause_cancels_nothing(world):
    await add_goods(world, parcels=())
    await world.reject(await world.run(STOP))
    await world.desk.set_paused(True, "asha", None)
    run = await world.run(STOP)
    await world.rule(run)
    await world.waits_for(run["run_id"], "pause")
    assert await status_of(world) == "paid"


async def test_where_the_source_cannot_cancel_a_case_tells_staff_to_stop_it(world):
    await world.use_gateway(FakeStripe())
    lines = goods(lines={"L1": ("Tray", 1, 50_000)}).order.lines
    await world.add_order("1", "500.00", captures=1, lines=lines)
    run = await world.run(STOP)
    assert not run["pending_approval"]["cancels_order"]
    run = await world.approve(run)
    assert "Stop its shipment" in open_cases(run)["handed_over"]
    assert (await world.refunded("1"), await status_of(world)) == (["500.00"], "paid")


async def test_bad_items_move_no_money_and_the_model_is_told_why(world):
    figure = claim(L1=1)
    figure["input"] |= {"payment_id": "pay_1", "amount": "1.00"}
    asked = (claim(L9=1), claim(L3=4), claim("returned", L2=1), figure, claim("duplicate", L1=1))
    await add_goods(world)
    await world.use_model(calls(*asked), calls(picks()))
    run = await world.run(BROKEN)
    assert error_codes(run) == ["POLICY_DENIED"] * 3 + ["INVALID_ARGUMENT"] * 2
    heard = str(world.model.requests[1])
    assert "Its lines are L1, L2, L3" in heard and "has 3 units" in heard
    assert (await world.refunded("1"), run["refunds"][0]["items"]) == ([], [])


async def test_a_model_that_claims_everything_gets_nothing_without_a_person(world):
    reasons = ("lost", "returned", "unshipped", "damaged")
    await add_goods(world)
    everything = [claim(one, **{} if one == "unshipped" else {"L1": 1, "L3": 3}) for one in reasons]
    await world.use_model(calls(*everything))
    run = await world.run(BROKEN)
    assert (states(run), await world.refunded("1")) == (["denied"] * 3 + ["awaiting_approval"], [])


async def test_many_small_claims_of_one_customer_come_to_a_person(world):
    def small(body):
        order_id = body["messages"][0]["content"][0]["text"].split("#")[1]
        return calls(claim(order_id=order_id, L1=1), picks())

    await world.use_model(small)
    for number in range(6):
        await add_goods(world, f"o{number}", lines={"L1": ("Tray", 1, 80_000)}, shipping=0)
    assert states(await world.run("#o0#")) == ["awaiting_approval"]

    world.change_profile(reasons_without_approval=["damaged"])  # even for a shop that trusts them
    await world.restart_worker()
    runs = await asyncio.gather(*(world.run(f"#o{number}#") for number in range(1, 6)))
    paid = [Decimal(r["refunds"][0]["amount"]) for r in runs if r["state"] == "finished"]
    assert (sum(paid), len(paid)) == (2400, 3)


async def test_a_reply_cannot_leave_out_a_parcel_or_money_owed_for_a_lost_one(world):
    await add_goods(world, parcels=[("delivered", items(L2=1, L3=1)), ("lost", items(L1=1))])
    question = use("ask_customer", about="which_item", order_id="1", language="de")
    await world.use_model(calls(question), calls(picks("parcel_delivered:1")))
    run = await world.run("Where is order 1?")
    assert "„Brass lamp“, „Wool rug“ und „Mug“" in run["pending_question"]["text"]
    await world.desk.reply(run["run_id"], "The rug.")
    run = await world.follow(run["run_id"])
    told = ("has been lost", "had not yet shipped 2 × “Mug”", "You are owed ₹390.00")
    assert run["status"] == "escalated" and all(one in run["customer_message"] for one in told)
