"""Deciding which of Postgres, Temporal and the worker to run, and running them."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
from pydantic import SecretStr

from refund_agent.core.errors import SetupError
from refund_agent.settings import Settings
from refund_ops.stack import worker as local_worker
from refund_ops.stack.encryption import DecodingUi, HistoryKey
from refund_ops.stack.files import make_folder, write_privately
from refund_ops.stack.postgres import Postgres
from refund_ops.stack.processes import ProcessSlot, say
from refund_ops.stack.server import Server
from refund_ops.stack.temporal import Temporal

QUIET_WAIT_SECONDS = 5


class LocalStack:
    """The processes of one `settings.home`. Any number of commands may use it at once.

    With `usual_ports=False` a new stack avoids 7233 and 8233. Use that for a stack that restarts
    beside other stacks, which could take those ports while it is down.
    """

    def __init__(self, settings: Settings, *, usual_ports: bool = True) -> None:
        self._settings = settings
        self._folder = settings.home.resolve() / "stack"
        self._no_worker = self._folder / "no-worker"
        cache = settings.cache.resolve()
        self._postgres = Postgres(self._folder, cache)
        self._temporal = Temporal(self._folder, cache, usual_ports=usual_ports)
        self._ui = DecodingUi(self._folder, usual_ports=usual_ports)
        self._key = HistoryKey(self._folder, settings)
        self._worker = ProcessSlot(self._folder, "worker")
        self._slots = {
            "postgres": self._postgres.slot,
            "temporal": self._temporal.slot,
            "worker": self._worker,
        }
        # A server is local if the settings leave its address out, or name the local one. Decide
        # that once, because another command may move a server to a new port later.
        with self._explaining_os_errors():
            given = settings.as_environment()
            self._local: list[Server] = [
                server
                for server in (self._postgres, self._temporal)
                if server.variable not in given or given[server.variable] == server.address()
            ]
            if self.has_temporal and (self._key.is_due or self._key.exists):
                self._local.append(self._ui)

    @property
    def has_temporal(self) -> bool:
        return self._temporal in self._local

    @property
    def has_postgres(self) -> bool:
        return self._postgres in self._local

    @property
    def has_ledger(self) -> bool:
        """Whether this home holds a ledger, even if the settings name another."""
        with self._explaining_os_errors():
            return self._postgres.has_data

    @property
    def has_run_worker(self) -> bool:
        return self._worker.last() is not None

    @property
    def makes_key(self) -> bool:
        """Whether it will make a history key when it next starts."""
        return self.has_temporal and self._key.is_due

    def up(self, worker: bool = True) -> Settings:
        """Start the servers that are down. Restart the worker, or stop it and keep it stopped."""
        with self._locked():
            self._start_servers()
            if worker:
                self._no_worker.unlink(missing_ok=True)
                self._restart_worker()
            else:
                self._no_worker.touch()
                self._worker.stop()
            return self._with_addresses()

    def ensure(self) -> Settings:
        """Start what is down, and leave alone what runs."""
        if (settings := self.current()) and not self._needs_worker():
            return settings
        with self._locked():
            self._start_servers()
            if self._needs_worker():
                self._restart_worker()
            return self._with_addresses()

    def servers(self) -> Settings:
        """Start the servers that are down, but no worker."""
        # Take no lock if they are up: a starting worker calls this while `up` holds the lock.
        if settings := self.current():
            return settings
        with self._locked():
            self._start_servers()
            return self._with_addresses()

    def current(self) -> Settings | None:
        """The settings that reach the servers, or None if a local one is down."""
        with self._explaining_os_errors():
            is_up = all(server.slot.running() for server in self._local) and not self.makes_key
            return self._with_addresses() if is_up else None

    def down(self) -> None:
        """Stop everything. The data stays."""
        if self._folder.exists():
            with self._locked():
                for slot in reversed(self._slots.values()):
                    slot.stop()
                self._ui.slot.stop()
                self._no_worker.unlink(missing_ok=True)

    def destroy(self) -> None:
        """Stop everything, and delete Postgres's data, which under root may be outside the home."""
        for slot in self._slots.values():
            if slot is not self._postgres.slot:  # a kill would leave its child processes behind
                slot.stop(gently=False)
        self.down()
        shutil.rmtree((self._folder / "postgres").resolve(), ignore_errors=True)

    def stop(self, name: str) -> None:
        if self._folder.exists():
            with self._locked():
                self._slots[name].stop()

    def status(self) -> dict[str, int | None]:
        with self._explaining_os_errors():
            running = {name: slot.running() for name, slot in self._slots.items()}
        return {name: record.pid if record else None for name, record in running.items()}

    def worker_differs(self) -> list[str]:
        """The variables that have changed since the running worker was started."""
        with self._explaining_os_errors():
            return local_worker.differences(self._worker, self._with_addresses())

    def temporal_folder(self) -> Path:
        """The folder that holds `temporal`, which is installed first if need be."""
        with self._explaining_os_errors():
            return self._temporal.program.parent

    def point_ui_at(self, console_url: str) -> None:
        """Make the Temporal UI read encrypted histories through this console."""
        if self._ui in self._local:
            with self._locked():
                self._ui.point_at(console_url)

    def note(self, name: str) -> str:
        """The text that an earlier command stored with `leave_note`."""
        with self._explaining_os_errors():
            file = self._folder / f"{name}.txt"
            return file.read_text(encoding="utf-8") if file.is_file() else ""

    def leave_note(self, name: str, text: str) -> None:
        if text != self.note(name):
            with self._locked():
                write_privately(self._folder / f"{name}.txt", text)

    def log(self, name: str) -> Path:
        return self._slots[name].log

    def _with_addresses(self) -> Settings:
        found: dict[str, object] = {}
        if self.has_postgres and (url := self._postgres.address()):
            found["database_url"] = SecretStr(url)
        if self.has_temporal:
            ui_url = self._ui.address() if self._ui in self._local else self._temporal.ui_url()
            found["temporal_address"] = self._temporal.address()
            found["temporal_ui_url"] = self._settings.temporal_ui_url or ui_url
            found["history_key"] = self._key.with_users_keys()
        return self._settings.model_copy(update=found)

    def _start_servers(self) -> None:
        if self.makes_key:
            self._key.make()
            say(f"Histories are now encrypted. Keep a copy of the key, {self._key.file}.")
        given = self._settings.as_environment()
        down = [server for server in self._local if not server.slot.running()]
        with ThreadPoolExecutor() as pool:
            launches = list(pool.map(Server.prepare, down))
        for server, launch in zip(down, launches, strict=True):
            server.start(launch, keep_address=given.get(server.variable, "") == server.address())

    def _server_ports(self) -> dict[str, int]:
        return {s.name: last.ports[s.name] for s in self._local if (last := s.slot.last())}

    def _needs_worker(self) -> bool:
        if not self._local or self._no_worker.exists():
            return False
        if not (record := self._worker.running()):
            return True
        # If a server has moved to another port, the worker would wait for ever at the old one.
        return any(
            record.ports.get(name, port) != port for name, port in self._server_ports().items()
        )

    def _restart_worker(self) -> None:
        local_worker.restart(self._worker, self._with_addresses(), self._server_ports())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        if os.name != "posix":
            raise SetupError("The local stack needs Linux or macOS. Use WSL or Docker Compose.")
        with self._explaining_os_errors():
            # Under root, Postgres's user has to pass through to its data.
            make_folder(self._folder, 0o711 if os.geteuid() == 0 else 0o700)
            lock = FileLock(self._folder / "lock", mode=0o600)
            try:
                lock.acquire(timeout=QUIET_WAIT_SECONDS)
            except Timeout:
                say("Waiting for another command that is starting or stopping the local stack.")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()

    @contextmanager
    def _explaining_os_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, psutil.AccessDenied) as error:
            raise SetupError(
                f"The local stack cannot work in {self._settings.home}: {error}. Check that "
                "REFUND_AGENT_HOME and REFUND_AGENT_CACHE name folders of yours with free space."
            ) from error
