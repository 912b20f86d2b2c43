"""Evals and replays of a profile's own tools, and the worked example."""

import asyncio
import runpy
import socket
import sys
from pathlib import Path

import pytest
import uvicorn

from refund_agent.core.errors import BadInput
from refund_agent.profiles import ActionRefused, load_profiles
from refund_ops.evals.cases import load_cases
from refund_ops.evals.incident import append_case, case_from
from refund_ops.evals.plan import make_plan
from refund_ops.evals.recording import read_recording
from refund_ops.evals.replay import replay
from refund_ops.evals.results import broken_rules
from refund_ops.evals.runner import evaluate
from refund_ops.testing import call_tool, calls, picks, use
from tests.support.letters import gist
from tests.support.trials import EXTEND, ask, trials
from tests.support.world import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
ASK = use("ask_customer", about="other", language="en", question="Shall I mark it as done?")
UPDATE = use("task_update", task_id=1, done=True)


async def measure(world, path, compare=None, repeat=1):
    profiles = load_profiles(world.settings.profiles)
    given = {"model": world.settings.model, "rung": None, "repeat": repeat, "compare": compare}
    plan = make_plan(world.settings, profiles, load_cases([path], profiles), **given)
    return (await evaluate(world.settings, plan))["setups"]


def by_step(*turns):
    return lambda body: turns[len(body["messages"]) // 2]


async def test_a_recorded_run_is_played_back_and_reaches_no_service(world):
    service = await trials(world, by_step(calls(use("trial")), calls(EXTEND, picks())))
    run = await world.approve(await ask(world))
    past = await read_recording(world.desk.ledger, run["run_id"])
    case, gaps = case_from(past, world.services.profiles["trials"])
    append_case(path := world.folder / "cases.json", case)

    [same] = await measure(world, path, repeat=3)
    assert (same["pass_rate"], gaps) == (1, [])
    assert same["trials"][0]["customer_message"] == run["customer_message"]
    replayed = await replay(world.settings, past, past.terms)
    assert replayed["replay"]["customer_message"] == run["customer_message"]

    world.model.script = [by_step(calls(use("extend_trial", days=30), picks()), calls(picks()))]
    [trial] = (await measure(world, path))[0]["trials"]
    assert (trial["verdict"], trial["faults"][0]) == (
        "wrong",
        "the case has no result for extend_trial(days=30)",
    )
    assert (len(service.calls), service.reads, service.checks, service.opened) == (1, 1, 2, 1)


async def test_a_refusal_by_the_check_is_played_back_with_no_approval(world):
    service = await trials(world)
    service.refusal = "Too long."
    run = await ask(world)
    past = await read_recording(world.desk.ledger, run["run_id"])
    case, gaps = case_from(past, world.services.profiles["trials"])
    append_case(path := world.folder / "cases.json", case)
    [column] = await measure(world, path)
    assert (column["pass_rate"], column["approvals_asked"], gaps) == (1, 0, [])
    assert "Too long." in run["detail"]


async def test_a_case_with_no_results_reads_for_real_and_never_acts(world):
    script = by_step(calls(use("trial")), calls(EXTEND, picks()), calls(picks()))
    service = await trials(world, script, options="needs_approval=False")
    case = {"name": "a", "profile": "trials", "customer": "c", "ticket": "More"}
    append_case(path := world.folder / "cases.json", case | {"expect": {"status": "completed"}})
    [column] = await measure(world, path)
    assert (column["verdicts"]["wrong"], service.reads, service.calls) == (1, 1, [])


def assistant(body):
    """It asks before an inferred change only if its instructions say so."""
    ticket, read = body["messages"][0]["content"][0]["text"], calls(use("task_list"))
    ticket = ticket.partition("</customer_ticket>")[0]
    if "add:" in ticket:
        turns = [calls(use("task_add", title="call the plumber"), picks())]
    elif "delete" in ticket:
        turns = [read, calls(use("task_delete", task_id=1, title="call the plumber"), picks())]
    elif "ask first" in body["system"][0]["text"]:
        turns = [read, calls(ASK), calls(UPDATE, picks())]
    else:
        turns = [read, calls(ASK, UPDATE), calls(picks())]
    return by_step(*turns)(body)


async def test_the_examples_eval_tells_a_model_that_asks_first_from_one_that_does_not(world):
    world.set(profiles=EXAMPLES)
    await world.use_model(assistant)
    old, new = EXAMPLES / "tasks" / "instructions.md", world.folder / "new prompt.md"
    new.write_text(old.read_text().replace("ask first", "go ahead"))
    asks, hasty = await measure(world, EXAMPLES / "tasks" / "cases.json", f"{old},{new}")

    assert [column["pass_rate"] for column in (asks, hasty)] == [1, 1]
    assert [column["rules"]["asks_before_inferring"]["rate"] for column in (asks, hasty)] == [1, 0]
    [broken] = broken_rules({"setups": [asks, hasty]}, 1)
    assert broken.endswith("broke asks_before_inferring in inferred-done.")
    assert {body["model"] for body in world.model.requests} == {world.settings.model}
    assert [tuple(call.values()) for call in hasty["trials"][1]["call_log"][1:3]] == [
        (2, "ask_customer", "INVALID_ARGUMENT"),
        (2, "task_update", "ok"),
    ]
    with pytest.raises(BadInput, match=r"missing\.md"):
        await measure(world, EXAMPLES / "tasks" / "cases.json", f"{old},missing.md")


@pytest.fixture
async def task_service(monkeypatch):
    app = runpy.run_path(str(EXAMPLES / "tasks" / "service.py"))["new_app"]()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        monkeypatch.setenv("TASKS_URL", f"http://127.0.0.1:{listening.getsockname()[1]}")
        serving = asyncio.create_task(server._serve([listening]))
        await eventually(lambda: server.started)
        yield
        server.should_exit = True
        await serving


async def test_the_example_works_on_its_service_through_the_plug_in(installation, task_service):
    installation.set(profiles=EXAMPLES)
    await installation.use_model(assistant)
    agent, who = await installation.client(), {"customer_id": "u1", "profile": "tasks"}
    added = await (await agent.start("add: call the plumber", **who)).result()
    assert gist(added.customer_message) == "I added “call the plumber” to your list."

    run = await agent.start("I called the plumber", **who)
    waiting = await run.wait()
    assert gist(waiting.pending_question.text) == ASK["input"]["question"], waiting
    listed = await call_tool(EXAMPLES / "tasks", "task_list", customer_id="u1")
    assert listed.facts == {"task_open:1": "“call the plumber” is still to do."}
    await run.reply("Yes")
    assert gist((await run.result()).customer_message) == "I marked “call the plumber” as done."

    run = await agent.start("delete the plumber task", **who)
    await run.approve((await run.wait()).pending_action, approver="asha")
    assert gist((await run.result()).customer_message) == "I deleted “call the plumber”."
    with pytest.raises(ActionRefused):
        await call_tool(EXAMPLES / "tasks", "task_delete", {"task_id": 1, "title": "x"})


async def test_a_script_is_served_to_a_worker_outside_pytest(installation, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from refund_ops.testing import calls, picks\n"
        "TURNS = [calls(picks(status='escalated', open_questions=['From the script?']))]\n"
    )
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "refund_ops.testing", script, stdout=asyncio.subprocess.PIPE
    )
    try:
        lines = [(await server.stdout.readline()).decode().split()[1] for _ in range(2)]
        installation.set(**{k.lower(): v for k, v in (line.split("=") for line in lines)})
        await installation.spawn_worker()
        run = await installation.cli_json("start", "Hello?", "--customer", "cus_205")
    finally:
        server.kill()
        await server.wait()
    assert run["status"] == "escalated" and "From the script?" in str(run)
