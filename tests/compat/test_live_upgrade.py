"""The released code leaves a run in every state, and this version takes them over."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import asyncpg
import pytest

from refund_agent.core.errors import BadInput
from refund_agent.profiles.loading import load_profiles
from refund_ops.desk import open_desk
from tests.support.exports import EMAIL, charge, import_texts, shopify, table
from tests.support.fakes.claude import calls, diligent, reads_for_itself, report, results_in, use
from tests.support.letters import gist
from tests.support.trials import TrialService
from tests.support.world import doubts, eventually, new_database, states

RELEASES = {"0.1.0": "991b42b", "0.2.0": "d40526c"}
ROOT = Path(__file__).parents[2]
EXPORTS = {
    "orders.csv": shopify(Name="#2001"),
    "charges.csv": table(*(charge(f"ch_{n}", Description="Order 2001") for n in "12")),
}


WORDS = "Thank you for your patience."
QUESTION = "Is there anything else?"


def fields_of(body, tool):
    [found] = [one for one in body["tools"] if one["name"] == tool]
    return set(found["input_schema"]["properties"])


def report_with_findings(status="completed"):
    return calls(use("submit_report", status=status, findings=[], customer_message=WORDS))


def model_of_0_2_0(body):
    """Keeps to the tools that the run was opened with."""
    fields, seen = fields_of(body, "submit_report"), results_in(body)
    if "findings" not in fields:
        return (
            report(suggested_reply=WORDS)
            if seen and "suggested_reply" in fields
            else diligent(body)
        )
    assert fields_of(body, "ask_customer") == {"question"}
    return (
        calls(use("ask_customer", question=QUESTION)) if len(seen) == 1 else report_with_findings()
    )


def check_out(version, tmp_path):
    commit = RELEASES[version]
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"this checkout lacks the commit {commit}")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


async def run_release(world, version, script):
    """The release's own process, and what it printed once its runs were under way."""
    old = subprocess.Popen(
        [sys.executable, Path(__file__).with_name(script), world.folder],
        env=world.environment | {"PYTHONPATH": str(check_out(version, world.folder))},
        stdout=subprocess.PIPE,
    )
    world.processes.append(old)
    printed = await asyncio.to_thread(next, (x for x in old.stdout if x.startswith(b"{")), None)
    assert printed, f"{version} stopped before it had started its runs"
    return old, json.loads(printed)


async def finish(world, ids):
    """Approve whatever waits. Returns each run's status and its refunds' states."""
    ended = {}
    for name, run_id in ids.items():
        while (run := await world.follow(run_id))["state"] != "finished":
            assert not run["pending_question"], (name, run["pending_question"]["text"])
            assert (await world.rule(run)).counted
        ended[name] = (
            run["status"],
            [state.replace("succeeded", "processing") for state in states(run)],
        )
    return ended


async def schema_version(world):
    db = await asyncpg.connect(world.settings.database_url.get_secret_value())
    try:
        return await db.fetchval("select max(version) from ledger.migrations")
    finally:
        await db.close()


async def test_nothing_migrates_under_an_old_worker_and_then_every_run_is_finished(world, servers):
    world.set(database_url=await new_database(servers), heartbeat_seconds=3)
    for name, text in EXPORTS.items():
        (world.folder / name).write_text(text)
    old, ids = await run_release(world, "0.1.0", "first_release.py")

    refused = await world.cli("list")
    assert (refused.returncode, f"{old.pid}@" in refused.stderr) == (1, True)
    model = await world.use_model(partial(reads_for_itself, report=report_with_findings))
    world.set(profiles=world.folder / "profiles")
    starting, log = asyncio.create_task(world.spawn_worker()), world.folder / "worker-0.log"
    await eventually(lambda: log.exists() and f"{old.pid}@" in log.read_text())
    assert await schema_version(world) == 5
    old.kill()
    await starting

    world.desk = await world.exits.enter_async_context(open_desk(world.settings))
    await world.desk.set_paused(False, "asha", None)
    await world.desk.reply(ids["waiting_for_reply"], "Order 1003.")
    ended = await finish(world, ids)

    paid = ("completed", ["processing"])
    assert ended == {
        **dict.fromkeys(["waiting_for_approval", "approved", "paused", "sending"], paid),
        **dict.fromkeys(["deciding", "queued"], paid),
        "waiting_for_reply": ("escalated", ["processing"]),  # the broken item is left to staff
        "first of two": ("completed", ["processing", "processing"]),
        "rejected": ("refused", ["rejected"]),
        "cancelled": ("cancelled", ["cancelled"]),
        "answered": ("completed", ["processing"]),
        "failed": ("failed", []),
    }
    assert "findings" in fields_of(model.requests[0], "submit_report")
    letter = (await world.desk.view(ids["deciding"]))["customer_message"]
    assert gist(letter).startswith(WORDS) and "₹2,000.00" in letter and model.reviews
    made = await world.sql("select payment_id, amount_minor from sandbox.refunds order by 1")
    duplicates = [f"pay_{order_id}_2" for order_id in (1001, 1002, 1003, 1006, 1007, 1008, 1011)]
    broken_item, charged_thrice = ["pay_1002_1"], ["pay_3001_2", "pay_3001_3"]
    assert [tuple(row) for row in made if row[0].startswith(("pay_10", "pay_30"))] == [
        (payment_id, 200_000) for payment_id in sorted(duplicates + broken_item + charged_thrice)
    ]

    assert "old_import" in (await world.cli("doctor")).stdout
    waiting = await world.run("Order 2001 was charged twice.", EMAIL, decider="rules")
    assert doubts(waiting["pending_approval"]) == ["old_import"]
    await import_texts(world, *EXPORTS.values())
    assert ((await world.desk.books("2001")).doubts, await world.desk.count_old_imports()) == (
        [],
        0,
    )

    world.set(profiles=None)
    with pytest.raises(BadInput, match="its own profile refund"):
        await world.start_worker()


