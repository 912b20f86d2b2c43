"""Who gets into the console, and which forms it takes."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from refund_agent.ledger import approvers
from refund_ops.web.access import SIGN_IN_COOKIE
from refund_ops.web.app import build_app
from tests.support.browser import (
    API_TOKEN,
    BEARER,
    add_approver,
    hidden_fields,
    in_process,
    signed_in_client,
)

PUBLIC = {"/sign-in", "/healthz", "/docs", "/openapi.json", "/static"}
PUBLIC |= {"/hooks/zendesk", "/hooks/mail"}  # each refuses what its helpdesk has not signed
PUBLIC |= {"/codec"}  # it asks for a sign-in in its own way: see test_encryption.py


def private_routes(world, run_id):
    routes = iter_route_contexts(build_app(world.desk).routes)
    return [
        (method, re.sub(r"{.*}", run_id, route.path))
        for route in routes
        if route.path not in PUBLIC
        for method in route.methods
    ]


async def is_signed_in(client):
    return (await client.get("/runs")).url.path == "/runs"


async def post_sign_in(client, **form):
    return await client.post("/sign-in", data=hidden_fields(await client.get("/sign-in")) | form)


async def test_no_route_works_without_a_sign_in_and_no_form_without_its_token(world):
    world.set(api_token=API_TOKEN)
    await world.add_order("1", "2000.00")
    run = await world.run()
    asha, ben = await signed_in_client(world), await signed_in_client(world, "ben")
    form = hidden_fields(await asha.get(f"/runs/{run['run_id']}")) | {"signal": "approve_refund"}
    bens = hidden_fields(await ben.get("/"))["csrf"]
    stranger, routes = await in_process(world), private_routes(world, run["run_id"])

    assert len(routes) >= 17
    for method, path in routes:
        if path.startswith("/api/"):
            assert (await stranger.request(method, path)).status_code == 401
            assert (await asha.request(method, path)).status_code == 401
            continue
        for headers in ({}, BEARER, {"Cookie": f"{SIGN_IN_COOKIE}=made-up"}):
            answer = await stranger.request(method, path, data=form, headers=headers)
            assert (answer.status_code, answer.headers["location"][:9]) == (303, "/sign-in?"), path
        if method != "GET":
            for csrf in ("", "é", bens):
                assert (await asha.post(path, data=form | {"csrf": csrf})).status_code == 403
            answer = await asha.post(path, data=form, headers={"Sec-Fetch-Site": "same-site"})
            assert answer.status_code == 403
    assert (await world.desk.view(run["run_id"]))["signals"] == []


async def test_signing_in_takes_the_right_name_and_token_from_our_own_form(world):
    token, client = await add_approver(world), await in_process(world)
    await add_approver(world, "ben")

    unasked = await client.post("/sign-in", data={"name": "asha", "token": token})
    assert unasked.status_code == 403
    assert (await post_sign_in(client, name="asha", token=token, csrf="x")).status_code == 403
    for name, given in (("asha", "rat_x"), ("ben", token), ("\0", token), (token, "asha")):
        answer = await post_sign_in(client, name=name, token=given)
        assert answer.status_code == 401 and token not in answer.text
    assert await world.sql("select from ledger.signins") == []


async def test_signing_in_leads_back_only_to_this_site(world):
    form, client = {"name": "asha", "token": await add_approver(world)}, await in_process(world)
    elsewhere = ("//a.test", "https://a.test", "/\\a.test", "/\t/a.test", "javascript:1")

    for asked, given in (("/runs?q=1", "/runs?q=1"), *((one, "/") for one in elsewhere)):
        assert (await post_sign_in(client, **form, next=asked)).headers["location"] == given
    assert len(await world.sql("select from ledger.signins")) == 1


async def test_neither_the_cookie_nor_the_ledger_holds_a_way_to_approve(world):
    world.set(console_url="https://console.test")
    token, client = await add_approver(world), await in_process(world)
    asked = await client.get("/sign-in")
    visitor = {"Cookie": asked.headers["set-cookie"].split(";")[0]}
    form = hidden_fields(asked) | {"name": "asha", "token": token}
    answer = await client.post("/sign-in", data=form, headers=visitor)
    cookie, key = answer.headers["set-cookie"], answer.cookies[SIGN_IN_COOKIE].strip('"')
    (row,) = await world.sql("select * from ledger.signins")

    assert all(flag in cookie for flag in ("HttpOnly", "SameSite=lax", "Secure"))
    assert token not in cookie
    stored = [str(value) for value in row.values()]
    assert not any(token in value or key in value for value in stored)
    for value, status in ((key, 200), *((value, 303) for value in stored)):
        page = await client.get("/", headers={"Cookie": f"{SIGN_IN_COOKIE}={value}"})
        assert page.status_code == status
        assert page.headers["cache-control"] == "no-store"
        assert page.headers["content-security-policy"].startswith("default-src 'none'")


@pytest.mark.parametrize("ending", ["signed out", "expired", "revoked", "added anew"])
async def test_a_sign_in_ends(world, ending):
    client = await signed_in_client(world)
    copy = await in_process(world, cookies=dict(client.cookies), follow_redirects=True)
    assert await is_signed_in(copy)

    if ending == "signed out":
        await client.post("/sign-out", data=hidden_fields(await client.get("/")))
    elif ending == "expired":
        await world.sql("update ledger.signins set expires_at = now()")
    else:
        async with world.desk.ledger.transaction() as db:
            await approvers.revoke(db, "asha")
        if ending == "added anew":
            await add_approver(world)
    assert not await is_signed_in(copy)
    assert "nothing was sent" in (await copy.post("/cases")).text
