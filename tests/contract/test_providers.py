"""Claude on Bedrock and Vertex, through the SDK's own clients, against a loopback server."""

import json

import pytest
from aiohttp import test_utils, web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from refund_agent.core.errors import BadInput
from refund_agent.deciders import providers
from refund_agent.deciders.wiring import check_provider
from refund_agent.settings import Settings
from tests.support.fakes.claude import picks
from tests.support.world import attempts_of, outcomes

TOKEN, MODEL = "a-cloud-token-7Qx4", "claude-sonnet-5-6"
PATHS = {
    "bedrock": f"/model/anthropic.{MODEL}/invoke",
    "vertex": f"/projects/lamps/locations/global/publishers/anthropic/models/{MODEL}:rawPredict",
}


class Cloud:
    def __init__(self):
        self.requests, self.statuses = [], []

    def app(self):
        app = web.Application()
        app.router.add_post("/token", self._token)
        for path in PATHS.values():
            app.router.add_post(path, self._message)
        return app

    async def _token(self, request):
        assert (await request.post())["assertion"]
        return web.json_response({"access_token": TOKEN, "expires_in": 3600})

    async def _message(self, request):
        given = request.headers["Authorization"]
        self.requests.append((request.path, given, await request.json()))
        if self.statuses:
            return web.json_response({"message": f"Not {given}"}, status=self.statuses.pop(0))
        content = [picks(status="escalated") | {"id": "toolu_1"}]
        usage = {"input_tokens": 1000, "output_tokens": 100}
        said = {"model": MODEL, "content": content, "stop_reason": "tool_use", "usage": usage}
        return web.json_response(said)


def service_account(folder, token_url):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "lamps", "client_email": "a@example.com"}
    path = folder / "account.json"
    path.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": token_url}))
    return str(path)


@pytest.fixture(params=PATHS)
async def cloud(request, world, monkeypatch):
    """Credentials are given outright, so that neither library goes looking for any."""
    server = Cloud()
    listening = await world.exits.enter_async_context(test_utils.TestServer(server.app()))
    url = f"http://127.0.0.1:{listening.port}"
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in {
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": TOKEN,
        "AWS_SECRET_ACCESS_KEY": "loopback-only",
        "AWS_EC2_METADATA_DISABLED": "true",
        "ANTHROPIC_BEDROCK_BASE_URL": url,
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "lamps",
        "GOOGLE_APPLICATION_CREDENTIALS": service_account(world.folder, f"{url}/token"),
        "ANTHROPIC_VERTEX_BASE_URL": url,
        "https_proxy": url,
    }.items():
        monkeypatch.setenv(name, value)
    world.set(model_provider=request.param)
    return server


async def test_each_request_is_signed_priced_and_debited_with_no_retry_of_the_sdks(world, cloud):
    cloud.statuses.append(503)
    run = await world.run("Hello")
    assert (run["status"], outcomes(run, kind="model")) == ("escalated", ["error", "ok"])
    assert (await world.sql("select sum(cost_microusd) from ledger.attempts"))[0][0] == 3_000

    [_, (path, authorization, body)] = cloud.requests
    assert path == PATHS[world.settings.model_provider] and TOKEN in authorization
    assert body["anthropic_version"] and "model" not in body
    assert "cache_control" not in body and not any("strict" in tool for tool in body["tools"])


async def test_a_refusal_names_the_fix_and_no_credential(world, cloud):
    cloud.statuses.append(403)
    run = await world.run("Hello")
    assert "credentials, the region" in run["detail"] and TOKEN not in str(attempts_of(run))
    assert "answered 403: Not " in run["detail"]


async def test_a_blank_address_is_the_clouds_own(world, cloud, monkeypatch):
    """No request is made."""
    monkeypatch.setenv(f"ANTHROPIC_{world.settings.model_provider.upper()}_BASE_URL", "")
    assert providers.open_provider(world.settings).client.base_url.scheme == "https"


@pytest.mark.parametrize("cloud", ["vertex"], indirect=True)
async def test_a_missing_credentials_file_is_named_as_the_cause(world, cloud, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(world.folder / "none.json"))
    world.change_profile(deadline_seconds=2)
    assert "Google credentials are missing" in str(attempts_of(await world.run("Hello")))


def test_a_missing_extra_or_region_names_its_fix(monkeypatch):
    monkeypatch.delenv("CLOUD_ML_REGION", raising=False)
    with pytest.raises(BadInput, match="CLOUD_ML_REGION"):
        check_provider(Settings(model_provider="vertex"))
    monkeypatch.setattr(providers, "find_spec", lambda module: None)
    with pytest.raises(BadInput, match=r"\[bedrock\]"):
        check_provider(Settings(model_provider="bedrock"))
