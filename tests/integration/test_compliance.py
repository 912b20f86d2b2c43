"""`export`, `erase` and retention."""

import csv
import io
import json

import asyncpg
import pytest
from temporalio.service import RPCError

from refund_agent.core.errors import BadInput
from refund_agent.ledger import audit
from refund_agent.ledger.outbox import Event
from refund_ops.compliance import erase_customer
from tests.support.backups import tables_with
from tests.support.fakes.claude import A_POLICY, calls, diligent, report, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.secrecy import history_bytes
from tests.support.webhooks import webhook
from tests.support.world import eventually
from workflows.background import schedule_retention

PRIVATE = "Zanzibar"


async def is_gone(world, workflow_id):
    try:
        await (await world.handle(workflow_id)).describe()
    except RPCError:
        return True
    return False


async def test_export_has_one_inert_row_for_each_decision(world):
    await world.add_order("1", "2000.00")
    await world.add_order("2", "9000.00")
    paid = await world.approve(
        await world.run("=cmd() Order 1 was charged twice."), approver="@asha"
    )
    await world.run("Order 2 was charged twice.")
    await world.run("Order 2 was charged twice.", dry_run=True)
    first, second = csv.DictReader(io.StringIO((await world.cli("export")).stdout))

    assert (first["ticket"][:6], first["approver"]) == ("'=cmd(", "'@asha")
    assert (first["amount"], first["policy_version"]) == ("2000.00", "POL-REF-004")
    assert (first["refund_id"], first["decider"]) == (paid["refunds"][0]["refund_id"], "rules")
    assert first["proposed_at"] <= first["decided_at"] <= first["sent_at"]
    assert (second["state"], second["sent_at"]) == ("denied", "")


async def test_erase_leaves_no_text_of_closed_runs_and_keeps_the_money_record(world):
    await world.add_order("1", "2000.00")
    await world.add_order("2", "2000.00")
    question = calls(
        use("ask_customer", about="other", language="en", question=f"Are you in {PRIVATE}?")
    )
    last = report(status="escalated", suggested_reply=f"Enjoy {PRIVATE}.", open_questions=[PRIVATE])
    await world.use_model(diligent, question, last, report(A_POLICY), diligent)
    run = await world.approve(await world.run(f"Order 1 was charged twice, in {PRIVATE}."))
    await world.desk.reply(run["run_id"], f"Yes, {PRIVATE}.")
    run = await world.finished(run["run_id"])
    other = await world.run("Hello from Oslo.", customer="cus_2")
    waiting = await world.run("Order 2 was charged twice.", decider="rules")

    done = await world.cli_json("erase", "--customer", "cus_1")
    assert (done["erased_runs"], done["open_runs"]) == ([run["run_id"]], [waiting["run_id"]])
    assert not await tables_with(world, PRIVATE)
    assert [case["run_id"] for case in done["closed_cases"]] == [run["run_id"]]
    assert run["run_id"] not in [case.run_id for case in await world.desk.open_cases()]
    after = await world.desk.view(run["run_id"])
    assert (after["refunds"], after["status"]) == (run["refunds"], "escalated")
    assert (await world.cli("show", run["run_id"])).returncode == 0
    assert await world.desk.view(other["run_id"]) == other
    await eventually(lambda: is_gone(world, run["run_id"]))


async def test_erase_leaves_the_case_for_owed_money_open_and_its_later_note_ages_too(world):
    world.set(retain_days=30)
    await world.add_order("1", "900000.00")
    await world.run(f"Order 1 was charged twice, in {PRIVATE}.")
    assert (await erase_customer(world.desk, "cus_1"))["closed_cases"] == []
    [case] = await world.desk.open_cases()
    assert "INR 900,000.00 on order 1" in case.detail and not await tables_with(world, PRIVATE)

    await world.desk.mark_handled(case.case_id, "asha", f"Paid in {PRIVATE}")
    await world.sql("update ledger.cases set handled_at = now() - interval '31 days'")
    client, queue = await world.desk.client(), world.settings.task_queue
    assert await client.execute_workflow("EraseOldText", id=queue, task_queue=queue) == 1
    assert not await tables_with(world, PRIVATE)


