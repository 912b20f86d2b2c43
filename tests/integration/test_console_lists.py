"""The console's lists, figures and search agree with the ledger."""

import re

from refund_agent.ledger import signals
from tests.support.browser import signed_in_client, words
from tests.support.goods import add_gift_card_order, add_goods
from tests.support.staff import staff_refund


async def said_at(client, path, **query):
    return words(await client.get(path, params=query or None))


async def test_a_refund_that_is_partly_paid_by_hand_is_in_every_figure(world):
    await add_gift_card_order(world)
    await world.add_order("2", "10.00")
    await staff_refund(world, "800")
    client = await signed_in_client(world)

    for path in ("/orders/1", "/orders/2", "/runs"):
        said = await said_at(client, path)
        assert "INR 500.00 To pay by hand" in said and "INR 300.00 Processing" in said, path
    assert "−INR 500.00 To pay by hand" in await said_at(client, "/orders/1")
    said = await said_at(client, "/overview")
    assert "To pay by hand (sandbox) INR 500.00" in said and "succeeded INR 300.00" in said

    [case] = await world.desk.open_cases()
    await world.desk.resolve_any(case.subject, True, "asha", "", "GC-77")
    said = await said_at(client, "/overview")
    assert "1 refund, processing or succeeded INR 800.00" in said
    assert "Goodwill · 1 in the sandbox INR 800.00" in said and "To pay by hand" not in said
    assert re.search("Refund GC-77 of gift_1 .{,60}−INR 500.00", await said_at(client, "/orders/1"))


async def test_every_amount_and_ticket_is_called_what_it_is_and_they_add_up(world):
    for order_id, total in (("1", "2000.00"), ("2", "500.00"), ("3", "6000.00")):
        await world.add_order(order_id, total)
    await add_gift_card_order(world, "4", status="cancelled")
    await world.reject(await world.run())
    failed = await world.run("Order 2 was charged twice.")
    await world.run("Order 3 was charged twice.")
    by_hand = await world.run("Order 4 was cancelled. Where is my refund?")
    if by_hand["pending_approval"]:
        await world.approve(by_hand)
    await staff_refund(world, "5", order_id="1")
    await world.tamper(
        "update ledger.intents set state = 'failed' where grant_id = $1",
        failed["refunds"][0]["grant_id"],
    )
    client = await signed_in_client(world)

    said = await said_at(client, "/runs")
    assert "INR 2,000.00 Rejected" in said and "INR 500.00 Failed" in said
    said = await said_at(client, "/overview")
    assert "Runs finished 5 4 tickets, and 1 refund by staff" in said
    assert "Finished alone 25% 1 ticket Finished with approval 0% 0 tickets" in said
    assert "Rejected by an approver 25% 1 ticket Left to staff 50% 2 tickets" in said
    assert "2 tickets left to staff" in said
    assert "A refund that policy denied 1" in said and "A refund to pay by hand 1" in said


async def test_only_a_rejection_is_shown_as_one_in_an_orders_history(world):
    await world.add_order("1", "500.00")
    run = await world.run()
    for name in ("approve_action", "reject_action"):
        await world.sql(
            """insert into ledger.signals (run_id, signal_id, name, sender, counted, reason)
            values ($1, $2, $2, 'ben', true, 'It counted.')""",
            run["run_id"],
            name,
        )
    page = await (await signed_in_client(world)).get("/orders/1")
    assert re.findall(r'<p class="text-warn"><strong>ben</strong> (\w+)', page.text) == ["rejected"]
    assert "ben approved" in words(page)


