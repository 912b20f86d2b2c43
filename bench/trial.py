"""One installation at one size, and the CPU that each case costs on it."""

import asyncio
import os
import time
import uuid
from contextlib import chdir, suppress
from functools import partial
from unittest.mock import patch

import psutil
from typer.testing import CliRunner

from refund_ops.commands import app
from refund_ops.desk.changes import ChangeForm
from tests.support.browser import API_TOKEN, BEARER, in_process, post, signed_in_client, ticket
from tests.support.staff import run_request

LEAST_SECONDS = 0.3  # a case is repeated for this long, as Postgres's time comes in 10 ms ticks


class Trial:
    def __init__(self, world, postgres, least_seconds):
        self.world, self.postgres, self.least_seconds = world, postgres, least_seconds
        self.costs = {}

    def cpu_seconds(self):
        seconds = time.process_time() + sum(self.postgres.cpu_times()[:4])  # with ended children
        for child in self.postgres.children():
            with suppress(psutil.NoSuchProcess):
                seconds += sum(child.cpu_times()[:2])
        return seconds

    async def once(self, name, action):
        began = self.cpu_seconds()
        result = await action()
        self.costs[name] = self.cpu_seconds() - began
        return result

    async def repeated(self, name, action):
        began, until, times = self.cpu_seconds(), time.process_time() + self.least_seconds, 0
        while not times or time.process_time() < until:
            await action()
            times += 1
        self.costs[name] = (self.cpu_seconds() - began) / times

    async def reads(self, *reads, **ids):
        """Each is an address to get, or a command's words, with `{names}` for the ids."""
        for read in reads:
            action = self.get if read.startswith("/") else self.command
            await self.repeated(read, partial(action, read.format(**ids)))

    async def get(self, path):
        client = self.api if path.startswith("/api") else self.console
        (await client.get(path)).raise_for_status()

    async def command(self, words):
        with patch.dict(os.environ, self.world.environment, clear=True), chdir(self.world.folder):
            done = await asyncio.to_thread(CliRunner().invoke, app, words.split())
        assert done.exit_code == 0, (words, done.exception)

    async def open_clients(self):
        self.world.set(api_token=API_TOKEN)
        self.console = await signed_in_client(self.world)
        self.api = await in_process(self.world, headers=BEARER)

    async def post_ticket(self, **fields):
        posted = ticket(request_id=uuid.uuid4().hex, **fields)
        return (await self.api.post("/api/tickets", json=posted)).raise_for_status().json()

    async def change(self, kind, order_id, **wish):
        async def make():
            form = ChangeForm(kind, order_id, "lena", **wish)
            preview = await self.world.desk.preview_change(form)
            return await run_request(self.world, preview.request(uuid.uuid4().hex))

        run = await self.once(f"change {kind}", make)
        assert run["status"] == "completed", run["detail"]
        return run

    async def form(self, address, action, **fields):
        """Fill in the form at that address, and post it. Returns the next page."""
        page = await self.console.get(address)
        posting = partial(post, self.console, page, action, **fields)
        return (await self.once(f"POST {action}", posting)).raise_for_status()
