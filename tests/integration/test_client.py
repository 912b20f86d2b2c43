"""Driving runs with a Temporal connection alone."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from refund_agent import client
from refund_agent.client import AgentClient, BadInput, RunFailed
from refund_agent.core.runs import RunRequest
from tests.support.trials import trials
from tests.support.world import CUSTOMER

ROOT = Path(__file__).parents[2]
TWICE = "Order 1 was charged twice."
PROGRAM = """
import asyncio, sys
import activities, workflows
from temporalio.client import Client
from refund_agent import client

async def main(address, queue):
    agent = client.AgentClient(await Client.connect(address), queue)
    run = await agent.start("Order 1 was charged twice.", customer_id="cus_1")
    now = await run.wait()
    assert (await run.approve(now.pending_approval, approver="asha")).counted
    print((await run.result()).model_dump_json())
    assert activities.MINE and workflows.MINE and "site" in client.__file__

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
async def agent(world):
    """On a connection with Temporal's default converter."""
    await world.add_order("1", "2000.00")
    temporal = await Client.connect(world.settings.temporal_address)
    return AgentClient(temporal, world.settings.task_queue)


async def test_from_a_wheel_beside_a_projects_own_workflows_and_activities(world, agent):
    def run(*command, **options):
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    project, site = world.folder / "project", world.folder / "site"
    await asyncio.to_thread(run, "-m", "hatchling", "build", "-t", "wheel", "-d", site, cwd=ROOT)
    run("-m", "zipfile", "-e", next(site.glob("*.whl")), site)
    project.mkdir()
    for name, text in {"workflows": "MINE = 1", "activities": "MINE = 1", "main": PROGRAM}.items():
        (project / f"{name}.py").write_text(text)
    await world.start_worker()
    where = world.settings.temporal_address, world.settings.task_queue
    said = await asyncio.to_thread(
        run, "main.py", *where, cwd=project, timeout=120, env={"PYTHONPATH": str(site)}
    )

    result = json.loads(said)
    assert (result["status"], result["refunds"][0]["amount"]) == ("completed", "2000.00")
    assert await world.refunded("1") == ["2000.00"]


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, queue: str) -> dict:
        ticket = {"text": TWICE, "customer_id": CUSTOMER}
        run_id = f"{workflow.info().workflow_id}-ticket"
        child = await workflow.start_child_workflow("AgentRun", ticket, id=run_id, task_queue=queue)
        pending = await workflow.execute_activity(
            what_waits, run_id, start_to_close_timeout=timedelta(minutes=1)
        )
        await child.signal("approve_refund", pending | {"approver": "asha"})
        return await child


@activity.defn
async def what_waits(run_id: str) -> dict:
    now = await AgentClient(activity.client()).run(run_id).wait()
    return now.pending_approval.model_dump(include={"intent_id", "payment_id", "amount"})


async def test_a_parent_workflow_starts_approves_and_reads_a_run(world, agent):
    await world.start_worker()
    own = f"{agent.task_queue}-parent"
    parts = {"workflows": [Parent], "activities": [what_waits]}
    async with Worker(
        agent.temporal, task_queue=own, workflow_runner=UnsandboxedWorkflowRunner(), **parts
    ):
        result = await agent.temporal.execute_workflow(
            Parent.run, agent.task_queue, id=own, task_queue=own
        )
    assert (result["run_id"], result["status"]) == (f"{own}-ticket", "completed")
    described = await (await world.handle(result["run_id"])).describe()
    assert described.search_attributes["AgentProfile"] == ["refund"]


async def test_receipts_say_why_not_and_a_wait_never_shows_what_was_decided(world, agent):
    await world.add_order("2", "100.00")
    await world.start_worker()
    run = await agent.start("I would like a refund.", customer_id=CUSTOMER)
    assert "Which order" in (await run.wait()).pending_question.text
    assert (await run.reply(TWICE)).counted
    now = await run.wait()
    assert (now.state, now.messages) == ("waiting_for_approval", [TWICE])

    less = now.pending_approval.model_copy(update={"amount": "1.00"})
    assert '"2000.00"' in (await run.approve(less, approver="asha")).reason
    assert (await run.reject(now.pending_approval, approver="asha")).counted
    assert (await run.wait()).result.status == "refused"
    assert not (await run.approve(now.pending_approval, approver="asha")).counted
    with pytest.raises(BadInput, match="pending_approval"):
        await run.approve(None, approver="asha")


