"""The web application: its routes, and what each kind of failure looks like."""

import logging
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.text import admitted
from refund_agent.ledger.database import DatabaseDown
from refund_ops.desk import Desk
from refund_ops.web import (
    api,
    cases,
    changes,
    hooks,
    kept_forms,
    lists,
    order_page,
    overview,
    replies,
    rulings,
    run_page,
    signin,
)
from refund_ops.web.access import CODEC_PATH, SignInFirst, signed_in
from refund_ops.web.codec import codec_app
from refund_ops.web.guard import HEADERS, Guard, is_api
from refund_ops.web.pages import render

log = logging.getLogger(__name__)

RETRY_SECONDS = 5
_NOT_UTF_8 = "The body is not UTF-8; it may be Windows-1252. Encode it as UTF-8, and send it again."
_TITLES = {403: "That form cannot be used", 404: "Not found", 503: "Not available just now"}


def build_app(desk: Desk) -> FastAPI:
    app = FastAPI(
        title="refund-agent",
        version=version("refund-agent"),
        description="Send tickets in, and read what came of them. It cannot approve a refund.",
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN
        redoc_url=None,
    )
    app.state.desk = desk
    app.add_middleware(Guard, settings=desk.settings)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.mount(CODEC_PATH, codec_app(desk))
    app.include_router(api.router)
    app.include_router(api.probes)
    for public in (signin.router, api.reference_page, hooks.router):
        app.include_router(public, include_in_schema=False)
    console = APIRouter(dependencies=[Depends(signed_in)], include_in_schema=False)
    for part in (lists, run_page, rulings, replies, order_page, changes, cases, overview):
        console.include_router(part.router)
    app.include_router(console)
    for kind in (HTTPException, RequestValidationError, BadInput, SetupError, RPCError, Exception):
        app.add_exception_handler(kind, _failed)
    app.add_exception_handler(SignInFirst, signin.send_to_sign_in)
    return app


async def _failed(request: Request, error: Exception) -> Response:
    status, detail, headers = _meaning(error)
    # A message may quote an id that the caller gave, and that could be anything.
    detail, headers = admitted(detail), HEADERS | dict(headers)
    if is_api(request.url.path):
        return JSONResponse({"detail": detail}, status, headers)
    title = _TITLES.get(status, "That did not work")
    if status == 503 and request.method != "GET":
        unsure = getattr(request.state, "may_have_acted", False)
        outcome = "It may have gone through, so check first." if unsure else "Nothing was sent."
        detail = f"{outcome} {detail}"
    prose = kept_forms.prose_in(getattr(request.state, "typed", {}))
    page = render("error.html", status, title=title, detail=detail, prose=prose, back="")
    page.headers.update(headers)
    return page


def _meaning(error: Exception) -> tuple[int, str, Mapping[str, str]]:
    match error:
        case HTTPException(__cause__=UnicodeDecodeError()):
            return 400, _NOT_UTF_8, {}
        case HTTPException():
            return error.status_code, error.detail, error.headers or {}
        case RequestValidationError():
            return 422, _faults(error), {}
        case BadInput():
            return 422, str(error), {}
        case SetupError() | RPCError():
            # The cause names hosts, so it goes to the log and not to the caller.
            log.warning("%s", error)
            server = "Postgres" if isinstance(error, DatabaseDown) else "Temporal"
            detail = f"{server} is not answering. Try again shortly."
            return 503, detail, {"Retry-After": str(RETRY_SECONDS)}
    return 500, "Something went wrong. The server's log says what.", {}


def _faults(error: RequestValidationError) -> str:
    """Name the faulty fields. FastAPI's own answer would repeat the input, card numbers and all."""
    faults = []
    for fault in error.errors()[:5]:
        field = str(fault["loc"][1]) if len(fault["loc"]) > 1 else None
        if field is None or fault["type"] == "json_invalid":
            return "The body must be one JSON object, sent with `Content-Type: application/json`."
        why = "it is not accepted here" if fault["type"] == "extra_forbidden" else fault["msg"]
        name = field if re.fullmatch(r"[A-Za-z_]{1,30}", field) else "an unknown key"
        if fault["type"] == "missing" and len(fault["loc"]) > 2:
            name = ".".join(map(str, fault["loc"][1:]))
        faults.append(f"{name}: {why.removeprefix('Value error, ')}")
    return f"That cannot be used. {'; '.join(faults)}."
