"""Signing in and out."""

import secrets
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from refund_agent.ledger.signins import LIFETIME, AccessRemoved
from refund_ops.desk import Desk
from refund_ops.web import kept_forms
from refund_ops.web.access import (
    QUEUE_COOKIE,
    SIGN_IN_COOKIE,
    SignedIn,
    SignInFirst,
    TheDesk,
    address_of,
    check_form,
    csrf_token,
    on_this_site,
    set_cookie,
    set_sign_in_cookies,
)
from refund_ops.web.guard import log_refusal
from refund_ops.web.pages import Field, Notice, redirect_keeping, render

router = APIRouter()
VISITOR_COOKIE = "refund_agent_visitor"  # what the sign-in form's CSRF token is tied to
_ENDED = "Your sign-in had ended, so nothing was sent just now. Sign in, and do it again."
_REMOVED = "Your access has been removed. Ask whoever runs refund-agent."
# Said only of a form. An approver who merely reloads may well have sent a decision before.
_REMOVED_UNSENT = (
    "Your access has been removed, so nothing was sent just now. Ask whoever runs refund-agent."
)
_WHY_SIGN_IN = {"ended": _ENDED, "removed": _REMOVED, "removed_unsent": _REMOVED_UNSENT}


@router.get("/sign-in")
async def ask(request: Request, next: str = "/", why: str = "") -> Response:
    return _form(request, 200, next, "", _WHY_SIGN_IN.get(why, ""))


async def send_to_sign_in(request: Request, error: Exception) -> Response:
    assert isinstance(error, SignInFirst)
    back = "/" if request.url.path == "/sign-out" else address_of(request)
    back = on_this_site(request.state.typed.get("back", back))
    query = {"next": back} | ({"why": error.why} if error.why else {})
    redirect = RedirectResponse(f"/sign-in?{urlencode(query)}", 303)
    notice = Notice("warn", "Nothing was sent", _WHY_SIGN_IN.get(error.why, ""))
    return redirect_keeping(request, back, request.state.typed, redirect, notice)


@router.post("/sign-in")
async def sign_in(
    request: Request,
    desk: TheDesk,
    name: Field = "",
    token: Field = "",
    next: Field = "/",
) -> Response:
    await check_form(request, request.cookies.get(VISITOR_COOKIE))
    try:
        key = await desk.sign_in(name.strip(), token.strip(), request.cookies.get(SIGN_IN_COOKIE))
    except AccessRemoved:
        revoked = await _name_for_the_log(desk, name)
        log_refusal(request.scope, f"a sign-in as {revoked}, who is revoked")
        return _form(request, 401, next, name, _REMOVED)
    if not key:
        log_refusal(request.scope, f"a sign-in as {await _name_for_the_log(desk, name)}")
        # A token pasted into the wrong box must not be shown back.
        name = "" if "rat_" in name else name
        return _form(request, 401, next, name, "That is not a current approver's name and token.")
    response = RedirectResponse(on_this_site(next), 303)
    set_sign_in_cookies(request, response, key, int(LIFETIME.total_seconds()))
    # The next person at this browser inherits nothing of the last one's.
    response.delete_cookie(QUEUE_COOKIE)
    kept, who = kept_forms.from_cookie(request), await desk.signed_in(key)
    if kept and who and kept.author != kept_forms.author_mark(who.approver.name):
        response.delete_cookie(kept_forms.COOKIE)
    return response


@router.post("/sign-out")
async def sign_out(desk: TheDesk, who: SignedIn) -> Response:
    await desk.sign_out(who.key)
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(SIGN_IN_COOKIE)
    response.delete_cookie(kept_forms.COOKIE)
    return response


async def _name_for_the_log(desk: Desk, typed: str) -> str:
    """The name as it is registered, and never as typed: a token may be in the wrong box."""
    names = {approver.name.casefold(): ascii(approver.name) for approver in await desk.approvers()}
    return names.get(typed.strip().casefold(), "an unknown name")


def _form(request: Request, status: int, next: str, name: str, problem: str) -> Response:
    visitor = request.cookies.get(VISITOR_COOKIE) or secrets.token_urlsafe(32)
    fields = {"csrf": csrf_token(visitor), "next": on_this_site(next), "name": name}
    response = render("sign_in.html", status, problem=problem, **fields)
    if visitor != request.cookies.get(VISITOR_COOKIE):
        set_cookie(request, response, VISITOR_COOKIE, visitor, None)
    return response
