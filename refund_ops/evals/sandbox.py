"""Throwaway servers for one eval, with settings that reach no real service except the model."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TypeVar

from refund_agent.settings import Settings
from refund_ops.stack import LocalStack

T = TypeVar("T")

# The servers are detached processes. Unless we handle these signals, they outlive the eval.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# An allow-list, so that a setting added later stays out of evals until someone lets it in.
_INHERITED_SETTINGS = (
    "cache", "profiles", "anthropic_api_key", "anthropic_base_url", "anthropic_workspace_id",
    "model_provider", "model_prices", "tool_timeout_seconds",
)  # fmt: skip


@contextmanager
def sandbox(real: Settings) -> Iterator[Settings]:
    with (
        _handling(signal.default_int_handler, *_STOP_SIGNALS),
        tempfile.TemporaryDirectory(prefix="refund-agent-eval-") as folder,
        _without_temporal_settings(Path(folder)),
    ):
        home = Path(folder)
        home.chmod(0o711)  # under root, Postgres runs as another user
        own = {"home": home, "reconcile_seconds": 0}
        settings = Settings.model_validate(
            {key: getattr(real, key) for key in _INHERITED_SETTINGS} | own
        )
        stack = LocalStack(settings, usual_ports=False)
        try:
            yield stack.servers()
        finally:
            with _handling(signal.SIG_IGN, signal.SIGINT, *_STOP_SIGNALS):
                stack.destroy()


def run_until_stopped(work: Awaitable[T]) -> T:
    """Run `work`, and cancel only that task on a signal.

    An exception raised in the event loop would cancel the worker's own tasks too, and its shutdown
    would then wait for them for ever.
    """

    async def cancel_on_signal() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def cancel(_: int, frame: FrameType | None) -> None:
            loop.call_soon_threadsafe(task.cancel)

        with _handling(cancel, *_STOP_SIGNALS):
            return await task

    try:
        return asyncio.run(cancel_on_signal())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


@contextmanager
def _without_temporal_settings(home: Path) -> Iterator[None]:
    """Hide the user's Temporal variables and file, from which the SDK would otherwise read their
    namespace, API key and TLS options.
    """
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
    """Handle these signals inside the block.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    not_ignored = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in not_ignored}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
