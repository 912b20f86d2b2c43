"""Finds the `postgres` and `temporal` programs, on PATH or else in the cache, and the user that
can run them."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from refund_agent.core.errors import SetupError
from refund_agent.settings import Settings
from refund_ops.stack import installer
from refund_ops.stack.files import make_folder

OLDEST_POSTGRES = 14
INSTALLED_POSTGRES = 18
# The oldest server that runs are tested on.
OLDEST_TEMPORAL_SERVER = (1, 31)
INSTALLED_TEMPORAL = "1.7"
# A conda program has its own folder written into it, in a space of 255 bytes.
LONGEST_CACHE_BYTES = 200
VERSION_SECONDS = 30
# Under root, files that Postgres's user must reach go here. Unlike /tmp, it survives a reboot.
SHARED_FOLDER = Path("/var/lib/refund-agent")
_UNPRIVILEGED_USERS = ("postgres", "nobody")


@dataclass(frozen=True)
class OsUser:
    """The user that runs a program: the current one, unless `ids` gives a uid and a gid. Postgres
    refuses to run as root."""

    ids: tuple[int, int] | None = None

    @classmethod
    def for_data(cls, data: Path) -> Self:
        import pwd

        if os.geteuid() != 0:
            return cls()
        if data.exists() and (owner := data.stat()).st_uid != 0:
            return cls((owner.st_uid, owner.st_gid))
        for name in _UNPRIVILEGED_USERS:
            try:
                entry = pwd.getpwnam(name)
            except KeyError:
                continue
            return cls((entry.pw_uid, entry.pw_gid))
        raise SetupError(
            "Postgres refuses to run as root, and this machine has no user `postgres` or `nobody`. "
            "Run this as an ordinary user, or set DATABASE_URL."
        )

    @property
    def options(self) -> dict[str, Any]:
        """The options that make `subprocess` run a program as this user."""
        return {"user": self.ids[0], "group": self.ids[1], "extra_groups": []} if self.ids else {}

    def can_enter(self, folder: Path) -> bool:
        if not self.ids:
            return True
        command: list[str | Path] = ["/bin/sh", "-c", 'test -x "$0"', folder]
        return subprocess.run(command, cwd="/", env={}, check=False, **self.options).returncode == 0

    def take_ownership(self, path: Path) -> None:
        if self.ids:
            os.chown(path, *self.ids, follow_symlinks=False)


def find_temporal(cache: Path) -> Path:
    for program in _on_path("temporal"):
        if _version(program, r"Server (\d+)\.(\d+)", OsUser()) >= OLDEST_TEMPORAL_SERVER:
            return program
    fix = "put the Temporal CLI (1.7 or newer) on PATH, or set TEMPORAL_ADDRESS"
    return install(cache, "temporalio-cli", INSTALLED_TEMPORAL, fix) / "temporal"


def find_postgres(cache: Path, user: OsUser, major: int | None) -> Path:
    """The folder of Postgres's programs. Data can be read only by the `major` that wrote it."""
    for program in map(Path.resolve, _on_path("postgres")):
        found = _version(program, r"PostgreSQL\) (\d+)", user)
        fits = found == (major,) if major else found >= (OLDEST_POSTGRES,)
        if fits and program.with_name("initdb").exists():
            return program.parent
    if len(os.fsencode(cache)) > LONGEST_CACHE_BYTES:
        cache = Settings().cache
    make_folder(cache, 0o755)
    if not user.can_enter(cache):
        cache = SHARED_FOLDER / "programs"
    version = str(major or INSTALLED_POSTGRES)
    fix = f"put the programs of Postgres {version} on PATH, or set DATABASE_URL"
    return install(cache, "postgresql", version, fix)


def _on_path(name: str) -> Iterator[Path]:
    for folder in map(Path, os.get_exec_path()):
        if folder.is_absolute() and os.access(folder / name, os.X_OK):
            yield folder / name


def _version(program: Path, pattern: str, user: OsUser) -> tuple[int, ...]:
    """If the user cannot run the program, this is empty, which sorts before every version."""
    try:
        output = subprocess.check_output(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            timeout=VERSION_SECONDS,
            **user.options,
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    match = re.search(pattern, output.decode(errors="replace"))
    return tuple(map(int, match.groups())) if match else ()


def install(cache: Path, package: str, version: str, fix: str) -> Path:
    """Install a conda-forge package once, and return its programs' folder. `fix` is the advice to
    give if that fails."""
    prefix = cache / f"{package}-{version}"
    if not (prefix / installer.COMPLETE).exists():
        make_folder(cache, 0o755)
        done = subprocess.run(
            [sys.executable, "-P", installer.__file__, package, version, prefix],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            umask=0o022,
            check=False,
        )
        if not (prefix / installer.COMPLETE).exists():
            cause = done.stdout.decode(errors="replace").strip() or "the installer was stopped"
            raise SetupError(
                f"Could not install {package} {version} from conda-forge into {cache}: {cause}\n"
                f"Check the network and the disk and try again, or {fix}."
            )
    return prefix / "bin"
