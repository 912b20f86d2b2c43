"""What the console's pages say, and what their forms do."""

import pytest

from refund_agent.ledger import cases, money_lock
from refund_ops.web import rulings
from tests.support.browser import add_approver, signed_in_client, submit, words
from tests.support.fakes.claude import calls, diligent, refund, report
from tests.support.world import eventually, states


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 60)


async def test_an_empty_console_says_what_will_come(world):
    client = await signed_in_client(world)
    async with world.desk.ledger.transaction() as db:
        await money_lock.set_paused(db, True, "ben", None)
    empty = {"/": "Nothing waits", "/runs": "No tickets yet", "/runs?q=%00": "No run matches"}
    empty |= {"/cases": "Nothing needs a person", "/overview": "Nothing to chart"}

    for path, expected in empty.items():
        said = words(await client.get(path))
        assert expected in said and "Refunds are paused" in said and "No real money" in said
    assert (await client.get("/runs/run_nothing")).status_code == 404


async def test_the_decision_page_reads_the_records_afresh_or_says_that_it_cannot(world):
    await world.add_order("1", "2000.00")
    path = f"/runs/{(await world.run())['run_id']}"
    client = await signed_in_client(world)

    queue = words(await client.get("/"))
    assert "INR 2,000.00" in queue and "in 3 days" in queue
    said = words(await client.get(path))
    assert "2 charges captured INR 4,000.00" in said and "Owed now INR 2,000.00" in said
    assert "POL-REF-004" in said and "Rule-based decider (no model)" in said
    assert "Model" not in words(await client.get(f"{path}/trace"))

    await world.add_refund("rf_by_staff", "pay_1_1", "500.00")
    said = words(await client.get(path))
    assert "rf_by_staff" in said and "Owed now INR 1,500.00" in said and "Less is owed" in said

    await world.tamper("update ledger.intents set gateway = 'stripe'")
    said = words(await client.get(path))
    assert "could not be read" in said and "When it was asked INR 2,000.00" in said
    assert "No real money" not in said


async def test_a_stale_page_never_approves_the_runs_next_request(world):
    await world.add_order("1", "2000.00", captures=3)
    await world.use_model(*(calls(refund("1", f"pay_1_{n}", "2000")) for n in (3, 2)), report())
    run = await world.run()
    asha, ben = await signed_in_client(world), await signed_in_client(world, "ben")
    path = f"/runs/{run['run_id']}"
    ashas, bens = await asha.get(path), await ben.get(path)

    assert "and it counted" in await submit(asha, ashas, signal="approve_refund")
    second = await world.follow(run["run_id"])
    assert states(second) == ["processing", "awaiting_approval"]
    assert "had already approved" in await submit(asha, ashas, signal="approve_refund")
    assert "did not count" in await submit(asha, ashas, signal="reject_refund")
    assert "did not count" in await submit(ben, bens, signal="approve_refund")
    fresh = await ben.get(path)
    assert "did not count" not in words(fresh)
    assert "did not count" in await submit(ben, fresh, signal="approve_refund", amount="1.00")
    assert states(await world.desk.view(run["run_id"])) == ["processing", "awaiting_approval"]


async def test_an_approval_is_held_back_if_the_customer_has_written_since(world):
    await world.add_order("1", "2000.00")
    run_id = (await world.run())["run_id"]
    client = await signed_in_client(world)
    page = await client.get(f"/runs/{run_id}")
    await world.desk.reply(run_id, "Wait, my bank has returned it.")

    said = await submit(client, page, signal="approve_refund")
    assert "was not sent" in said and "my bank has returned it" in said
    assert states(await world.desk.view(run_id)) == ["awaiting_approval"]


async def test_an_approval_above_the_limit_is_told_why_it_did_not_count(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    client = await signed_in_client(world, token=await add_approver(world, INR=150_000))
    page = await client.get(f"/runs/{run['run_id']}")

    assert "limit of INR 1,500.00" in words(page)
    said = await submit(client, page, signal="approve_refund")
    assert "did not count. The amount is above your limit" in said
    assert await world.refunded("1") == []


async def test_with_no_worker_the_page_says_that_the_decision_waits(world, monkeypatch):
    await world.add_order("1", "2000.00")
    run = await world.run()
    await world.stop_worker()
    client = await signed_in_client(world)
    page = await client.get(f"/runs/{run['run_id']}")
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 1)

    assert "has not counted yet" in await submit(client, page, signal="approve_refund")
    await world.start_worker()
    await eventually(lambda: world.refunded("1"))
    assert "asha approved Counted" in words(await client.get(page.url))


async def test_cases_are_marked_handled_or_resolved(world):
    await world.add_order("1", "6000.00")
    await world.add_order("2", "500.00")
    await world.run()
    sent = await world.run("Order 2 was charged twice.")
    intent_id = sent["refunds"][0]["intent_id"]
    client = await signed_in_client(world)
    page = await client.get("/cases")

    assert "is marked as handled" in await submit(client, page, outcome="handled", note="Called.")
    assert "already handled by asha" in await submit(client, page, outcome="handled")

    await world.tamper(
        "update ledger.intents set state = 'unknown' where intent_id = $1", intent_id
    )
    async with world.desk.ledger.transaction() as db:
        await cases.raise_case(db, "unknown", sent["run_id"], intent_id, "Unknown.")
    page = await client.get("/cases")
    assert "Nothing was changed" in await submit(client, page, outcome="handled")
    assert "how you know" in await submit(client, page, review="failed", note=" ")
    said = await submit(client, page, outcome="succeeded", note="It is in the dashboard.")
    assert "is resolved" in said and "Nothing needs a person" in said
    assert states(await world.desk.view(sent["run_id"])) == ["succeeded"]


async def test_the_overview_keeps_currencies_apart_and_leaves_out_dry_and_old_runs(world):
    await world.use_model(diligent)
    for order_id in "123":
        await world.add_order(order_id, "500.00")
    await world.run(dry_run=True)
    first, *_ = [await world.run(f"Order {n} was charged twice.", decider="rules") for n in "123"]
    await world.tamper("update ledger.grants set currency = 'JPY' where order_id = '2'")
    old = "update ledger.{} = now() - interval '31 days' where {} = $1"
    await world.sql(old.format("runs set closed_at", "run_id"), first["run_id"])
    await world.sql(
        old.format("intents set first_sent_at", "grant_id"), first["refunds"][0]["grant_id"]
    )
    client = await signed_in_client(world)

    said = words(await client.get("/overview"))
    assert "Runs finished 2 " in said and "No model was used" in said
    assert "succeeded INR 500.00" in said and "succeeded JPY 50,000" in said

    paid = await world.run()
    assert f"USD {paid['estimated_cost_usd']}" in words(await client.get("/overview"))
