"""The user that Postgres runs as. It refuses to run as root."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from refund_agent.core.errors import SetupError

# For what must lie outside root's private folders. It survives a reboot.
SHARED_FOLDER = Path("/var/lib/refund-agent")
_UNPRIVILEGED_USERS = ("postgres", "nobody")


@dataclass(frozen=True)
class Account:
    """Without ids, the current user."""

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
                user = pwd.getpwnam(name)
            except KeyError:
                continue
            return cls((user.pw_uid, user.pw_gid))
        raise SetupError(
            "Postgres refuses to run as root, and this machine has no user `postgres` or `nobody`. "
            "Run this as an ordinary user, or set DATABASE_URL."
        )

    @property
    def options(self) -> dict[str, Any]:
        """What makes `subprocess` run a program as this user."""
        return {"user": self.ids[0], "group": self.ids[1], "extra_groups": []} if self.ids else {}

    def can_enter(self, folder: Path) -> bool:
        if not self.ids:
            return True
        command: list[str | Path] = ["/bin/sh", "-c", 'test -x "$0"', folder]
        return subprocess.run(command, cwd="/", env={}, check=False, **self.options).returncode == 0

    def take(self, path: Path) -> None:
        if self.ids:
            os.chown(path, *self.ids, follow_symlinks=False)
