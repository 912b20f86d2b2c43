"""G4: an approval is for one round of one request, whichever way it comes."""

import json
from datetime import UTC, datetime

import pytest
from temporalio.client import Client

from refund_agent.backends.store import ShopRows
from refund_agent.client import AgentClient
from refund_agent.core.approvals import ruling_for
from refund_agent.core.shop import Payment
from refund_agent.ledger.schema import MIGRATIONS
from tests.support.browser import send, signed_in_client
from tests.support.staff import add_lead, lower
from tests.support.trials import ask, trials
from tests.support.webhooks import webhook
from tests.support.world import doubts, eventually, states

VOIDED = "for round 1, whose approval was voided"


async def in_round(world, run_id, number):
    async def waits():
        run = await world.desk.view(run_id)
        pending = run["pending_approval"] or run["pending_action"]
        return run if pending and pending["round"] == number else None

    return await eventually(waits)


async def raw(world, run_id, signal, payload):
    """Signal the workflow itself, and return the ledger's receipt."""
    before = len((await world.desk.view(run_id))["signals"])
    await (await world.handle(run_id)).signal(signal, payload)

    async def receipts():
        return (await world.desk.view(run_id))["signals"][before:]

    return (await eventually(receipts))[0]


async def approved_and_voided(world, run, name="temp"):
    """Someone approves during a pause, and is then revoked. Returns the run in its next round."""
    pending = run["pending_approval"] or run["pending_action"]
    token = await world.desk.add_approver(name, {"INR": 500_000}, ["extend_trial"])
    await world.desk.set_paused(True, "ops", None)
    assert (await world.rule(run, approver=name, token=token)).counted
    await world.desk.revoke_approver(name)
    await world.desk.set_paused(False, "ops", None)
    return await in_round(world, run["run_id"], pending["round"] + 1)


@pytest.mark.parametrize("verified", [False, True])
async def test_a_signal_that_a_new_doubt_voided_never_counts_again(world, verified):
    world.set(verify_approvers=verified)
    token = await add_lead(world, "asha") if verified else None
    await world.add_order("1", "2000.00", captures=3)
    run = await world.run()
    _, ruling = ruling_for(run["pending_approval"], True, "asha", None, token)
    run_id, payload = run["run_id"], ruling.model_dump(exclude_none=True, exclude={"round"})
    odd = {"order_id": "1", "amount_minor": 700, "currency": "INR", "status": "captured"}
    await world.save(
        ShopRows(payments=[Payment(**odd, payment_id="odd", captured_at=datetime.now(UTC))])
    )
    assert (await raw(world, run_id, "approve_refund", payload))["counted"]
    again = await in_round(world, run_id, 2)
    assert doubts(again["pending_approval"]) == ["unbalanced"]

    refusals = [({}, VOIDED), ({"round": 1}, VOIDED), ({"round": 3}, "is in round 2")]
    for more, why in refusals + [({"round": 2}, "proof")] * verified:
        assert why in (await raw(world, run_id, "approve_refund", payload | more))["reason"]
    assert await world.refunded("1") == []
    await world.approve(again, token=token)
    assert await world.refunded("1") == ["2000.00"] * 2


async def test_every_way_to_decide_refuses_the_old_round_and_offers_the_new(world):
    receiver = await webhook(world)
    await world.add_order("1", "2000.00")
    first = await world.run()
    run_id, console = first["run_id"], await signed_in_client(world, "cara")
    temporal = await Client.connect(world.settings.temporal_address)
    handle = AgentClient(temporal, world.settings.task_queue).run(run_id)
    old_page, old_status = await console.get(f"/runs/{run_id}"), await handle.wait()
    await approved_and_voided(world, first)

    assert VOIDED in (await world.rule(first, "reject_refund")).reason
    assert VOIDED in (await lower(world, first, "500")).reason
    assert VOIDED in (await handle.approve(old_status.pending_approval, approver="ben")).reason
    assert VOIDED in await send(console, old_page, "/runs/", signal="approve_refund")

    printed = await world.cli("approve", run_id, "--approver", "ben", "--print-signal")
    assert json.loads(printed.stdout)["round"] == (await handle.wait()).pending_approval.round == 2
    shown = await handle.workflow.query("__temporal_workflow_metadata")
    assert '"round": 2' in shown.current_details
    page = await console.get(f"/runs/{run_id}")
    assert "and it counted" in await send(console, page, "/runs/", signal="approve_refund")
    await eventually(lambda: receiver.bodies("run.finished"))
    assert sorted(body["data"]["round"] for body in receiver.bodies("approval.needed")) == [1, 2]
    assert await world.refunded("1") == ["2000.00"]


async def test_an_actions_voided_approval_never_counts_again(world):
    service = await trials(world)
    first = await ask(world)
    console = await signed_in_client(
        world, "cara", await world.desk.add_approver("cara", {}, ["extend_trial"])
    )
    second = await approved_and_voided(world, first)
    await approved_and_voided(world, second)

    assert VOIDED in (await world.rule(first)).reason
    assert "for round 2" in (await world.rule(second)).reason
    assert service.calls == []
    page = await console.get(f"/runs/{first['run_id']}")
    assert "and it counted" in await send(console, page, "/runs/", signal="approve_action")
    await world.finished(first["run_id"])
    assert len(service.calls) == 1


async def test_the_upgrade_counts_the_approvals_that_were_voided_before_it(world):
    await trials(world)
    for order_id in "12":
        await world.add_order(order_id, "2000.00")
    untouched = await world.run("Order 2 was charged twice.", decider="rules")
    once = await approved_and_voided(world, await world.run(decider="rules"))
    twice = await approved_and_voided(world, once)
    action = await approved_and_voided(world, await ask(world))
    await world.stop_worker()
    async with world.desk.ledger.transaction() as db:
        await db.execute(
            """drop function ledger.next_round cascade;
            alter table ledger.intents drop column round;
            alter table ledger.actions drop column round"""
        )
        await db.execute(MIGRATIONS[19].read_text())

    waiting = {one["run_id"]: one["round"] for one in await world.desk.approvals()}
    assert [waiting[run["run_id"]] for run in (untouched, twice, action)] == [1, 3, 2]


async def test_postgres_begins_the_round_if_an_older_worker_voids_the_approval(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    await world.desk.set_paused(True, "ops", None)
    await world.rule(run)
    await world.sql("update ledger.intents set state = 'awaiting_approval', approver = null")

    assert VOIDED in (await world.rule(run)).reason
    assert states(await world.desk.view(run["run_id"])) == ["awaiting_approval"]
