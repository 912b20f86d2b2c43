"""What a test runs on: throwaway servers, and its own ledger and task queue on them."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import asyncpg
from pydantic import SecretStr
from temporalio.client import Client

from refund_agent.client import AgentClient
from refund_agent.core.history_keys import new_key
from refund_agent.settings import Settings, read_settings, variables
from refund_ops.stack import LocalStack
from refund_ops.stack.processes import detach
from refund_ops.stack.worker import STARTER, Start, spawn_worker
from refund_ops.testing.claude import FakeClaude

PATIENCE_SECONDS = 90  # only so that a hang fails the test instead of blocking it
# These variables are withheld, so that no test reaches a real service through the developer's own
# settings.
OUTSIDE = (
    "REFUND_AGENT_", "ANTHROPIC_", "TEMPORAL_", "STRIPE_", "RAZORPAY_", "DATABASE_URL", "OTEL_",
    "SHOPIFY_", "ZENDESK_", *variables(),
)  # fmt: skip


async def new_database(servers: Settings, template: str = "template1") -> str:
    assert servers.database_url
    server, name = servers.database_url.get_secret_value(), f"test_{uuid.uuid4().hex}"
    db = await asyncpg.connect(server)
    await db.execute(f"create database {name} template {template}")
    await db.close()
    return re.sub(r"/\w+(\?|$)", rf"/{name}\1", server)


async def new_settings(servers: Settings, folder: Path, template: str = "template1") -> Settings:
    own = {"database_url": await new_database(servers, template), "task_queue": uuid.uuid4().hex}
    return Settings.model_validate(
        dict(servers) | own | {"home": folder / "home", "reconcile_seconds": 0}
    )


class Installation:
    """Change the settings and script the model first, and then call `client()`."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        self.folder = folder
        self.exits = AsyncExitStack()
        self.model: FakeClaude | None = None
        self.processes: list[subprocess.Popen[bytes]] = []
        self._numbers = count()
        self._start: Start = detach

    def set(self, **changes: object) -> None:
        """Change fields of `Settings`, such as `profiles`."""
        if isinstance(folder := changes.get("profiles"), str | Path):
            changes["profiles"] = Path(folder).absolute()  # commands run in another folder
        settings = Settings.model_validate(dict(self.settings) | changes)
        # Like the local stack, generate a history key for a live gateway or a helpdesk, unless the
        # test sets the key itself.
        if settings.may_need_history_key and not (settings.history_key or "history_key" in changes):
            settings = settings.model_copy(update={"history_key": SecretStr(new_key())})
        self.settings = settings

    async def use_model(self, *script: Any, **options: Any) -> FakeClaude:
        """Each request takes the script's next turn, and the last one repeats."""
        model = self.model = await self.exits.enter_async_context(FakeClaude(*script, **options))
        self.set(**model.settings)
        return model

    async def client(self) -> AgentClient:
        """A client for this installation. Starts a worker if none has been started."""
        if not self.processes:
            await self.spawn_worker()
        assert self.settings.temporal_address
        temporal = await Client.connect(self.settings.temporal_address)
        key = self.settings.history_key
        return AgentClient(
            temporal, self.settings.task_queue, key.get_secret_value() if key else ""
        )

    async def spawn_worker(self, **changes: object) -> subprocess.Popen[bytes]:
        """A real worker process, which a test may kill."""
        settings = self.settings.model_copy(update={"heartbeat_seconds": 2} | changes)
        log = self.folder / f"worker-{next(self._numbers)}.log"
        process = await asyncio.to_thread(spawn_worker, settings, log, OUTSIDE, self._start)
        self.processes.append(process)
        return process

    @property
    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(OUTSIDE)}
        return inherited | self.settings.as_environment() | {"COLUMNS": "120"}

    async def cli(
        self, *args: object, input: str = "", **environment: str
    ) -> subprocess.CompletedProcess[str]:
        """Run the real command line against this installation."""
        return await asyncio.to_thread(
            subprocess.run,
            [sys.executable, str(STARTER), *map(str, args)],
            env=self.environment | environment,
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS * 2,
        )

    async def cli_json(self, *args: object, **environment: str) -> Any:
        done = await self.cli(*args, "--json", **environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    async def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        assert not (self.model and self.model.rejected), (
            f"the API would refuse: {self.model and self.model.rejected}"
        )


@contextmanager
def throwaway_stack() -> Iterator[LocalStack]:
    with tempfile.TemporaryDirectory(prefix="refund-agent-test-") as folder:
        Path(folder).chmod(0o755)  # under root, Postgres runs as another user
        cache = {k: v for k, v in os.environ.items() if k == "REFUND_AGENT_CACHE"}
        stack = LocalStack(read_settings(cache | {"REFUND_AGENT_HOME": folder}), usual_ports=False)
        try:
            yield stack
        finally:
            stack.destroy()
