"""A support lead's day in the console: what each page shows, and what a slip costs."""

import asyncio
import re
from datetime import UTC, datetime

import pytest

from refund_agent.backends.store import ShopRows
from refund_agent.core.shop import Payment
from refund_agent.ledger.database import DatabaseDown
from refund_ops.web import health, rulings
from refund_ops.web.filters import share
from tests.support.browser import form_of, hidden_fields, send, signed_in_client, words
from tests.support.fakes.claude import calls, picks
from tests.support.goods import add_goods
from tests.support.staff import add_lead
from tests.support.webhooks import webhook
from tests.support.world import eventually, states

APPROVE = 'value="approve_refund"'


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 60)
    monkeypatch.setattr(rulings, "SETTLE_SECONDS", 60)


async def waiting_page(world, client=None):
    await world.add_order("1", "2000.00")
    run, client = await world.run(), client or await signed_in_client(world)
    return run, client, await client.get(f"/runs/{run['run_id']}")


async def test_the_search_finds_an_order_and_its_rows_show_order_and_amount(world):
    _, client, _ = await waiting_page(world)
    await world.add_order("2", "10.00")
    for text in ("1", "#1", "PAY_1_2"):
        said = words(await client.get("/runs", params={"q": text}))
        assert "Order 1 · cus_1" in said and "INR 2,000.00 Needs approval" in said
    assert "No ticket has been about it" in words(await client.get("/runs?q=2"))
    assert "Owed: duplicate charge INR 10.00" in words(await client.get("/orders/2"))
    assert (await client.get("/orders/3")).status_code == 404


async def test_a_colleagues_rejection_a_cases_note_and_a_later_ticket_are_shown(world):
    await world.add_order("7", "300.00")
    await world.run("Order 7 was charged twice.")
    first, asha, page = await waiting_page(world)
    await send(asha, page, "/runs/", signal="take_over", note="Bank reversed it")
    await send(asha, await asha.get("/cases"), "/cases", outcome="handled", note="Rang the bank")
    second = await world.run()
    await world.run("Please leave it, I will ring you.")

    said = words(await (await signed_in_client(world, "ben")).get(f"/runs/{second['run_id']}"))
    shown = ("has a history", "asha rejected and took over", "Bank reversed it", "Rang the bank")
    assert all(one in said for one in (*shown, "I will ring you", "other refunds Order 7"))
    assert first["run_id"] in (await asha.get("/orders/1")).text
    closed = words(await asha.get("/cases?only=closed"))
    assert "Rang the bank" in closed and "cus_1 · Order 1" in closed


@pytest.mark.parametrize("change", ["disputed", "Less is owed"])
async def test_a_refund_that_would_be_denied_is_not_offered_and_a_stale_approval_is_told(
    world, change
):
    run, client, stale = await waiting_page(world)
    if change == "disputed":
        await world.sql("update sandbox.payments set disputed = true")
    else:
        await world.add_refund("rf_staff", "pay_1_2", "2000.00")
    fresh = await client.get(stale.url)
    assert change in words(fresh) and APPROVE in stale.text and APPROVE not in fresh.text

    said = await send(client, stale, "/runs/", signal="approve_refund")
    assert "but nothing was sent. It no longer passes policy" in said and "it counted" not in said
    assert states(await world.desk.view(run["run_id"])) == ["denied"]


async def test_above_ones_limit_in_sum_only_less_is_offered_and_what_was_typed_is_kept(world):
    await world.add_order("1", "1500.00", captures=3)
    client = await signed_in_client(world, token=await add_lead(world, "asha", 200_000))
    page = await client.get(f"/runs/{(await world.run())['run_id']}")
    assert APPROVE not in page.text and "limit of INR 2,000.00" in words(page)
    for typed, why in (("3,000.01", "never raised"), ("1.200", "two ways"), ("2500", "limit")):
        answer = await client.post(page.url, data=form_of(page, "/runs/") | _less(typed))
        assert why in words(answer) and f'value="{typed}"' in answer.text and "Worn" in answer.text
    assert "Press “Approve less”" in await send(
        client, page, "/runs/", **_less("9") | {"signal": "approve_refund"}
    )
    assert "You approved INR 1,200.50" in await send(client, page, "/runs/", **_less("1.200,50"))
    assert "had already approved INR 1,200.50" in await send(
        client, page, "/runs/", **_less("1.200,50")
    )

    page = await client.get(f"/runs/{(await world.run())['run_id']}")
    assert "INR 1,799.50" in words(page) and APPROVE not in page.text


