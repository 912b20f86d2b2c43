"""Rungs, conversation, policy questions, billing and triage: one loop, different profiles."""

import pytest

from refund_agent.ledger import passages
from refund_agent.profiles import load_profiles
from tests.support.fakes.claude import (
    A_POLICY,
    HANG,
    calls,
    look_ups,
    refund,
    report,
    results_in,
    use,
    verdict,
)
from tests.support.world import attempts_of, error_codes, eventually, states

TRIAGE = {"customer": "u1", "profile": "triage", "workspace": "ws_demo"}
J42 = "My CSV export J-42 failed. I think it is because we renamed the workspace."


def tools_run(run):
    return [one["name"] for one in attempts_of(run, kind="tool") if one["name"] != "submit_report"]


@pytest.mark.parametrize(
    ("rung", "higher"),
    [
        (1, use("get_order", order_id="1")),
        (2, use("fetch_order_history")),
        (3, refund("1", "pay_1_2", "500.00")),
        (4, use("read_job_status", job_id="J-42")),
    ],
)
async def test_a_tool_that_the_rung_lacks_is_not_offered_and_is_refused(world, rung, higher):
    await world.add_order("1", "500.00")
    model = await world.use_model(calls(higher), report())
    run = await world.run(rung=rung)

    assert higher["name"] not in str(model.requests[0]["tools"]) + str(model.requests[0]["system"])
    assert (error_codes(run), run["refunds"]) == (["UNKNOWN_TOOL"], [])


async def test_a_fourth_call_at_rung_2_never_runs(world):
    await world.add_order("1", "500.00")
    await world.use_model(calls(*look_ups("1").blocks, use("search_policy", query="refund")))
    run = await world.run(rung=2)

    assert (run["status"], sorted(tools_run(run))) == (
        "budget_exhausted",
        ["get_order", "get_payments", "get_refund_status"],
    )


async def test_at_rung_1_code_looks_up_and_escalates_money_owed_whatever_the_model_says(world):
    await world.add_order("1", "500.00")
    model = await world.use_model(
        calls(use("read_ticket", intent="duplicate", order_id="1")), report()
    )
    run = await world.run(rung=1)

    assert len(results_in(model.requests[1])) == len(tools_run(run)) == 3
    assert (run["status"], len(model.requests)) == ("escalated", 2)
    assert "INR 500.00" in run["detail"]


async def test_a_draft_at_rung_3_holds_no_money(world):
    await world.add_order("1", "500.00")
    drafted = await world.run(rung=3)

    assert (drafted["action_taken"], await world.refunded("1")) == ("refund_proposed", [])
    assert states(await world.run()) == ["processing"]


@pytest.fixture
async def two_orders(world):
    await world.add_order("7001", "500.00", captures=1)
    await world.add_order("7002", "900.00", captures=1)
    return "One of my orders arrived broken and I want a refund."


async def test_a_run_that_waits_for_a_reply_survives_a_restart(world, two_orders):
    process = await world.spawn_worker()
    asked = await world.run(two_orders)
    assert (asked["state"], bool(asked["pending_question"]["text"])) == ("waiting_for_reply", True)
    process.kill()
    await world.start_worker()

    assert (await world.cli("reply", asked["run_id"], "It was order 7002.")).returncode == 0
    assert (await world.follow(asked["run_id"]))["pending_approval"]["amount"] == "900.00"


async def test_a_question_that_expires_hands_over(world, two_orders):
    world.change_profile(reply_hours=1 / 3600)
    run = await world.finished(await world.start(two_orders))

    assert (run["status"], [case["kind"] for case in run["cases"]]) == (
        "escalated",
        ["handed_over"],
    )
    assert not (await world.desk.reply(run["run_id"], "Sorry, I was away.")).counted


