"""Approving less, taking over, and a person's own refund, through whole runs."""

import asyncio
import csv
import io

import pytest
from temporalio.client import Client

from refund_agent.client import AgentClient
from refund_agent.core.errors import BadInput
from refund_ops.desk.temporal import signal_and_wait
from tests.support.goods import add_goods, items
from tests.support.letters import gist
from tests.support.staff import add_lead, lower, request_of, run_request, staff_refund
from tests.support.world import open_cases, states

MUGS = "The mugs in order 1 are cracked. I want a refund."


async def test_a_lowered_grant_is_paid_told_and_never_under_its_old_approval(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    await world.desk.set_paused(True, "asha", None)
    assert "never raised" in (await lower(world, run, "2000.01")).reason
    assert (
        "approve_less"
        in (
            await signal_and_wait(world.desk, run["run_id"], "approve_refund", _with_less(run))
        ).reason
    )
    assert (await lower(world, run, "1200.50")).counted
    assert "asha lowered it to INR 1,200.50" in (await world.rule(run, approver="ben")).reason
    await world.desk.reply(run["run_id"], "Thank you.")  # it is read, and the approval stands
    await world.desk.set_paused(False, "asha", None)

    run = await world.finished(run["run_id"])
    assert (run["status"], states(run), run["cases"]) == (
        "completed",
        ["rejected", "processing"],
        [],
    )
    assert await world.refunded("1") == ["1200.50"]
    told = run["customer_message"]
    assert "approved a part of it: ₹1,200.50" in told and "owed" not in told and "2,000" not in told
    again = await world.run()  # what was taken off counts as rejected
    assert (again["pending_approval"]["amount"], states(again)) == ("799.50", ["awaiting_approval"])


def _with_less(run):
    keys = ("intent_id", "payment_id", "amount")
    return {key: run["pending_approval"][key] for key in keys} | {"approver": "a", "lower_to": "1"}


async def test_two_approvers_who_lower_one_request_at_once_pay_it_once(world):
    world.set(verify_approvers=True)
    await world.add_order("1", "2000.00")
    run = await world.run()
    tokens = {name: await add_lead(world, name, 150_000) for name in ("asha", "ben")}
    assert "limit" in (await lower(world, run, "1600", token=tokens["asha"])).reason
    receipts = await asyncio.gather(
        lower(world, run, "1500", token=tokens["asha"]),
        lower(world, run, "400", approver="ben", token=tokens["ben"]),
    )
    await world.finished(run["run_id"])
    assert sorted(one.counted for one in receipts) == [False, True]
    assert await world.refunded("1") == ["1500.00" if receipts[0].counted else "400.00"]


async def test_a_lowered_grant_whose_approver_is_revoked_can_be_lowered_again(world):
    await add_goods(world)
    run, token = await world.run(MUGS), await add_lead(world)
    await world.desk.set_paused(True, "asha", None)
    await lower(world, run, items=items(L3=2), approver="lena", token=token)
    await world.desk.revoke_approver("lena")
    await world.desk.set_paused(False, "asha", None)
    await world.waits_for(run["run_id"], "approval")

    client = AgentClient(await Client.connect(world.settings.temporal_address))
    handle = client.run(run["run_id"])
    pending = (await handle.wait()).pending_approval
    assert pending.amount == "666.66"
    assert (await handle.approve(pending, approver="asha", items={"L3": 1})).counted
    result = await handle.result()
    assert (result.status, await world.refunded("1")) == ("completed", ["333.33"])
    assert "666" not in result.customer_message and "not approved" not in result.customer_message


async def test_the_commands_lower_take_over_refund_find_and_export(world):
    await add_goods(world)
    await world.add_order("2", "2000.00")
    first, second = await world.run(MUGS), await world.run("Order 2 was charged twice.")
    approve = ("approve", first["run_id"], "--approver", "asha", "--yes")
    above = await world.cli(*approve, "--amount", "₹1,200")
    assert (above.returncode, "still waiting" in above.stderr) == (2, True)
    assert "INR 666.66" in (await world.cli(*approve, "--item", "L3=2")).stdout

    await world.cli_json("reject", second["run_id"], "--approver", "ben", "--take-over")
    second = await world.finished(second["run_id"])
    assert "ben rejected" in open_cases(second)["handed_over"]
    assert gist(second["customer_message"]).endswith("take it from here and get back to you.")
    [case] = second["cases"]
    own = ("refund", "2", "--by", "ben", "--reason", "goodwill", "--case", case["case_id"])
    asked = await world.cli(*own, "--amount", "1.200,50", input="y\n")
    assert "INR 1,200.50 to pay_2_1" in asked.stdout and "completed" in asked.stdout
    assert (await world.desk.open_cases(), await world.refunded("2")) == ([], ["1200.50"])

    found = await world.cli_json("list", "--search", "#PAY_2_1")
    assert [(row["asked_by"], row["order_ids"]) for row in found] == [("ben", ["2"]), (None, ["2"])]
    rows = csv.DictReader(io.StringIO((await world.cli("export")).stdout))
    paid = [(r["asked_by"], r["approver"], r["items"]) for r in rows if r["state"] != "rejected"]
    assert paid == [("", "asha", "2 x L3"), ("ben", "ben", "")]


async def test_a_leads_refund_that_races_the_agents_pays_no_more_than_is_owed(world):
    orders = [str(number) for number in range(1, 5)]
    for order_id in orders:
        await world.add_order(order_id, "500.00")
    await world.start_worker()
    requests = [await request_of(world, None, "duplicate", order_id) for order_id in orders]
    await world.run()  # on the first order the agent surely wins
    runs = await asyncio.gather(
        *(run_request(world, request) for request in requests),
        *(world.run(f"Order {order_id} was charged twice.") for order_id in orders),
    )
    assert [await world.refunded(order_id) for order_id in orders] == [["500.00"]] * 4
    assert runs[0]["refunds"][0]["denial"] == "stale"


async def test_with_verified_approvers_it_takes_a_proof_a_right_and_stays_within_limits(world):
    world.set(verify_approvers=True)
    await world.add_order("1", "4000.00", captures=1)
    await world.add_order("2", "4000.00", captures=1)
    lena, asha = (
        await add_lead(world, limit=100_000, daily=150_000),
        await add_lead(world, "asha", daily=0),
    )
    for wish, why in (
        ({}, "TOKEN"),
        ({"token": asha}, "not the token"),
        ({"by": "asha", "token": asha}, "may not start"),
    ):
        with pytest.raises(BadInput, match=why):
            await request_of(world, "100", **wish)

    request = await request_of(world, "900", token=lena)
    forged = [{"proof": None}, {"amount_minor": 95_000}, {"approver": "asha"}]
    for number, change in enumerate([*forged, {}]):  # the last only has another request's id
        staff = request.staff.model_copy(
            update=change | {"request_id": f"t{number}"} if change else {}
        )
        run = await run_request(
            world, request.model_copy(update={"staff": staff, "request_id": f"t{number}"})
        )
        assert run["refunds"][0]["denial"] == "not_allowed"
    paid = await run_request(world, request)
    assert (paid["status"], paid["decider"], paid["refunds"][0]["approver"]) == (
        "completed",
        "staff",
        "lena",
    )

    on_order = await staff_refund(world, "200", token=lena)
    today = await staff_refund(world, "700", order_id="2", token=lena)
    assert "for one order" in on_order["pending_approval"]["verdict"]
    assert "24 hours" in today["pending_approval"]["verdict"]
    assert "someone else" in (await world.rule(today, approver="lena", token=lena)).reason
    await world.approve(today, token=asha)
    assert (await world.refunded("1"), await world.refunded("2")) == (["900.00"], ["700.00"])


async def test_the_gate_checks_the_right_itself(world):
    await world.add_order("1", "4000.00", captures=1)
    request = await request_of(world, "100", token=await add_lead(world, daily=0))
    world.set(verify_approvers=True)
    assert "may not start" in (await run_request(world, request))["refunds"][0]["verdict"]


async def test_a_goodwill_refund_hides_no_duplicate_and_closes_no_other_customers_case(world):
    await world.add_order("1", "2000.00")
    [case] = (await world.run("I want a person.", "cus_2"))["cases"]
    with pytest.raises(BadInput, match="another customer's"):
        await request_of(world, "50", case_id=case["case_id"])
    run = await staff_refund(world, "50")
    assert open_cases(run) == {"handed_over": "Order 1 is owed INR 2,000.00."}
    assert [one.case_id for one in await world.desk.open_cases()] == [2, 1]  # money first
    await world.add_order("2", "10.00", captures=1)
    with pytest.raises(BadInput, match="about money on order 1"):
        await request_of(world, "1", order_id="2", case_id=2)


async def test_a_whole_unshipped_order_is_stopped_and_a_rejected_request_is_told_to_nobody(world):
    world.change_profile(send_replies=True)
    await add_goods(world, parcels=())
    run = await staff_refund(world, None, "customer_request", token=await add_lead(world, limit=1))
    assert run["pending_approval"]["cancels_order"]
    assert not (await world.reject(run))["ready_to_send"]


async def test_the_search_finds_a_run_by_any_id_in_any_case(world):
    await world.add_order("A-1", "500.00", customer="Cara@example.com")
    paid = await world.run("Order A-1 was charged twice.", "Cara@example.com", request_id="T-9")
    other = await world.run("I want a person.")
    [leg] = paid["refunds"]
    ids = ("a-1", " #A-1 ", "cara@EXAMPLE.com", "t-9", paid["run_id"], "pay_A-1_1")
    for text in (*ids, leg["refund_id"].upper(), leg["intent_id"], leg["grant_id"]):
        assert [run.run_id for run in await world.desk.latest_runs(9, 0, text)] == [
            paid["run_id"]
        ], text
    for text, found in (
        ("case 1", [other["run_id"]]),
        ("A-", []),
        ("%", []),
        ("#", []),
        ("\0", []),
    ):
        assert [run.run_id for run in await world.desk.latest_runs(9, 0, text)] == found, text
