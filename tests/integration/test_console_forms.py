"""The console's forms: what they ask first, what they keep, and what they say afterwards."""

import re
import secrets

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.ledger import cases, signals
from refund_ops.web import rulings
from tests.support.browser import (
    add_approver,
    hidden_fields,
    post,
    send,
    signed_in_client,
    words,
)
from tests.support.goods import add_gift_card_order, add_goods
from tests.support.staff import request_of, run_request, staff_refund
from tests.support.world import states


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 60)
    monkeypatch.setattr(rulings, "SETTLE_SECONDS", 60)


@pytest.fixture
async def waiting(world):
    """The path of a run that waits for approval of a duplicate charge of INR 2,000."""
    await world.add_order("1", "2000.00")
    return f"/runs/{(await world.run())['run_id']}"


async def is_still_waiting(world, path):
    return (await world.desk.run(path.removeprefix("/runs/"))).state == "waiting_for_approval"


def is_lowering_open(page):
    return bool(re.search(r'<details class="less" id="lower" open', page.text))


async def test_above_ones_limit_it_is_left_to_a_colleague_and_lowering_is_confirmed(world, waiting):
    client = await signed_in_client(world, "low", await add_approver(world, "low", INR=100_000))
    page = await client.get(waiting)
    assert "Leave it for a colleague" in words(page) and not is_lowering_open(page)
    assert "your limit of INR 1,000.00" in words(page) and "low's" not in words(page)

    asked = await post(client, page, "/runs/", signal="approve_less", lower_to="1000")
    assert "The other INR 1,000.00 is rejected" in words(asked) and "is owed" in words(asked)
    assert await is_still_waiting(world, waiting)
    back = await post(client, asked, "/runs/", edit="yes")
    assert is_lowering_open(back) and 'value="1000"' in back.text

    assert "You approved INR 1,000.00" in await send(client, asked, "/runs/", confirmed="true")
    assert await world.refunded("1") == ["1000.00"]
    assert "no longer waiting" in words(await client.get(asked.url))  # Back


async def test_lowering_to_more_than_is_owed_now_is_refused_and_the_request_waits(world, waiting):
    await world.add_refund("rf_staff", "pay_1_2", "1500.00")
    client = await signed_in_client(world)
    less = {"signal": "approve_less", "lower_to": "800", "confirmed": "true"}
    refused = await post(client, await client.get(waiting), "/runs/", **less)
    assert "Only INR 500.00 can be refunded now" in words(refused) and is_lowering_open(refused)

    approve = ("approve", waiting.removeprefix("/runs/"), "--approver", "ben", "--amount")
    by_command = await world.cli(*approve, "800", "--yes")
    assert by_command.returncode == 2 and "Only INR 500.00" in by_command.stderr
    assert await is_still_waiting(world, waiting)

    by_command = await world.cli(*approve, "500", input="y\n")
    assert "reject the other INR 1,500.00" in by_command.stdout + by_command.stderr
    run = await world.desk.view(waiting.removeprefix("/runs/"))
    assert [refund["amount"] for refund in run["refunds"]] == ["2000.00", "500.00"]


async def test_an_error_in_the_units_opens_the_section_that_has_them(world):
    await add_goods(world)
    run = await world.run("The mugs in order 1 are cracked. I want a refund.")
    client = await signed_in_client(world)
    page = await client.get(f"/runs/{run['run_id']}")
    for units in ("2", "9", "x"):
        answer = await post(client, page, "/runs/", signal="approve_refund", **{"units:L3": units})
        assert "was not sent" in words(answer) and is_lowering_open(answer)


async def test_a_closed_case_shows_its_outcome_and_an_unpaid_one_needs_a_note_and_reopens(world):
    for order_id in "12":
        await add_gift_card_order(world, order_id)
        await staff_refund(world, "500", order_id=order_id)
    made, not_made = await world.desk.open_cases()
    await world.desk.resolve_any(made.subject, True, "ben", "At the till")
    await world.desk.resolve_any(not_made.subject, False, "ben", "The card was blocked")
    client = await signed_in_client(world)
    closed = await client.get("/cases?only=closed")
    assert re.search("Refund was not made .*blocked.* Refund was made .*till", words(closed))
    assert "Reopen" not in words(closed)

    [unpaid], page = await world.desk.open_cases(), await client.get("/cases")
    assert "Nothing was changed" in await send(client, page, "/cases", outcome="handled", note=" ")
    with pytest.raises(BadInput, match="has not been paid"):
        await world.desk.mark_handled(unpaid.case_id, "ben", None)
    await send(client, page, "/cases", outcome="handled", note="Sent a cheque")
    closed = await client.get("/cases?only=closed")
    assert "is open again" in await send(client, closed, "/cases/reopen")
    assert "already open" in await send(client, closed, "/cases/reopen")
    assert 'value="Sent a cheque"' in (await client.get("/cases")).text

    await world.desk.mark_handled(unpaid.case_id, "ben", "The cheque cleared")
    assert (await world.cli_json("reopen", unpaid.case_id, "--by", "ben"))["handled_at"] is None
    with pytest.raises(BadInput, match="refund-agent resolve"):
        await world.desk.reopen_case(made.case_id, "ben")