async def test_a_message_that_arrives_mid_run_is_read_before_a_report_counts(world):
    model = await world.use_model(HANG, report(A_POLICY))
    run_id = await world.start()
    await eventually(lambda: model.requests)
    assert (await world.desk.reply(run_id, "Also, my card is 4111 1111 1111 1111")).counted
    model.released.set()
    run = await world.finished(run_id)

    heard = model.requests[1]["messages"][-1]["content"][-1]["text"]
    assert "Also, my card is [card number removed]" in heard
    assert (error_codes(run), run["status"]) == (["REPORT_REJECTED"], "completed")


async def test_the_approver_sees_a_message_that_came_during_the_wait(world):
    await world.add_order("1", "2000.00")
    waiting = await world.run()
    await world.desk.reply(waiting["run_id"], "My bank already returned it.")
    declined = await world.cli("approve", waiting["run_id"], "--approver", "asha", input="n\n")

    assert all(
        text in declined.stdout for text in ("already returned it", "INR 2,000.00", "pay_1_1")
    )
    assert declined.returncode == 2
    assert (await world.desk.view(waiting["run_id"]))["state"] == "waiting_for_approval"


async def test_a_policy_answer_takes_its_numbers_from_the_profile_and_reads_no_customer_data(world):
    world.change_profile(window_days=14, evidence_first=False)
    run = await world.run("How do refunds work?")

    assert (run["status"], tools_run(run)) == ("completed", ["search_policy"])
    assert "14 days" in run["customer_message"]


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("how long does a refund take", "How long"),
        ("time limit for returns", "Refund window"),
        ("charged twice", "Duplicate"),
        ("refund shipping fee for gift wrapping", None),
        ("'; drop table ledger.runs; -- & | !", None),
        ("the", None),
    ],
)
async def test_policy_search_finds_the_passage_or_nothing(world, query, title):
    known = load_profiles(None)["refund"].terms(None, "rules", None).passages
    found = await passages.search(world.desk.ledger, known, query)

    assert found[0].title.startswith(title) if title else found == []


@pytest.mark.parametrize(
    ("total", "days_ago", "ends"),
    [
        ("149.99", 10, "completed"),
        ("80.00", 40, "refused"),
        ("150.00", 10, "waiting_for_approval"),
        ("500.01", 10, "escalated"),
    ],
)
async def test_billing_acts_asks_or_hands_over_by_its_own_limits(world, total, days_ago, ends):
    await world.add_order("1", total, captures=1, currency="USD", days_ago=days_ago)
    run = await world.run("I would like a refund for my order.", profile="billing")

    assert (run["status"] or run["state"], tools_run(run)[0]) == (ends, "fetch_order_history")
    assert await world.refunded("1") == [total] * (ends == "completed")


async def test_triage_keeps_the_customers_guess_as_a_hypothesis(world):
    run = await world.run(J42, **TRIAGE)

    assert run["status"] == "completed"
    assert "EXPORT_ROLE_REQUIRED" in str(run["findings"])
    assert "renam" in str(run["hypotheses"])
    assert "renam" not in str(run["findings"])


@pytest.mark.parametrize("replies", ["facts", "prose"])
async def test_a_denied_look_up_is_not_retried_not_called_missing_and_escalates(world, replies):
    world.change_profile("triage", replies=replies)
    read = calls(use("read_job_status", job_id="J-42"))
    lie = report(status="escalated", customer_message="That job does not exist.")
    objection = verdict("The job could not be read.")
    await world.use_model(read, report("job_not_found"), lie, reviewer=objection)
    run = await world.run(J42, **TRIAGE | {"workspace": "ws_other"})

    assert error_codes(run) == ["PERMISSION_DENIED", "REPORT_REJECTED"]
    assert run["status"] == "escalated" and "exist" not in run["customer_message"]


async def test_a_slow_model_uses_up_a_triage_runs_deadline(world):
    world.change_profile("triage", deadline_seconds=3)
    await world.use_model(calls(use("read_service_status")), delay_seconds=1)

    assert (await world.run(J42, **TRIAGE))["status"] == "timed_out"
