"""`export` and `erase`."""

import csv
import io

from temporalio.service import RPCError

from tests.support.fakes.claude import calls, diligent, report, use
from tests.support.world import eventually

PRIVATE = "Zanzibar"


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
    question = calls(use("ask_customer", question=f"Are you in {PRIVATE}?"))
    last = report(f"Enjoy {PRIVATE}.", status="escalated")
    last.blocks[0]["input"]["open_questions"] = [PRIVATE]
    await world.use_model(diligent, diligent, question, last, report("Hello there."), diligent)
    run = await world.approve(await world.run(f"Order 1 was charged twice, in {PRIVATE}."))
    await world.desk.reply(run["run_id"], f"Yes, {PRIVATE}.")
    run = await world.finished(run["run_id"])
    other = await world.run("Hello from Oslo.", customer="cus_2")
    waiting = await world.run("Order 2 was charged twice.")

    done = await world.cli_json("erase", "--customer", "cus_1")
    assert (done["erased_runs"], done["open_runs"]) == ([run["run_id"]], [waiting["run_id"]])
    for (table,) in await world.sql("select tablename from pg_tables where schemaname = 'ledger'"):
        assert PRIVATE not in str([tuple(row) for row in await world.sql(f"table ledger.{table}")])
    after = await world.desk.view(run["run_id"])
    assert (after["refunds"], after["status"]) == (run["refunds"], "escalated")
    assert (await world.cli("show", run["run_id"])).returncode == 0
    assert await world.desk.view(other["run_id"]) == other

    async def history_is_gone():
        try:
            await (await world.handle(run["run_id"])).describe()
        except RPCError:
            return True

    await eventually(history_is_gone)
