"""Every way in reads a mail alike, and an address or an order is found as people write it."""

import hashlib
import json

import pytest
from temporalio.client import Client
from temporalio.worker import Replayer

import worker
from refund_agent.backends.store import ImportedOrders
from refund_agent.client import AgentClient
from refund_agent.core.errors import BadInput, ToolError
from refund_agent.core.shop import Principal
from refund_ops.compliance import erase_customer
from tests.support.browser import API_TOKEN, BEARER, in_process, ticket
from tests.support.world import CUSTOMER
from workflows.client import DATA_CONVERTER

MAIL = '<p style=3D"color:#333333">Order=C2=A04101 was charged twice. 4111 11=\n11 1111 1111</p>'
READ = "Order 4101 was charged twice. [card number removed]"


async def test_every_way_in_reads_the_mail_and_keeps_no_card(world):
    await world.add_order("4101", "500.00")
    world.set(api_token=API_TOKEN)
    await world.start_worker()
    api = await in_process(world, headers=BEARER)
    temporal, queue = (
        await Client.connect(world.settings.temporal_address),
        world.settings.task_queue,
    )

    run_ids = [
        (await world.cli_json("start", MAIL, "--customer", CUSTOMER))["run_id"],
        (await api.post("/api/tickets", json=ticket(text=MAIL))).json()["run_id"],
        (await AgentClient(temporal, queue).start(MAIL, customer_id=CUSTOMER)).run_id,
    ]
    given = {"text": MAIL, "customer_id": CUSTOMER}
    raw = await temporal.start_workflow("AgentRun", given, id=f"raw-{queue}", task_queue=queue)

    for run_id in (*run_ids, raw.id):
        handle = temporal.get_workflow_handle(run_id)
        await handle.result()
        run = await world.desk.view(run_id)
        assert (run["ticket"], run["status"]) == (READ, "completed")
        events = (await handle.fetch_history()).events[run_id == raw.id :]  # not its sender's input
        assert not any(b"11 1111 1111" in event.SerializeToString() for event in events)
    assert await world.refunded("4101") == ["500.00"]
    sandboxed = Replayer(
        workflows=worker.WORKFLOWS, workflow_runner=worker.SANDBOX, data_converter=DATA_CONVERTER
    )
    await sandboxed.replay_workflow(await raw.fetch_history())


async def test_a_later_message_is_read_as_a_ticket_is(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    assert (await world.desk.reply(run["run_id"], MAIL)).text == READ


async def test_the_api_takes_a_subject_with_or_without_a_body(world):
    world.set(api_token=API_TOKEN)
    api = await in_process(world, headers=BEARER)

    async def post(**body):
        return await api.post("/api/tickets", json={"customer_id": "c"} | body)

    both = {"request_id": 1, "subject": "Order 1", "text": "<p>Twice.</p>"}
    assert (await post(**both)).json()["ticket"] == "Order 1\n\nTwice."
    assert (await post(**both)).status_code == 202
    assert (await post(**both | {"subject": "Order 2"})).status_code == 409
    assert (await post(request_id=2, subject="Twice")).json()["ticket"] == "Twice"
    for empty in ({}, {"subject": ""}, {"subject": 5}, {"text": "<p></p>"}):
        assert (await post(request_id=3, **empty)).status_code == 422


async def test_a_run_of_the_first_release_is_found_by_its_raw_text(world):
    raw, customer = "<p>Hello there</p>", "Cara@Example.com"
    run = await world.run(raw, customer, request_id="t")
    digest = hashlib.sha256(json.dumps([customer, None, raw, False]).encode()).hexdigest()
    as_it_was = "update ledger.runs set ticket = $1, request_hash = $2, ticket_is_raw = true"
    await world.tamper(as_it_was, raw, digest)

    assert await world.start(raw, customer.lower(), request_id="t", subject="Hi") == run["run_id"]
    for text, sender in (("<p>Bye</p>", customer), (raw, "ben@example.com")):
        with pytest.raises(BadInput, match="already used"):
            await world.start(text, sender, request_id="t")
    await erase_customer(world.desk, customer)
    assert await world.start(raw, customer, request_id="t") == run["run_id"]


async def test_an_address_matches_in_any_case_and_another_id_does_not(world):
    await world.add_order("1", "500.00", customer="Cara@Example.com")
    await world.add_order("2", "500.00", customer="cus_A")
    run = await world.run("I was charged twice.", "CARA@example.com", request_id="t")
    await world.run("Order 2 was charged twice.", "cus_a")

    assert (await world.refunded("1"), await world.refunded("2")) == (["500.00"], [])
    assert await world.start("I was charged twice.", "cara@example.com", request_id="t")
    found = await world.cli_json("list", "--search", "cara@EXAMPLE.com")
    assert [row["run_id"] for row in found] == [run["run_id"]]
    assert (await erase_customer(world.desk, "cara@example.COM"))["erased_runs"] == [run["run_id"]]


async def test_an_old_order_is_found_without_its_prefix(world):
    await world.add_order("LH-440011", "500.00", days_ago=9)
    await world.add_order("440011", "900.00", customer="somebody else")
    for number in range(20):
        await world.add_order(f"LH-{number}", f"{100 + number}.00", 1)
    run = await world.run("Order 440011 was charged twice.")

    assert run["status"] == "completed"
    assert (await world.refunded("LH-440011"), await world.refunded("440011")) == (["500.00"], [])


async def test_a_tool_finds_a_bare_number_among_their_own_orders_when_one_fits(world):
    for order_id in ("LH-11", "LH-22", "XY-22", "LH-33", "33"):
        await world.add_order(order_id, "500.00")
    await world.add_order("LH-44", "500.00", customer="somebody else")
    await world.start_worker()
    shop, they = world.services.backends.shop("main"), Principal(customer_id=CUSTOMER)
    imported = ImportedOrders(world.desk.ledger.database, "main")

    for given, meant in {"11": "LH-11", "#11": "LH-11", "lh-22": "LH-22", "33": "33"}.items():
        records = await shop.records(they, given)
        assert (records.order.order_id, len(records.payments)) == (meant, 2)
        assert len((await imported.rows(they, given)).payments) == 2
    for given in ("22", "44", "LH-44", "1", "XY-11"):
        with pytest.raises(ToolError, match="no order"):
            await shop.order(they, given)
