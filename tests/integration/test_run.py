"""Whole runs with the rule-based decider, on the sandbox."""

import asyncio
import json

import pytest
from temporalio.client import WorkflowFailureError

from activities.attempt import attempt
from refund_agent.backends.shop import CheckedShop
from refund_agent.core.errors import BadInput, Code, ToolError
from refund_agent.core.transcript import observed
from refund_agent.ledger import runs
from refund_agent.ledger.attempts import CallSlot, Outcome
from tests.support.world import attempts_of, error_codes, eventually, outcomes, states
from workflows.steps import LONGEST_LOCAL_ACTIVITY


async def test_a_refund_that_is_processing_is_reported_and_nothing_is_paid(world):
    ticket = "Order 8472 was charged twice, and my refund has not arrived."
    run = await world.run(ticket, customer="cus_204")

    assert (run["status"], run["action_taken"], run["decider"]) == ("completed", "none", "rules")
    assert "rf_9013" in run["customer_message"]
    assert "processing" in run["statement"]
    assert await world.refunded("8472") == []


async def test_a_small_duplicate_is_refunded_and_verified_without_a_person(world):
    await world.add_order("1", "1000.00")
    run = await world.run()

    assert (run["status"], run["action_taken"]) == ("completed", "refund_issued")
    assert [(r["state"], r["verified"]) for r in run["refunds"]] == [("processing", True)]
    assert await world.refunded("1") == ["1000.00"]
    assert run["budget"]["tool_calls"] == {"used": 3, "limit": 12}
    events = await world.sql("select event from ledger.audit order by audit_id")
    assert [row["event"] for row in events] == [
        *("run_opened", "refund_approved", "refund_dispatched", "refund_processing"),
        *("refund_verified", "run_closed"),
    ]


async def test_eight_tickets_at_once_on_one_order_give_one_refund(world):
    await world.add_order("1", "900.00")
    await world.start_worker()
    runs = await asyncio.gather(*(world.run() for _ in range(8)))

    assert await world.refunded("1") == ["900.00"]
    assert sorted(run["action_taken"] for run in runs) == ["none"] * 7 + ["refund_issued"]


async def test_a_second_ticket_does_not_ask_again_while_the_first_waits(world):
    await world.add_order("1", "2000.00")
    first, second = await world.run(), await world.run()

    assert (second["state"], second["refunds"]) == ("finished", [])
    await world.approve(first)
    assert await world.refunded("1") == ["2000.00"]


async def test_above_the_cap_nobody_is_asked_and_a_person_gets_the_case(world):
    await world.add_order("1", "5000.01")
    run = await world.run()

    assert (run["status"], states(run)) == ("escalated", ["denied"])
    assert [case["kind"] for case in run["cases"]] == ["handed_over"]
    assert await world.refunded("1") == []


async def test_past_the_daily_total_every_refund_needs_approval(world):
    world.change_profile(daily_total="1000.00")
    await world.add_order("1", "600.00")
    await world.add_order("2", "600.00")

    assert (await world.run())["status"] == "completed"
    assert (await world.run("Order 2 was charged twice."))["state"] == "waiting_for_approval"


async def test_a_foreign_order_and_a_missing_one_get_the_same_reply(world):
    await world.add_order("1", "913.00", customer="someone_else")
    foreign, missing = await world.run(), await world.run("Order 2 was charged twice.")

    assert foreign["customer_message"] == missing["customer_message"]
    assert foreign["status"] == missing["status"]
    assert set(error_codes(foreign)) == {"PERMISSION_DENIED"}
    assert set(error_codes(missing)) == {"NOT_FOUND"}
    assert "913.00" not in str(foreign)


async def test_one_request_id_is_one_run(world):
    await world.add_order("1", "500.00")
    first, again = await world.run(request_id="t-1"), await world.run(request_id="t-1")

    assert again == first
    with pytest.raises(BadInput, match="another customer, profile or text"):
        await world.start("Something else.", request_id="t-1")
    with pytest.raises(BadInput, match="another customer, profile or text"):
        await world.start(customer="cus_2", request_id="t-1")


async def test_a_dry_run_records_the_verdict_and_reserves_nothing(world):
    await world.add_order("1", "800.00", captures=3)
    dry = await world.run(dry_run=True)

    assert states(dry) == ["draft", "draft"]
    assert [refund["needs_approval"] for refund in dry["refunds"]] == [True, True]
    assert (dry["cases"], attempts_of(dry, kind="gate")) == ([], [])
    assert await world.refunded("1") == []
    assert states(await world.run()) == ["awaiting_approval"] * 2


async def test_a_workflow_started_without_the_starter_is_a_run_like_any_other(world):
    await world.add_order("1", "500.00")
    await world.run("Hello")
    ticket = {"text": "Order 1 was charged twice.", "customer_id": "cus_1"}
    client, queue = await world.desk.client(), world.settings.task_queue
    result = await client.execute_workflow("AgentRun", ticket, id=f"raw-{queue}", task_queue=queue)

    assert result["action_taken"] == "refund_issued"
    assert (await world.desk.view(f"raw-{queue}"))["status"] == "completed"


