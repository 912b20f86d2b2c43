"""The local Postgres."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from refund_agent.core.errors import SetupError
from refund_ops.stack.files import make_folder, write_privately
from refund_ops.stack.ports import HOST
from refund_ops.stack.processes import ProcessSlot, detach
from refund_ops.stack.programs import SHARED_FOLDER, OsUser, find_postgres
from refund_ops.stack.server import Launch, Ports, Server

ROLE = DATABASE = "refund_agent"
_CONFIGURATION = (
    f"listen_addresses={HOST}",
    "unix_socket_directories=",  # a socket's path is limited to about 100 bytes
    "max_connections=200",
    "timezone=UTC",
    "log_timezone=UTC",
)
# The server inherits none of the caller's secrets. On macOS it needs a locale to start.
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C"}
_STATUS_LINE = 7  # of postmaster.pid


class Postgres(Server):
    name = "postgres"
    variable = "DATABASE_URL"
    # Sessions of a killed server take a moment to notice and leave.
    transient_failures = (*Server.transient_failures, "is still in use")

    def __init__(self, folder: Path, cache: Path) -> None:
        # SIGTERM would wait for every client to leave.
        super().__init__(ProcessSlot(folder, self.name, signal.SIGINT), {self.name: None})
        self._cache = cache
        self._folder = folder / "postgres"
        self._password_file = folder / "postgres.password"

    @property
    def _data(self) -> Path:
        return self._folder.resolve() / "data"

    @property
    def has_data(self) -> bool:
        return self._folder.is_symlink() or self._data.exists()

    def address(self) -> str | None:
        if not (last := self.slot.last()) or not self._password_file.exists():
            return None
        password = self._password_file.read_text()
        return f"postgresql://{ROLE}:{password}@{HOST}:{last.ports[self.name]}/{DATABASE}"

    def _prepare(self) -> Launch:
        user = OsUser.for_data(self._data)
        self._make_folder(user)
        major = int((self._data / "PG_VERSION").read_text()) if self._data.exists() else None
        programs = find_postgres(self._cache, user, major)
        if major is None:
            self._create(programs, user)
        self._clear_stale_lock()
        if not self._password_file.exists():
            self._set_password(programs, user, self._data)
        command: list[str | Path] = [programs / "postgres", "-D", self._data]
        command += [f"--{setting}" for setting in _CONFIGURATION]
        return lambda chosen: detach(
            [*command, f"--port={chosen[self.name]}"],
            self.slot.log,
            Path("/"),
            _ENVIRONMENT,
            **user.options,
        )

    def _is_ready(self, pid: int, chosen: Ports) -> bool:
        lines = self._lock_lines()
        return len(lines) > _STATUS_LINE and (lines[0], lines[_STATUS_LINE]) == (str(pid), "ready")

    def _make_folder(self, user: OsUser) -> None:
        if self._folder.is_symlink() and not self._folder.exists():
            raise SetupError(
                f"The local Postgres kept its data in {self._folder.readlink()}, which is gone. "
                f"Restore it, or delete {self._folder.parent} to start afresh."
            )
        if not self._folder.exists():
            if user.can_enter(self._folder.parent):
                self._folder.mkdir(0o700)
            else:
                self._folder.symlink_to(self._reachable_folder(user))
        if not self._data.exists():
            user.take_ownership(self._data.parent)
        if not user.can_enter(self._data.parent):
            raise SetupError(
                f"Under root, Postgres runs as another user, who cannot reach {self._data.parent}. "
                "Let others pass through the folders above it (chmod o+x), or move "
                "REFUND_AGENT_HOME to where they can."
            )

    def _reachable_folder(self, user: OsUser) -> str:
        """A folder outside a home that Postgres's user cannot enter. It is under /tmp only if the
        home is."""
        temporary = Path("/tmp").resolve()
        if self._folder.is_relative_to(temporary) and user.can_enter(temporary):
            return tempfile.mkdtemp(prefix="refund-agent-postgres-", dir=temporary)
        make_folder(SHARED_FOLDER, 0o755)
        return tempfile.mkdtemp(prefix="postgres-", dir=SHARED_FOLDER)

    def _create(self, programs: Path, user: OsUser) -> None:
        """Build the data aside, so that an interrupted first start leaves none."""
        for leftover in self._data.parent.glob("draft-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        draft = self._data.with_name(f"draft-{secrets.token_hex(4)}")
        access = [f"--username={ROLE}", "--auth-local=reject", "--auth-host=scram-sha-256"]
        _run([programs / "initdb", "-D", draft, "--encoding=UTF8", "--locale=C", *access], user)
        self._set_password(programs, user, draft, f"CREATE DATABASE {DATABASE}")
        draft.rename(self._data)

    def _set_password(self, programs: Path, user: OsUser, data: Path, *also: str) -> None:
        password = secrets.token_hex(24)
        statements = [f"ALTER ROLE {ROLE} PASSWORD '{password}'", *also]
        options = ["--exit_on_error=on", "--log_min_error_statement=panic"]
        command: list[str | Path] = [programs / "postgres", "--single", "-D", data, *options]
        _run([*command, "postgres"], user, "\n".join(statements) + "\n")
        write_privately(self._password_file, password)

    def _lock_lines(self) -> list[str]:
        try:
            text = (self._data / "postmaster.pid").read_text(errors="replace")
        except FileNotFoundError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _clear_stale_lock(self) -> None:
        """Postgres would mistake a zombie, or a process with its old pid, for a live server."""
        last = self.slot.last()
        if last and not last.alive and self._lock_lines()[:1] == [str(last.pid)]:
            (self._data / "postmaster.pid").unlink()


def _run(command: list[str | Path], user: OsUser, statements: str = "") -> None:
    done = subprocess.run(
        command,
        input=statements.encode(),
        capture_output=True,
        cwd="/",
        env=_ENVIRONMENT,
        check=False,
        **user.options,
    )
    if done.returncode:
        raise SetupError(
            "Could not set up the local Postgres. Fix what it reports below, or set DATABASE_URL "
            f"to a server of your own.\n{done.stderr.decode(errors='replace').strip()}"
        )
