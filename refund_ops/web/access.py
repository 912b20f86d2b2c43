"""Who is asking, and whether a form came from a page of ours."""

import hmac
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends, HTTPException, Request, Response

from refund_agent.core.errors import BadInput
from refund_agent.core.runs import Run
from refund_agent.ledger.signins import AccessRemoved, SignIn
from refund_ops.desk import Desk
from refund_ops.web import kept_forms

SIGN_IN_COOKIE = "refund_agent_sign_in"
QUEUE_COOKIE = "refund_agent_queue"  # the filter of the list of approvals that was last open
CODEC_COOKIE = "refund_agent_codec"
CODEC_PATH = "/codec"


class SignInFirst(Exception):
    """The visitor must sign in. `why` picks what the sign-in page tells them."""

    def __init__(self, why: Literal["", "ended", "removed", "removed_unsent"]) -> None:
        self.why = why


async def the_desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


TheDesk = Annotated[Desk, Depends(the_desk)]


async def signed_in(request: Request, desk: TheDesk) -> SignIn:
    """Every route of the console depends on this, so it also checks every form's CSRF token."""
    request.state.typed = await kept_forms.typed_into(request)
    _, request.state.author = await _posted_token(request)
    key = request.cookies.get(SIGN_IN_COOKIE)
    try:
        found = await desk.signed_in(key) if key else None
    except AccessRemoved:
        raise SignInFirst("removed" if request.method == "GET" else "removed_unsent") from None
    if not found:
        raise SignInFirst("" if request.method == "GET" else "ended")
    if request.method != "GET":
        await check_form(request, found.key)
    request.state.may_have_acted = True
    return found


SignedIn = Annotated[SignIn, Depends(signed_in)]


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(errors="replace"), b"csrf", "sha256").hexdigest()


def form_token(who: SignIn) -> str:
    """The `csrf` field of an approver's forms. It also says whose page the form was on."""
    return f"{csrf_token(who.key)}.{kept_forms.author_mark(who.approver.name)}"


async def _posted_token(request: Request) -> tuple[str, str]:
    """The two parts of a `form_token`."""
    token, _, author = str((await request.form()).get("csrf", "")).partition(".")
    return token, author


async def check_form(request: Request, secret: str | None) -> None:
    given = (await _posted_token(request))[0].encode(errors="replace")
    is_ours = secret and hmac.compare_digest(given, csrf_token(secret).encode())
    if kept_forms.comes_from_elsewhere(request) or not is_ours:
        raise HTTPException(
            403,
            "The form is out of date, or came from another site, so nothing was changed. "
            "Allow cookies, open the page again, and retry.",
        )


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None
) -> None:
    # Lax, because with Strict a link from Slack would arrive signed out.
    secure = _is_secure(request)
    response.set_cookie(name, value, seconds, httponly=True, samesite="lax", secure=secure)


def set_sign_in_cookies(request: Request, response: Response, key: str, seconds: int) -> None:
    set_cookie(request, response, SIGN_IN_COOKIE, key, seconds)
    # A Temporal UI on another site, as Cloud's is, gets no Lax cookie. This second cookie is
    # sent across sites, and only to the codec.
    if request.app.state.desk.settings.history_key and _is_secure(request):
        options: dict[str, Any] = {"httponly": True, "secure": True, "samesite": "none"}
        response.set_cookie(CODEC_COOKIE, key, seconds, path=CODEC_PATH, **options)


def _is_secure(request: Request) -> bool:
    public_url = request.app.state.desk.settings.console_url or ""
    return request.url.scheme == "https" or public_url.startswith("https://")


def address_of(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    path = quote(request.scope["path"])
    return f"{path}?{query}" if query else path


def on_this_site(address: str) -> str:
    """The address if it is safe to redirect to, and otherwise the home page. Browsers read `//host`
    and `/\\host` as another site, and skip tabs and newlines."""
    plain = address.isascii() and address.isprintable() and "\\" not in address
    return address if plain and address.startswith("/") and not address.startswith("//") else "/"


async def known_run(desk: Desk, run_id: str) -> Run:
    try:
        return await desk.run(run_id)
    except BadInput:
        raise HTTPException(404, "There is no run with that id.") from None
