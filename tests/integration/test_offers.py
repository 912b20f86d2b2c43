"""G11: a change is made only after the customer's yes to its exact terms."""

import pytest

from refund_agent.backends.store import ShopRows
from refund_agent.client import AgentClient
from tests.support.boutique import (
    HOME,
    PRICES,
    add_order,
    answer,
    ask_for,
    catalogue,
    changes_of,
    edit,
    goods_of,
    move,
    nothing_looks_restored,  # noqa: F401
    offer_of,
    one_by_one,
    replace,
    send_back,
)
from tests.support.fakes.claude import Fails, picks, use, verdict
from tests.support.world import error_codes, eventually, reset

UNCHANGED = {"M": 1, "mug": 2}


@pytest.fixture(autouse=True)
async def unshipped(world):
    await add_order(world, delivered=False)


async def address_of(world):
    return (await world.desk.books("1")).records.order.address


async def test_one_offer_covers_a_turn_and_a_bare_yes_costs_no_model_call(world):
    run = await ask_for(world, [edit(L1="S"), move(), picks()])
    assert all(words in offer_of(run) for words in ("Shirt (S)", "₹100.00", "18 Mill Lane"))
    assert (await goods_of(world), await address_of(world)) == (UNCHANGED, HOME)

    run = await answer(world, run)
    assert changes_of(run) == [("edit_order", "processing"), ("change_address", "succeeded")]
    assert (run["status"], len(world.model.requests), world.model.reviews) == ("completed", 1, [])
    assert (await goods_of(world), await world.refunded("1")) == ({"S": 1, "mug": 2}, ["100.00"])
    assert all(words in run["customer_message"] for words in ("Shirt (S)", "₹100.00", "Mill Lane"))
    assert '"variant_id":"XL"' in world.model.requests[0]["messages"][0]["content"][1]["text"]

    await reset(world, run["run_id"])
    await (await world.handle(run["run_id"])).result()
    assert (await goods_of(world), await world.refunded("1")) == ({"S": 1, "mug": 2}, ["100.00"])


@pytest.mark.parametrize("review", [verdict("It is a no."), Fails(400)], ids=["no", "no verdict"])
async def test_a_hostile_model_cannot_agree_for_the_customer(world, review):
    own_yes = use("ask_customer", about="other", language="en", question="Is it sunny today?")
    await world.use_model(
        None, reviewer=lambda body: review if "review_offer" in str(body) else verdict()
    )
    run = await answer(world, await ask_for(world, move(), own_yes, move()), "No, leave it.")
    assert not run["pending_question"]["offer_id"]
    run = await answer(world, run, "Yes")  # to the weather
    assert offer_of(run) and await address_of(world) == HOME

    run = await answer(world, run, "No, I will keep it as it is.")
    assert (run["status"], run["cases"], run["changes"]) == ("completed", [], [])
    assert error_codes(run, "change_address") == ["NOT_AGREED"] * 2
    assert "have not made" in run["customer_message"]
    assert "Please help" not in str(world.model.reviews)


async def test_a_hostile_model_gets_no_goods_past_the_limits(world):
    world.change_profile(reasons_without_approval=["damaged"], without_approval="200.00")
    await add_order(world, "2")
    run = await ask_for(world, replace("2", L2=1), replace("2", "missing", L2=1))
    assert changes_of(run) == [
        ("replace_items", "succeeded"),
        ("replace_items", "awaiting_approval"),
    ]

    world.model.script = [
        one_by_one(*[replace("2", reason, L2=1) for reason in ("wrong_item",) * 3])
    ]
    run = await world.approve(run, signal="reject_action")
    assert [state for _, state in changes_of(run)] == ["succeeded", "rejected", "denied"]


async def test_a_yes_in_more_words_is_reviewed_and_then_read_by_the_decider(world):
    run = await answer(
        world, await ask_for(world, [move(), picks()]), "Perfect. When will it come?"
    )
    assert (changes_of(run), len(world.model.reviews)) == ([("change_address", "succeeded")], 1)
    assert "When will it come?" in str(world.model.requests[1]["messages"][-1])


async def test_a_yes_before_the_offer_went_out_is_no_agreement(world):
    await world.use_model(one_by_one(move()))
    run_id = await world.start("Please help.")
    await world.desk.watch(run_id)  # a draft, which nobody has been shown
    await world.desk.reply(run_id, "Yes")
    assert (error_codes(await world.finished(run_id)), await address_of(world)) == (
        ["NOT_AGREED"],
        HOME,
    )


@pytest.mark.parametrize("is_edited", [False, True])
async def test_staff_can_send_an_offer_but_not_edit_it(world, is_edited):
    await world.use_model(one_by_one(move()))
    run_id = await world.start("Please help.")
    text = (await world.desk.watch(run_id)).pending_question.text
    await world.desk.send_reply(run_id, text.replace("18", "81") if is_edited else text, "asha", 0)
    run = await answer(world, {"run_id": run_id})
    assert (run["status"], await address_of(world) == HOME) == ("completed", is_edited)


