"""A conversation: its one case, its notices, what the model remembers, and an approver's words."""

import json

from refund_agent.backends.store import ShopRows
from refund_agent.core.approvals import ruling_for
from refund_agent.core.customers import Customer
from refund_ops.compliance import erase_customer
from tests.support.browser import send, signed_in_client, words
from tests.support.fakes.claude import calls, picks, refund, report, use
from tests.support.webhooks import webhook
from tests.support.world import eventually


def notices(run):
    return [letter["text"] for letter in run["letters"] if letter["kind"] == "notice"]


async def test_a_thread_has_one_case_which_shows_its_later_messages(world):
    await world.add_order("1", "400.00")
    first = await world.run("Do you gift-wrap?", thread_id="t")
    client = await signed_in_client(world)
    before = await client.get("/cases")
    for number in range(3):
        await world.run(f"Do you sell hats in size {number}?", thread_id="t")
    settled = await world.run(thread_id="t")

    [case] = await world.desk.open_cases()
    assert (case.run_id, case.follow_up_count) == (first["run_id"], 4)
    assert (case.follow_ups[-1].run_id, case.follow_ups[-1].status) == (
        settled["run_id"],
        "completed",
    )
    assert "hats in size 2" in words(await client.get("/cases"))
    assert "wrote again" in await send(client, before, "/cases", outcome="handled", note="Paid.")


async def test_the_customer_hears_once_of_a_wait_and_once_of_a_hand_over(world):
    world.change_profile(send_replies=True)
    receiver = await webhook(world)
    await world.add_order("1", "2000.00")
    await world.save(ShopRows(customers=[Customer(customer_id="cus_1", name="Mira Sen")]))
    waiting = await world.run(thread_id="t", language="es")
    await eventually(lambda: receiver.bodies("notice.ready"))
    [notice] = notices(await world.desk.view(waiting["run_id"]))
    assert notice.startswith("Hola, Mira Sen:") and "2000" not in notice
    assert receiver.bodies("notice.ready")[0]["data"]["text"] == notice
    assert notices(await world.approve(waiting)) == [notice]

    handed_over = await world.run("Do you gift-wrap?", thread_id="t")
    assert "Hemos pasado su mensaje" in notices(handed_over)[0]  # the thread keeps its language
    assert notices(await world.run("Hello?", thread_id="t")) == []


async def test_no_notice_goes_unless_replies_do(world):
    assert (await world.run("Do you gift-wrap?"))["letters"] == []


async def test_an_urgent_case_comes_first(world):
    await world.add_order("1", "7000.00")
    await world.run()
    threat = await world.run("I will file a chargeback.", customer="cus_2")
    first = (await world.desk.open_cases())[0]
    assert (threat["urgent"], first.run_id, first.urgent) == (True, threat["run_id"], True)


async def test_the_model_sees_its_own_customers_cases_and_last_tickets(world):
    await world.add_order("1", "400.00", captures=1)
    model = await world.use_model(report(status="escalated", open_questions=["A private guess"]))
    await world.run("Do you gift-wrap?")
    await world.run("Do you sell hats?", customer="cus_2")
    await world.run("Any news?")
    shown = json.dumps(model.requests[-1]["messages"])
    assert "gift-wrap" in shown and "handed_over" in shown
    assert "hats" not in shown and "private guess" not in shown


async def test_an_approvers_words_reach_the_letter_and_their_note_does_not(world):
    await world.add_order("1", "2000.00")
    model = await world.use_model(calls(refund("1"), picks(customer_message="Oh.\n\n{outcome}")))
    run = await world.run()
    ruled = ruling_for(run["pending_approval"], True, "asha", "A regular", None, tell="Keep it.")
    assert (await world.desk.rule(run["run_id"], *ruled)).counted

    done = await world.follow(run["run_id"])
    assert (done["written_by"], "adds: “Keep it.”" in done["customer_message"]) == ("decider", True)
    assert "regular" not in done["customer_message"] + json.dumps(model.reviews)
    await erase_customer(world.desk, "cus_1")
    assert "Keep it" not in json.dumps(await world.desk.view(run["run_id"]))


async def test_a_run_that_can_take_no_answer_asks_nothing(world):
    await world.add_order("1", "400.00", captures=1)
    model = await world.use_model(calls(use("ask_customer", about="which_order", language="en")))
    run = await world.run("Hm.")
    await world.sql("update ledger.runs set signalled_ids = array_fill('x'::text, array[500])")
    await (await world.handle(run["run_id"])).signal("customer_message", {"text": "That one."})

    done = await world.finished(run["run_id"])
    assert (done["status"], len(done["questions"]), len(model.requests)) == ("escalated", 1, 2)
