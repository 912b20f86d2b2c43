"""The HTTP API, and the `serve` command."""

import asyncio
import json
import socket

import httpx2
import pytest

from refund_agent.agent.run_document import Run
from refund_agent.ledger import Ledger, approvers
from refund_agent.ledger.database import Database
from refund_ops.stack import ports
from refund_ops.web import api as routes
from refund_ops.web import server as listening
from tests.support.browser import (
    API_TOKEN,
    BEARER,
    add_approver,
    hidden_fields,
    in_process,
    serve,
    ticket,
)
from tests.support.world import PATIENCE_SECONDS, eventually

CARD = "4242 4242 4242 4242"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def api(world):
    world.set(api_token=API_TOKEN)
    return await in_process(world, headers=BEARER)


async def test_a_ticket_delivered_three_times_is_one_run(world, api):
    await world.add_order("1", "500.00")
    answers = await asyncio.gather(*(api.post("/api/tickets", json=ticket()) for _ in range(3)))

    assert {(one.status_code, one.json()["state"]) for one in answers} == {(202, "running")}
    (run_id,) = {one.json()["run_id"] for one in answers}
    await world.start_worker()
    run = await world.finished(run_id)
    assert (await api.post("/api/tickets", json=ticket())).json() == run
    assert (await api.get(answers[0].headers["location"])).json() == run
    assert await world.refunded("1") == ["500.00"]
    for other in (ticket(text="Something else."), ticket(customer_id="cus_2")):
        assert (await api.post("/api/tickets", json=other)).status_code == 409
    assert (await api.get("/api/runs/run_%00nothing")).status_code == 404


