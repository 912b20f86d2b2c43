"""What starting Postgres and starting Temporal have in common."""

import itertools
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from refund_agent.core.errors import SetupError
from refund_ops.stack import ports
from refund_ops.stack.files import LogTail, rotate
from refund_ops.stack.processes import ProcessSlot, say, wait_until

START_SECONDS = 120
STOP_SECONDS = 30
# Temporal can lose a race for a port with a panic that names no cause, so any exit is retried.
TRIES = 4
RETRY_SECONDS = 0.25
# A killed server holds its port for a moment longer.
RELEASE_SECONDS = 1

Ports = dict[str, int]
Launch = Callable[[Ports], subprocess.Popen[bytes]]


class Server(ABC):
    name: ClassVar[str]
    variable: ClassVar[str]
    # A start that fails with one of these in its log is retried until the deadline.
    transient_failures: ClassVar[tuple[str, ...]] = ("address already in use",)

    def __init__(self, slot: ProcessSlot, first_ports: dict[str, int | None]) -> None:
        self.slot = slot
        self._first_ports = first_ports

    @abstractmethod
    def address(self) -> str | None:
        """The value of `variable` that reaches this server, or did when it last ran."""

    @abstractmethod
    def _prepare(self) -> Launch:
        """Find the program and make its data."""

    @abstractmethod
    def _is_ready(self, pid: int, chosen: Ports) -> bool:
        """Whether this process is serving, and not some other process on the same port."""

    def prepare(self) -> Launch:
        """The slow part of a first start. It opens no port, so servers can prepare in parallel."""
        self.slot.stop()  # an interrupted command can leave a server half started
        return self._prepare()

    def start(self, launch: Launch, *, keep_address: bool) -> None:
        rotate(self.slot.log)
        deadline = time.monotonic() + START_SECONDS
        for tried in itertools.count(1):
            tail = LogTail(self.slot.log)
            if self._try(launch, self._choose_ports(keep_address), deadline):
                self.slot.mark(ready=True)
                return
            self.slot.stop()
            is_transient = any(
                failure in tail.text().lower() for failure in self.transient_failures
            )
            if (tried >= TRIES and not is_transient) or time.monotonic() > deadline:
                raise SetupError(
                    f"The local {self.name.title()} did not start. Fix what it reports below, "
                    f"or set {self.variable} to a server of your own.\n{tail.quote()}"
                )
            time.sleep(RETRY_SECONDS)

    def _try(self, launch: Launch, chosen: Ports, deadline: float) -> bool:
        process = launch(chosen)
        self.slot.claim(process, ports=chosen, stop_seconds=STOP_SECONDS)
        settled = wait_until(
            lambda: process.returncode is not None or self._is_ready(process.pid, chosen),
            deadline - time.monotonic(),
        )
        return settled and process.returncode is None

    def _choose_ports(self, keep_address: bool) -> Ports:
        if not (last := self.slot.last()):
            return {role: ports.choose(port) for role, port in self._first_ports.items()}
        wait_until(lambda: all(map(ports.is_free, last.ports.values())), RELEASE_SECONDS)
        chosen = {role: ports.choose(port) for role, port in last.ports.items()}
        old, new = last.ports[self.name], chosen[self.name]
        if old != new and keep_address:
            raise SetupError(
                f"{self.variable} names the local {self.name.title()}, but another program now "
                f"holds its port, {old}. Unset {self.variable} to move to a free port. To use that "
                f"other program instead, write `localhost` in place of {ports.HOST}."
            )
        if old != new and last.ready:
            say(f"Port {old} is taken, so the local {self.name.title()} moves to {new}.")
        return chosen