async def test_such_a_workflow_gets_a_report_even_if_it_cannot_be_opened(world):
    await world.start_worker()
    ticket = {"text": "Hello", "customer_id": "cus_1", "profile": "nope"}
    client, queue = await world.desk.client(), world.settings.task_queue
    with pytest.raises(WorkflowFailureError) as failure:
        await client.execute_workflow("AgentRun", ticket, id=f"raw-{queue}", task_queue=queue)

    assert "no profile nope" in str(failure.value.cause)
    run = await world.desk.view(f"raw-{queue}")
    assert (run["status"], len(run["cases"])) == ("failed", 1)


async def test_the_audit_trail_cannot_be_rewritten(world):
    await world.run("Hello")
    for statement in ("update ledger.audit set event = ''", "delete from ledger.audit"):
        with pytest.raises(Exception, match="append-only"):
            await world.sql(statement)


@pytest.mark.parametrize("args", [[], [{"text": "", "customer_id": "c"}]])
async def test_a_workflow_started_with_bad_input_fails_and_does_not_hang(world, args):
    await world.start_worker()
    client, queue = await world.desk.client(), world.settings.task_queue
    with pytest.raises(WorkflowFailureError):
        started = client.execute_workflow("AgentRun", args=args, id=queue, task_queue=queue)
        await asyncio.wait_for(started, 60)


async def test_of_two_attempts_that_answer_at_one_moment_both_return_the_first(world):
    await world.add_order("1", "2000.00")
    run_id = (await world.run())["run_id"]
    terms = await world.services.terms(run_id)
    slot, both_began = CallSlot(run_id, "call_99", "tool", "get_order"), asyncio.Barrier(3)

    async def dispatch(started):
        await both_began.wait()
        await both_began.wait()
        return Outcome("ok", observed("call_99", "test", {"attempt": started.attempt}))

    ledger = world.services.ledger
    racing = asyncio.gather(
        *(attempt(ledger, slot, {}, terms.budget, None, dispatch) for _ in "ab")
    )
    await both_began.wait()
    async with ledger.transaction() as db:  # holds both at the run's row
        await runs.lock(db, run_id)
        await both_began.wait()

        async def both_wait():
            query = """select from pg_stat_activity
                where wait_event_type = 'Lock' and datname = current_database()"""
            return len(await world.sql(query)) == 2

        await eventually(both_wait)
    first, second = await racing

    assert first == second
    rows = await world.sql("select outcome, final from ledger.attempts where call_id = 'call_99'")
    assert sorted(map(tuple, rows)) == [("ok", False), ("ok", True)]


async def test_a_reply_does_not_quote_an_id_that_import_made_up(world):
    await world.add_order("1", "500.00", refunds=[("refunded_pay_1_2", "succeeded")])
    message = (await world.run("Where is my refund for order 1?"))["customer_message"]

    assert "500.00" in message and "refunded_" not in message


async def test_a_slow_local_look_up_is_debited_once(world, monkeypatch):
    async def slow(*args):
        await asyncio.sleep(LONGEST_LOCAL_ACTIVITY.total_seconds() + 1)
        return await real(*args)

    real = CheckedShop.history
    monkeypatch.setattr(CheckedShop, "history", slow)
    await world.add_order("1", "10.00")
    assert outcomes(await world.run(), "fetch_order_history") == ["ok"]


async def test_first_reads_of_the_ledger_share_an_activity_and_are_each_debited(world):
    await world.add_order("1", "10.00")
    run = await world.run()

    history = await (await world.handle(run["run_id"])).fetch_history()
    markers = [event.marker_recorded_event_attributes.details for event in history.events]
    results = [json.loads(one["result"].payloads[0].data) for one in markers if "result" in one]
    [read] = [result for result in results if result.get("also_read")]
    shown = [read["observation"], *read["also_read"]]
    assert [seen["call_id"] for seen in shown] == ["read_1", "read_2"]
    assert read["first_reads"] == []
    assert run["budget"]["tool_calls"]["used"] == 3  # the third is the refund


async def test_a_first_read_that_fails_is_tried_again_without_the_one_before_it(world, monkeypatch):
    async def fails_once(*args):
        monkeypatch.undo()
        raise ToolError(Code.UNAVAILABLE, "The records cannot be reached.")

    monkeypatch.setattr(CheckedShop, "records", fails_once)
    await world.add_order("1", "10.00")
    run = await world.run()

    assert outcomes(run, "fetch_order_history") == ["ok"]
    assert outcomes(run, "get_refund_status") == ["error", "ok"]
    assert run["action_taken"] == "refund_issued"