async def test_next_refund_keeps_the_filter_and_the_order_of_the_list_that_was_open(world):
    await world.add_order("1", "1100.00")
    await world.add_order("2", "1200.00")
    await world.add_order("3", "1300.00", captures=1, status="cancelled")
    await world.add_order("4", "1400.00")
    texts = [f"Order {n} was charged twice." for n in "124"] + [
        "Order 3 was cancelled. Where is my refund?"
    ]
    one, two, four, cancelled = runs = [await world.run(text) for text in texts]
    assert all(run["pending_approval"] for run in runs)
    for hours, run in enumerate((two, cancelled, one, four), 1):  # as profiles' windows differ
        await world.tamper(
            """with changed as (
                update ledger.grants set approval_lasts = make_interval(hours => $2)
                where run_id = $1 returning *)
            update ledger.intents set expires_at = changed.created_at + changed.approval_lasts
            from changed where changed.grant_id = intents.grant_id""",
            run["run_id"],
            hours,
        )
    client = await signed_in_client(world)

    async def after(run):
        path = (await client.get("/next", params={"after": run["run_id"]})).url.path
        return next((other for other in runs if other["run_id"] in path), None)

    assert [await after(run) for run in runs] == [four, cancelled, two, one]
    await client.get("/?reason=duplicate")
    await world.approve(two, approver="ben")
    assert (await after(two), await after(four)) == (one, one)
    await client.get("/?reason=cancelled")
    last = await client.get("/next", params={"after": cancelled["run_id"]})
    assert "No other refund in this list" in words(last) and last.url.query == b"reason=cancelled"


async def test_the_queue_names_whoever_decided_first(world):
    await world.add_order("1", "2000.00")
    run_id = (await world.run())["run_id"]
    for sender in ("lena", "ben"):
        async with world.desk.ledger.transaction() as db:
            await signals.note_sent(db, run_id, sender, "approve_refund", sender)
    assert "Decided by lena" in await said_at(await signed_in_client(world), "/")


async def test_the_search_takes_a_bare_number_and_a_label(world):
    await world.add_order("LH-440011", "500.00")
    await add_goods(world, "8474")
    await world.run("Order LH-440011 was charged twice.")
    client = await signed_in_client(world)

    for text in ("440011", "order 440011", "Order no. #lh-440011", "payment pay_LH-440011_1"):
        said = await said_at(client, "/runs", q=text)
        assert "Order LH-440011 cus_1" in said and "was charged twice" in said, text
    for text in ("order 8474", "Order #8474", "order: 8474", "customer cus_1"):
        assert "Order 8474 cus_1" in await said_at(client, "/runs", q=text), text
    for text in ("40011", "XY-440011", "order", "order #"):
        assert "No run matches" in await said_at(client, "/runs", q=text), text
    [listed] = await world.desk.listed_runs(5, 0, "order 440011")
    assert listed.order_ids == ["LH-440011"]


async def test_the_search_finds_a_ticket_whose_look_up_failed(world):
    await world.add_order("8101", "500.00", captures=1)
    await world.add_order("8102", "500.00", captures=1)
    await world.run("Order 8101 was charged twice.")
    await world.sql(
        """update ledger.attempts set outcome = 'unknown' where kind = 'tool';""",
    )
    unread = await world.run("Hello?")
    await world.sql(
        "update ledger.runs set ticket = 'About #8102' where run_id = $1", unread["run_id"]
    )
    await world.sql("update ledger.cases set order_id = null")
    await world.sql("delete from ledger.attempts where run_id = $1", unread["run_id"])
    client = await signed_in_client(world)

    assert "charged twice. Order 8101" in await said_at(client, "/runs", q="8101")
    assert "About #8102" in await said_at(client, "/runs", q="8102")


async def test_all_of_a_customers_orders_are_found_a_page_at_a_time(world):
    for number in range(53):
        await world.add_order(f"A{number}", "10.00", captures=0, days_ago=number)
    client = await signed_in_client(world)
    first, second = [await said_at(client, "/runs", q="cus_1", page=page) for page in (1, 2)]
    assert re.findall(r"Order A(\d+)", first + second) == [str(number) for number in range(53)]
    assert "Page 1 Next" in first and second.endswith("Previous Page 2")


async def test_a_case_with_no_order_links_to_the_customers_orders(world):
    await world.add_order("1", "500.00", captures=1)
    await world.add_order("2", "600.00", captures=1)
    run = await world.run("I want to talk to a person.")
    client = await signed_in_client(world)
    for path in ("/cases", f"/runs/{run['run_id']}"):
        link = re.search(r'href="([^"]+)">Their orders', (await client.get(path)).text)[1]
        said = await said_at(client, link)
        assert "Order 1" in said and "Order 2" in said
