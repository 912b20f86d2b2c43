"""The codec endpoint, through which the Temporal UI reads and writes an encrypted history."""

import re

from fastapi import FastAPI, HTTPException, Request, Response
from google.protobuf import json_format
from starlette.middleware.cors import CORSMiddleware
from temporalio.api.common.v1 import Payloads

from refund_agent.ledger.signins import AccessRemoved
from refund_agent.temporal.history_codec import HistoryCodec
from refund_ops.desk import Desk
from refund_ops.web.access import CODEC_COOKIE, SIGN_IN_COOKIE

_THIS_MACHINE = r"(localhost|127\.0\.0\.1)"


def codec_app(desk: Desk) -> FastAPI:
    """Neither route changes anything, and only the Temporal UI's pages may read an answer."""
    codec = HistoryCodec(desk.settings.history_keys)
    app = FastAPI(openapi_url=None)
    app.add_middleware(
        CORSMiddleware,
        allow_origin_regex=_origin_pattern(desk.settings.temporal_ui_url),
        allow_methods=["POST"],
        allow_headers=["content-type", "x-namespace", "authorization", "authorization-extras"],
        allow_credentials=True,
        allow_private_network=True,
    )

    @app.post("/decode")
    async def decode(request: Request) -> Response:
        given = await _payloads_of_staff(desk, request)
        return _answer(Payloads(payloads=await codec.decode(given.payloads)))

    @app.post("/encode")
    async def encode(request: Request) -> Response:
        given = await _payloads_of_staff(desk, request)
        return _answer(Payloads(payloads=await codec.encode(given.payloads)))

    return app


def _origin_pattern(ui_url: str | None) -> str | None:
    if not (origin := re.match(r"(https?://)([^/:]+)(:\d+)?", (ui_url or "").lower())):
        return None
    scheme, host, port = origin.groups(default="")
    return scheme + (_THIS_MACHINE if re.fullmatch(_THIS_MACHINE, host) else re.escape(host)) + port


async def _payloads_of_staff(desk: Desk, request: Request) -> Payloads:
    key = request.cookies.get(SIGN_IN_COOKIE) or request.cookies.get(CODEC_COOKIE)
    try:
        who = await desk.signed_in(key) if key else None
    except AccessRemoved:
        who = None
    if not who:
        raise HTTPException(
            401,
            "Sign in to the console in this browser, and turn on `Include cross-origin "
            "credentials` in the Temporal UI's codec settings.",
        )
    try:
        return json_format.Parse(await request.body(), Payloads(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError):
        raise HTTPException(
            400, 'The body must be Temporal\'s JSON: {"payloads": [...]}.'
        ) from None


def _answer(payloads: Payloads) -> Response:
    body = json_format.MessageToJson(payloads, always_print_fields_with_no_presence=True)
    return Response(body, media_type="application/json")
