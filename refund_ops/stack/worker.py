"""A worker in the background."""

import hmac
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.settings import FOLDER_VARIABLES, Settings, variables
from refund_ops.stack.files import LogTail, rotate
from refund_ops.stack.processes import ProcessSlot, detach, say, wait_until

STARTER = Path(__file__).resolve().parents[2] / "starter.py"
READY = "Worker ready"
UPGRADING = "Waiting to upgrade the ledger"
START_SECONDS = 120
# A stopping worker gets the timeout of a refund in flight, plus this long to record the outcome.
RECORD_SECONDS = 15
_BAD_INPUT_STATUS = 2
# Starts a command, given its log, its folder and its environment.
Start = Callable[[list[str | Path], Path, Path, dict[str, str]], subprocess.Popen[bytes]]


def spawn_worker(
    settings: Settings, log: Path, withheld: tuple[str, ...] = (), start: Start = detach
) -> subprocess.Popen[bytes]:
    """Start a worker with exactly these settings, and return once it polls.

    It inherits no variable that starts with one of `withheld`.
    """
    tail = LogTail(log)
    process = _launch(settings, log, withheld, start)
    _wait_until_ready(process, tail)
    return process


def stop_worker(process: subprocess.Popen[bytes], settings: Settings) -> None:
    """Let a worker from `spawn_worker` finish a refund in flight, and kill it if it does not."""
    process.terminate()
    try:
        process.wait(_stop_seconds(settings))
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def restart(slot: ProcessSlot, settings: Settings, server_ports: dict[str, int]) -> None:
    slot.stop()
    rotate(slot.log)
    tail, salt = LogTail(slot.log), secrets.token_hex(16)
    process = _launch(settings, slot.log)
    slot.claim(
        process,
        ports=server_ports,
        stop_seconds=_stop_seconds(settings),
        salt=salt,
        hashes=_hashes(settings, salt),
    )
    _wait_until_ready(process, tail)
    slot.mark(ready=True)


def differences(slot: ProcessSlot, settings: Settings) -> list[str]:
    """The variables whose values differ from those that the running worker was started with."""
    if not (record := slot.running()):
        return []
    changed = record.hashes.items() ^ _hashes(settings, record.salt).items()
    return sorted({name for name, _ in changed})


def _stop_seconds(settings: Settings) -> float:
    return settings.send_timeout_seconds + RECORD_SECONDS


def _hashes(settings: Settings, salt: str) -> dict[str, str]:
    """Only hashes are kept on disk, because the values hold secrets."""
    return {
        name: hmac.digest(salt.encode(), os.fsencode(f"{name}={value}"), "sha256").hex()
        for name, value in _environment(settings).items()
        if name.startswith("TEMPORAL_") or name in variables()
    }


def _environment(settings: Settings) -> dict[str, str]:
    # PYTHONSAFEPATH would put a user's `worker.py` on PYTHONPATH ahead of ours.
    withheld = variables() | {"PYTHONSAFEPATH"}
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    environment = inherited | settings.as_environment() | {"PYTHONUNBUFFERED": "1"}
    # The worker runs in another folder, so make every path absolute.
    for name, value in environment.items():
        temporal_file = name.startswith("TEMPORAL_") and name.endswith(("_PATH", "_FILE"))
        if value and (temporal_file or name in FOLDER_VARIABLES):
            environment[name] = str(Path(value).absolute())
    if path := environment.get("PYTHONPATH"):
        entries = (str(Path(entry).absolute()) for entry in path.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(entries)
    return environment


def _launch(
    settings: Settings, log: Path, withheld: tuple[str, ...] = (), start: Start = detach
) -> subprocess.Popen[bytes]:
    # An empty `.env` keeps any file above it from bringing back a setting that was left out.
    empty = log.with_suffix(".cwd")
    empty.mkdir(parents=True, exist_ok=True)
    (empty / ".env").touch()
    environment = {
        k: v
        for k, v in _environment(settings).items()
        if k in variables() or not k.startswith(withheld)
    }
    return start([sys.executable, STARTER, "worker"], log, empty, environment)


def _wait_until_ready(process: subprocess.Popen[bytes], tail: LogTail) -> None:
    def says(*words: str) -> bool:
        return process.poll() is not None or any(word in tail.text() for word in words)

    try:
        spoke = wait_until(lambda: says(READY, UPGRADING), START_SECONDS)
        if spoke and not says(READY):
            say(
                "The ledger is upgraded once Temporal stops listing the old worker: about a minute."
            )
        if not (spoke and wait_until(lambda: says(READY), START_SECONDS)):
            raise SetupError(
                f"The worker was not ready after {START_SECONDS} s. "
                f"Run `refund-agent doctor` to see what it cannot reach.\n{tail.quote()}"
            )
    except BaseException:
        process.kill()
        process.wait()
        raise
    if process.returncode is not None:
        error = BadInput if process.returncode == _BAD_INPUT_STATUS else SetupError
        raise error(f"The worker stopped with exit status {process.returncode}:\n{tail.quote()}")
