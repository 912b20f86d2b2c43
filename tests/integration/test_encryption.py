"""Histories under REFUND_AGENT_HISTORY_KEY."""

import asyncio
import base64
import json
import uuid

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue

from refund_agent.client import AgentClient
from refund_agent.core.approvals import ruling_for
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.settings import read_settings
from refund_agent.temporal.history_codec import HistoryCodec
from refund_ops.desk import open_desk
from tests.support.browser import in_process, signed_in_client
from tests.support.secrecy import history_bytes, new_key, temporal_files
from tests.support.world import CUSTOMER, PATIENCE_SECONDS, eventually


async def rekey(world, *keys):
    """As a restart of every program does."""
    world.set(history_key=",".join(keys) or None)
    world.desk = await world.exits.enter_async_context(open_desk(world.settings))
    await world.restart_worker()


async def plain_handle(world, run_id):
    return (await Client.connect(world.settings.temporal_address)).get_workflow_handle(run_id)


async def say_three_things(world, order_id):
    """A name in a ticket, in a later message and in an approver's note."""
    names = [f"Name{uuid.uuid4().hex}" for _ in range(3)]
    await world.add_order(order_id, "2000.00")
    run = await world.run(f"Order {order_id} was charged twice. Regards, {names[0]}")
    assert (await world.desk.reply(run["run_id"], f"It is {names[1]} again.")).counted
    ruled = ruling_for(run["pending_approval"], True, "asha", f"I rang {names[2]}", None, 1)
    assert (await world.desk.rule(run["run_id"], *ruled)).counted
    await (await world.handle(run["run_id"])).result()
    assert await world.refunded(order_id) == ["2000.00"]
    return [name.encode() for name in names]


async def test_with_a_key_no_words_are_in_temporals_files(world, servers):
    in_clear = await say_three_things(world, "1")
    await rekey(world, new_key())
    encrypted = await say_three_things(world, "2")
    files = temporal_files(servers)
    assert [name in files for name in in_clear + encrypted] == [True] * 3 + [False] * 3


async def test_a_failures_message_is_encrypted_too(world):
    await rekey(world, new_key())
    client = await world.desk.client()
    handle = await client.start_workflow(
        "AgentRun",
        {"text": "Hello", "customer_id": CUSTOMER, "profile": "Wanjiru"},
        id=uuid.uuid4().hex,
        task_queue=world.settings.task_queue,
    )
    with pytest.raises(Exception, match="Workflow execution failed") as failed:
        await handle.result()
    assert "has no profile" in str(failed.value.cause)
    assert b"has no profile" not in await history_bytes(world, handle.id)


async def test_a_run_outlives_the_first_key_and_its_rotation_and_takes_a_plain_signal(world):
    old, new = new_key(), new_key()
    await world.add_order("1", "2000.00")
    run = await world.run()
    for keys in ([old], [old, new], [new, old]):
        await rekey(world, *keys)
        assert (await world.desk.reply(run["run_id"], "Any news?")).counted
    signal, ruling = ruling_for(run["pending_approval"], True, "asha", None, None, 3)
    handle = await plain_handle(world, run["run_id"])
    await handle.signal(signal, ruling.model_dump(exclude_none=True))
    assert (await world.finished(run["run_id"]))["action_taken"] == "refund_issued"


async def test_a_signal_that_cannot_be_decrypted_is_refused_and_wedges_nothing(world):
    await rekey(world, new_key())
    await world.add_order("1", "2000.00")
    run = await world.run()
    key_id = next(iter(world.settings.history_keys)).encode()
    handle = await plain_handle(world, run["run_id"])
    for named in (key_id, b"another"):
        metadata = {"encoding": b"binary/encrypted", "encryption-key-id": named}
        await handle.signal("approve_refund", RawValue(Payload(metadata=metadata, data=b"x" * 40)))
    done = await world.approve(run)
    assert [signal["counted"] for signal in done["signals"]] == [False, False, True]


async def test_a_worker_with_a_wrong_or_missing_key_stops_and_the_run_waits(world):
    key = new_key()
    await rekey(world, key)
    await world.add_order("1", "2000.00")
    run = await world.run()
    await world.stop_worker()
    for wrong, words in ((new_key(), "does not hold that key"), (None, "is not set")):
        world.set(history_key=wrong)
        with pytest.raises(BadInput, match=f"REFUND_AGENT_HISTORY_KEY {words}"):
            await world.start_worker()
        async with open_desk(world.settings) as desk:
            with pytest.raises(SetupError, match="REFUND_AGENT_HISTORY_KEY"):
                await desk.reply(run["run_id"], "Words that must not go out so")
    await rekey(world, key)
    assert (await world.approve(run))["action_taken"] == "refund_issued"


