"""python -m tests.support.histories FOLDER: saves what this version stores, for tests/compat."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from refund_agent.ledger import money_lock, schema
from refund_ops.testing.installation import throwaway_stack
from tests.support import boutique
from tests.support.browser import in_process
from tests.support.fakes.claude import HANG, Fails
from tests.support.fakes.receiver import Receiver
from tests.support.fakes.zendesk import FakeZendesk, signed
from tests.support.mail import MailServers, a_mail
from tests.support.photos import photo
from tests.support.staff import add_lead, lower, staff_refund
from tests.support.trials import ask, trials
from tests.support.webhooks import webhook
from tests.support.world import eventually, open_world, states
from workflows.helpdesk import PollHelpdesk

# Each table's stored columns. Migrations fill the two that are left out.
TABLES = """select table_schema || '.' || table_name, string_agg(quote_ident(column_name), ', ')
    from information_schema.columns join information_schema.tables using (table_schema, table_name)
    where table_schema in ('ledger', 'sandbox') and table_type = 'BASE TABLE'
        and is_generated = 'NEVER' and table_name not in ('migrations', 'moves')
    group by 1 order by 1"""
KEY = "A" * 43 + "="  # all zeros. Histories are saved encrypted, as a real shop's are.
OTHERS = "WorkflowType != 'AgentRun' and WorkflowType != 'LedgerNote'"  # a note never runs
OF_THE_MACHINE = {"identity", "stackTrace", "stickyTaskQueue", "workerVersion"}


async def runs_in_each_state(world):
    async def start(order_id, **request):
        await world.add_order(order_id, "2000.00")
        return await world.start(f"Order {order_id} was charged twice.", **request)

    async def waiting(order_id):
        return await world.follow(await start(order_id, decider="rules"))

    async def set_paused(paused):
        async with world.desk.ledger.transaction() as db:
            await money_lock.set_paused(db, paused, "asha", None)

    await trials(world)
    runs = {
        "action_waiting": await ask(world),
        "action_done": await world.approve(await ask(world)),
    }
    model = world.model
    model.requests.clear()
    model.script = [Fails(401), HANG, HANG, Fails(401)]
    runs["waiting_for_approval"] = await waiting("1001")
    await world.rule(runs["waiting_for_approval"], amount="1.00")
    runs["approved"] = await world.approve(await waiting("1002"))
    runs["rejected"] = await world.reject(await waiting("1003"))
    runs["cancelled"] = await world.desk.cancel((await waiting("1004"))["run_id"])
    runs["lowered"] = await waiting("1012")
    await lower(world, runs["lowered"], "500.00")
    await world.finished(runs["lowered"]["run_id"])
    token = await add_lead(world)
    runs["by_staff"] = await staff_refund(world, "100.00", order_id="1012", token=token)
    vague = "One of my orders arrived broken and I want a refund."
    runs["waiting_for_reply"] = await world.run(vague, decider="rules")
    runs["answered"] = await world.run(vague, decider="rules")
    await world.desk.reply(runs["answered"]["run_id"], "Order 1002.")
    await world.follow(runs["answered"]["run_id"])
    runs["failed"] = await world.follow(await start("1005"))
    runs["paused"], runs["sending"] = await waiting("1006"), await waiting("1007")
    await world.desk.reconcile()

    world.set(sandbox_fault="stall_after_refund", slots=3)
    await world.restart_worker()
    await world.rule(runs["sending"])
    await eventually(lambda: world.refunded("1007"))
    await set_paused(True)
    await world.rule(runs["paused"])
    ids = {name: run["run_id"] for name, run in runs.items()}
    ids["deciding"] = await start("1008")
    await eventually(lambda: len(model.requests) == 2)
    for order_id in ("1009", "1010"):  # these fill the worker
        await start(order_id)
        await asyncio.sleep(1)
    ids["queued"] = await start("1011", decider="rules")
    await asyncio.sleep(1)
    assert states(await world.desk.view(ids["sending"])) == ["dispatched"]
    return ids


async def a_ticket_from_zendesk(world):
    zendesk = await world.exits.enter_async_context(FakeZendesk())
    world.set(**zendesk.settings)
    await world.start_worker()
    ticket_id = zendesk.open_ticket("Order 1 was charged twice.")
    await (await in_process(world)).post("/hooks/zendesk", **signed(ticket_id))
    await eventually(lambda: zendesk.ours(ticket_id, public=False))
    client, queue = await world.desk.client(), world.settings.task_queue
    await client.execute_workflow(PollHelpdesk.run, id="poll", task_queue=queue)
    await world.stop_worker()


async def changes_in_each_state(world):
    async def exchange(order_id):
        await boutique.add_order(world, order_id, customer_id=f"cus_{order_id}")
        call = boutique.send_back(order_id, L1="S")
        return await boutique.ask_for(world, call, customer=f"cus_{order_id}")

    runs = {"offered": await exchange("2001")}
    runs["returning"] = await boutique.answer(world, await exchange("2002"))
    await boutique.answer(world, await exchange("2003"))
    runs["exchanged"] = await boutique.receive(world, "2003")
    return {name: run["run_id"] for name, run in runs.items()}


async def a_photo_by_mail(world):
    async with MailServers() as box:
        world.set(**box.settings)
        await world.start_worker()
        mail = a_mail("This is how my lamp arrived.")
        mail.add_attachment(photo(size=(120, 90)), "image", "jpeg", filename="lamp.jpg")
        box.deliver(mail)
        [(run_id,)] = await eventually(lambda: world.sql("select run_id from ledger.attachments"))
        await world.follow(run_id)
        await world.stop_worker()
    return {"by_mail": run_id}


async def go_back_to(world, settings):
    world.settings = settings
    await world.desk.accept_settings("asha")


async def save(servers, scratch, folder):
    async with open_world(servers, scratch) as world:
        bundled = world.settings
        world.set(history_key=KEY)
        keyed = world.settings
        await a_ticket_from_zendesk(world)
        await go_back_to(world, keyed)
        ids = await a_photo_by_mail(world)
        await go_back_to(world, keyed)
        await webhook(world)
        world.set(slack_webhook_url=(await world.exits.enter_async_context(Receiver())).url)
        ids |= await changes_in_each_state(world)
        await world.stop_worker()
        ids |= await runs_in_each_state(world)
        views = {name: await world.desk.view(run_id) for name, run_id in ids.items()}
        await go_back_to(world, bundled)
        rows = {}
        for table, columns in await world.sql(TABLES):
            [(stored,)] = await world.sql(
                f"select json_agg(t) from (select {columns} from {table}) t"
            )
            rows |= {table: json.loads(stored)} if stored else {}
        [(now,)] = await world.sql("select now()::text")
        async for other in (await world.desk.client()).list_workflows(OTHERS):
            ids.setdefault(other.workflow_type, other.id)
        for name, workflow_id in ids.items():
            history = await (await world.handle(workflow_id)).fetch_history()
            events = json.loads(history.to_json(), object_hook=_without_machine)
            _write(folder / f"{name}.history.json", {"workflow_id": workflow_id} | events)
        for view in views.values():
            del view["temporal_url"]
        stored = {"saved_at": now, "schema": max(schema.MIGRATIONS), "rows": rows, "views": views}
        _write(folder / "ledger.json", stored)


def _without_machine(fields):
    if "normalName" in fields:  # a sticky queue is named after its host
        return fields | {"name": "sticky"}
    return {key: value for key, value in fields.items() if key not in OF_THE_MACHINE}


def _write(file, value):
    file.write_text(json.dumps(value, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with throwaway_stack() as stack, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(save(stack.servers(), Path(scratch), Path(sys.argv[1])))
