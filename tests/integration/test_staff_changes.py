"""Changes that staff make, and the pages about changes."""

import os
import uuid

import pytest

from refund_agent.core.errors import BadInput
from refund_ops.desk.changes import ChangeForm
from tests.integration.test_console_browser import browser, check, press  # noqa: F401
from tests.support.boutique import (
    MILL,
    add_order,
    answer,
    ask_for,
    changes_of,
    goods_of,
    move,
    receive,
    resends_of,
)
from tests.support.browser import decide, open_page, serve, sign_in
from tests.support.goods import items
from tests.support.staff import add_lead, run_request

MARKUP = '<b id="planted">{{ 7 * 7 }}</b> =1+1'


async def request_for(world, kind, order_id="1", by="lena", **wish):
    preview = await world.desk.preview_change(ChangeForm(kind, order_id, by, **wish))
    return preview.request(uuid.uuid4().hex)


async def test_the_commands_make_each_change(world):
    await add_order(world)
    await add_order(world, "2", delivered=False)
    await world.start_worker()
    address = [part for key, text in MILL.items() for part in (f"--{key.replace('_', '-')}", text)]
    for words in (
        ["return", "1", "--swap", "L1=S"],
        ["replace", "1", "--item", "L2", "--reason", "damaged"],
        ["edit", "2", "--item", "L2=2"],
        ["address", "2", *address],
        ["account-address", "2", *address],
    ):
        run = await world.cli_json("change", *words, "--by", "lena", "--yes")
        assert (run["status"], run["questions"], run["asked_by"]) == ("completed", [], "lena"), (
            words
        )
    assert "Shirt (S)" in (await world.cli_json("receive", "1", "--by", "lena"))["customer_message"]
    credit = ("--item", "L2", "--credit", "--by", "lena", "--yes")
    await world.cli_json("refund", "1", "--reason", "damaged", *credit)

    first, second = [await world.cli_json("order", order_id) for order_id in "12"]
    assert [(one["variant_id"], one["quantity"]) for one in first["resends"]] == [
        ("mug", 1),
        ("S", 1),
    ]
    assert [(one["amount"], one.get("to")) for one in first["refunds"]] == [
        ("100.00", None),
        ("150.00", "store_credit"),
    ]
    assert second["order"]["address"] == second["customer"]["address"] == MILL
    refused = await world.cli("change", "edit", "1", "--item", "L1", "--by", "lena", "--yes")
    assert refused.returncode == 2 and "have shipped" in refused.stderr


async def test_a_persons_limit_binds_their_changes_and_their_approvals(world):
    world.set(verify_approvers=True)
    await add_order(world)
    lena, ben = await add_lead(world, limit=20_000), await add_lead(world, "ben", 50_000, daily=0)
    wish = {"reason": "damaged", "token": lena}
    first = await run_request(world, await request_for(world, "replace", items=items(L2=1), **wish))
    second = await run_request(
        world, await request_for(world, "replace", items=items(L1=1), **wish)
    )
    assert (first["status"], second["pending_action"]["amount"]) == ("completed", "600.00")

    for name, token, why in (("lena", lena, "someone else"), ("ben", ben, "above ben's limit")):
        assert why in (await world.rule(second, "approve_action", name, token)).reason
    with pytest.raises(BadInput, match="may not start"):
        await receive(world, by="ben", token=ben)
    with pytest.raises(BadInput, match="verified"):
        await receive(world)
    assert await resends_of(world) == [("mug", 1)]


async def test_a_request_is_denied_if_it_was_tampered_with_or_its_terms_have_moved(world):
    await add_order(world, delivered=False)
    request = await request_for(world, "address", address=MILL, token=await add_lead(world))
    elsewhere = {"arguments": request.staff.arguments | {"address": MILL | {"city": "Agra"}}}
    forged = request.model_copy(update={"staff": request.staff.model_copy(update=elsewhere)})
    assert changes_of(await run_request(world, forged)) == [("change_address", "denied")]

    stale = await request_for(world, "edit", by="omar", items=items(L2=1))
    await run_request(world, await request_for(world, "edit", by="omar", items=items(L2=1)))
    run = await run_request(world, stale)
    assert (changes_of(run), run["cases"]) == ([("edit_order", "denied")], [])
    assert await goods_of(world) == {"M": 1, "mug": 1}


@pytest.mark.parametrize("width", [1280, 390])
async def test_the_pages_start_approve_list_and_receive(world, browser, width):  # noqa: F811
    async def look(name):
        await check(page, width)
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)

    await add_order(world)
    await add_order(world, "2", delivered=False)
    offered = await ask_for(world, move("2", country="GB", line2=MARKUP))
    page = await open_page(world, browser, await serve(world), "/drafts", width)
    await sign_in(page, "lena", await add_lead(world))
    await look("drafts")
    await press(page, "Read and send", "link")
    await page.get_by_text("Send this offer").click()
    await look("offer")
    await press(page, "Send as lena")

    await answer(world, offered)
    await page.reload()
    await look("approval")
    assert MARKUP in await page.locator(".before-after").inner_text()
    assert not await page.locator("#planted").count()
    assert "it counted" in await decide(page)

    await page.goto("/orders/1")
    await press(page, "Return or exchange", "link")
    await page.get_by_label("What Shirt, M becomes").select_option("XL")
    await look("form")
    await press(page, "Review")
    await look("confirm")
    await press(page, "Make this change")
    assert "It is done" in await page.get_by_role("alert").inner_text()

    await page.goto("/returns")
    assert "Expected" in await page.get_by_role("main").inner_text()
    await look("returns")
    await press(page, "Order 1", "link")
    await look("order")
    await press(page, "These have arrived")
    await page.goto("/returns")
    assert "Waiting for payment" in await page.get_by_role("main").inner_text()
    await press(page, "Order 1", "link")
    await page.get_by_label("How it was paid").fill("Bank transfer")
    await look("balance")
    await press(page, "Record as paid")
    assert "is paid" in await page.get_by_role("alert").inner_text()
    await page.goto("/overview")
    assert "New address" in await page.get_by_role("main").inner_text()
