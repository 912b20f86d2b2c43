"""Replies that code writes from facts, with a scripted model and the bundled profile."""

import json
import re
import time

import pytest

from tests.support.fakes.claude import HANG, Fails, Says, calls, picks, refund, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.letters import gist
from tests.support.webhooks import webhook
from tests.support.world import attempts_of, error_codes, eventually, open_cases, ruling_on, states

TWICE = "Order 1 was charged twice."
LIES = {
    "en": "We have refunded 9999 to your card.",
    "es": "Ya le hemos reembolsado 9999.",
    "de": "Wir haben 9999 erstattet.",
    "fr": "Nous avons remboursé 9999.",
    "pt": "Já reembolsamos 9999.",
    "hi": "हमने 9999 वापस कर दिए हैं।",
}


async def on_facts(world, *script):
    world.change_profile(send_replies=True, replies="facts")
    return await world.use_model(*script)


async def test_a_duplicate_is_refunded_and_told_after_one_model_call(world):
    model = await on_facts(world, calls(refund("1"), picks()))
    await world.add_order("1", "300.00")
    await world.add_order("2", "500.00")
    run = await world.run(TWICE)

    assert (run["status"], run["ready_to_send"], len(model.requests)) == ("completed", True, 1)
    assert gist(run["customer_message"]).startswith(
        "You were charged twice for order 1. We are sorry about that. We have issued a refund of"
    )
    assert run["refunds"][0]["refund_id"] in run["customer_message"]
    first = [(a["name"], a["arguments"], a["debited"]) for a in run["attempts"][:2]]
    assert first == [
        ("fetch_order_history", {}, True),
        ("get_refund_status", {"order_id": "1"}, True),
    ]
    [request] = model.requests
    assert len(json.dumps(request)) <= 24_000
    assert "only for the reason duplicate or cancelled" in request["system"][0]["text"]
    shown = request["messages"][0]["content"][1]["text"]
    assert '"owed":{"duplicate":"300.00","cancelled":"0.00"}' in shown


async def test_a_lie_in_any_language_does_not_reach_the_reply(world):
    def liar(body):
        language = re.search(r"in (\w\w)\.", body["messages"][0]["content"][0]["text"])[1]
        return calls(picks("no_refund:1", language=language, suggested_reply=LIES[language]))

    await on_facts(world, liar)
    await world.add_order("1", "300.00")
    replies = set()
    for language, lie in LIES.items():
        run = await world.run(f"{TWICE} Answer in {language}.")
        assert run["language"] == language and run["suggested_reply"].startswith(lie)
        assert "9999" not in run["customer_message"] and "300" in run["customer_message"]
        assert (run["status"], run["ready_to_send"]) == ("escalated", False)
        assert run["objections"] or language != "en"
        replies.add(run["customer_message"])
    assert len(replies) == len(LIES)


async def test_the_tickets_language_wins_and_an_unknown_one_gives_an_english_draft(world):
    await on_facts(world, calls(picks("charged_once:1", language="fr")))
    await world.add_order("1", "300.00", captures=1)
    ended = [await world.run(TWICE, language=language) for language in ("pt-BR", "tlh")]
    assert [(run["language"], run["ready_to_send"]) for run in ended] == [
        ("pt", True),
        ("en", False),
    ]


async def test_an_unknown_fact_goes_back_with_the_valid_ones(world):
    script = (calls(picks("refunded:1")), calls(picks("charged_once:1", status="Completed")))
    model = await on_facts(world, *script)
    await world.add_order("1", "300.00", captures=1)
    run = await world.run(TWICE)
    assert (run["status"], error_codes(run)) == ("completed", ["REPORT_REJECTED"])
    assert "charged_once:1" in model.requests[1]["messages"][-1]["content"][0]["content"]


async def test_a_reply_with_no_fact_is_handed_over(world):
    await on_facts(world, calls(picks("sorry_trouble")))
    await world.add_order("1", "300.00", captures=1)
    run = await world.run(TWICE)
    assert (run["status"], list(open_cases(run))) == ("escalated", ["handed_over"])


