"""Events out: the shop's webhook, and Slack."""

import json
import time
from datetime import timedelta

from refund_agent.ledger import outbox
from tests.support.browser import form_of, signed_in_client, words
from tests.support.fakes.receiver import Receiver
from tests.support.fakes.stripe import FakeStripe
from tests.support.webhooks import is_signed, webhook
from tests.support.world import eventually


async def test_each_event_of_a_refunds_life_arrives_signed(world):
    receiver, stripe = await webhook(world), await world.use_gateway(FakeStripe())
    await world.add_order("7001", "2000.00", captures=1)
    await world.add_order("7002", "100.00", captures=1)
    asked = await world.run("One of my orders arrived broken and I want a refund.")
    await eventually(lambda: receiver.bodies("question.asked"))
    await world.desk.reply(asked["run_id"], "Order 7001.")
    await world.approve(await world.follow(asked["run_id"]))
    stripe.set_refund_status(stripe.refunds[0].refund_id, "failed")
    await world.desk.reconcile()
    await eventually(lambda: len(receiver.posts) == 5)

    data = {body["type"]: body["data"] for body in receiver.bodies()}
    assert data["question.asked"]["text"] == asked["pending_question"]["text"]
    assert data["approval.needed"]["amount"] == data["refund.settled"]["amount"] == "2000.00"
    assert data["refund.failed"]["refund_id"] == stripe.refunds[0].refund_id
    assert (data["run.finished"]["status"], data["run.finished"]["ready_to_send"]) == (
        "completed",
        False,
    )
    assert all(is_signed(*post) for post in receiver.posts)


async def test_a_dead_receiver_holds_up_no_run_and_gets_the_same_event_after_a_restart(world):
    receiver = await webhook(world, None, 500)
    await world.add_order("1", "2000.00")
    waiting = await world.run()
    await eventually(lambda: receiver.posts)
    assert (await world.reject(waiting))["status"] == "refused"

    receiver.release()
    await world.restart_worker()
    await eventually(lambda: len(receiver.posts) == 4)
    ids = [headers["webhook-id"] for headers, _ in receiver.posts]
    assert len(set(ids)) == 2 and ids[0] in ids[1:]  # either event may be the one that got the 500
    history = await (await world.handle(f"{ids[0]}-DeliverWebhook")).fetch_history()
    assert b"url-secret" not in b"".join(event.SerializeToString() for event in history.events)


async def test_a_reply_is_ready_to_send_only_if_allowed_and_nobody_has_to_look(world):
    receiver = await webhook(world)
    world.change_profile(send_replies=True)
    await world.add_order("1", "500.00")
    dry, done = await world.run(dry_run=True), await world.run()
    handed_over = await world.run("Please change my address.")
    await eventually(lambda: len(receiver.bodies("run.finished")) >= 2)

    ready = {
        b["data"]["run_id"]: b["data"]["ready_to_send"] for b in receiver.bodies("run.finished")
    }
    assert ready == {done["run_id"]: True, handed_over["run_id"]: False}
    assert not dry["ready_to_send"]


async def test_slack_is_told_and_reminded_and_the_ticket_stays_text(world):
    slack = await world.exits.enter_async_context(Receiver())
    world.set(slack_webhook_url=slack.url, console_url="https://console.example.com")
    world.change_profile(approval_hours=12 / 3600)
    await world.add_order("1", "2000.00")
    run = await world.run("Order 1 was charged twice. <!channel> <@U123> <https://x.example|pay>")
    await eventually(lambda: len(slack.posts) == 2)

    told, reminded = slack.bodies()
    assert ("INR 2,000.00" in told["text"], reminded["text"].startswith("Reminder")) == (True, True)
    *plain, link = [block["text"] for block in told["blocks"]]
    assert {text["type"] for text in plain} == {"plain_text"}
    assert "<" not in json.dumps(plain)
    assert f"https://console.example.com/runs/{run['run_id']}" in link["text"]


async def cases_of(world):
    return [case for case in await world.desk.open_cases() if case.kind == "undelivered"]


async def undelivered_count(world):
    async with world.desk.ledger.reading() as db:
        return await outbox.count_undelivered(db)


async def test_a_webhook_that_is_gone_opens_one_case_and_its_events_can_be_sent_again(world):
    receiver = await webhook(world, 410, 410)
    await world.use_gateway(FakeStripe())
    await world.add_order("1", "300.00")
    await world.run()

    async def both_are_kept():
        return await undelivered_count(world) == 2

    await eventually(both_are_kept)
    [case] = await cases_of(world)
    assert "answered 410" in case.detail and "url-secret" not in case.detail

    assert await world.cli_json("resend") == {"events": 2}

    async def case_is_closed():
        return not await cases_of(world)

    await eventually(case_is_closed)
    ids = [headers["webhook-id"] for headers, _ in receiver.posts]
    assert sorted(ids[:2]) == sorted(ids[2:]) and await undelivered_count(world) == 0


async def test_an_event_that_cannot_be_made_gets_a_case_and_is_given_up_with_it(world, monkeypatch):
    monkeypatch.setattr("activities.events.statement", None)
    await webhook(world)
    await world.run("Please change my address.")
    [case] = await eventually(lambda: cases_of(world))
    assert "TypeError" in case.detail
    await world.desk.mark_handled(case.case_id, "asha", None)
    assert (await undelivered_count(world), await world.desk.resend()) == (0, 0)


async def test_a_lasting_failure_opens_a_case_and_retry_after_is_kept(world, monkeypatch):
    monkeypatch.setattr("activities.events.CASE_AFTER", timedelta(0))
    receiver = await webhook(world, 429)
    receiver.headers["Retry-After"] = "900"
    await world.run("Please change my address.")
    [case] = await eventually(lambda: cases_of(world))
    assert "answered 429" in case.detail

    handle = await world.handle(f"{receiver.posts[0][0]['webhook-id']}-DeliverWebhook")

    async def next_try():
        [pending] = (await handle.describe()).raw_description.pending_activities
        return pending.attempt == 2 and pending.scheduled_time.seconds

    assert await eventually(next_try) > time.time() + 600
    staff = await signed_in_client(world)
    page = await staff.get("/cases")
    assert "Send again" in page.text
    form = form_of(page, "/cases") | {"receiver": "webhook"}
    assert "on their way again: 1" in words(await staff.post("/cases/resend", data=form))
    await eventually(lambda: len(receiver.posts) == 2)


async def test_slack_gets_a_message_a_second_and_an_archived_channel_opens_a_case(world):
    slack = await world.exits.enter_async_context(Receiver(200, 200, 200, 410))
    world.set(slack_webhook_url=slack.url)
    for order_id in "1234":
        await world.add_order(order_id, "2000.00")
    began = time.monotonic()
    for order_id in "1234":
        await world.start(f"Order {order_id} was charged twice.")

    [case] = await eventually(lambda: cases_of(world))
    assert "Slack" in case.detail and "410" in case.detail
    # A floor, which a slow machine cannot break.
    assert (len(slack.posts), slack.times[-1] - began > 2) == (4, True)


async def test_a_run_that_closes_before_it_is_opened_is_announced(world):
    receiver = await webhook(world)
    await world.start_worker()
    request = {"text": "Hello", "customer_id": "cus_1", "profile": "mistyped"}
    await (await world.desk.client()).start_workflow(
        "AgentRun", request, id=world.settings.task_queue, task_queue=world.settings.task_queue
    )
    [body] = await eventually(receiver.bodies)
    assert (body["data"]["status"], body["data"]["ready_to_send"]) == ("failed", False)