async def test_an_action_is_approved_with_a_token_that_no_history_holds(world, agent):
    world.set(verify_approvers=True)
    service = await trials(world)
    token = await world.desk.add_approver("asha", {}, ["extend_trial"])
    await world.start_worker()
    run = await agent.start("More time, please.", customer_id=CUSTOMER, profile="trials")
    assert (
        await run.approve((await run.wait()).pending_action, approver="asha", token=token)
    ).counted
    assert ([one.state for one in (await run.result()).actions], len(service.calls)) == (
        ["succeeded"],
        1,
    )
    events = (await run.workflow.fetch_history()).events
    assert token.encode() not in b"".join(event.SerializeToString() for event in events)


async def test_every_ending_gives_a_result_or_says_why_not(world, agent):
    await world.start_worker()
    cancelled = await agent.start(TWICE, customer_id=CUSTOMER)
    await cancelled.wait()
    assert (await cancelled.cancel()).status == "cancelled"
    failed = await agent.start(TWICE, customer_id=CUSTOMER, profile="nobody")
    assert "no profile nobody" in (await failed.result()).detail

    terminated = await agent.start(TWICE, customer_id=CUSTOMER)
    await terminated.wait()
    await terminated.workflow.terminate()
    assert (await terminated.wait()).state == "finished"
    with pytest.raises(RunFailed, match="erminated"):
        await terminated.result()
    with pytest.raises(BadInput, match="no run"):
        await agent.run("nothing").wait()


async def test_a_request_id_is_one_run_and_a_clash_names_it(world, agent):
    first = await agent.start(TWICE, customer_id=CUSTOMER, request_id="t1")
    assert (await agent.start(TWICE, customer_id=CUSTOMER, request_id="t1")).run_id == first.run_id
    with pytest.raises(BadInput, match=first.run_id):
        await agent.start("Another.", customer_id=CUSTOMER, request_id="t1")
    with pytest.raises(BadInput, match="empty"):
        await agent.start(" ", customer_id=CUSTOMER)

    of_the_desk = (await world.run("Hello", request_id="t2"))["run_id"]
    with pytest.raises(RunFailed, match=f"already used .* by {of_the_desk}"):
        await (await agent.start("Another.", customer_id=CUSTOMER, request_id="t2")).result()
    await (await world.handle(of_the_desk)).result()
    with pytest.raises(WorkflowFailureError) as caught:
        ticket = {"text": "Hi", "customer_id": CUSTOMER, "request_id": "t3"}
        await agent.temporal.execute_workflow(
            "AgentRun", ticket, id=of_the_desk, task_queue=agent.task_queue
        )
    assert f"{of_the_desk} belongs to an earlier run" in caught.value.cause.cause.message


async def test_a_request_id_through_the_api_and_then_the_client_is_one_run(world, agent):
    first = await world.run(TWICE, request_id="t1")
    for _ in range(2):
        run = await agent.start(TWICE, customer_id=CUSTOMER, request_id="t1")
        assert run.run_id == first["run_id"]
    assert (await run.approve((await run.wait()).pending_approval, approver="asha")).counted
    assert (await run.result()).run_id == first["run_id"]
    assert len(await world.sql("table ledger.runs")) == 1


async def test_handles_made_while_no_worker_ran_move_to_the_requests_run(world, agent):
    request = RunRequest(text=TWICE, customer_id=CUSTOMER, request_id="t1")
    run_id = await world.desk.start(request)
    one, other = [await agent.start(TWICE, customer_id=CUSTOMER, request_id="t1") for _ in "ab"]
    writing, result = asyncio.create_task(one.reply("Hello?")), asyncio.create_task(other.result())
    await world.start_worker()

    assert (await writing).counted
    assert (await world.desk.view(run_id))["messages"] == ["Hello?"]
    await one.cancel()
    assert (await result).run_id == one.run_id == run_id


async def test_late_messages_are_cut_and_still_hold_the_approval(world, agent, monkeypatch):
    monkeypatch.setattr(client, "MAX_SIGNALLED", 1)
    run = agent.run((await world.run())["run_id"])
    whole, cut = [await run.reply("Do NOT refund. " * 100) for _ in range(2)]
    assert (whole.counted, cut.counted, "first 1,000" in cut.reason) == (True, True, True)

    now = await run.wait()
    assert ["characters cut" in message for message in now.messages] == [False, True]
    assert not (await run.approve(now.pending_approval, approver="asha", messages_seen=1)).counted
