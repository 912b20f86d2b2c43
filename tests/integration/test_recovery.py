"""After Postgres is restored, Temporal loses a run, or a worker is told to stop."""

import asyncio
from contextlib import suppress

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError

from activities.starting import workflow_place
from refund_agent.changes.refund import paying
from refund_agent.core.runs import RunRequest
from refund_agent.ledger import runs
from refund_agent.ledger.database import DatabaseDown
from tests.support.backups import back_up, restore
from tests.support.fakes.claude import HANG
from tests.support.fakes.stripe import FakeStripe
from tests.support.trials import ask, trials
from tests.support.world import CUSTOMER, attempts_of, eventually, open_cases, states


async def admitted_long_ago(world, **request):
    """As a starter leaves it that dies between the ledger and Temporal."""
    request = RunRequest(
        **{"text": "Order 1 was charged twice."} | request, customer_id=CUSTOMER, request_id="7"
    )
    run_id = runs.run_id_of(world.desk.ledger, "7")
    async with world.desk.ledger.transaction() as db:
        await runs.admit(db, run_id, request, workflow_place(world.settings))
    await world.sql("update ledger.runs set received_at = now() - interval '1 hour'")
    await world.start_worker()
    return run_id, request


async def ticket(world, order_id):
    return await world.start(f"Order {order_id} was charged twice.", request_id=f"t-{order_id}")


@pytest.mark.parametrize("delivered_again", [False, True])
async def test_after_a_restore_no_ticket_is_stuck_and_no_reply_false(
    world, servers, delivered_again
):
    stripe = await world.use_gateway(FakeStripe())
    totals = {"11": "2000.00", "12": "2000.00", "13": "2000.00", "14": "300.00", "15": "2000.00"}
    for order_id, total in totals.items():
        await world.add_order(order_id, total)
    run = {key: await world.follow(await ticket(world, key)) for key in ("11", "12", "13")}
    await world.desk.reconcile()
    dump = await back_up(world)
    await world.approve(run["12"])
    assert (await world.desk.reply(run["13"]["run_id"], "Do not refund it after all.")).counted
    run |= {key: await world.follow(await ticket(world, key)) for key in ("14", "15")}
    for key in ("12", "14"):
        await (await world.handle(run[key]["run_id"])).result()

    await restore(world, servers, dump, [one["run_id"] for one in run.values()])
    for key in ("14", "15") * delivered_again:
        assert await ticket(world, key) == run[key]["run_id"]
    assert (await world.desk.reconcile()).runs_closed == 0  # the worker did it before it polled
    now = {key: await world.follow(one["run_id"]) for key, one in run.items()}

    for key, refund in zip(("12", "14"), stripe.refunds, strict=True):
        case = open_cases(now[key])["handed_over"]
        assert "restored from a backup" in case and refund.refund_id in case
        assert (now[key]["action_taken"], now[key]["ready_to_send"]) == ("refund_issued", False)
        assert "sent no refund" not in now[key]["statement"]
        assert (await (await world.handle(run[key]["run_id"])).describe()).close_time
    await eventually(lambda: world.desk.count_messages(run["13"]["run_id"]))
    for key in ("13", "15"):
        assert (now[key]["state"], open_cases(now[key])) == ("waiting_for_approval", {})

    await world.desk.set_paused(False, "asha", None)
    assert (await world.approve(now["11"]))["action_taken"] == "refund_issued"  # it lost nothing
    assert (await world.run("Order 14 was charged twice."))["refunds"] == []
    assert ((await world.desk.reconcile()).runs_closed, len(stripe.refunds)) == (0, 3)


async def test_an_action_that_a_restore_lost_is_not_carried_out_again(world, servers):
    service = await trials(world)
    dump = await back_up(world)
    run = await ask(world)
    run = await world.approve(run) if run["pending_action"] else run
    await (await world.handle(run["run_id"])).result()
    await restore(world, servers, dump, [run["run_id"]])
    await world.desk.reconcile()

    after = await world.desk.view(run["run_id"])
    assert "may have carried out an action" in after["statement"]
    assert (len(service.calls), list(open_cases(after))) == (1, ["handed_over"])


async def test_a_run_that_temporal_loses_is_closed_by_the_next_pass_and_frees_its_money(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    client, execution = await world.desk.client(), WorkflowExecution(workflow_id=run["run_id"])
    await client.workflow_service.delete_workflow_execution(
        api.DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=execution)
    )

    async def is_gone():
        try:
            await client.get_workflow_handle(run["run_id"]).describe()
        except RPCError:
            return True

    await eventually(is_gone)
    await world.sql("update ledger.runs set temporal = temporal || '-elsewhere'")
    assert (await world.desk.reconcile()).runs_closed == 0
    await world.sql("update ledger.runs set temporal = replace(temporal, '-elsewhere', '')")
    assert (await world.desk.reconcile()).runs_closed == 1
    after = await world.desk.view(run["run_id"])
    assert (states(after), list(open_cases(after))) == (["cancelled"], ["handed_over"])
    assert (await world.approve(await world.run()))["action_taken"] == "refund_issued"


