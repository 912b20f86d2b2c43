"""The console in Chromium, served by a real `serve` process."""

import pytest
from axe_playwright_python.async_playwright import Axe

from refund_agent.ledger import cases
from tests.support.browser import add_approver, decide, open_chromium, open_page, serve, sign_in
from tests.support.goods import LINES, add_goods
from tests.support.staff import add_lead
from tests.support.trials import action_states, ask, trials

HOSTILE = (
    'Order 1 was charged twice. <img src=x onerror="document.title=1"><script>alert(1)</script>'
    '</blockquote><a id="planted" href="/">{{ 7 * 7 }}</a> <!channel> =1+1 ' + "w" * 300
)


async def press(page, name, role="button"):
    """By the keyboard."""
    async with page.expect_navigation():
        await page.get_by_role(role, name=name).first.press("Enter")


async def check(page, width):
    """It fits the screen, and axe-core has nothing serious against it."""
    found = (await Axe().run(page)).response["violations"]
    serious = [
        (v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")
    ]
    assert serious == [], page.url
    assert await page.evaluate("document.documentElement.scrollWidth") <= width, page.url


@pytest.fixture(scope="module")
async def browser():
    async with open_chromium() as browser:
        yield browser


async def test_approvers_approve_and_reject_and_the_second_is_told_so(world, browser):
    world.set(verify_approvers=True)
    await world.add_order("1", "2000.00")
    await world.add_order("2", "3000.00")
    first, second = await world.run(), await world.run("Order 2 was charged twice.")
    server = await serve(world)
    asha = await open_page(world, browser, server)
    await sign_in(asha, "asha", await add_approver(world))
    ben = await open_page(world, browser, server, f"/runs/{first['run_id']}", width=390)
    await sign_in(ben, "ben", await add_approver(world, "ben"))

    await asha.get_by_role("link", name="INR 2,000.00").press("Enter")
    await asha.wait_for_url(f"**/runs/{first['run_id']}")
    await server.restart()
    assert "You approved INR 2,000.00, and it counted" in await decide(asha)
    late = await decide(ben)
    assert "did not count" in late and "asha decided it" in late

    await ben.goto(f"/runs/{second['run_id']}")
    assert "You rejected INR 3,000.00" in await decide(ben, "Reject", "Not ours.\nSee the mail.")
    assert (await world.finished(first["run_id"]))["refunds"][0]["approver"] == "asha"
    assert (await world.finished(second["run_id"]))["status"] == "refused"
    assert (await world.refunded("1"), await world.refunded("2")) == (["2000.00"], [])

    await ben.get_by_role("button", name="Sign out").click()
    await ben.wait_for_url("**/sign-in")
    assert "rat_" not in server.log.read_text()


async def test_html_stays_text_and_every_page_fits_a_phone_and_stays_on_this_host(world, browser):
    customer = '<b id="planted">'
    await world.add_order("1", "2000.00", customer=customer)
    run = await world.run(f"Order 1 was charged twice. {'w' * 300}", customer, request_id=customer)
    await world.sql("update ledger.runs set ticket = $1", HOSTILE)
    await world.desk.reply(run["run_id"], "Any news?")
    await world.sql("update ledger.signals set text = $1", HOSTILE)
    await world.run(HOSTILE.replace("Order 1 was charged twice.", "I want a person."))
    server = await serve(world)
    page = await open_page(world, browser, server, width=390)
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    await sign_in(page, "asha", await add_approver(world))

    path = f"/runs/{run['run_id']}"
    for address in ("/", "/runs", "/cases", "/overview", "/docs", f"{path}/trace", path):
        assert (await page.goto(address)).ok
        assert await page.locator("#planted, script, [onerror]").count() == 0, address
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390, address
    assert await page.locator("#ticket, .later").all_inner_texts() == [HOSTILE, HOSTILE]
    assert all(url.startswith(server.url) for url in asked)
    assert complaints == []


async def test_an_action_is_approved_and_an_unknown_one_is_resolved(world, browser):
    world.set(verify_approvers=True)
    service = await trials(world, options="")
    service.faults, run = ["error"], await ask(world)
    page = await open_page(world, browser, await serve(world), width=390)
    await sign_in(page, "asha", await world.desk.add_approver("asha", {}, ["extend_trial"]))

    await page.get_by_role("link", name="extend_trial").click()
    await page.get_by_text("This will really happen.").wait_for()
    assert "You approved extend_trial" in await decide(page)
    assert action_states(await world.finished(run["run_id"])) == ["unknown"]
    await page.goto("/cases")
    await page.get_by_role("textbox").fill("The service has it.")
    await press(page, "Change was made")
    await press(page, "Yes, the change was made")
    assert action_states(await world.desk.view(run["run_id"])) == ["succeeded"]
    assert len(service.calls) == 1


@pytest.mark.parametrize("width, scheme", [(1280, "light"), (390, "dark")])
async def test_a_lead_lowers_refunds_replies_finds_and_works_the_queue(
    world, browser, width, scheme
):
    world.set(verify_approvers=True)
    await add_goods(world, lines=LINES | {"L1": ("Brass lamp " + "w" * 150, 1, 39_000)})
    await world.add_order("2", "2000.00")
    await world.run("The mugs in order 1 are cracked. I want a refund.")
    second = await world.run("Order 2 was charged twice.")
    await world.desk.reply(second["run_id"], "Any news?")
    page = await open_page(world, browser, await serve(world), width=width, color_scheme=scheme)
    await check(page, width)
    await sign_in(page, "lena", await add_lead(world))
    await page.get_by_text("New message", exact=True).wait_for()
    await check(page, width)

    await press(page, "INR 1,000.00", "link")
    await page.get_by_text("A lower amount").press("Enter")
    await check(page, width)
    await page.get_by_label("Of 3 × Mug").fill("2")
    async with page.expect_navigation():
        await page.get_by_label("Of 3 × Mug").press("Enter")
    await check(page, width)
    await press(page, "Refund INR 666.66, and reject the rest")
    assert "You approved INR 666.66" in await page.get_by_role("alert").inner_text()

    await press(page, "Next refund", "link")
    assert "ticket is yours" in await decide(page, "Take over", "Bank reversed half.")
    await world.finished(second["run_id"])
    await page.reload()
    await page.get_by_text("Edit and send").press("Enter")
    await page.get_by_label("Your reply").fill("We will send you the other half.")
    await check(page, width)
    await press(page, "Send as lena")
    await page.get_by_text("lena replied").wait_for()

    await press(page, "Cases", "link")
    await check(page, width)
    await press(page, "Refund…", "link")
    await page.get_by_label("Reason").select_option("duplicate")
    await page.get_by_label("Amount in INR").fill("₹1,000")
    await check(page, width)
    await press(page, "Review")
    await check(page, width)
    await press(page, "Refund INR 1,000.00")
    await world.finished(page.url.rpartition("/")[2])
    assert (await world.refunded("1"), await world.refunded("2")) == (["666.66"], ["1000.00"])
    assert await world.desk.open_cases() == []

    await page.get_by_role("searchbox").fill("#1")
    await press(page, "Find")
    await check(page, width)
    await press(page, "Order 1", "link")
    await page.get_by_text("lena approved less").wait_for()
    await check(page, width)

    async with world.desk.ledger.transaction() as db:
        await cases.raise_case(
            db, "by_hand", second["run_id"], "ri_1", "Pay it.", cases.About("2", 100, "INR")
        )
    await page.goto("/cases")
    await page.get_by_label("Reference").fill("GC-1")
    await press(page, "Refund was made")
    await check(page, width)
    trace = f"/runs/{second['run_id']}/trace"
    for address in ("/", "/cases?only=closed", "/overview", trace, "/docs", "/orders/none"):
        await page.goto(address)
        await check(page, width)


async def test_a_phone_shows_the_limit_a_reply_survives_a_decision_and_back_is_a_page(
    world, browser
):
    customer = f"{'long' * 20}@example.com"
    await world.add_order("1", "2000.00", customer=customer)
    await world.add_order("2", "500.00", captures=1)
    run = await world.run(customer=customer)
    page = await open_page(world, browser, await serve(world), width=390)
    await sign_in(page, "asha", await add_approver(world, INR=100_000))
    flag = await page.get_by_text("Above your limit").bounding_box()
    assert flag["x"] + flag["width"] <= 390

    await press(page, "INR 2,000.00", "link")
    await page.get_by_text("Write to the customer").click()
    await page.get_by_label("Your reply").fill("We are looking into it.")
    await page.get_by_text("A lower amount").click()
    await page.get_by_label("Amount in INR").fill("900")
    async with page.expect_navigation():
        await page.get_by_label("Amount in INR").press("Enter")  # which must not send the reply
    await press(page, "Change")
    await page.get_by_label("Amount in INR").fill("")
    assert "You rejected" in await decide(page, "Take over")
    assert await page.get_by_label("Your reply").input_value() == "We are looking into it."
    await world.finished(run["run_id"])
    await page.reload()
    await page.get_by_text("Edit and send").click()
    await page.get_by_label("Your reply").fill("We have rung your bank.")
    await page.get_by_label("Note for case").fill("Rang the bank")
    await press(page, "Mark handled")
    assert await page.get_by_label("Your reply").input_value() == "We have rung your bank."
    assert await world.sql("select from ledger.letters where kind = 'staff'") == []

    await page.goto("/refund?order=2")
    await page.get_by_label("Reason").select_option("goodwill")
    await page.get_by_label("Amount in INR").fill("60")
    await press(page, "Review")
    await press(page, "Refund INR 60.00")
    await page.go_back()
    assert "already asked" in await page.get_by_role("alert").inner_text()
