"""What a sender can put into a run's history."""

import asyncio

import pytest

from refund_agent.core.approvals import ruling_for
from refund_agent.core.runs import MAX_SIGNALLED
from refund_agent.ledger import signals
from tests.support.browser import API_TOKEN, BEARER, in_process, signed_in_client, words
from tests.support.world import eventually, open_cases

CARD = "4242 4242 4242 4242"
STOP = "Do NOT refund, my bank has reversed it."


async def signals_in(world, run_id):
    history = await (await world.handle(run_id)).fetch_history()
    return sum(e.HasField("workflow_execution_signaled_event_attributes") for e in history.events)


async def flood(world, run_id, count):
    sent = (world.desk.add_message(run_id, "Any news? " * 50) for _ in range(count))
    return [receipt for _, receipt in await asyncio.gather(*sent)]


@pytest.mark.parametrize("thread_id", [None, "t"])
async def test_a_message_after_a_flood_is_kept_shown_and_holds_the_approval(world, thread_id):
    await world.add_order("1", "2000.00")
    run = await world.run(thread_id=thread_id)
    run_id, count = run["run_id"], MAX_SIGNALLED + 10
    assert all(receipt.counted for receipt in await flood(world, run_id, count))
    world.set(api_token=API_TOKEN)
    api, console = await in_process(world, headers=BEARER), await signed_in_client(world, "cara")
    assert (await api.post(f"/api/runs/{run_id}/messages", json={"text": STOP})).status_code == 200

    assert (await world.desk.view(run_id))["messages"][count:] == [STOP]
    assert STOP in words(await console.get(f"/runs/{run_id}"))
    assert await signals_in(world, run_id) == MAX_SIGNALLED
    assert "wrote again" in (await approve_after(world, run, count)).reason
    assert (await approve_after(world, run, count + 1)).counted
    assert (await world.finished(run_id))["action_taken"] == "refund_issued"


async def approve_after(world, run, messages_seen):
    ruled = ruling_for(run["pending_approval"], True, "asha", None, None, messages_seen)
    return await world.desk.rule(run["run_id"], *ruled)


@pytest.mark.parametrize("thread_id", [None, "t"])
async def test_an_answer_after_a_flood_still_wakes_its_run(world, monkeypatch, thread_id):
    monkeypatch.setattr(signals, "MAX_SIGNALLED", 0)
    for order_id in "12":
        await world.add_order(order_id, "300.00")
    run_id = (await world.run("I would like a refund.", thread_id=thread_id))["run_id"]
    await world.desk.add_message(run_id, "Order 1 was charged twice.")
    assert (await world.finished(run_id))["action_taken"] == "refund_issued"


async def test_a_run_that_can_hear_no_more_sends_nothing(world, monkeypatch):
    monkeypatch.setattr("refund_agent.core.runs.MAX_MESSAGES", 3)
    await world.add_order("1", "2000.00")
    run = await world.run()
    receipts = await flood(world, run["run_id"], 3)
    receipts.append(await world.desk.reply(run["run_id"], STOP))

    assert [receipt.counted for receipt in receipts] == [True, True, True, False]
    assert "takes no more" in (await approve_after(world, run, 3)).reason
    assert (await world.reject(run))["action_taken"] == "none"


async def test_a_refund_that_was_approved_before_the_run_filled_up_is_not_sent(world, monkeypatch):
    await world.add_order("1", "2000.00")
    run = await world.run()
    await flood(world, run["run_id"], 3)
    await world.desk.set_paused(True, "ops", None)
    assert (await approve_after(world, run, 3)).counted
    monkeypatch.setattr("refund_agent.core.runs.MAX_MESSAGES", 3)
    await world.desk.set_paused(False, "ops", None)

    assert "unpaid" in open_cases(await world.finished(run["run_id"]))
    assert await world.refunded("1") == []


@pytest.mark.parametrize("thread_id", [None, "t"])
async def test_retries_of_a_message_use_up_nothing_and_are_signalled_once(world, thread_id):
    await world.add_order("1", "2000.00")
    run_id = (await world.run(thread_id=thread_id))["run_id"]
    await world.stop_worker()
    tries = [
        asyncio.create_task(world.desk.add_message(run_id, "Any news?", "m-1"))
        for _ in range(MAX_SIGNALLED + 1)
    ]
    await eventually(lambda: signals_in(world, run_id))
    await world.start_worker()

    assert all(receipt.counted for _, receipt in await asyncio.gather(*tries))
    assert await signals_in(world, run_id) == 1
    assert (await world.desk.reply(run_id, "Do not refund it.")).counted


async def test_a_card_in_a_raw_signal_is_copied_nowhere(world):
    await world.add_order("1", "2000.00")
    run_id = (await world.run())["run_id"]
    handle = await world.handle(run_id)
    await handle.signal("customer_message", {"text": f"My card is {CARD}.", "card": CARD})

    async def messages():
        return (await world.desk.view(run_id))["messages"]

    [message] = await eventually(messages)
    assert CARD not in message and message.startswith("My card is")
    events = (await handle.fetch_history()).events
    [holder] = [event for event in events if CARD.encode() in event.SerializeToString()]
    assert holder.HasField("workflow_execution_signaled_event_attributes")


async def test_a_card_in_the_note_of_a_raw_ruling_is_copied_nowhere(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    handle = await world.handle(run["run_id"])
    ruling = run["pending_approval"] | {"approver": "asha", "note": f"Paid to {CARD}."}
    await handle.signal("reject_refund", ruling)

    assert CARD not in str(await world.finished(run["run_id"]))
    events = (await handle.fetch_history()).events
    [holder] = [event for event in events if CARD.encode() in event.SerializeToString()]
    assert holder.HasField("workflow_execution_signaled_event_attributes")