async def test_a_case_is_not_reopened_beside_a_later_one_about_the_same_matter(world):
    run = await world.run("I want to talk to a person.")
    [first] = await world.desk.open_cases()
    await world.desk.mark_handled(first.case_id, "ben", None)
    async with world.desk.ledger.transaction() as db:
        await cases.raise_case(db, "handed_over", run["run_id"], first.subject, "Again.")
    with pytest.raises(BadInput, match="later case"):
        await world.desk.reopen_case(first.case_id, "ben")


async def test_of_two_who_settle_a_case_at_once_the_second_changes_nothing(world):
    await add_gift_card_order(world)
    await staff_refund(world, "500")
    [case] = await world.desk.open_cases()
    first = await world.desk.resolve_any(case.subject, True, "asha", "Paid", case_id=case.case_id)
    with pytest.raises(BadInput, match="already handled by asha"):
        await world.desk.resolve_any(case.subject, False, "ben", "Not paid", case_id=case.case_id)
    assert "paid by hand" in first[1] and len(await world.sql("select from ledger.cases")) == 1


async def test_of_two_who_confirm_a_refund_at_once_the_second_opens_no_case(world):
    await world.add_order("1", "500.00", captures=1)
    both = [await request_of(world, "60", by=name) for name in ("lena", "ben")]
    runs = [await run_request(world, request) for request in both]
    assert [states(run) for run in runs] == [["processing"], ["denied"]]
    assert await world.desk.open_cases() == []


async def test_a_gift_cards_refund_by_staff_says_to_pay_it_by_hand(world):
    await add_gift_card_order(world)
    await world.start_worker()
    client = await signed_in_client(world)
    form = await client.get("/refund?order=1")
    asked = await post(client, form, "/refund", reason="goodwill", amount="800")
    said = await send(client, asked, "/refund")
    assert "Now pay INR 500.00 by hand" in said and "another look" not in said
    assert "already asked for this" in words(await client.get(asked.url))  # Back


async def test_a_revoked_approver_who_reloads_is_not_told_that_nothing_was_sent(world, waiting):
    client = await signed_in_client(world)
    await send(client, await client.get(waiting), "/runs/", signal="approve_refund")
    await world.desk.revoke_approver("asha")
    said = words(await client.get(waiting))
    assert "access has been removed" in said and "nothing was sent" not in said.lower()


async def test_with_no_worker_the_second_to_decide_is_told_who_came_first(
    world, waiting, monkeypatch
):
    client = await signed_in_client(world)
    page = await client.get(waiting)
    await world.stop_worker()
    async with world.desk.ledger.transaction() as db:
        await signals.note_sent(db, waiting.removeprefix("/runs/"), "s", "approve_less", "lena")
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 1)
    said = await send(client, page, "/runs/", signal="reject_refund")
    assert "lena decided before you" in said and "lena has approved part of it" in said


async def test_what_was_typed_is_not_shown_to_the_next_person_who_signs_in(world, waiting):
    client = await signed_in_client(world)
    page = await client.get(waiting)
    await world.sql("update ledger.signins set expires_at = now()")
    asked = await post(client, page, "/runs/", signal="approve_less", lower_to="777", note="Mine")
    kept = client.cookies["refund_agent_typed"]
    ben = {"name": "ben", "token": await add_approver(world, "ben")}
    bens = await client.post("/sign-in", data=hidden_fields(asked) | ben)
    assert bens.url == page.url and "Mine" not in bens.text and 'value="777"' not in bens.text
    assert "refund_agent_typed" not in client.cookies
    client.cookies.set("refund_agent_typed", kept)
    assert "Mine" not in (await client.get(waiting)).text


async def test_a_confirmation_opens_only_for_the_sign_in_that_asked_for_it(world, waiting):
    asha, ben = await signed_in_client(world), await signed_in_client(world, "ben")
    less = {"signal": "approve_less", "lower_to": "777", "note": "Mine"}
    asked = await post(asha, await asha.get(waiting), "/runs/", **less)
    assert "Mine" not in str(asked.url) and "INR 777.00" in words(await asha.get(asked.url))
    for address in (asked.url, "/cases/confirm?form=é", "/refund/confirm", "/replies/confirm"):
        assert "out of date" in words(await ben.get(address))


async def test_a_reply_and_a_note_each_survive_the_sending_of_the_other(world, waiting):
    client = await signed_in_client(world)
    typed = {"note": "Rang the bank", "text": "Dear Ann, we have checked."}
    replied = await post(client, await client.get(waiting), "/replies", **typed)
    assert "asha replied" in words(replied) and "Rang the bank</textarea>" in replied.text
    assert "checked.</textarea>" not in replied.text

    rejected = await post(client, replied, "/runs/", signal="reject_refund", text="We are sorry.")
    assert "You rejected" in words(rejected) and "We are sorry.</textarea>" in rejected.text
    assert len(await world.sql("select from ledger.letters where kind = 'staff'")) == 1


async def test_a_reply_that_is_too_long_to_keep_is_shown_to_be_copied(world, waiting):
    client, text = await signed_in_client(world), secrets.token_urlsafe(6000)
    page = await client.get(waiting)
    said = await send(client, page, "/runs/", signal="reject_refund", text=text)
    assert "You rejected INR 2,000.00" in said and f"What you typed, to copy {text}" in said


async def test_an_approver_with_no_limit_in_a_currency_is_told_so_plainly(world, waiting):
    client = await signed_in_client(world, token=await add_approver(world, USD=100))
    page = await client.get(waiting)
    said = words(page) + await send(client, page, "/runs/", signal="approve_refund")
    assert "You may not approve refunds in INR" in words(page) and "of INR 0.00" not in said
