"""What was sent is a record, and what was not sent follows its order and waits in a queue."""

import asyncpg
import pytest

from refund_ops.compliance import erase_customer
from tests.support.browser import form_of, send, signed_in_client, words
from tests.support.fakes.claude import calls, picks, refund, report, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.staff import add_lead, staff_refund
from tests.support.webhooks import webhook
from tests.support.world import eventually


async def delivery(world, run, *expected):
    async def has_it():
        sent = (await world.desk.view(run["run_id"]))["letters"]
        return tuple(letter["delivery"] for letter in sent) == expected

    await eventually(has_it)


async def queued(world):
    return [run.run_id for run in await world.desk.waiting_drafts(10)]


async def test_a_reply_stays_as_it_was_sent_when_its_refund_settles_or_fails(world):
    world.change_profile(send_replies=True)
    receiver, stripe = await webhook(world), await world.use_gateway(FakeStripe())
    stripe.new_refund_status = "processing"
    await world.add_order("1", "400.00")
    run = await world.run()
    await delivery(world, run, "taken")
    sent = receiver.bodies("run.finished")[0]["data"]["customer_message"]
    assert "is being processed" in sent

    stripe.set_refund_status(stripe.refunds[0].refund_id, "succeeded")
    await world.desk.reconcile()
    client, now = await signed_in_client(world), await world.desk.view(run["run_id"])
    assert (now["refunds"][0]["state"], now["customer_message"]) == ("succeeded", sent)
    for path in (f"/runs/{run['run_id']}", "/orders/1"):
        said = words(await client.get(path))
        assert "The agent replied" in said and "Taken by the webhook" in said
        assert "is being processed" in said and "Draft " not in said

    stripe.set_refund_status(stripe.refunds[0].refund_id, "failed")
    await world.desk.reconcile()
    now = await world.desk.view(run["run_id"])
    assert "did not go through" in now["customer_message"] and not now["ready_to_send"]
    assert [(one["text"], one["by"]) for one in now["letters"]] == [(sent, "agent")]
    with pytest.raises(asyncpg.RaiseError):
        await world.sql("update ledger.letters set text = 'Other words'")
    await erase_customer(world.desk, "cus_1")
    assert [one["text"] for one in (await world.desk.view(run["run_id"]))["letters"]] == [
        "[erased]"
    ]


async def test_a_draft_follows_a_refund_by_staff_and_a_stale_page_is_held(world):
    await world.add_order("1", "400.00")
    await world.use_model(report(status="escalated", customer_message="Oh dear.\n\n{outcome}"))
    run, client = await world.run(), await signed_in_client(world)
    stale = await client.get(f"/runs/{run['run_id']}")
    assert "You are owed ₹400.00" in run["customer_message"]

    lead = await add_lead(world)
    await staff_refund(world, reason="duplicate", case_id=run["cases"][0]["case_id"], token=lead)
    now = await world.desk.view(run["run_id"])
    assert "We have issued a refund of ₹400.00" in now["customer_message"]
    assert "owed" not in now["customer_message"] and "colleague" not in now["customer_message"]
    assert (now["written_by"], now["suggested_reply"]) == ("code", run["customer_message"])
    assert "was not sent" in await send(client, stale, "/replies", text=run["customer_message"])
    assert (await world.desk.view(run["run_id"]))["letters"] == []


async def test_drafts_and_questions_wait_in_a_queue_until_sent_or_dismissed(world):
    await world.add_order("1", "400.00")
    question = use("ask_customer", about="other", language="en", question="What went wrong?")
    await world.use_model(calls(refund("1"), picks(language="nl")), calls(question))
    dutch, asking = await world.run(), await world.run("Something is off.")
    assert not asking["pending_question"]["ready_to_send"]
    assert await queued(world) == [asking["run_id"], dutch["run_id"]]
    assert "What went wrong?" in (await world.cli("list", "--drafts")).stdout

    client = await signed_in_client(world)
    await send(client, await client.get(f"/runs/{asking['run_id']}"), "/replies", text="What?")
    assert "Reply to cus_1" in words(page := await client.get("/drafts"))
    assert "No draft waits" in await send(client, page, "/drafts/dismiss")


async def test_staff_are_told_the_truth_about_their_reply(world):
    receiver = await webhook(world, *[410] * 9)
    await world.add_order("1", "400.00", captures=1)
    run, client = await world.run("Hm.", thread_id="t"), await signed_in_client(world)
    page = await client.get(f"/runs/{run['run_id']}")
    assert "on its way" in await send(client, page, "/replies", text="We are on it.")
    assert "Nothing was sent twice" in await send(client, page, "/replies", text="We are on it.")

    await delivery(world, run, "failed")
    assert "Not delivered" in words(await client.get(f"/runs/{run['run_id']}"))
    assert [body["data"]["thread_id"] for body in receiver.bodies("reply.sent")] == ["t"]
    assert form_of(await client.get(f"/runs/{run['run_id']}"), "/replies")["replies_seen"] == "1"
