"""Listening on a port, and serving until a signal says stop."""

import asyncio
import errno
import gc
import ipaddress
import socket

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from activities.telemetry.logs import start_logging
from refund_agent.core.errors import BadInput
from refund_agent.core.history_keys import KEY_NEEDED
from refund_agent.settings import Settings
from refund_ops.desk import Desk, open_desk
from refund_ops.screens import say, warn
from refund_ops.stack import LocalStack
from refund_ops.stack.ports import HOST
from refund_ops.web.app import build_app

SHUTDOWN_SECONDS = 9  # Docker kills a container after ten
REQUEST_SECONDS: float = 30  # for all of a request to arrive, however it trickles


class _Http(H11Protocol):
    """Closes a connection whose request arrives too slowly. Uvicorn itself times out only the
    silence after a response, which a single byte ends."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._keep_time()

    def handle_events(self) -> None:
        super().handle_events()
        self._keep_time()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def _keep_time(self) -> None:
        if self.cycle and not (self.cycle.more_body or self.cycle.response_complete):
            self._stop_timer()  # the whole request has arrived, so any delay is the server's
        elif not self._timer:
            self._timer = self.loop.call_later(REQUEST_SECONDS, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise BadInput(f"--host {host} is not an address. Try 127.0.0.1 or 0.0.0.0.") from None
    family, kind, protocol, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    # asyncio turns Nagle's delay off only for a socket that names its protocol.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise BadInput(
                f"Port {port} on {host} is in use. Stop what uses it, or pick another with --port."
            ) from None
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    return listener


def build_server(desk: Desk) -> uvicorn.Server:
    config = uvicorn.Config(
        build_app(desk),
        http=_Http,
        log_level="warning",
        access_log=False,  # an address can hold a customer's id
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


async def run_server(settings: Settings, listener: socket.socket) -> None:
    if settings.needs_history_key and not settings.history_key:
        raise BadInput(KEY_NEEDED)
    start_logging()
    async with open_desk(settings, while_upgrading=warn) as desk:
        server = build_server(desk)
        await _announce(desk, *listener.getsockname()[:2])
        gc.freeze()
        gc.set_threshold(20_000)  # a command seldom collects garbage, but a server has to
        await server.serve([listener])


async def _announce(desk: Desk, host: str, port: int) -> None:
    address = ipaddress.ip_address(host)
    shown = HOST if address.is_unspecified else f"[{host}]" if ":" in host else host
    LocalStack(desk.settings).point_ui_at(desk.settings.console_url or f"http://{shown}:{port}")
    say(f"Console  http://{shown}:{port}")
    say(f"API      http://{shown}:{port}/docs")
    if all(approver.revoked_at for approver in await desk.approvers()):
        warn("Nobody can sign in yet. Run: refund-agent approvers add NAME --limit INR=5000")
    if not desk.settings.api_token:
        warn("The API refuses every call until REFUND_AGENT_API_TOKEN is set.")
    if not address.is_loopback:
        warn("This is plain HTTP. Put a proxy with TLS before it, or tokens travel in the clear.")