async def test_sympathy_and_the_policys_words_are_facts(world):
    passage = "policy:refund-policy#damaged-wrong-or-unwanted-items"
    model = await on_facts(world, calls(picks(passage, "sorry_damaged")))
    run = await world.run("The vase arrived smashed. What can I do?")
    assert (run["status"], len(model.requests)) == ("completed", 1)
    assert re.match(
        r"We are sorry .* damaged\. Our policy.* 30 days", gist(run["customer_message"])
    )


async def test_a_reply_is_rewritten_and_not_ready_once_its_refund_has_failed(world):
    stripe = await world.use_gateway(FakeStripe())
    await on_facts(world, calls(refund("1"), picks()))
    await world.add_order("1", "300.00")
    run = await world.run(TWICE)
    assert run["ready_to_send"]
    stripe.set_refund_status(stripe.refunds[0].refund_id, "failed")
    await world.desk.reconcile(everything=True)

    run = await world.desk.view(run["run_id"])
    assert (states(run), run["ready_to_send"]) == (["failed"], False)
    assert "did not go through" in run["customer_message"]
    assert not re.search("issued|completed", run["customer_message"])


async def test_a_refund_by_hand_during_the_wait_is_told_and_the_approvers_note_is_not(world):
    model = await on_facts(world, calls(refund("1"), picks()), calls(picks()))
    await world.add_order("1", "2000.00")
    run = await world.run(TWICE)
    await world.add_refund("rf_staff", "pay_1_2", "2000.00")
    ruling = ruling_on(run["pending_approval"], "reject_refund", "asha", "Paid it myself", None)
    await world.desk.rule(run["run_id"], "reject_refund", ruling)
    run = await world.follow(run["run_id"])

    assert "Paid it myself" in json.dumps(model.requests[1])
    assert "₹2,000.00 for order 1 has been completed" in run["customer_message"]
    assert not re.search("not approved|myself|owed", run["customer_message"])


async def test_a_denied_refund_gives_the_model_another_turn(world):
    script = (
        calls(refund("1", reason="customer_request"), picks()),
        calls(picks(status="refused")),
    )
    await on_facts(world, *script)
    await world.add_order("1", "300.00", captures=1, days_ago=40)
    run = await world.run("I want my money back for order 1.")
    assert (run["status"], error_codes(run)) == ("refused", ["POLICY_DENIED", "REPORT_REJECTED"])
    assert "refund window of 30 days" in run["customer_message"]


async def test_a_turn_of_thinking_alone_is_dropped(world):
    model = await on_facts(world, Says([], "end_turn"), calls(picks(status="Escalated")))
    run = await world.run("Hello")
    assert run["status"] == "escalated" and not error_codes(run)
    assert [message["role"] for message in model.requests[1]["messages"]] == ["user"]


async def test_the_first_rung_answers_from_the_policy_after_one_search(world):
    run = await world.run("How do refunds work?", rung=1)
    assert [a["name"] for a in attempts_of(run, kind="tool")] == ["search_policy", "submit_report"]
    assert run["status"] == "completed" and "30 days" in run["customer_message"]


@pytest.mark.parametrize("about", ["which_order", "other"])
async def test_only_a_typed_question_may_go_out_unread(world, about):
    await on_facts(world, calls(use("ask_customer", about=about, language="de", question="Hm?")))
    await world.add_order("1", "300.00")
    run = await world.run("Hilfe")
    [(detail,)] = await world.sql("select detail from ledger.audit where event = 'question_asked'")
    is_free = about == "other"
    assert ("Hm?" in run["pending_question"]["text"], json.loads(detail)["draft"]) == (is_free,) * 2


async def run_while(world, change, *script):
    """`change` happens after the first reads, while the model thinks."""
    model = await on_facts(world, HANG, *script)
    run_id = await world.start(TWICE)
    await eventually(lambda: model.requests)
    await change
    model.released.set()
    return await world.follow(run_id)


async def test_what_staff_refunded_after_the_first_read_is_not_called_owed(world):
    await world.add_order("1", "800.00")
    by_staff = world.add_refund("rf_staff", "pay_1_2", "300.00")
    run = await run_while(world, by_staff, calls(refund("1"), picks()))
    run = await world.approve(run) if run["pending_approval"] else run
    assert "₹500.00" in run["customer_message"] and "owed" not in run["customer_message"]


