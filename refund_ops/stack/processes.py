"""Background processes that outlive the command that started them."""

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel, ValidationError

from refund_ops.stack.files import open_privately, write_privately

POLL_SECONDS = 0.05
KILL_SECONDS = 10
# Half of the clock tick in which the kernel counts a process's start.
SAME_START_SECONDS = 0.005


def say(note: str) -> None:
    """Tell the person who is waiting. Standard output is kept for the command's answer."""
    from rich.console import Console

    Console(stderr=True).print(note, style="dim", markup=False, highlight=False, soft_wrap=True)


def wait_until(holds: Callable[[], bool], timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def detach(
    command: Sequence[str | Path], log: Path, cwd: Path, env: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process that shares no terminal, signal or pipe with the caller."""
    with open(log, "ab", opener=open_privately) as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=env,
            start_new_session=True,
            **options,
        )


def _started(pid: int) -> float:
    # On Linux, use the time since boot: `create_time` shifts when someone sets the clock.
    return psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0)


class ProcessRecord(BaseModel):
    """A process that we started. The record outlives it, so that a restart reuses its ports."""

    pid: int
    started: float
    ready: bool = False
    ports: dict[str, int] = {}
    stop_seconds: float
    salt: str = ""
    hashes: dict[str, str] = {}

    @property
    def alive(self) -> bool:
        """False if the process has ended, even when another one now has its pid."""
        try:
            same = abs(_started(self.pid) - self.started) < SAME_START_SECONDS
            return same and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class ProcessSlot:
    """The pid file and log of one named process. Changing it needs the stack's lock."""

    def __init__(self, folder: Path, name: str, stop_signal: int = signal.SIGTERM) -> None:
        self.log = folder / f"{name}.log"
        self._file = folder / f"{name}.json"
        self._stop_signal = stop_signal

    def last(self) -> ProcessRecord | None:
        try:
            return ProcessRecord.model_validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def running(self) -> ProcessRecord | None:
        record = self.last()
        return record if record and record.ready and record.alive else None

    def claim(self, process: subprocess.Popen[bytes], **details: Any) -> None:
        """Call this before waiting for the process, so that an interrupted start leaks nothing."""
        record = ProcessRecord(pid=process.pid, started=_started(process.pid), **details)
        write_privately(self._file, record.model_dump_json())
        # A caller that lives on would otherwise keep the process as a zombie.
        threading.Thread(target=process.wait, daemon=True).start()

    def mark(self, *, ready: bool) -> None:
        if record := self.last():
            record.ready = ready
            write_privately(self._file, record.model_dump_json())

    def stop(self, *, gently: bool = True) -> None:
        record = self.last()
        if not record or not record.alive:
            return
        with contextlib.suppress(OSError):  # a full disk must not keep a process running
            self.mark(ready=False)
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(record.pid)
            process.send_signal(self._stop_signal if gently else signal.SIGKILL)
            if not wait_until(lambda: not record.alive, record.stop_seconds):
                process.kill()
                wait_until(lambda: not record.alive, KILL_SECONDS)
