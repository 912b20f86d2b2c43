"""Photos, from each way in to the model, the approver and the policy."""

import io
from base64 import b64decode, b64encode

import pytest
from PIL import Image
from temporalio.client import Client

from refund_agent.client import AgentClient
from refund_agent.core.attachments import GivenFile
from refund_ops.compliance import erase_customer
from tests.support import boutique
from tests.support.browser import API_TOKEN, BEARER, in_process, signed_in_client, ticket
from tests.support.fakes.claude import HANG
from tests.support.fakes.zendesk import FakeZendesk, signed
from tests.support.goods import add_goods, claim
from tests.support.photos import photo, saved, scene
from tests.support.secrecy import history_bytes
from tests.support.world import CUSTOMER, doubts, eventually

BROKEN = "The brass lamp in order {} arrived broken. Please refund it."
UNASKED = {"reasons_without_approval": ["damaged"]}  # so that only a photo can call for a person


async def kept(world, *photos):
    given = [GivenFile(name=f"{number}.jpg", data=data) for number, data in enumerate(photos)]
    return await world.desk.keep_files(given)


def listed(run):
    return [(one["name"], one["message"], bool(one["width"])) for one in run["attachments"]]


async def test_the_model_sees_a_small_copy_whose_tokens_are_reserved_and_no_history_has_it(world):
    model, reserved = await world.use_model(HANG), []
    for file_ids in ([], await kept(world, photo(size=(4032, 3024)), b"not an image")):
        run_id = await world.start("It is broken.", attachments=file_ids)
        await eventually(lambda: model.requests[len(reserved) :])
        query = "select tokens from ledger.attempts where run_id = $1 and kind = 'model'"
        reserved.extend((await world.sql(query, run_id))[0])
    run = await world.desk.view(run_id)

    [image] = [one for one in model.requests[-1]["messages"][0]["content"] if "source" in one]
    jpeg = b64decode(image["source"]["data"])
    assert Image.open(io.BytesIO(jpeg)).size == (1568, 1176)
    assert listed(run) == [("0.jpg", 0, True), ("1.jpg", 0, False)]
    less, more = reserved
    assert more - less > 1568 * 1176 / 750
    history = await history_bytes(world, run["run_id"])
    assert len(history) < len(jpeg) and image["source"]["data"][800:840].encode() not in history


async def test_files_come_by_the_api_and_only_signed_in_staff_see_them(world):
    world.set(api_token=API_TOKEN)
    await add_goods(world)
    await world.start_worker()
    api = await in_process(world, headers=BEARER)
    noise = saved(Image.effect_noise((1500, 1500), 80), "PNG")
    files = [{"name": "<b>rug</b>.png", "data": b64encode(noise).decode()}]
    text = "The wool rug in order 1 arrived torn. Please refund it."
    started = await api.post("/api/tickets", json=ticket(text=text, attachments=files))
    run = await world.follow(started.json()["run_id"])

    path, staff = f"/photos/{run['attachments'][0]['file_id']}", await signed_in_client(world)
    assert f'src="{path}"' in (await staff.get(f"/runs/{run['run_id']}")).text
    assert (await staff.get(path)).headers["content-type"] == "image/jpeg"
    assert (await api.get(path)).status_code == 303

    for wrong, why in ((files[0] | {"data": "data:,x"}, "base64"), ({"data": ""}, "0.name")):
        refused = await api.post("/api/tickets", json=ticket(attachments=[wrong]))
        assert refused.status_code == 422 and why in refused.text


async def test_the_client_sends_files_and_joins_a_thread_outside_any_history(world):
    world.change_profile(photo_required=["damaged"], **UNASKED)
    await add_goods(world)
    await world.start_worker()
    temporal = await Client.connect(world.settings.temporal_address)
    agent, thread = AgentClient(temporal, world.settings.task_queue), {"thread_id": "chat-1"}
    run = await agent.start(BROKEN.format(1), customer_id=CUSTOMER, **thread)
    await world.waits_for(run.run_id, "reply")

    files = [{"name": "lamp.jpg", "data": photo()}]
    joined = await agent.start("", customer_id=CUSTOMER, attachments=files, **thread)
    assert joined.run_id == run.run_id
    assert listed(await world.finished(run.run_id)) == [("lamp.jpg", 1, True)]
    assert await world.refunded("1") == ["390.00"]
    for workflow_id in (run.run_id, f"{world.settings.task_queue}-front-door"):
        assert b"/9j/" not in await history_bytes(world, workflow_id)  # how a JPEG's base64 begins


