"""A gift card's number that staff type is kept, once they have been warned."""

from datetime import UTC, datetime

import pytest

from refund_agent.backends.store import ShopRows
from refund_agent.core.shop import Payment
from tests.support.browser import form_of, send, signed_in_client, words
from tests.support.fakes.claude import calls, picks
from tests.support.staff import staff_refund

GIFT_CARD = "6011 1111 1111 1117"
WARNING = "looks like a payment card's"


async def test_a_reply_keeps_a_gift_cards_number_only_after_a_warning(world):
    run, console = await world.run("I want a person."), await signed_in_client(world)
    text = f"Your new gift card is {GIFT_CARD}."
    form = form_of(await console.get(f"/runs/{run['run_id']}"), "/replies")
    asked = await console.post("/replies", data=form | {"text": text})
    assert WARNING in words(asked) and text in asked.text
    assert (await world.desk.view(run["run_id"]))["staff_replies"] == []

    await send(console, asked, "/replies", text=text, keep_numbers="true")
    [reply] = (await world.desk.view(run["run_id"]))["staff_replies"]
    assert reply["text"] == text


async def test_a_number_that_was_kept_in_a_reply_is_not_shown_to_the_model(world):
    await world.use_model(*[calls(picks(status="escalated"))] * 2)
    run = await world.run("I want a person.", thread_id="t")
    await world.desk.send_reply(run["run_id"], f"Use {GIFT_CARD}.", "asha", 0, keep_numbers=True)
    await world.run("It does not work.", thread_id="t")
    asked = str(world.model.requests[-1])
    assert "Use [card number removed]" in asked and GIFT_CARD not in asked


@pytest.fixture
async def by_hand(world):
    """The run of a refund that staff have to pay by hand."""
    await world.add_order("1", "500.00", captures=0)
    paid = {"order_id": "1", "amount_minor": 50_000, "currency": "INR", "status": "captured"}
    gift = Payment(**paid, payment_id="gift", tender="gift_card", captured_at=datetime.now(UTC))
    await world.save(ShopRows(payments=[gift]))
    return await staff_refund(world, "100")


async def reference_of(world, run):
    return (await world.desk.view(run["run_id"]))["refunds"][0]["reference"]


async def test_the_console_keeps_a_reference_only_after_a_warning(world, by_hand):
    console = await signed_in_client(world)
    page = await console.get("/cases")
    typed = form_of(page, "/cases") | {"reference": GIFT_CARD}
    assert WARNING in words(await console.post("/cases", data=typed | {"outcome": "succeeded"}))
    assert await reference_of(world, by_hand) is None

    asked = await console.post("/cases", data=typed | {"review": "succeeded"})
    assert WARNING in words(asked)
    await send(console, asked, "/cases", outcome="succeeded")
    assert await reference_of(world, by_hand) == GIFT_CARD


async def test_the_command_keeps_a_reference_only_after_a_warning(world, by_hand):
    resolve = ("resolve", by_hand["refunds"][0]["intent_id"], "--as", "succeeded", "--by", "asha")
    declined = await world.cli(*resolve, "--reference", GIFT_CARD, input="n\n")
    assert declined.returncode == 2 and WARNING in " ".join(declined.stderr.split())
    assert await reference_of(world, by_hand) is None

    assert (await world.cli(*resolve, "--reference", GIFT_CARD, input="y\n")).returncode == 0
    assert await reference_of(world, by_hand) == GIFT_CARD
