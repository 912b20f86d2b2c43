"""The local Temporal: the CLI's development server, with its web UI."""

import os
import subprocess
from functools import cached_property, partial
from pathlib import Path

from refund_ops.stack.ports import HOST, listened_to_by
from refund_ops.stack.processes import ProcessSlot, detach
from refund_ops.stack.programs import find_temporal
from refund_ops.stack.server import Launch, Ports, Server

USUAL_PORTS = {"temporal": 7233, "ui": 8233}
# The default of one day would drop a run's history long before a refund can come back.
RETENTION_DAYS = 90
# Keep this path relative. The server puts it in a URL, which `?`, `#` or `%` would break.
_DATABASE = "temporal.db"
_TUNING = (
    # By default the server looks for new tasks 20 times a second, which delays every activity.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=frontend.WorkflowPauseEnabled=true",
    # One process serves every task queue, so more partitions would only add forwarding.
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    "--sqlite-pragma=journal_mode=WAL",
)


class Temporal(Server):
    name = "temporal"
    variable = "TEMPORAL_ADDRESS"

    def __init__(self, folder: Path, cache: Path, *, usual_ports: bool) -> None:
        first = {role: port if usual_ports else None for role, port in USUAL_PORTS.items()}
        super().__init__(ProcessSlot(folder, self.name), first)
        self._cache = cache
        self._folder = folder / "temporal"
        self._never_served = self._folder / "never-served"
        self._namespace = os.environ.get("TEMPORAL_NAMESPACE") or "default"
        # With a home of its own, the CLI cannot pick up a profile that points at another server.
        self._environment = {
            "HOME": str(self._folder),
            "PATH": os.environ.get("PATH", os.defpath),
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
            "GOGC": "250",  # collecting garbage at Go's usual pace takes a fifth of its time
        }

    @cached_property
    def program(self) -> Path:
        return find_temporal(self._cache)

    def address(self) -> str | None:
        return f"{HOST}:{last.ports[self.name]}" if (last := self.slot.last()) else None

    def ui_url(self) -> str | None:
        return f"http://{HOST}:{last.ports['ui']}" if (last := self.slot.last()) else None

    def _prepare(self) -> Launch:
        self._folder.mkdir(0o700, exist_ok=True)
        if not (self._folder / _DATABASE).exists():
            self._never_served.touch()
        return partial(self._launch, self.program)

    def _launch(self, program: Path, chosen: Ports) -> subprocess.Popen[bytes]:
        if self._never_served.exists():
            # A first start that was killed leaves half a database, which the server would trust.
            for leftover in self._folder.glob(f"{_DATABASE}*"):
                leftover.unlink()
        command = [str(program), "server", "start-dev", f"--ip={HOST}", *_TUNING]
        command += [f"--db-filename={_DATABASE}", f"--namespace={self._namespace}"]
        command += [f"--port={chosen[self.name]}", f"--ui-port={chosen['ui']}"]
        return detach(command, self.slot.log, self._folder, self._environment)

    def _is_ready(self, pid: int, chosen: Ports) -> bool:
        ready = set(chosen.values()) <= listened_to_by(pid) and self._set_retention(chosen)
        if ready:
            self._never_served.unlink(missing_ok=True)
        return ready

    def _set_retention(self, chosen: Ports) -> bool:
        """`start-dev` has no flag for retention. Success also shows that the namespace is up."""
        command = [str(self.program), "operator", "namespace", "update", "--command-timeout=10s"]
        command += [f"--address={HOST}:{chosen[self.name]}", f"--namespace={self._namespace}"]
        with self.slot.log.open("ab") as log:
            status = subprocess.call(
                [*command, f"--retention={RETENTION_DAYS * 24}h"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=self._environment,
            )
        return status == 0