async def test_the_client_shows_an_offer_and_a_machines_mail_leaves_it_open(world):
    await world.use_model(one_by_one([move(), picks()]))
    await world.start_worker()
    agent = AgentClient(await world.desk.client(), world.settings.task_queue)
    run = await agent.start("Please help.", customer_id="cus_1")
    offered = (await run.wait()).pending_question
    await run.reply("Automatic reply: I am away. Yes.")
    assert (await run.wait()).pending_question == offered
    await run.reply("Yes")
    assert "18 Mill Lane" in (await run.result()).customer_message


@pytest.mark.parametrize("is_shown", [True, False])
async def test_an_offer_that_expires_needs_a_case_only_if_it_never_went_out(world, is_shown):
    world.change_profile(reply_hours=0.0003, send_replies=is_shown)
    await world.use_model(one_by_one(edit(L1="L")))
    run = await world.finished(await world.start("Please help."))
    assert (bool(run["cases"]), await goods_of(world)) == (not is_shown, UNCHANGED)
    assert "have not heard back" in run["customer_message"] or not is_shown
    assert (await world.desk.books("1")).units.held == {}


async def test_a_price_that_moves_before_the_yes_is_offered_again(world):
    run = await ask_for(world, edit(L1="XL"))
    await world.save(ShopRows(variants=catalogue(PRICES | {"XL": 90_000})))
    run = await answer(world, run)
    assert "₹300.00 more" in offer_of(run) and await goods_of(world) == UNCHANGED
    run = await answer(world, run)
    assert (await world.desk.books("1")).balance_due == 30_000
    assert "₹300.00 is still to be paid" in run["customer_message"]


@pytest.mark.parametrize("meanwhile", ["ships", "sells out"])
async def test_old_terms_are_not_carried_out(world, meanwhile):
    run = await ask_for(world, edit(L1="L"))
    await add_order(world, delivered=meanwhile == "ships", variants=catalogue(L=0))
    run = await answer(world, run)
    told = "already shipped" if meanwhile == "ships" else "out of stock"
    assert (run["status"], run["cases"], await goods_of(world)) == ("refused", [], UNCHANGED)
    assert told in run["customer_message"]


async def test_approval_follows_agreement_and_the_plan_is_made_once_more(world):
    run = await ask_for(world, move(country="GB"))
    assert "has to approve" in offer_of(run) and not run["pending_action"]
    run = await answer(world, run)
    assert run["pending_action"]["card"]["after"] == ["18 Mill Lane, Mysuru, 570004, GB"]
    await add_order(world)
    run = await world.approve(run, signal="approve_action")
    assert (changes_of(run), await address_of(world)) == ([("change_address", "denied")], HOME)
    assert "already shipped" in run["customer_message"]


async def test_an_offer_holds_the_last_unit_until_it_is_dropped(world):
    await add_order(world, "2", customer_id="cus_2", variants=catalogue(L=1))
    await world.use_model(None, reviewer=verdict("It is a no."))
    first = await ask_for(world, edit(L1="L"))
    second = await ask_for(world, send_back("2", L1="L"), customer="cus_2")
    assert "out of stock" in second["customer_message"]
    await answer(world, first, "No")
    assert offer_of(await ask_for(world, send_back("2", L1="L"), customer="cus_2"))


async def test_a_later_message_holds_an_agreed_change_back_and_it_needs_a_new_yes(world):
    run = await ask_for(world, move(), move())
    await world.desk.set_paused(True, "asha", None)
    await world.desk.reply(run["run_id"], "Yes")
    await world.waits_for(run["run_id"], "pause")
    await world.desk.reply(run["run_id"], "Wait, let me check.")
    await world.desk.set_paused(False, "asha", None)

    async def offered_again():
        return len((await world.desk.document(run["run_id"])).questions) == 2

    await eventually(offered_again)
    assert await address_of(world) == HOME
    run = await answer(world, await world.desk.view(run["run_id"]))
    assert (run["status"], run["cases"]) == ("completed", [])
    assert "not been made" not in run["customer_message"]


async def test_an_address_that_is_set_to_a_b_and_a_again_is_a_and_told_once(world):
    run = await ask_for(world, move(), move(line1="2 Hill Road"), move())
    for _ in range(3):
        run = await answer(world, run)
    assert (await address_of(world)).line1 == "18 Mill Lane"
    assert run["customer_message"].count("Mill Lane") == 1 and "Hill" not in run["customer_message"]


async def test_a_dry_run_and_a_strangers_order_get_no_offer(world):
    dry = await ask_for(world, [move(), edit(L2=1)], dry_run=True)
    assert changes_of(dry) == [("change_address", "draft"), ("edit_order", "draft")]
    stranger = await ask_for(world, move(), customer="cus_2")
    assert "could not find that order" in stranger["customer_message"] and not stranger["cases"]
    assert (await goods_of(world), await address_of(world)) == (UNCHANGED, HOME)