async def test_a_paused_workflow_stays_open(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    client = await world.desk.client()
    named = {"namespace": client.namespace, "workflow_id": run["run_id"], "request_id": "1"}
    await client.workflow_service.pause_workflow_execution(
        api.PauseWorkflowExecutionRequest(**named)
    )
    assert (await (await world.handle(run["run_id"])).describe()).status.name == "PAUSED"
    assert (await world.desk.reconcile()).runs_closed == 0

    unpause = api.UnpauseWorkflowExecutionRequest(**named)
    await client.workflow_service.unpause_workflow_execution(unpause)
    assert (await world.approve(run))["action_taken"] == "refund_issued"


async def test_a_ticket_whose_starter_was_stopped_before_its_workflow_began_runs(world):
    await world.add_order("1", "300.00")
    text, subject = "<p>It was charged twice.</p>", "Re: Order <b>1</b>, order 1"
    run_id, request = await admitted_long_ago(world, text=text, subject=subject)

    done = await world.desk.reconcile()
    assert (done.runs_started, done.runs_closed) == (1, 0)
    assert await world.desk.start(request) == run_id  # the batch is resumed
    assert (await world.finished(run_id))["action_taken"] == "refund_issued"


async def test_cancelling_a_run_with_no_workflow_does_not_start_it(world):
    await world.add_order("1", "300.00")
    run_id, _ = await admitted_long_ago(world)
    assert (await world.desk.cancel(run_id))["status"] == "cancelled"
    assert await world.refunded("1") == []


async def test_a_run_with_no_workflow_that_may_have_acted_gets_a_case_instead(world):
    service = await trials(world)
    run_id, _ = await admitted_long_ago(world, profile="trials")
    assert (await world.desk.reconcile()).runs_started == 0
    assert (list(open_cases(await world.desk.view(run_id))), service.calls) == (["handed_over"], [])


async def test_a_restored_run_does_not_call_a_paid_refund_unsent(world, servers, monkeypatch):
    stripe, reached = await world.use_gateway(FakeStripe()), asyncio.Event()
    await world.add_order("1", "2000.00")
    run = await world.run()
    dump = await back_up(world)

    async def postgres_is_down(*_):
        reached.set()
        raise DatabaseDown("Postgres is down.")

    with monkeypatch.context() as patched:
        patched.setattr("activities.changes.attempt", postgres_is_down)
        assert (await world.rule(run)).counted
        await reached.wait()
        await world.stop_worker()
    await restore(world, servers, dump, [run["run_id"]])

    after = await world.finished(run["run_id"])
    assert (after["action_taken"], len(stripe.refunds)) == ("refund_issued", 1)
    assert "did not go through" not in after["customer_message"]
    assert "restored" in after["detail"]


async def test_schedules_that_temporal_loses_are_made_again(world):
    world.set(reconcile_seconds=1, retain_days=30)
    await world.start_worker()
    client, queue = await world.desk.client(), world.settings.task_queue
    handles = [client.get_schedule_handle(f"{queue}-{job}") for job in ("retention", "reconciler")]

    async def both_exist():
        with suppress(RPCError):
            return [await handle.describe() for handle in handles]

    for _ in range(2):
        await eventually(both_exist)
        for handle in handles:
            await handle.delete()
    await world.stop_worker()
    with suppress(RPCError):
        await handles[1].delete()


async def test_a_worker_stops_during_a_model_call_and_another_takes_the_run(world):
    world.set(send_timeout_seconds=1)
    model = await world.use_model(HANG)
    process = await world.spawn_worker()
    run_id = await world.start()
    await eventually(lambda: model.requests)
    process.terminate()
    await eventually(lambda: process.poll() is not None)

    [attempt] = attempts_of(await world.desk.view(run_id), kind="model")
    assert (process.returncode, attempt["outcome"]) == (0, "dispatched")  # it did not wait it out
    await world.spawn_worker()
    await eventually(lambda: len(model.requests) == 2)


async def test_a_stopping_worker_finishes_its_send_and_begins_no_other(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("commit_then_hang")
    await world.add_order("1", "100.00", captures=3)
    process = await world.spawn_worker()
    run_id = await world.start()
    await eventually(lambda: stripe.sends)
    process.terminate()
    await eventually(lambda: "Stopping" in (world.folder / "worker-0.log").read_text())
    await asyncio.sleep(1)  # for the SDK to tell its activities
    stripe.release()
    await eventually(lambda: process.poll() is not None)

    assert sorted(states(await world.desk.view(run_id))) == ["approved", "succeeded"]
    await world.spawn_worker()
    assert (states(await world.finished(run_id)), len(stripe.sends)) == (["succeeded"] * 2, 2)


async def test_a_pass_that_is_cut_short_leaves_its_refunds_to_the_next(world, monkeypatch):
    world.set(send_timeout_seconds=1)
    stripe = await world.use_gateway(FakeStripe())
    stripe.new_refund_status = "pending"
    await world.add_order("1", "300.00")
    await world.run()
    looking = asyncio.Event()

    async def hang(*_):
        looking.set()
        await asyncio.Future()

    with monkeypatch.context() as patched:
        patched.setattr(paying, "read_back", hang)
        reconciling = asyncio.create_task(world.desk.reconcile(everything=False))
        await looking.wait()
        await world.stop_worker()
    assert [row[0] for row in await world.sql("select checked_at from ledger.intents")] == [None]
    await world.start_worker()
    assert (await reconciling).refunds_checked == 1