async def test_the_runs_that_0_2_0_left_are_finished_and_its_signed_approvals_count(world, servers):
    world.set(database_url=await new_database(servers), heartbeat_seconds=3)
    old, left = await run_release(world, "0.2.0", "second_release.py")
    old.kill()
    ids, service = left["ids"], await world.exits.enter_async_context(TrialService().serving())
    tools = world.folder / "profiles" / "trials" / "tools.py"  # its service died with it
    tools.write_text(re.sub(r"http://127.0.0.1:\d+", service.url, tools.read_text()))

    model = await world.use_model(model_of_0_2_0)
    model._turns |= left["turns"]  # so that it notices a conversation that the upgrade changed
    world.set(profiles=world.folder / "profiles")
    world.desk = await world.exits.enter_async_context(open_desk(world.settings))
    await world.start_worker()
    await world.desk.set_paused(False, "asha", None)
    for name, (signal, payload) in left["signed"].items():
        await (await world.handle(ids[name])).signal(signal, payload)
        run = await world.finished(ids[name])
        assert [one["approver"] for one in run["refunds"] + run["actions"]] == ["omar"]
    await world.add_order("2001", "300.00", captures=1)
    await world.desk.reply(ids["waiting_for_reply"], "Order 2001.")
    asking = await world.approve(await world.desk.view(ids["prose"]))
    assert gist(asking["pending_question"]["text"]).startswith(QUESTION)
    await world.desk.reply(ids["prose"], "No, thank you.")
    ended = await finish(world, ids)

    paid = ("completed", ["processing"])
    open_runs = [
        "waiting_for_approval",
        "waiting_for_reply",
        "paused",
        "sending",
        "deciding",
        "queued",
        "facts",
        "prose",
    ]
    assert {name: ended[name] for name in open_runs} == dict.fromkeys(open_runs, paid)
    assert (ended["action_waiting"], len(service.calls)) == (("completed", []), 1)
    on_facts, in_prose = [await world.desk.view(ids[mode]) for mode in ("facts", "prose")]
    assert WORDS in on_facts["suggested_reply"] and WORDS not in on_facts["customer_message"]
    assert gist(in_prose["customer_message"]).startswith(WORDS)
    assert all("₹2,000.00" in run["customer_message"] for run in (on_facts, in_prose))
    for order_id in ("1001", "1006", "1007", "1008", "1011", "4001", "4002"):
        assert await world.refunded(order_id) == ["2000.00"]


@pytest.mark.parametrize("name", ["refund", "billing", "triage"])
def test_a_copy_of_a_profile_of_0_2_0_keeps_its_tools_and_its_unattended_reasons(name, tmp_path):
    released = check_out("0.2.0", tmp_path) / "refund_agent" / "profiles" / name
    shutil.copytree(released, tmp_path / "profiles" / "own", ignore=shutil.ignore_patterns("*.py"))
    written = tomllib.loads((released / "profile.toml").read_text())
    terms = load_profiles(tmp_path / "profiles")["own"].terms(None, "rules", None)

    rung = written["rungs"][str(written["default_rung"])] if "rungs" in written else written
    assert {tool.name for tool in terms.tools} == set(rung["tools"])
    reasons = written.get("policy", {}).get("reasons_without_approval")
    assert reasons == (terms.policy and terms.policy.reasons_without_approval)
