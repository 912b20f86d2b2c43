"""A world's API and console: served in this process or by a real `serve`, and seen in Chromium."""

import asyncio
import html
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from playwright.async_api import async_playwright

import starter
from refund_agent.ledger import approvers
from refund_ops.stack import ports
from refund_ops.web.app import build_app
from tests.support import forked
from tests.support.world import CUSTOMER, PATIENCE_SECONDS, eventually

API_TOKEN = "test-api-token"
BEARER = {"Authorization": f"Bearer {API_TOKEN}"}
_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def ticket(**changes):
    text = "Order 1 was charged twice."
    return {"request_id": "t-1", "customer_id": CUSTOMER, "text": text} | changes


async def add_approver(world, name="asha", **limits_minor):
    """Returns the token."""
    async with world.desk.ledger.transaction() as db:
        return await approvers.add(db, name, limits_minor or {"INR": 500_000})


async def in_process(world, **options):
    """An HTTP client of a new app with the world's settings. It keeps cookies."""
    transport = httpx2.ASGITransport(build_app(world.desk))
    client = httpx2.AsyncClient(transport=transport, base_url="http://console.test", **options)
    return await world.exits.enter_async_context(client)


def hidden_fields(response):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', response.text))


def form_of(page, action):
    """The hidden fields that a browser would post with the first form whose address starts so."""
    if form := re.search(rf'(?s)<form[^>]* method="post" action="{action}.*?</form>', page.text):
        name = re.match(r'<form[^>]* id="([^"]+)"', form[0])
        markup, form_id = form[0], name and name[1]
    else:  # a button that sends another form to this address
        form_id = re.search(rf'form="([^"]+)" formaction="{action}', page.text)[1]
        markup = re.search(rf'(?s)<form[^>]* id="{form_id}".*?</form>', page.text)[0]
    hidden = r'<input type="hidden" name="([^"]+)" value="([^"]*)"'
    fields = re.findall(hidden, markup) + re.findall(f'{hidden} form="{form_id}"', page.text)
    return {name: html.unescape(value) for name, value in fields}


async def post(client, page, action, **form):
    """Post that form, and return the next page."""
    address = html.unescape(re.search(rf'(?:"post" |form)action="({action}[^"]*)"', page.text)[1])
    return await client.post(address, data=form_of(page, action) | form)


async def send(client, page, action, **form):
    """Post that form, and return the words of the next page."""
    return words(await post(client, page, action, **form))


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


async def submit(client, page, **form):
    return words(await client.post(page.url, data=hidden_fields(page) | form))


async def signed_in_client(world, name="asha", token=None):
    """An `in_process` client, signed in. With no token, it registers the approver first."""
    client = await in_process(world, follow_redirects=True)
    form = {"name": name, "token": token or await add_approver(world, name)}
    answer = await client.post("/sign-in", data=hidden_fields(await client.get("/sign-in")) | form)
    assert answer.url.path == "/", answer.text
    return client


class Server:
    """A real `serve` process. It keeps its port across restarts, and starts no worker."""

    def __init__(self, world):
        self.port = ports.choose(None)
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = world.folder / f"serve-{self.port}.log"
        self.api = httpx2.AsyncClient(
            base_url=self.url, headers=BEARER, timeout=PATIENCE_SECONDS, trust_env=False
        )
        self._world = world
        self._process = None

    async def start(self):
        command = [sys.executable, starter.__file__, "serve", "--port", str(self.port)]
        environment = self._world.environment | {"REFUND_AGENT_API_TOKEN": API_TOKEN}
        self._process = forked.detach(command, self.log, self._world.folder, environment)
        await eventually(self._answers)

    async def stop(self):
        """With SIGKILL, so that nothing is saved on the way out."""
        if self._process:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)

    async def restart(self):
        await self.stop()
        await self.start()

    async def _answers(self):
        assert self._process.poll() is None, self.log.read_text()
        try:
            return await self.api.get("/healthz")
        except httpx2.TransportError:
            return None


async def serve(world):
    """Start a `Server`, which stops with the world."""
    server = Server(world)
    world.exits.push_async_callback(server.stop)
    world.exits.push_async_callback(server.api.aclose)
    await server.start()
    return server


@asynccontextmanager
async def open_chromium():
    """CHROMIUM, or one on PATH, or Playwright's own. With none: skip, or under CI, fail."""
    async with async_playwright() as playwright:
        named = os.environ.get("CHROMIUM")
        choices = [named] if named else [*_BROWSERS, playwright.chromium.executable_path]
        if not (program := next(filter(None, map(shutil.which, choices)), None)):
            give_up = pytest.fail if named or os.environ.get("CI") else pytest.skip
            give_up("No Chromium: install it, set CHROMIUM, or run `playwright install chromium`.")
        browser = await playwright.chromium.launch(executable_path=Path(program))
        try:
            yield browser
        finally:
            await browser.close()


async def open_page(world, browser, server, path="/", width=1280, **options):
    """A page with cookies of its own, which closes with the world."""
    viewport = {"width": width, "height": 800}
    context = await browser.new_context(base_url=server.url, viewport=viewport, **options)
    world.exits.push_async_callback(context.close)
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    page = await context.new_page()
    await page.goto(path)
    return page


async def sign_in(page, name, token):
    """From the sign-in form, which any address leads to, back to that address."""
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Approver token").fill(token)
    await page.get_by_label("Approver token").press("Enter")
    await page.get_by_role("button", name="Sign out").wait_for()


async def decide(page, button="Approve", note=""):
    """Press Approve or Reject on a run's page. Returns what the next page says about it."""
    await page.get_by_role("textbox", name="Note (optional, for staff only)").fill(note)
    async with page.expect_navigation():
        await page.get_by_role("button", name=button).click()
    return await page.get_by_role("alert").inner_text()