async def test_every_api_route_needs_the_token_and_is_off_without_one(world):
    off = await in_process(world)
    world.set(api_token=API_TOKEN)
    on = await in_process(world)
    paths = (await on.get("/openapi.json")).json()["paths"]
    calls = [(method, path) for path in paths if path != "/healthz" for method in paths[path]]

    assert len(calls) == 3
    for method, path in calls:
        for given in (b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", b"Basic test-api-token"):
            answer = await on.request(method, path, headers={b"Authorization": given})
            assert answer.status_code == 401
        for headers in (BEARER, {"Authorization": "Bearer "}):
            answer = await off.request(method, path, json=ticket(), headers=headers)
            assert answer.status_code == 401
            assert "Set REFUND_AGENT_API_TOKEN" in answer.text


async def test_bad_tickets_start_nothing_and_are_never_echoed(world, api):
    private = f"My card is {CARD}, said the private customer."
    bad = [ticket(text=private, **{key: "x"}) for key in ("scratch_shop", "limits", "approve")]
    bad += [ticket(dry_run=True), ticket(rung=4), ticket(**{private: 1}), ticket(profile=CARD)]
    bad += [ticket(text=private * 500), ticket(text=[private]), ticket(text=" "), {"text": private}]
    bad += [ticket(customer_id="a\0b"), ticket(request_id="\ud800"), ticket(**{"\ud800": 1})]
    bodies = [*map(json.dumps, bad), json.dumps([private]), '{"text": "' + private, ""]

    for body in [*bodies, b"\xff\xfe\xfd", "[" * 100_000]:
        answer = await api.post("/api/tickets", content=body, headers=JSON)
        assert answer.status_code in ((422,) if body in bodies else (400, 422)), body
        assert "4242" not in answer.text and "private" not in answer.text
    assert "Content-Type" in (await api.post("/api/tickets", data=ticket())).json()["detail"]
    assert await world.sql("select from ledger.runs") == []


async def test_odd_text_and_numeric_ids_are_taken(api):
    odd = ticket(request_id=17, workspace="ws_1", text=f"Nul \0, half \ud83d, card {CARD}")
    run = (await api.post("/api/tickets", content=json.dumps(odd), headers=JSON)).json()

    assert run["ticket"] == "Nul \ufffd, half \ufffd, card [card number removed]"
    assert (run["request_id"], run["workspace"]) == ("17", "ws_1")


async def test_a_message_says_whether_it_counted_and_the_schema_fits_the_run(
    world, api, monkeypatch
):
    await world.add_order("1", "2000.00")
    opened = (await api.post("/api/tickets", json=ticket())).json()
    path, message = f"/api/runs/{opened['run_id']}/messages", {"text": "Any news?"}
    monkeypatch.setattr(routes, "RECEIPT_SECONDS", 0.5)
    early = await api.post(path, json=message)
    monkeypatch.setattr(routes, "RECEIPT_SECONDS", 60)
    await world.start_worker()
    waiting = await world.follow(opened["run_id"])
    taken = await api.post(path, json=message)
    finished = await world.approve(waiting)
    late = await api.post(path, json=message)

    said = [(one.status_code, one.json()["counted"]) for one in (early, taken, late)]
    assert said == [(202, None), (200, True), (409, False)]
    assert finished["messages"] == ["Any news?"] * 2
    for run in (opened, waiting, finished):
        Run.model_validate(run, extra="forbid")


async def test_without_temporal_a_ticket_gets_a_503_and_is_not_kept(world):
    world.set(api_token=API_TOKEN, temporal_address=f"127.0.0.1:{ports.choose(None)}")
    api = await in_process(world, headers=BEARER)
    answer, health = await api.post("/api/tickets", json=ticket()), await api.get("/healthz")

    assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
    assert "Temporal" in answer.json()["detail"]
    assert (health.status_code, health.json()["temporal"]) == (503, False)
    assert await world.sql("select from ledger.runs") == []


async def test_without_postgres_everything_gets_a_503(world, api):
    closed = await Database.connect(world.settings.database_url.get_secret_value())
    await closed.aclose()
    world.desk.ledger = Ledger(closed, world.desk.ledger.installation)

    answer = await api.post("/api/tickets", json=ticket())
    assert (answer.status_code, answer.json()["detail"].split()[0]) == (503, "Postgres")
    assert (await api.get("/healthz")).json()["postgres"] is False
    page = await api.get("/", headers={"Cookie": "refund_agent_sign_in=any"})
    assert (page.status_code, "<h1>Not available" in page.text) == (503, True)


async def test_the_reference_describes_the_run_and_names_no_other_host(api):
    page = await api.get("/docs")

    assert "/api/tickets" in page.text and "pending_approval" in page.text
    assert "//" not in page.text.replace("http://console.test", "")


async def test_serve_refuses_a_large_body_before_it_has_all_come(world):
    server = await serve(world)
    head = f"POST /api/tickets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_TOKEN}\r\n"
    declared = "Content-Length: 5000000000\r\n\r\n"
    chunked = "Transfer-Encoding: chunked\r\n\r\n" + f"10000\r\n{'x' * 0x10000}\r\n" * 17

    for unfinished in (declared, chunked):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write((head + unfinished).encode())
        assert b" 413 " in await eventually(reader.readline)
        writer.close()
    assert (await server.api.post("/api/tickets", json=ticket(text="x" * 2**21))).status_code == 413
    assert (await server.api.get("/healthz")).json()["ok"]
    forged = {"Authorization": "Bearer hush", "X-Forwarded-For": "::1%hush"}
    assert (await server.api.get("/api/runs/hush", headers=forged)).status_code == 401
    log = server.log.read_text()
    assert {"time", "message"} <= json.loads(log.splitlines()[-1]).keys()
    assert "Refused an API call" in log and "hush" not in log
    assert server.url in log and "approvers add" in log
    assert API_TOKEN not in log and "Traceback" not in log


async def test_a_busy_port_is_a_clear_error(world):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = await world.cli("serve", "--port", busy.getsockname()[1])

    assert done.returncode == 2
    assert "is in use" in done.stderr and "--port" in done.stderr


async def test_a_windows_1252_body_is_told_to_be_utf_8(api):
    body = json.dumps(ticket(text="The café’s private order."), ensure_ascii=False)
    answer = await api.post("/api/tickets", content=body.encode("cp1252"), headers=JSON)

    assert (answer.status_code, "private" in answer.text) == (400, False)
    assert "Encode it as UTF-8" in answer.json()["detail"]


async def test_refused_callers_are_logged_without_what_they_typed(world, api, caplog):
    await add_approver(world, "asha")
    token = await add_approver(world, "ravi")
    async with world.desk.ledger.transaction() as db:
        await approvers.revoke(db, "ravi")
    form = hidden_fields(await api.get("/sign-in"))
    for name, given in (("asha", "rat_hush"), ("hush\n\x1b[2J", "hush"), ("ravi", token)):
        await api.post("/sign-in", data=form | {"name": name, "token": given})
    await api.post("/hooks/zendesk", json={"ticket_id": "hush"})

    assert [one.message for one in caplog.records if one.name.startswith("refund_ops.web")] == [
        "Refused a sign-in as 'asha', from 127.0.0.1.",
        "Refused a sign-in as an unknown name, from 127.0.0.1.",
        "Refused a sign-in as 'ravi', who is revoked, from 127.0.0.1.",
        "Refused a webhook without Zendesk's signature, from 127.0.0.1.",
    ]


async def test_half_a_request_is_timed_out_and_a_slow_answer_is_not(world, monkeypatch):
    world.set(api_token=API_TOKEN)
    monkeypatch.setattr(listening, "REQUEST_SECONDS", 1)
    server, listener = listening.build_server(world.desk), listening.listen("127.0.0.1", 0)
    server.config.timeout_keep_alive = 3600
    port, serving = listener.getsockname()[1], asyncio.create_task(server.serve([listener]))
    world.exits.push_async_callback(asyncio.wait_for, serving, PATIENCE_SECONDS)
    world.exits.callback(setattr, server, "should_exit", True)

    async def is_closed_after(start, trickle=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(start.encode())
        ended = asyncio.create_task(reader.read())
        while not ended.done():
            writer.write(trickle)
            await asyncio.wait([ended], timeout=0.2)
        writer.close()
        return not ended.exception() or isinstance(ended.exception(), ConnectionError)

    post = "POST {} HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n".format
    halves = [
        is_closed_after(""),
        is_closed_after("GET / HTTP/1.1\r\nHost: ", b"x"),
        is_closed_after(post("/sign-in"), b"x"),
        is_closed_after(post("/api/tickets"), b"x"),  # refused at once, and it goes on sending
        is_closed_after("GET /sign-in HTTP/1.1\r\nHost: x\r\n\r\nGET / HT"),
    ]
    async with (
        httpx2.AsyncClient(headers=BEARER, timeout=PATIENCE_SECONDS, trust_env=False) as client,
        world.desk.ledger.transaction() as db,
    ):
        await db.execute("lock ledger.runs")
        slow = asyncio.create_task(client.get(f"http://127.0.0.1:{port}/api/runs/run_none"))
        assert all(await asyncio.wait_for(asyncio.gather(*halves), PATIENCE_SECONDS))
        await asyncio.sleep(listening.REQUEST_SECONDS / 2)
        await db.execute("rollback; begin")
        assert (await slow).status_code == 404
