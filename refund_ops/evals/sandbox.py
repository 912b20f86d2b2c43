"""Servers that live for one eval, and settings that reach nothing of the user's but the model."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from refund_agent.settings import Settings
from refund_ops.stack import LocalStack

# An allow-list, so that a setting added later stays out of evals until someone lets it in.
_KEPT = ("cache", "profiles", "anthropic_api_key", "anthropic_base_url", "tool_timeout_seconds")


@contextmanager
def sandbox(real: Settings) -> Iterator[Settings]:
    with (
        _handling(_as_ctrl_c, signal.SIGTERM, signal.SIGHUP),
        tempfile.TemporaryDirectory(prefix="refund-agent-eval-") as folder,
        _without_temporal_settings(Path(folder)),
    ):
        home = Path(folder)
        home.chmod(0o711)  # under root, Postgres runs as another user
        own = {"home": home, "reconcile_seconds": 0}
        settings = Settings.model_validate({key: getattr(real, key) for key in _KEPT} | own)
        stack = LocalStack(settings, usual_ports=False)
        try:
            yield stack.servers()
        finally:
            with _handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                stack.destroy()


@contextmanager
def _without_temporal_settings(home: Path) -> Iterator[None]:
    """Temporal's client reads its namespace, key and TLS by itself, from variables and a file."""
    hidden = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("TEMPORAL_")}
    (empty := home / "temporal.toml").touch()
    os.environ["TEMPORAL_CONFIG_FILE"] = str(empty)
    try:
        yield
    finally:
        del os.environ["TEMPORAL_CONFIG_FILE"]
        os.environ.update(hidden)


@contextmanager
def _handling(
    handler: Callable[[int, FrameType | None], None] | signal.Handlers, *numbers: signal.Signals
) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays ignored."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _as_ctrl_c(_: int, frame: FrameType | None) -> None:
    """The servers are detached, so they would outlive a process that simply died."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)
