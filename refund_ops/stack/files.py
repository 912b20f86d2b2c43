"""The stack's own files: private to their owner, and never seen half written."""

import os
from pathlib import Path

LOG_LIMIT_BYTES = 20_000_000
QUOTED_LINES = 12


def open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_privately(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    with open(draft, "w", encoding="utf-8", opener=open_privately) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def make_folder(path: Path, mode: int) -> None:
    """Give `mode` to the folders that this call creates, whatever the umask, and to no others."""
    if path.is_dir():
        return
    make_folder(path.parent, mode)
    try:
        path.mkdir(mode)
    except FileExistsError:
        if not path.is_dir():
            raise
    else:
        path.chmod(mode)


class LogTail:
    """Reads what is added to a log from now on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = path.stat().st_size if path.exists() else 0

    def text(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            return file.read().decode(errors="replace")

    def quote(self) -> str:
        lines = self.text().strip().splitlines()[-QUOTED_LINES:]
        return "\n".join([*lines, f"The whole log is in {self.path}"])


def rotate(log: Path) -> None:
    if log.exists() and log.stat().st_size > LOG_LIMIT_BYTES:
        log.replace(log.with_suffix(".old.log"))
