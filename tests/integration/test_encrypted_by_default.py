"""Wherever real customers write, no words reach Temporal in clear."""

import asyncio
import stat

import pytest
from temporalio.client import Client

from refund_agent.client import AgentClient
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.runs import RunRequest
from refund_agent.ledger import kept_settings
from refund_agent.settings import Settings
from refund_ops.preflight import check_gateway
from refund_ops.stack import LocalStack
from refund_ops.web.server import listen, run_server
from tests.support.browser import Server, open_chromium, sign_in
from tests.support.fakes.shopify import FakeShopify
from tests.support.fakes.stripe import FakeStripe
from tests.support.fakes.zendesk import FakeZendesk
from tests.support.own_stack import new_machine
from tests.support.secrecy import history_bytes, new_key, temporal_files
from tests.support.world import CUSTOMER, PATIENCE_SECONDS
from workflows.background import relay_events


@pytest.mark.parametrize("service", [FakeStripe, FakeShopify, FakeZendesk])
async def test_with_real_customers_and_no_key_nothing_starts(world, service):
    fake = await world.exits.enter_async_context(service())
    live = {"stripe_api_key": "sk_live_x"} if service is FakeStripe else {}
    world.set(**fake.settings | live | {"verify_approvers": True, "history_key": None})
    the_fix = "REFUND_AGENT_HISTORY_KEY.*openssl rand -base64 32"

    with pytest.raises(BadInput, match=the_fix):
        await world.start_worker()
    with pytest.raises(BadInput, match=the_fix):
        await check_gateway(world.settings)
    with pytest.raises(BadInput, match=the_fix), listen("127.0.0.1", 0) as listener:
        await asyncio.wait_for(run_server(world.settings, listener), PATIENCE_SECONDS)
    with pytest.raises(BadInput, match=the_fix):
        await world.desk.start(RunRequest(text="Hello", customer_id=CUSTOMER))
    assert not await world.sql("select from ledger.runs")


async def test_a_client_with_no_key_sends_no_words_while_the_installation_encrypts(world):
    await world.add_order("1", "2000.00")
    await world.start_worker()
    temporal = await Client.connect(world.settings.temporal_address)
    keyless = AgentClient(temporal, world.settings.task_queue, history_key="")
    run = await keyless.start("Order 1 was charged twice.", customer_id=CUSTOMER)
    pending = (await run.wait()).pending_approval
    world.set(history_key=new_key())
    await world.restart_worker()
    await world.stop_worker()

    with pytest.raises(BadInput, match=r"nothing was sent.*REFUND_AGENT_HISTORY_KEY"):
        await keyless.start("I am Wanjiru", customer_id=CUSTOMER)
    with pytest.raises(BadInput, match="nothing was sent"):
        await asyncio.wait_for(run.reject(pending, approver="ben", note="I rang Wanjiru"), 30)
    assert b"Wanjiru" not in await history_bytes(world, run.run_id)

    world.set(history_key=None)
    await world.desk.accept_settings("asha")
    await world.start_worker()
    assert await keyless.start("Hello", customer_id=CUSTOMER)


async def test_processes_with_no_key_send_no_words_once_another_worker_encrypts(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    async with world.desk.ledger.transaction() as db:
        await db.execute(
            "insert into ledger.outbox (event, run_id, detail) values ('run_closed', $1, '{}')",
            run["run_id"],
        )
        await kept_settings.use_key(db, "another-workers")

    await relay_events(await world.desk.client(), world.desk.ledger, world.settings)
    assert await world.sql("select from ledger.outbox")
    with pytest.raises(SetupError, match="REFUND_AGENT_HISTORY_KEY"):
        await world.desk.reply(run["run_id"], "I am Wanjiru")


async def test_the_local_stack_makes_a_key_and_staff_read_and_approve_in_the_temporal_ui():
    async with open_chromium() as browser, FakeZendesk() as zendesk:
        with new_machine() as machine:
            ticket = ("start", "Order 8473 was charged twice. Asha", "--customer", "cus_205")
            in_clear = await machine.cli_json(*ticket)
            assert not (key_file := machine.home / "stack/history.key").exists()

            machine.write_env(**zendesk.settings)
            await machine.cli_json("up")
            key = (await machine.cli_json("env"))["REFUND_AGENT_HISTORY_KEY"]
            assert (key_file.read_text(), stat.S_IMODE(key_file.stat().st_mode)) == (key, 0o600)
            await machine.cli_json("reject", in_clear["run_id"], "--approver", "ben")
            await machine.cli_json("show", in_clear["run_id"], "--wait")
            run = await machine.cli_json(ticket[0], f"{ticket[1]} Wanjiru", *ticket[2:])

            # Back in the sandbox, the key is still there to read that run.
            machine.write_env()
            refused = await machine.cli("up")
            assert (refused.returncode, "ZENDESK_SUBDOMAIN" in refused.stderr) == (2, True)
            assert LocalStack(Settings(home=machine.home)).status()["worker"]
            await machine.cli_json("accept-settings")
            await machine.cli_json("up")

            await approve_in_the_temporal_ui(machine, browser, run)
            done = await machine.cli_json("show", run["run_id"], "--wait")
            assert done["action_taken"] == "refund_issued"
            files = temporal_files(machine)
            assert (b"twice. Asha" in files, b"Wanjiru" in files) == (True, False)


async def approve_in_the_temporal_ui(machine, browser, run):
    added = await machine.cli_json("approvers", "add", "asha", "--limit", "INR=5000")
    signal = await machine.cli(
        *("approve", run["run_id"], "--approver", "asha", "--note", "I rang Wanjiru"),
        "--print-signal",
        REFUND_AGENT_APPROVER_TOKEN=added["token"],
    )
    console, page = Server(machine), await browser.new_page()
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    try:
        await console.start()
        async with page.expect_response(f"{console.url}/codec/decode") as decoding:
            await page.goto(run["temporal_url"])
        assert (await decoding.value).status == 401

        await page.goto(console.url)
        await sign_in(page, "asha", added["token"])
        await page.goto(run["temporal_url"])
        await page.get_by_text("Wanjiru").first.wait_for()
        await page.get_by_role("button", name="More Actions").click()
        await page.get_by_role("menuitem", name="Send a Signal").click()
        dialog = page.get_by_role("dialog")
        await dialog.locator("button:has(#signal-select)").click()
        await page.get_by_role("option", name="approve_refund").click()
        await dialog.locator(".cm-content").fill(signal.stdout)
        await dialog.locator(".cm-content").blur()  # it then indents the JSON, and moves the button
        async with page.expect_response(lambda answer: "/signal/" in answer.url) as sending:
            await dialog.get_by_test_id("confirm-modal-button").click()
        assert (await sending.value).status == 200
    finally:
        await console.stop()
        await console.api.aclose()
