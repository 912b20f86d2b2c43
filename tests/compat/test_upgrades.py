"""What earlier versions stored, in tests/data/histories, opens in this one."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

import worker
from activities.starting import start_workflow
from refund_agent.core.runs import RunRequest
from refund_agent.ledger import Ledger, money_lock, schema
from refund_agent.ledger.database import Database
from refund_agent.settings import Settings
from refund_agent.temporal.history_codec import HistoryCodec, encrypting
from refund_ops.desk import open_desk
from tests.support.histories import KEY
from tests.support.world import World, new_database
from workflows.client import DATA_CONVERTER, register_search_attributes

SAVED = Path(__file__).parents[1] / "data" / "histories"


@pytest.mark.parametrize(
    "file", sorted(SAVED.glob("*/*.history.json")), ids=lambda file: str(file.relative_to(SAVED))
)
async def test_a_saved_history_replays(file):
    saved = json.loads(file.read_text())
    history = WorkflowHistory.from_json(saved.pop("workflow_id"), saved)
    replayer = Replayer(
        workflows=worker.WORKFLOWS,
        workflow_runner=worker.SANDBOX,
        data_converter=encrypting(
            DATA_CONVERTER, HistoryCodec(Settings(history_key=KEY).history_keys)
        ),
    )
    assert (await replayer.replay_workflow(history)).replay_failure is None


@pytest.fixture(params=sorted(SAVED.glob("*/ledger.json")), ids=lambda file: file.parent.name)
def saved(request):
    return json.loads(request.param.read_text())


@pytest.fixture
async def upgraded(saved, world, servers):
    async with opened(saved, world, servers) as upgraded:
        yield upgraded


@asynccontextmanager
async def opened(saved, world, servers):
    """The saved rows in the schema of their day, then opened by this version."""
    world.set(database_url=await new_database(servers))
    database = await Database.connect(world.settings.database_url.get_secret_value())
    of_its_day = {key: file for key, file in schema.MIGRATIONS.items() if key <= saved["schema"]}
    with patch.dict(schema.MIGRATIONS, of_its_day, clear=True):
        await Ledger.open(database)
    async with database.transaction() as db:
        await db.execute("set local session_replication_role = replica")  # as a restore does
        await db.execute("delete from ledger.installation")
        for table, rows in saved["rows"].items():
            columns = ", ".join(f'"{name}"' for name in rows[0])
            await db.execute(
                f"""insert into {table} ({columns}) overriding system value
                select {columns} from json_populate_recordset(null::{table}, $1)""",
                json.dumps(rows),
            )
        await db.execute(
            """select setval(oid, 10000) from pg_class
            where relkind = 'S' and relnamespace = 'ledger'::regnamespace"""
        )
    await database.aclose()
    async with AsyncExitStack() as exits, open_desk(world.settings) as desk:
        upgraded = World(desk, world.folder, exits)
        yield upgraded
        await upgraded.close()


def only_fields_of(then, now):
    """`now` may have more fields than `then` had."""
    if isinstance(then, dict):
        return {key: only_fields_of(value, now[key]) for key, value in then.items()}
    if isinstance(then, list):
        return [only_fields_of(*pair) for pair in zip(then, now, strict=True)]
    return now


async def test_every_saved_run_reads_as_it_did(saved, upgraded):
    for name, view in saved["views"].items():
        if view["state"] == "running":  # the upgrade gives back the time that it took
            del view["budget"]["deadline"]
        now = await upgraded.desk.view(view["run_id"])
        # A draft follows its order, and later runs of 0.2.0 asked for more on these two.
        if name in ("approved", "lowered") and "by_staff" in saved["views"]:
            reference = view["refunds"][-1]["refund_id"]
            assert reference in now["customer_message"] and reference in view.pop(
                "customer_message"
            )
        assert only_fields_of(view, now) == view, name


async def test_a_saved_request_is_approved_and_paid_under_its_own_id(saved, upgraded):
    run = saved["views"]["waiting_for_approval"]
    since = "(now() - $1::text::timestamptz)"
    for change in (
        f"runs set deadline = deadline + {since}, clock_stopped_at = clock_stopped_at + {since}",
        f"intents set expires_at = expires_at + {since}",
    ):
        await upgraded.sql(f"update ledger.{change}", saved["saved_at"])
    async with upgraded.desk.ledger.transaction() as db:
        await money_lock.set_paused(db, False, "asha", None)

    # No server takes a saved history, so the workflow starts over, as after a reset.
    await upgraded.start_worker()
    request = RunRequest(text=run["ticket"], **{k: run[k] for k in ("customer_id", "request_id")})
    client, queue = await upgraded.desk.client(), upgraded.settings.task_queue
    await register_search_attributes(client)
    await start_workflow(client, queue, run["run_id"], request)
    assert (await upgraded.approve(run))["status"] == "completed"

    pending = run["pending_approval"]
    query = "select intent_id from sandbox.refunds where payment_id = $1"
    keys = await upgraded.sql(query, pending["payment_id"])
    assert [row[0] for row in keys] == [pending["intent_id"]]


async def test_a_ledger_that_used_the_bundled_settings_misses_none(upgraded):
    assert await upgraded.desk.lost_settings() == []


async def test_an_unknown_refunds_case_still_closes_when_the_refund_turns_up(world, servers):
    saved = json.loads((SAVED / "0.1.0" / "ledger.json").read_text())
    run_id, [refund] = (saved["views"]["sending"][key] for key in ("run_id", "refunds"))
    rows = saved["rows"]
    next(row for row in rows["ledger.runs"] if row["run_id"] == run_id).update(
        state="finished", status="cancelled"
    )
    next(row for row in rows["ledger.intents"] if row["run_id"] == run_id)["state"] = "unknown"
    case = {"case_id": 999, "kind": "unknown", "run_id": run_id, "subject": refund["intent_id"]}
    rows["ledger.cases"].append(rows["ledger.cases"][0] | case)

    async with opened(saved, world, servers) as upgraded:
        await upgraded.start_worker()
        await upgraded.desk.reconcile()
        assert "unknown" not in [case.kind for case in await upgraded.desk.open_cases()]