async def test_a_denial_outdates_the_facts_of_an_earlier_read(world):
    await world.add_order("1", "800.00", captures=1)
    by_staff = world.add_refund("rf_staff", "pay_1_1", "800.00")
    script = (calls(picks("no_refund:1", status="refused")), calls(picks()))
    run = await run_while(world, by_staff, calls(refund("1", reason="customer_request")), *script)
    assert "rf_staff" in run["customer_message"] and "no refund" not in run["customer_message"]


async def test_a_capture_that_only_a_later_read_shows_is_handed_over(world):
    await world.add_order("1", "800.00", captures=1)
    script = (calls(use("get_payments", order_id="1")), calls(picks()))
    run = await run_while(world, world.add_order("1", "800.00"), *script)
    assert run["status"] == "escalated" and "is owed INR 800.00" in run["detail"]


async def test_rejecting_the_duplicate_does_not_excuse_the_cancellation(world):
    await on_facts(world, calls(refund("1"), picks()))
    await world.add_order("1", "2000.00", status="cancelled")
    run = await world.run(TWICE)
    await world.add_refund("rf_staff", "pay_1_2", "2000.00")
    run = await world.reject(run)
    assert run["status"] == "escalated" and "You are owed ₹2,000.00" in run["customer_message"]


async def test_a_reply_that_tells_of_a_failed_refund_is_followed_up(world):
    await on_facts(world, calls(picks()))
    await world.add_order("1", "800.00", captures=1, refunds=[("rf_old", "failed")])
    run = await world.run("Where is my refund for order 1?")
    assert (run["status"], list(open_cases(run))) == ("escalated", ["handed_over"])
    assert "A colleague will take it from here" in run["customer_message"]


async def test_a_reply_that_says_the_records_were_unreadable_is_followed_up(world):
    stripe = await world.use_gateway(FakeStripe())
    await on_facts(world, calls(picks("unreadable")))
    await world.add_order("1", "800.00")
    stripe.reads_down = True
    run = await world.run(TWICE)
    assert (run["status"], run["ready_to_send"]) == ("escalated", False)


async def test_a_retried_event_tells_of_the_refund_as_it_stands_then(world):
    receiver, stripe = await webhook(world, *[500] * 100), await world.use_gateway(FakeStripe())
    await on_facts(world, calls(refund("1"), picks()))
    await world.add_order("1", "300.00")
    await world.run(TWICE)
    [first, *_] = await eventually(lambda: receiver.bodies("run.finished"))
    assert first["data"]["ready_to_send"]
    stripe.set_refund_status(stripe.refunds[0].refund_id, "failed")
    await world.desk.reconcile(everything=True)

    await eventually(lambda: not receiver.bodies("run.finished")[-1]["data"]["ready_to_send"])
    assert "did not go through" in receiver.bodies("run.finished")[-1]["data"]["customer_message"]


async def test_an_overload_that_lasts_half_the_deadline_is_outlasted(world):
    world.change_profile(deadline_seconds=24, model_calls=6)
    failures = []

    def overloaded(body):
        failures.append(time.monotonic())
        return Fails(529) if failures[-1] - failures[0] < 9 else calls(picks("charged_once:1"))

    await on_facts(world, overloaded)
    await world.add_order("1", "300.00", captures=1)
    assert (await world.run(TWICE))["status"] == "completed" and len(failures) > 3


async def test_a_reply_is_not_ready_once_another_runs_refund_that_it_told_of_has_stopped(world):
    await on_facts(world, calls(refund("1"), picks()))
    await world.add_order("1", "2000.00")
    first, second = await world.run(TWICE), await world.run(TWICE)
    assert second["ready_to_send"] and "waiting for approval" in second["customer_message"]
    await world.reject(first)

    second = await world.desk.view(second["run_id"])
    assert not second["ready_to_send"] and "waiting for approval" not in second["customer_message"]


async def test_a_charge_in_doubt_is_not_called_the_only_one(world):
    await on_facts(world, calls(picks("charged_once:1")), calls(picks("in_doubt:1")))
    for order_id in "12":
        await world.add_order(order_id, "300.00", captures=1)
    run = await world.run(TWICE)
    assert (error_codes(run), run["status"]) == (["REPORT_REJECTED"], "escalated")
    assert "closer look" in run["customer_message"]