def _less(amount):
    return {"signal": "approve_less", "lower_to": amount, "note": "Worn", "confirmed": "true"}


async def test_a_decision_that_waits_for_a_worker_shows_to_everyone(world, monkeypatch):
    run, asha, page = await waiting_page(world)
    await world.stop_worker()
    monkeypatch.setattr(rulings, "RECEIPT_SECONDS", 2)
    await send(asha, page, "/runs/", signal="approve_refund")
    ben = await signed_in_client(world, "ben")
    page = await ben.get(page.url)
    assert "asha has approved it" in words(page) and 'name="signal"' not in page.text
    assert "Decided by asha" in words(await ben.get("/"))
    assert "No other refund" in words(await ben.get("/next"))
    assert (await world.desk.view(run["run_id"]))["untaken_rulings"][0]["sender"] == "asha"


async def test_a_note_is_kept_whatever_stops_the_decision(world, monkeypatch):
    token = await add_lead(world, "asha")
    run, client, page = await waiting_page(world, await signed_in_client(world, "Asha", token))
    form = form_of(page, "/runs/") | {"signal": "approve_refund", "note": "Rang them."}

    async def fails(*_):
        raise DatabaseDown("It is down.")

    with monkeypatch.context() as patch:
        patch.setattr(health, "temporal_answers", lambda _: asyncio.sleep(0, False))
        said = words(await client.post(page.url, data=form))
        assert "was not sent" in said and "Rang them." in said
        patch.setattr(world.desk, "signed_in", fails)
        down = await client.post(page.url, data=form)
        assert (
            down.status_code == 503
            and "Nothing was sent" in down.text
            and "Rang them." in down.text
        )

    await world.desk.reply(run["run_id"], "Any news?")
    said = words(await client.post(page.url, data=form))
    assert "wrote again after" in said and "Rang them." in said
    assert "New message" in words(await client.get("/?only=message"))

    await world.sql("update ledger.signins set expires_at = now()")
    asked = await client.post(page.url, data=form)
    back = await client.post(
        "/sign-in", data=hidden_fields(asked) | {"name": "asha", "token": token}
    )
    assert back.url == page.url and "Rang them." in back.text

    await world.desk.revoke_approver("asha")
    asked = await client.post(page.url, data=form)
    again = await client.post(
        "/sign-in", data=hidden_fields(asked) | {"name": "asha", "token": token}
    )
    assert "access has been removed" in asked.text and "access has been removed" in again.text
    assert states(await world.desk.view(run["run_id"])) == ["awaiting_approval"]


async def test_a_change_of_mind_is_not_called_owed_and_shows_the_orders_note(world):
    await world.add_order("1", "700.00", captures=1, status="delivered", note="Engraved to order")
    run = await world.run("I want a refund for order 1.")
    said = words(await (await signed_in_client(world)).get(f"/runs/{run['run_id']}"))
    assert "Most that can be refunded INR 700.00" in said and "Engraved to order" in said
    assert "Owed now" not in said and "customer_request" not in said


