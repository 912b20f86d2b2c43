"""When staff have a conversation, and what the agent then leaves to them."""

from datetime import timedelta

import pytest

from refund_agent.core.runs import Run, RunRequest
from refund_agent.ledger import cases, conversations, runs
from tests.support.fakes.claude import calls, report, use
from tests.support.trials import action_states, ask, trials
from tests.support.world import eventually

THREAD = "chat-1"
STATUS = "Where is my refund for order 1?"


async def after(world, history):
    """Why staff have a thread, after these events: each a kind, and how many days ago."""
    message = RunRequest(text="Any news?", customer_id="cus_1", thread_id=THREAD)
    async with world.desk.ledger.transaction() as db:
        run = await runs.admit(db, "run_now", message)
        for place, (kind, days_ago) in enumerate(history):
            at = run.now - timedelta(days=days_ago)
            if kind in ("open case", "handled case"):
                await cases.raise_case(db, "handed_over", run.run_id, str(place), "Left.")
                change = (
                    "update ledger.cases set opened_at = $2, handled_at = $3 where subject = $1"
                )
                await db.execute(change, str(place), at, at if kind == "handled case" else None)
            else:
                await conversations.record(db, THREAD, [conversations.HelpdeskEvent(kind, at)])
        return await conversations.why_conversation_is_with_staff(db, run)


@pytest.mark.parametrize(
    ("history", "why"),
    [
        ([("answered", 6.9)], "has answered"),
        ([("answered", 12), ("written", 6)], "has answered"),
        ([("solved", 3), ("handled case", 2), ("answered", 1)], "has answered"),
        ([("open case", 2), ("handled case", 1)], "still open"),
        ([("written", 1)], None),
        ([("answered", 7.1)], None),
        ([("answered", 9), ("written", 1)], None),
        ([("open case", 7.1)], None),
        ([("answered", 1), ("solved", 1)], None),
        ([("open case", 2), ("solved", 1)], None),
        ([("answered", 2), ("handled case", 1)], None),
    ],
)
async def test_staff_have_it_until_it_is_solved_handled_or_quiet_for_a_week(world, history, why):
    said = await after(world, history)
    assert why in said if why else said is None


async def test_a_run_with_no_thread_costs_no_query():
    assert (
        await conversations.why_conversation_is_with_staff(
            None, Run.model_construct(thread_id=None)
        )
        is None
    )


async def test_letters_are_drafts_after_staffs_own_words_and_not_after_they_send_the_draft(world):
    world.change_profile(send_replies=True)
    await world.add_order("1", "500.00")
    first = await world.run(thread_id=THREAD)
    await world.tamper("update ledger.intents set state = 'failed'")  # so the draft changes
    draft = (await world.desk.view(first["run_id"]))["customer_message"]
    await world.desk.send_reply(first["run_id"], draft.replace("\n", "\r\n"), "asha", 0)
    assert draft != first["customer_message"]
    await world.tamper("update ledger.intents set state = 'processing'")
    assert (await world.run(STATUS, thread_id=THREAD))["ready_to_send"]

    await world.desk.send_reply(first["run_id"], f"{draft} We will add a voucher.", "asha", 1)
    held, elsewhere = await world.run(STATUS, thread_id=THREAD), await world.run(STATUS)
    assert (held["status"], held["ready_to_send"]) == ("completed", False)
    assert elsewhere["ready_to_send"]


async def test_a_question_is_a_draft_until_the_hand_over_is_handled(world):
    world.change_profile(send_replies=True)
    await world.add_order("1", "500.00", captures=1)
    which = calls(use("ask_customer", about="which_order", language="en"))
    await world.use_model(report(status="escalated"), which)
    [case] = (await world.run("Hello.", thread_id=THREAD))["cases"]
    asked = await world.run("Hello again.", thread_id=THREAD)
    await world.desk.mark_handled(case["case_id"], "asha", None)
    await world.desk.reply(asked["run_id"], "The one from last week.")

    async def asks_again():
        return (await world.desk.view(asked["run_id"]))["questions"][1:]

    [again] = await eventually(asks_again)
    assert (asked["questions"][0]["draft"], again["draft"]) == (True, False)


async def test_an_action_waits_for_a_person_even_if_staff_answer_after_it_was_allowed(world):
    service = await trials(world, options="needs_approval=False, check=check, find=find")
    await world.desk.set_paused(True, "asha", None)
    run_id = await world.start("Please extend my trial.", profile="trials", thread_id=THREAD)
    await world.waits_for(run_id, "pause")
    await world.desk.send_reply(run_id, "I have given you a month.", "asha", 0)
    await world.desk.set_paused(False, "asha", None)
    await world.reject(await world.waits_for(run_id, "approval"))

    later = await ask(world, thread_id=THREAD)
    assert "has answered the customer" in later["pending_action"]["verdict"]
    assert service.calls == []
    assert (action_states(await world.approve(later)), len(service.calls)) == (["succeeded"], 1)
