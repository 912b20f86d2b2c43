"""The command line with a local stack of its own, as on a user's machine."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import starter
from refund_agent.settings import Settings
from refund_ops.stack import LocalStack
from tests.support.world import PATIENCE_SECONDS


class Machine:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.environment = os.environ | {"REFUND_AGENT_HOME": str(self.home), "COLUMNS": "500"}

    def write_env(self, **fields):
        """Fields of `Settings`."""
        given = Settings(**fields).as_environment().items() - Settings().as_environment().items()
        (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in given))

    async def cli(self, *args, cwd=None, **environment):
        return await asyncio.to_thread(
            subprocess.run,
            [sys.executable, starter.__file__, *args],
            env=self.environment | environment,
            cwd=cwd or self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS * 2,
        )

    async def cli_json(self, *args, **environment):
        done = await self.cli(*args, "--json", **environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@contextmanager
def new_machine():
    with tempfile.TemporaryDirectory(prefix="refund-agent-test-") as folder:
        Path(folder).chmod(0o755)  # under root, Postgres runs as another user
        machine = Machine(Path(folder))
        try:
            yield machine
        finally:
            LocalStack(Settings(home=machine.home)).destroy()