async def test_next_refund_goes_on_down_the_queue_and_filters_narrow_it(world):
    for order_id, total in (("1", "1100.00"), ("2", "4000.00"), ("3", "1300.00")):
        await world.add_order(order_id, total)
    ids = [(await world.run(f"Order {n} was charged twice."))["run_id"] for n in "123"]
    client = await signed_in_client(world, token=await add_lead(world, "asha", 200_000))
    assert "Next refund" in await send(
        client, await client.get(f"/runs/{ids[0]}"), "/runs/", signal="reject_refund"
    )
    assert (await client.get("/next", params={"after": ids[0]})).url.path == f"/runs/{ids[2]}"
    mine = words(await client.get("/?only=mine&reason=duplicate"))
    assert "1,300.00" in mine and "4,000.00" not in mine
    assert "None matches" in words(await client.get("/?reason=damaged"))


async def test_a_case_has_all_its_points_and_a_long_ticket_a_visible_rest(world):
    points = [f"Point {number}?" for number in range(5)]
    await world.use_model(calls(picks(status="escalated", open_questions=points)))
    run = await world.run("Hello. " * 200 + "The end.")
    client = await signed_in_client(world)
    for path in ("/cases", f"/runs/{run['run_id']}"):
        said = words(await client.get(path))
        assert " ".join(points) in said and re.search(r"Show [\d,]+ more characters.*The end", said)


async def test_a_leads_refund_is_previewed_made_once_and_its_gift_card_recorded(world):
    await add_goods(world)
    paid = {
        "order_id": "1",
        "currency": "INR",
        "status": "captured",
        "captured_at": datetime.now(UTC),
    }
    card = Payment(payment_id="pay_1", amount_minor=317_000, **paid)
    await world.save(
        ShopRows(
            payments=[
                card,
                Payment(payment_id="gift", amount_minor=10_000, tender="gift_card", **paid),
            ]
        )
    )
    await world.run("Can I swap the lamp of order 1?")
    client = await signed_in_client(world)
    link = re.search(r'href="(/refund[^"]+)"', (await client.get("/cases")).text)[1]
    page = await client.get(link.replace("&amp;", "&"))

    over = await client.post(
        page.url, data=form_of(page, "/refund") | {"reason": "goodwill", "amount": "₹3,300"}
    )
    assert (
        "most that can be refunded is INR 3,270.00" in words(over) and 'value="₹3,300"' in over.text
    )
    wish = form_of(page, "/refund") | {"reason": "damaged", "units:L1": "1", "units:L3": "0"}
    preview = await client.post(page.url, data=wish)
    stale = await client.post("/refund?order=1", data=wish | {"units:L1": "", "amount": "5"})
    assert "INR 100.00 to gift (gift card), to be paid by hand INR 290.00 to pay_1" in words(
        preview
    )
    await asyncio.gather(*(send(client, preview, "/refund") for _ in range(2)))
    assert "changed since you looked" in await send(client, stale, "/refund")
    await eventually(lambda: world.sql("select from ledger.cases where handled_at is not null"))
    assert await world.refunded("1") == ["290.00"]

    page = await client.get("/cases")
    assert "To pay by hand INR 100.00" in words(page) and "swap" not in page.text
    confirm = await client.post(
        "/cases", data=form_of(page, "/cases") | {"review": "succeeded", "reference": "GC-77"}
    )
    assert "Yes, INR 100.00 was refunded" in words(confirm) and await world.desk.open_cases()
    assert "reference GC-77" in await send(client, confirm, "/cases", outcome="succeeded")
    assert "changed nothing" in await send(client, confirm, "/cases", outcome="failed")
    assert await world.desk.open_cases() == []


async def test_starting_a_refund_takes_its_own_right(world):
    world.set(verify_approvers=True)
    await world.add_order("1", "500.00")
    client = await signed_in_client(world)
    page = await client.get("/orders/1")
    form = hidden_fields(page) | {"reason": "goodwill", "amount": "1", "request_id": "x"}
    assert "/refund?" not in page.text
    assert (await client.get("/refund?order=1")).status_code == 403
    assert (await client.post("/refund?order=1", data=form)).status_code == 403
    assert await world.sql("select from ledger.runs") == []


