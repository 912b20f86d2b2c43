"""Running a past ticket again on its recorded observations."""

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.ledger import privacy
from refund_ops.evals.recording import read_recording
from refund_ops.evals.replay import replay, replay_terms
from tests.support.fakes.claude import (
    Fails,
    calls,
    diligent,
    picks,
    refund,
    report,
    results_in,
    use,
)
from tests.support.fakes.stripe import FakeStripe

ROWS = "select (select count(*) from ledger.attempts), (select count(*) from ledger.audit)"


@pytest.fixture
async def past(world):
    await world.add_order("1", "500.00")
    return await read_recording(world.desk.ledger, (await world.run())["run_id"])


async def again(world, past, decider="claude", instructions=None):
    terms = replay_terms(world.settings, past.terms, decider, None, instructions)
    return await replay(world.settings, past, terms)


async def test_the_command_needs_no_temporal_and_touches_no_gateway_or_ledger(world):
    stripe = await world.use_gateway(FakeStripe())
    await world.add_order("1", "500.00")
    run = await world.run()
    before = len(stripe.requests), await world.sql(ROWS)
    assert stripe.requests
    await world.use_model(diligent)
    done = await world.cli("replay", run["run_id"], "--model", "other", TEMPORAL_ADDRESS="")

    assert "The decisions are the same at every step." in done.stdout, done.stderr
    assert "issue_refund" in done.stdout and "rules (no model)" in done.stdout
    assert {body["model"] for body in world.model.requests} == {"other"}
    assert (len(stripe.requests), await world.sql(ROWS)) == before
    assert not world.settings.home.exists()


async def test_the_customers_answers_and_the_approvers_are_played_back(world):
    await world.add_order("1", "500.00", captures=1)
    await world.add_order("2", "900.00", captures=1)
    run_id = (await world.run("One of my orders arrived broken and I want a refund."))["run_id"]
    await world.desk.reply(run_id, "Order 2.")
    waiting = await world.follow(run_id)
    await world.desk.reply(run_id, "Also, please change my email address.")
    await world.reject(waiting)
    played = await again(world, await read_recording(world.desk.ledger, run_id), None)

    assert (played["parts_at"], played["model_calls"]) == (None, 0)
    assert played["replay"] == played["original"]


@pytest.mark.parametrize(
    ("script", "parts_at"),
    [
        ([calls(refund("1", "pay_1_2", "499.00"))], 1),
        ([calls(refund("1", "pay_1_2", "500")), calls(refund("1", "pay_1_2", "500"))], 2),
        ([calls(refund("1", "pay_1_2", "500")), calls(use("get_refund_status", order_id="1"))], 2),
        ([calls(use("ask_customer", about="which_order", language="en"))], 1),
    ],
)
async def test_it_ends_at_a_call_with_no_recorded_answer(world, past, script, parts_at):
    await world.use_model(*script)
    played = await again(world, past)

    assert (played["parts_at"], played["replay"]["status"]) == (parts_at, None)
    assert played["unrecorded_call"]["name"] == script[-1].blocks[0]["name"]


async def test_it_goes_on_in_another_order_and_its_draft_is_checked(world, past):
    claim = report("refund_issued:1")
    model = await world.use_model(
        Fails(529), calls(use("get_refund_status", order_id="1")), claim, report(status="escalated")
    )
    played = await again(world, past)

    books, rejection = results_in(model.requests[-1])
    assert (books["data"]["order_id"], rejection["error"]["code"]) == ("1", "REPORT_REJECTED")
    assert (played["parts_at"], played["replay"]["status"]) == (1, "escalated")
    assert (played["model_calls"], played["tokens"]) == (4, 3000)


async def test_the_runs_budget_bounds_it(world, past):
    model = await world.use_model(calls(*[use("get_refund_status", order_id="1")] * 3))

    assert (await again(world, past))["replay"]["status"] == "budget_exhausted"
    assert len(model.requests) == 4


async def test_other_instructions_get_the_runs_own_numbers_and_tools(world, past):
    path = world.folder / "instructions.md"
    path.write_text("## Identity\nThe cap is {{cap}}.\n## Tool: read_ticket\nNot at this rung.")
    with pytest.raises(BadInput, match="ANTHROPIC_API_KEY"):
        await again(world, past, None, path)
    with pytest.raises(BadInput, match="reads no instructions"):
        await again(world, past, "rules", path)
    model = await world.use_model(report())

    assert (await again(world, past, None, path))["instructions_changed"]
    prompt = model.requests[0]["system"][0]["text"]
    assert prompt.startswith("## Identity\nThe cap is INR 5,000.00.\n\n")
    assert "read_ticket" not in prompt


async def test_an_erased_run_is_refused(world, past):
    async with world.desk.ledger.transaction() as db:
        await privacy.erase(db, [past.run.run_id])
    with pytest.raises(BadInput, match="were erased"):
        await read_recording(world.desk.ledger, past.run.run_id)


async def test_a_run_on_facts_is_replayed_from_its_first_reads(world):
    await world.add_order("1", "500.00")
    model = await world.use_model(calls(refund("1"), picks()))
    past = await read_recording(world.desk.ledger, (await world.run())["run_id"])
    played = await again(world, past)

    assert (played["parts_at"], played["replay"]) == (None, played["original"])
    assert model.requests[0] == model.requests[1]
