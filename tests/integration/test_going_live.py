"""A shop's whole path, from its exports to a live gateway."""

from tests.support.browser import decide, open_chromium, open_page, serve, sign_in, ticket
from tests.support.webhooks import is_signed, webhook
from tests.support.world import eventually


async def test_an_http_ticket_is_approved_in_a_browser_and_comes_out_as_a_signed_webhook(world):
    world.set(verify_approvers=True)
    receiver = await webhook(world)
    await world.add_order("1", "2000.00")
    token = (await world.cli_json("approvers", "add", "asha", "--limit", "INR=5000"))["token"]
    await world.start_worker()
    server = await serve(world)

    run_id = (await server.api.post("/api/tickets", json=ticket())).json()["run_id"]
    await eventually(lambda: receiver.bodies("approval.needed"))
    await server.restart()
    assert (await server.api.post("/api/tickets", json=ticket())).json()["run_id"] == run_id

    async with open_chromium() as browser:
        page = await open_page(world, browser, server, f"/runs/{run_id}")
        await sign_in(page, "asha", token)
        assert "it counted" in await decide(page)

    [finished] = await eventually(lambda: receiver.bodies("run.finished"))
    run = (await server.api.get(f"/api/runs/{run_id}")).json()
    assert finished["data"]["request_id"] == ticket()["request_id"]
    assert finished["data"]["action_taken"] == "refund_issued"
    assert finished["data"]["customer_message"] == run["customer_message"]
    assert all(is_signed(*post) for post in receiver.posts)
    assert await world.refunded("1") == ["2000.00"]