async def test_a_running_worker_stops_once_another_has_a_key_that_it_lacks(world):
    keyless = await world.spawn_worker()
    await rekey(world, new_key())
    assert await eventually(keyless.poll) == 2
    log = (world.folder / "worker-0.log").read_text()
    assert "REFUND_AGENT_HISTORY_KEY is not set" in log and "Traceback" not in log


async def test_an_old_key_is_dropped_by_accepting_the_settings(world):
    await rekey(world, new_key())
    world.set(history_key=new_key())
    assert await world.desk.lost_settings()
    await world.desk.accept_settings("asha")
    assert not await world.desk.lost_settings()


async def test_the_client_takes_the_key(world):
    key = new_key()
    await rekey(world, key)
    await world.add_order("1", "300.00")
    temporal, queue = (
        await Client.connect(world.settings.temporal_address),
        world.settings.task_queue,
    )
    agent = AgentClient(temporal, queue, history_key=key)
    run = await agent.start("Order 1 was charged twice. Wanjiru", customer_id=CUSTOMER)
    async with asyncio.timeout(PATIENCE_SECONDS):
        assert (await run.result()).action_taken == "refund_issued"
        with pytest.raises(BadInput, match="history_key"):
            await AgentClient(temporal, queue).run(run.run_id).status()
    assert b"Wanjiru" not in await history_bytes(world, run.run_id)
    assert key not in repr(agent) and temporal.data_converter.payload_codec is None


async def test_the_codec_endpoint_serves_signed_in_staff_and_the_temporal_ui_alone(world):
    world.set(history_key=new_key(), temporal_ui_url="http://127.0.0.1:8233")
    plain = {"payloads": [{"metadata": {"encoding": "anNvbi9wbGFpbg=="}, "data": "Ildhbmki"}]}
    staff, ui = await signed_in_client(world), {"Origin": "http://localhost:8233"}
    sealed = await staff.post("/codec/encode", json=plain, headers=ui)
    assert sealed.headers["access-control-allow-origin"] == ui["Origin"]
    assert b"Wani" not in base64.b64decode(sealed.json()["payloads"][0]["data"])
    opened = (await staff.post("/codec/decode", json=sealed.json())).json()["payloads"][0]
    assert {key: opened[key] for key in ("metadata", "data")} == plain["payloads"][0]

    for origin in ("http://localhost:8234", "http://127.0.0.1:8233.example.com", "null"):
        answer = await staff.post("/codec/decode", json=sealed.json(), headers={"Origin": origin})
        assert "access-control-allow-origin" not in answer.headers
    assert (await staff.post("/codec/decode", content="[1")).status_code == 400
    stranger = await in_process(world)
    assert (await stranger.post("/codec/decode", json=sealed.json())).status_code == 401
    await world.desk.revoke_approver("asha")
    assert (await staff.post("/codec/decode", json=sealed.json())).status_code == 401


async def test_a_ticket_under_a_key_that_no_worker_has_gets_a_case_and_runs_once_they_do(world):
    ours, theirs = new_key(), new_key()
    world.set(history_key=ours)
    await world.add_order("1", "300.00")
    await world.start_worker()
    temporal = await Client.connect(world.settings.temporal_address)
    client = AgentClient(temporal, world.settings.task_queue, theirs)
    run = await client.start("Order 1 was charged twice.", customer_id="cus_1")

    async def cases():
        await world.desk.reconcile()
        return await world.desk.open_cases()

    [case] = await eventually(cases)
    assert (case.kind, run.run_id in case.detail) == ("credential", True)
    world.set(history_key=f"{ours},{theirs}")
    await world.restart_worker()
    await eventually(lambda: world.refunded("1"))


@pytest.mark.parametrize("typed", ["secret", "a" * 64, new_key() + ",short", ","], ids=len)
def test_a_key_that_is_not_32_bytes_is_refused_unquoted(typed):
    with pytest.raises(BadInput, match="openssl rand -base64 32") as refused:
        read_settings({"REFUND_AGENT_HISTORY_KEY": typed})
    assert len(typed) < 2 or typed[:20] not in str(refused.value)


async def test_equal_payloads_are_encrypted_differently():
    settings = read_settings({"REFUND_AGENT_HISTORY_KEY": f" {new_key()} , {new_key()}"})
    payload = Payload(data=json.dumps("the same").encode())
    first, second = await HistoryCodec(settings.history_keys).encode([payload, payload])
    assert first.data != second.data
