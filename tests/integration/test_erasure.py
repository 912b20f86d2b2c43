"""After `erase`, no table holds the person's name or words."""

from datetime import datetime, timedelta

from temporalio.service import RPCError, RPCStatusCode

from activities import erasing
from refund_agent.client import AgentClient
from refund_ops.compliance import erase_customer
from tests.support.backups import tables_with
from tests.support.exports import EMAIL, WHEN, charge, import_texts, shopify, table
from tests.support.world import CUSTOMER, eventually, states

NAME = "Zanzibar"
MONEY = {"currency": "INR"}


def order(order_id, customer, note):
    row = {"order_id": order_id, "customer_id": customer, "status": "paid", "total": "300.00"}
    return row | MONEY | {"placed_at": f"{WHEN}Z", "note": note}


def payment(payment_id, order_id):
    row = {"payment_id": payment_id, "order_id": order_id, "amount": "300.00"} | MONEY
    return row | {"status": "captured", "captured_at": f"{WHEN}Z", "tender": "manual"}


def refund(refund_id, payment_id, note):
    row = {"refund_id": refund_id, "payment_id": payment_id, "amount": "300.00"} | MONEY
    return row | {"status": "failed", "created_at": f"{WHEN}Z", "note": note}


FILES = [
    table(order("1", CUSTOMER, f'"For ""{NAME}"" \\"'), order("2", "cus_2", "For Oslo")),
    table(payment("pay_1", "1"), payment("pay_2", "1"), payment("pay_3", "2")),
    table(refund("re_1", "pay_1", f"{NAME} rang"), refund("re_2", "pay_3", "Bergen rang")),
]


async def paid_by_hand(world):
    """Corrected twice, so that a case quotes a reference that the leg no longer has."""
    await import_texts(world, *FILES)
    run = await world.run(f"Order 1 was charged twice. Yours, {NAME}")
    if run["pending_approval"]:
        run = await world.approve(run)
    intent_id = run["refunds"][0]["intent_id"]
    await world.desk.resolve(intent_id, True, "asha", "", f"UPI to {NAME} (home)")
    await world.desk.resolve(intent_id, False, "asha", f"{NAME} never got it.")
    await world.desk.resolve(intent_id, True, "asha", "", f"Cheque for {NAME}")
    return run["run_id"]


async def test_erase_leaves_the_name_in_no_table_and_an_import_does_not_bring_it_back(world):
    run_id = await paid_by_hand(world)
    had_it = {"ledger.intents", "ledger.cases", "sandbox.orders", "sandbox.refunds"}
    assert had_it | {"sandbox.imported"} <= set(await tables_with(world, NAME))

    assert (await erase_customer(world.desk, CUSTOMER))["erased_orders"] == ["1"]
    assert await tables_with(world, NAME) == []
    assert states(await world.desk.view(run_id)) == ["succeeded"]
    assert (await import_texts(world, *FILES))["changed"] == 0
    assert await tables_with(world, NAME) == []
    for others in ("Oslo", "Bergen"):
        assert "sandbox.imported" in await tables_with(world, others)

    await import_texts(world, table(order("3", CUSTOMER, "A later order")))
    assert "sandbox.orders" in await tables_with(world, "A later order")


async def test_erase_takes_the_notes_of_a_customer_who_has_no_run(world, monkeypatch):
    await import_texts(world, shopify(), table(charge()))
    await world.add_order("7", "300.00", customer=EMAIL, note=f"For {NAME}")
    await erase_customer(world.desk, EMAIL.upper())
    assert await tables_with(world, NAME) == []


async def test_retention_takes_the_reference_and_leaves_the_shops_own_notes(world):
    world.set(retain_days=30)
    await paid_by_hand(world)
    await world.sql("update ledger.runs set closed_at = now() - interval '31 days'")
    await world.sql("update ledger.cases set handled_at = now() - interval '31 days'")
    client, queue = await world.desk.client(), world.settings.task_queue
    assert await client.execute_workflow("EraseOldText", id=queue, task_queue=queue) == 1
    assert {name.split(".")[0] for name in await tables_with(world, NAME)} == {"sandbox"}


async def refused_by_the_ledger(world, request_id, customer_id):
    """The client repeats a request id that the API used. Returns its workflow, once listed."""
    temporal = await world.desk.client()
    query = f"TaskQueue = '{world.settings.task_queue}' and ExecutionStatus = 'Failed'"

    async def failed():
        return {workflow.id async for workflow in temporal.list_workflows(query)}

    async def newly_failed():
        return await failed() - before

    before = await failed()
    await world.run("Where is order 1?", request_id=request_id)
    agent = AgentClient(temporal, world.settings.task_queue, "")
    await agent.start("Where is order 1?", customer_id=customer_id, request_id=request_id)
    [workflow_id] = await eventually(newly_failed)
    return temporal.get_workflow_handle(workflow_id)


class NextYear(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(days=365)


async def is_deleted(workflow):
    try:
        await workflow.describe()
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    return False


async def test_erase_and_retention_delete_the_history_of_a_request_that_became_no_run(
    world, monkeypatch
):
    world.set(retain_days=30)
    theirs = await refused_by_the_ledger(world, "t1", CUSTOMER)
    anothers = await refused_by_the_ledger(world, "t2", "cus_2")
    temporal, queue = await world.desk.client(), world.settings.task_queue

    assert await temporal.execute_workflow("EraseOldText", id=queue, task_queue=queue) == 0
    await erase_customer(world.desk, CUSTOMER)
    await eventually(lambda: is_deleted(theirs))
    assert not await is_deleted(anothers)

    monkeypatch.setattr(erasing, "datetime", NextYear)
    await temporal.execute_workflow("EraseOldText", id=queue, task_queue=queue)
    await eventually(lambda: is_deleted(anothers))
