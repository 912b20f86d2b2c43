"""The released code leaves a run in every state, and this version takes them over."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import asyncpg
import pytest

from refund_agent.core.errors import BadInput
from refund_ops.desk import open_desk
from tests.support.exports import EMAIL, charge, import_texts, shopify, table
from tests.support.fakes.claude import diligent_in_prose
from tests.support.world import doubts, eventually, new_database, states

RELEASE = "991b42b"
ROOT = Path(__file__).parents[2]
EXPORTS = {
    "orders.csv": shopify(Name="#2001"),
    "charges.csv": table(*(charge(f"ch_{n}", Description="Order 2001") for n in "12")),
}


@pytest.fixture
def release(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


async def schema_version(world):
    db = await asyncpg.connect(world.settings.database_url.get_secret_value())
    try:
        return await db.fetchval("select max(version) from ledger.migrations")
    finally:
        await db.close()


async def test_nothing_migrates_under_an_old_worker_and_then_every_run_is_finished(
    world, servers, release
):
    world.set(database_url=await new_database(servers), heartbeat_seconds=3)
    for name, text in EXPORTS.items():
        (world.folder / name).write_text(text)
    old = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("first_release.py"), world.folder],
        env=world.environment | {"PYTHONPATH": str(release)},
        stdout=subprocess.PIPE,
    )
    world.processes.append(old)
    ids = json.loads(await asyncio.to_thread(next, (x for x in old.stdout if x.startswith(b"{"))))

    refused = await world.cli("list")
    assert (refused.returncode, f"{old.pid}@" in refused.stderr) == (1, True)
    await world.use_model(diligent_in_prose, prose=True)
    world.set(profiles=world.folder / "profiles")
    starting, log = asyncio.create_task(world.spawn_worker()), world.folder / "worker-0.log"
    await eventually(lambda: log.exists() and f"{old.pid}@" in log.read_text())
    assert await schema_version(world) == 5
    old.kill()
    await starting

    world.desk = await world.exits.enter_async_context(open_desk(world.settings))
    await world.desk.set_paused(False, "asha", None)
    await world.desk.reply(ids["waiting_for_reply"], "Order 1003.")
    ended = {}
    for name, run_id in ids.items():
        while (run := await world.follow(run_id))["state"] != "finished":
            assert (await world.rule(run)).counted
        ended[name] = (
            run["status"],
            [state.replace("succeeded", "processing") for state in states(run)],
        )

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