async def test_erase_takes_the_note_of_a_resolve_from_wherever_either_release_put_it(world):
    receiver, stripe = await webhook(world), await world.use_gateway(FakeStripe())
    stripe.hide_new_refunds = stripe.totals_lag = True
    stripe.fail_next("commit_then_500", "refuse")
    await world.add_order("1", "300.00")
    run = await world.run()
    run_id, intent_id = run["run_id"], run["refunds"][0]["intent_id"]
    await world.desk.resolve(intent_id, True, "asha", f"Rang {PRIVATE}")
    [event] = await eventually(lambda: receiver.bodies("refund.settled"))
    assert b"Resolved" not in await history_bytes(world, f"{event['id']}-DeliverWebhook")

    # As 0.1.0 left it.
    why = f'Resolved by asha: rang "{PRIVATE}" \\ at 9:30\nand {PRIVATE} again'
    await world.tamper("update ledger.intents set detail = $1", why)
    async with world.desk.ledger.transaction() as db:
        await audit(db, "refund_succeeded", run_id, announce=False, why=why, was="unknown")
        await db.execute("update ledger.migrations set applied_at = now()")
    old_id = f"{world.settings.task_queue}-old"
    old = Event(
        event_id=old_id,
        type="run.finished",
        run_id=run_id,
        at=run["closed_at"],
        detail={"why": why},
    )
    client = await world.desk.client()
    await client.execute_workflow(
        "DeliverWebhook", old, id=old_id, task_queue=world.settings.task_queue
    )

    async def is_listed():
        return (await client.count_workflows(f"WorkflowId = '{old_id}'")).count

    await eventually(is_listed)
    await erase_customer(world.desk, "cus_1")
    assert not await tables_with(world, PRIVATE)
    [(kept,)] = await world.sql("select detail from ledger.audit where detail like '%[erased]%'")
    assert json.loads(kept) == {"why": "Resolved by asha: [erased]", "was": "unknown"}
    await eventually(lambda: is_gone(world, old_id))
    for change in ("detail = '{}'", "event = 'other'"):
        with pytest.raises(asyncpg.RaiseError, match="append-only"):
            await world.sql(f"update ledger.audit set {change}")


async def test_retention_erases_old_closed_runs_in_batches_and_keeps_the_rest(world, monkeypatch):
    monkeypatch.setattr("activities.erasing.RUNS_PER_TRANSACTION", 1)
    await world.use_gateway(FakeStripe())  # the sandbox's refunds stay `processing`, and so kept
    world.set(retain_days=30)
    for order_id, total in (("1", "300.00"), ("2", "300.00"), ("3", "2000.00"), ("4", "300.00")):
        await world.add_order(order_id, total)
    old = [await world.run(f"Order {n} was charged twice.\n\nRegards,\n{PRIVATE}") for n in "12"]
    kept = [await world.run("Order 3 was charged twice."), await world.run("Change my address.")]
    await world.sql("update ledger.runs set closed_at = closed_at - interval '31 days'")
    kept.append(await world.run("Order 4 was charged twice."))

    client, name = await world.desk.client(), f"{world.settings.task_queue}-retention"
    await schedule_retention(client, world.settings)
    await client.get_schedule_handle(name).trigger()

    async def is_erased():
        return not await tables_with(world, PRIVATE)

    await eventually(is_erased)
    for run in old:
        after = await world.desk.view(run["run_id"])
        assert (after["ticket"], after["refunds"]) == ("[erased]", run["refunds"])
        await eventually(lambda run=run: is_gone(world, run["run_id"]))
    assert (
        await client.execute_workflow("EraseOldText", id=name, task_queue=world.settings.task_queue)
        == 0
    )
    assert [(await world.desk.run(run["run_id"])).ticket for run in kept] == [
        r["ticket"] for r in kept
    ]
    assert (await world.run("Order 1 was charged twice."))["refunds"] == []

    world.set(retain_days=None)
    await schedule_retention(client, world.settings)
    with pytest.raises(RPCError):
        await client.get_schedule_handle(name).describe()


async def test_a_retention_shorter_than_the_refund_window_is_refused(world):
    world.set(retain_days=29)
    with pytest.raises(BadInput, match="Set it to 30 or more"):
        await world.start_worker()