async def test_the_command_line_attaches_files_and_refuses_one_past_the_limit(world):
    await add_goods(world)
    await world.start_worker()
    (world.folder / "lamp.jpg").write_bytes(photo())
    (world.folder / "film.mov").write_bytes(bytes(26 * 2**20))
    start = ("start", BROKEN.format(1), "--customer", CUSTOMER, "--attach")
    assert listed(await world.cli_json(*start, "lamp.jpg")) == [("lamp.jpg", 0, True)]
    assert "25 MB" in (await world.cli(*start, "film.mov")).stderr


async def test_files_come_from_zendesk_and_one_that_cannot_be_had_is_listed(world):
    desk = await world.exits.enter_async_context(FakeZendesk())
    world.set(**desk.settings)
    await world.start_worker()
    files = [desk.upload("lamp.jpg", photo()), desk.upload("gone.jpg", None)]
    ticket_id = desk.open_ticket(BROKEN.format(1), attachments=files)
    await (await in_process(world)).post("/hooks/zendesk", **signed(ticket_id))
    [run] = await eventually(lambda: world.desk.latest_runs(1))
    assert listed(await world.follow(run.run_id)) == [("lamp.jpg", 0, True), ("gone.jpg", 0, False)]


@pytest.mark.parametrize(
    ("text", "data", "paid"),
    [
        ("Here is a photo.", photo(), ["390.00"]),
        ("Sorry, I do not have a photo.", None, []),
        ("Here it is.", b"corrupt", []),
    ],
    ids=["a photo", "none", "unreadable"],
)
async def test_a_photo_is_asked_for_once_and_without_one_a_person_decides(world, text, data, paid):
    world.change_profile(photo_required=["damaged"], **UNASKED)
    await add_goods(world)
    run = await world.run(BROKEN.format(1))
    assert "photo" in run["pending_question"]["text"] and run["refunds"] == []

    file_ids = await kept(world, data) if data else []
    await world.desk.add_message(run["run_id"], text, file_ids=file_ids)
    run = await world.follow(run["run_id"])
    assert await world.refunded("1") == paid
    assert paid or "the customer sent none" in str(run["pending_approval"])


async def test_a_model_gets_no_goods_without_a_photo_however_often_it_asks(world):
    world.change_profile(photo_required=["damaged"], **UNASKED)
    await boutique.add_order(world)
    run = await boutique.ask_for(world, *[boutique.replace(L2=1)] * 3)
    assert "photo" in run["pending_question"]["text"]
    run = await boutique.answer(world, run, "No photo.")
    while run["pending_question"]:
        run = await boutique.answer(world, run)
    assert run["pending_action"] and await boutique.resends_of(world) == []


async def test_a_copy_of_another_claims_photo_is_a_doubt_and_a_new_photo_is_not(world):
    copy = saved(scene().resize((800, 600)), "WEBP", quality=50)
    world.change_profile(**UNASKED)
    runs = []
    for order_id, data in (("1", photo()), ("2", copy), ("3", photo(2))):
        await add_goods(world, order_id, customer_id=(customer := f"cus_{order_id}"))
        turn, files = claim(order_id=order_id, L1=1), await kept(world, data)
        runs.append(await boutique.ask_for(world, turn, customer=customer, attachments=files))
    assert [run["status"] for run in runs] == ["completed", None, "completed"]
    assert doubts(runs[1]["pending_approval"]) == ["photo_reused"]


async def test_erase_and_retention_remove_photos(world):
    world.set(retain_days=30)
    for seed, customer in enumerate((CUSTOMER, "cus_2")):
        await world.run("I want a person.", customer, attachments=await kept(world, photo(seed)))
    await erase_customer(world.desk, CUSTOMER)
    assert len(await world.sql("select from ledger.files")) == 1

    await world.sql("update ledger.runs set closed_at = now() - interval '31 days'")
    await world.sql(
        "update ledger.cases set handled_at = now() - interval '31 days', handled_by = 'asha'"
    )
    client, queue = await world.desk.client(), world.settings.task_queue
    await client.execute_workflow("EraseOldText", id=queue, task_queue=queue)
    assert await world.sql("select from ledger.files") == []