async def test_a_reply_goes_out_once_under_its_senders_name(world):
    receiver = await webhook(world)
    world.change_profile(send_replies=True)
    await world.add_order("1", "500.00")
    run = await world.run()
    asha, ben = await signed_in_client(world), await signed_in_client(world, "ben")
    ashas, bens = [await client.get(f"/runs/{run['run_id']}") for client in (asha, ben)]

    twice = [send(asha, ashas, "/replies", text="<b>Sorry</b>\r\nAsha") for _ in range(2)]
    said = " ".join(await asyncio.gather(*twice))
    assert "on its way" in said and "Nothing was sent twice" in said
    late = await send(ben, bens, "/replies", text="Ben's words")
    assert (
        "Another reply has been sent" in late and "Ben's words" in late and "asha replied" in late
    )
    await world.tamper("update ledger.intents set state = 'failed'")
    assert "A refund has changed" in await send(
        ben, bens, "/replies", text="Paid!", replies_seen="1"
    )

    await world.spawn_worker()  # it relays events
    [event] = await eventually(lambda: receiver.bodies("reply.sent"))
    assert (event["data"]["text"], event["data"]["sent_by"]) == ("<b>Sorry</b>\nAsha", "asha")
    assert len(await world.sql("select from ledger.letters where kind = 'staff'")) == 1


async def test_the_agents_reply_is_not_ready_once_staff_have_answered(world):
    world.change_profile(send_replies=True)
    await world.add_order("1", "500.00")
    run = await world.run()
    client = await signed_in_client(world)
    page = await client.get(f"/runs/{run['run_id']}")
    assert "only recorded" in await send(client, page, "/replies", text="Done.")
    assert run["ready_to_send"] and not (await world.desk.view(run["run_id"]))["ready_to_send"]


async def test_a_page_has_the_whole_conversation_one_state_and_links_that_open(world):
    await world.add_order("1", "500.00", captures=1)
    await world.add_order("2", "600.00", captures=1)
    run = await world.run("I want a refund.")
    await world.desk.reply(run["run_id"], "Order 2")
    run = await world.approve(await world.follow(run["run_id"]))
    await world.sql("update sandbox.refunds set settles_at = now()")
    client = await signed_in_client(world)
    page = await client.get(f"/runs/{run['run_id']}")
    assert re.search("Which order is this about.*Later message.*Order 2", words(page))
    assert states(run) == ["processing"] and "Processing" not in words(page)
    link = re.search(r'href="([^"]+/trace\?call=[^"#]+)', page.text)[1]
    assert re.search(r"<details[^>]+ open>", (await client.get(link)).text)


async def test_a_run_that_was_terminated_offers_no_approval(world):
    run, client, page = await waiting_page(world)
    await (await world.handle(run["run_id"])).terminate()
    page = await client.get(page.url)
    assert "stopped in Temporal" in words(page) and "Needs approval" not in words(page)
    assert 'name="signal"' not in page.text


async def test_the_overview_says_who_finished_what_and_keeps_its_tiles(world):
    client = await signed_in_client(world)
    assert "Need approval now 0" in words(await client.get("/overview"))
    await world.add_order("2", "500.00")
    await world.add_order("3", "6000.00")
    await world.approve((await waiting_page(world, client))[0], approver="ben")
    alone = await world.run("Order 2 was charged twice.")
    await world.run("Order 3 was charged twice.")
    await world.tamper(
        "update ledger.intents set state = 'unknown' where grant_id = $1",
        alone["refunds"][0]["grant_id"],
    )

    said = words(await client.get("/overview"))
    ways = "Finished alone 33% 1 ticket Finished with approval 33% 1 ticket "
    ways += "Rejected by an approver 0% 0 tickets Left to staff 33%"
    assert ways in said and "Completed 67%" in said and "unknown (sandbox) INR 500.00" in said
    assert "Duplicate charge · 1 in the sandbox INR 2,000.00" in said
    assert "A refund that policy denied 1" in said and share(6, 21) == "29%"
