"""What every request passes before it is routed, and the headers that every response gets."""

import hmac
import ipaddress
import logging

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from refund_agent.settings import Settings

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1_000_000
MAX_BYTES_WITH_FILES = 150_000_000  # only for a caller who has the token
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_api(path: str) -> bool:
    return path == "/api" or path.startswith("/api/")


def log_refusal(scope: Scope, what: str) -> None:
    """`what` must hold nothing that the caller typed, because that may be a secret."""
    try:  # behind a proxy the address comes from a header, and an IPv6 zone can be any text
        caller = str(ipaddress.ip_address((scope.get("client") or [""])[0].partition("%")[0]))
    except ValueError:
        caller = "an unknown address"
    log.warning("Refused %s, from %s.", what, caller)


class Guard:
    """The API's token is checked here and not per route, so that no route can forget it."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.api_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        if is_api(scope["path"]) and (why := self._objection(headers)):
            log_refusal(scope, "an API call without the token")
            refusal = JSONResponse({"detail": why}, 401, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send_with_headers)
        body = await _read_body(headers, receive, may_have_files=is_api(scope["path"]))
        if isinstance(body, Response):
            return await body(scope, receive, send_with_headers)
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send_with_headers)

    def _objection(self, headers: Headers) -> str | None:
        if not self._token:
            return "The API is off. Set REFUND_AGENT_API_TOKEN on the server, and restart it."
        scheme, _, given = headers.get("authorization", "").partition(" ")
        wanted = self._token.get_secret_value().encode(errors="surrogateescape")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), wanted)
        if scheme.lower() == "bearer" and matches:
            return None
        return "Send `Authorization: Bearer TOKEN`, with the server's REFUND_AGENT_API_TOKEN."


async def _read_body(
    headers: Headers, receive: Receive, *, may_have_files: bool
) -> bytes | Response:
    """The body, or the response that refuses it. A chunked body is counted as it arrives."""
    body, limit = bytearray(), MAX_BYTES_WITH_FILES if may_have_files else MAX_BODY_BYTES
    declared = int(headers.get("content-length", 0))
    while max(declared, len(body)) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            return Response(status_code=400)
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES and body.find(b'"attachments"', 0, MAX_BODY_BYTES) < 0:
            break
        if not message.get("more_body") and len(body) <= limit:
            return bytes(body)
    why = "The body is over 1 MB, or over 150 MB with `attachments`. Send less."
    return JSONResponse({"detail": why}, 413)
