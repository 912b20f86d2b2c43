"""The command line, as a person meets it."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

import starter
from refund_ops.testing.installation import Installation, throwaway_stack
from tests.support.fakes.claude import diligent

RUN_FIELDS = {
    *("run_id", "request_id", "profile", "decider", "model", "state", "status", "findings"),
    *("hypotheses", "open_questions", "customer_message", "statement", "action_taken"),
    *("pending_approval", "refunds", "budget", "attempts"),
}


async def test_a_refund_from_start_to_approval_to_trace(world):
    await world.add_order("1", "2000.00")
    await world.use_model(diligent)
    await world.start_worker()
    ticket = "Order 1 was charged twice. [bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07"
    started = await world.cli("start", ticket, "--customer", "cus_1")
    [pending] = await world.cli_json("approvals")
    run_id = pending["run_id"]
    assert all(
        text in started.stdout for text in ("tools 3/12", f"approve {run_id}", "http://127.0.0.1")
    )

    assert (await world.cli("approve", run_id, "--approver", "asha")).returncode == 2  # no answer
    approved = await world.cli("approve", run_id, "--approver", "asha", input="y\n")
    run = await world.cli_json("show", run_id, "--wait")
    assert (approved.returncode, run["status"], run.keys() >= RUN_FIELDS) == (0, "completed", True)
    assert (await world.cli("reject", run_id, "--approver", "ravi")).returncode == 2

    trace, listing = (await world.cli("show", run_id)).stdout, (await world.cli("list")).stdout
    for text in (
        "proposed",
        "validation",
        "observed",
        "claude-sonnet-5-6",
        "900 input",
        "USD 0.0028",
    ):
        assert text in trace
    assert "[bold red]x[/] :smile:" in trace
    assert "\x1b" not in started.stdout + approved.stdout + trace + listing


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["start", " \n", "--customer", "c"], "empty"),
        (["start", "x" * 20_001, "--customer", "c"], "20,000"),
        (["start", "Hi", "--customer", "c", "--profile", "nope"], "billing, refund, triage"),
        (["start", "Hi", "--customer", "c", "--rung", "9"], "1, 2, 3, 4"),
        (["show", "run_nope"], "no run run_nope"),
        (["order", "nope"], "no order nope"),
        (["approvers", "add", "asha", "--limit", "5000"], "INR=5000"),
    ],
)
async def test_bad_input_gets_one_clear_message_and_writes_nothing(world, args, named):
    done = await world.cli(*args, "--json")

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert named in done.stderr
    assert not await world.sql("table ledger.runs")


@pytest.mark.parametrize("variable", ["TEMPORAL_ADDRESS", "DATABASE_URL"])
async def test_an_unreachable_server_is_named_and_nothing_is_written(world, variable):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        value = address if variable == "TEMPORAL_ADDRESS" else f"postgresql://u:hush@{address}/db"
        done = await world.cli("start", "Hi", "--customer", "c", **{variable: value})

    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert variable in done.stderr
    assert "hush" not in done.stderr
    assert not await world.sql("table ledger.runs")


async def test_approvers_are_added_listed_and_revoked(world):
    added = await world.cli_json("approvers", "add", "asha", "--limit", "inr 5000")
    await world.cli_json("approvers", "revoke", "asha")
    [listed] = await world.cli_json("approvers", "list")

    assert (listed["limits"], bool(listed["revoked_at"])) == ({"INR": "5000.00"}, True)
    assert added["token"] not in str(listed)


async def test_the_demo_runs_beside_a_users_own_worker_py_and_leaves_their_records_alone(world):
    await world.add_order("8473", "10.00")
    (world.folder / "worker.py").write_text("raise SystemExit('the wrong worker')")
    before = await world.sql("select * from sandbox.orders where shop = 'main'")
    done = await world.cli("demo")

    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("rf_9013", "approve_refund", "unknown", "8474: 1"))
    assert [run["status"] for run in await world.cli_json("list")] == ["completed"] * 6
    assert await world.sql("select * from sandbox.orders where shop = 'main'") == before
    assert await world.refunded("8473") == []


async def test_start_brings_up_the_local_stack_and_says_when_settings_differ(world):
    with throwaway_stack() as stack:
        home = stack.log("worker").parents[1]
        local = {"DATABASE_URL": "", "TEMPORAL_ADDRESS": "", "REFUND_AGENT_TEMPORAL_UI_URL": ""}
        local["REFUND_AGENT_HOME"] = str(home)
        ticket = ("start", "Order 8472 was charged twice.", "--customer", "cus_204", "--json")
        stack.servers()  # away from the usual ports
        assert (
            "rf_9013" in json.loads((await world.cli(*ticket, **local)).stdout)["customer_message"]
        )
        assert all(check["ok"] for check in await world.cli_json("doctor", **local))

        changed = await world.cli(*ticket, "--detach", **local, REFUND_AGENT_MODEL="another")
        assert "REFUND_AGENT_MODEL" in changed.stderr
        await world.cli("down", **local)
        assert (await world.cli("doctor", **local)).returncode == 1


async def test_with_no_worker_start_says_so_and_keeps_waiting(world):
    command = [sys.executable, starter.__file__, "start", "Hello", "--customer", "c", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        *command, env=world.environment, cwd=world.folder, **pipes
    )
    assert b"No worker is polling" in await process.stderr.readline()

    await world.start_worker()
    assert json.loads((await process.communicate())[0])["state"] == "finished"


def test_help_imports_nothing_heavy():
    heavy = "{'temporalio', 'anthropic', 'asyncpg', 'pydantic', 'fastapi', 'stripe'}"
    code = f"import sys, starter; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


async def test_the_everyday_commands_import_no_slow_sdk(world):
    await world.add_order("1", "2000.00")
    await world.add_order("2", "200.00", customer="cus_2")
    run_id = (await world.run())["run_id"]
    slow = {"anthropic", "stripe", "fastapi", "httpx2", "opentelemetry", "PIL", "chardet"}

    for command in (
        ["list"],
        ["show", run_id],
        ["order", "1"],
        ["approve", run_id, "--approver", "asha", "--yes"],
        ["refund", "2", "--by", "asha", "--reason", "duplicate", "--yes"],
        ["start", "Where is order 2?", "--customer", "cus_2"],
    ):
        done = await Installation.cli(world, *command, PYTHONPROFILEIMPORTTIME="1")  # not forked
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "asyncpg" in imported
        assert not slow & imported, command


async def test_show_sums_up_a_refund_that_went_to_several_payments(world):
    await world.add_order("1", "100.00", captures=3)
    shown = await world.cli("show", (await world.run())["run_id"])

    assert shown.returncode == 0 and "2 processing" in shown.stdout, shown.stderr
