"""Rendering the console's pages, and carrying a form's result to the page after it."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Depends, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from refund_agent.core.text import clip, printable
from refund_ops.web import filters, kept_forms
from refund_ops.web.access import SignedIn, TheDesk, address_of, form_token, set_cookie
from refund_ops.web.kept_forms import KeptForm, Typed

PAGE_SIZE = 50
NOTICE_COOKIE = "refund_agent_notice"
NOTICE_SECONDS = 60
NOTICE_CHARACTERS = 500  # a cookie holds 4 KB

Field = Annotated[str, Form()]
PageNumber = Annotated[int, Query(ge=1, le=100_000)]


def _as_text(value: object) -> object:
    """Escaping stops markup, but not the characters that reverse a line."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= filters.FILTERS
_templates.globals["PAGE_SIZE"] = PAGE_SIZE


def render(template: str, status: int = 200, /, **values: object) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values), status)


def query_with(here: str, **changes: object) -> str:
    """This page's query, with these changes."""
    return "?" + urlencode(dict(parse_qsl(urlsplit(here).query)) | changes)


_templates.filters |= {"query_with": query_with, "digest": kept_forms.digest}


def limit_and_offset(page: int) -> tuple[int, int]:
    """Fetch one row more than a page shows, to learn whether there is a next page."""
    return PAGE_SIZE + 1, (page - 1) * PAGE_SIZE


class Notice(NamedTuple):
    tone: Literal["good", "warn", "bad"]
    title: str
    text: str = ""


def redirect_keeping(
    request: Request, address: str, typed: Typed, redirect: Response, notice: Notice
) -> Response:
    """The redirect, with what was typed kept for the page at `address`. What is too long to keep is
    shown here instead, to be copied."""
    if not typed:
        return redirect
    if value := kept_forms.as_cookie(KeptForm(address, request.state.author, typed)):
        set_cookie(request, redirect, kept_forms.COOKIE, value, kept_forms.SECONDS)
        return redirect
    return render(
        "error.html",
        200 if notice.tone == "good" else 409,
        title=notice.title,
        detail=notice.text,
        prose=kept_forms.prose_in(typed),
        back=redirect.headers["location"],
    )


@dataclass(frozen=True)
class Visit:
    """One request by a signed-in approver."""

    request: Request
    desk: TheDesk
    who: SignedIn

    @property
    def may_refund(self) -> bool:
        return bool(self.who.approver.daily_minor) or not self.desk.settings.verify_approvers

    @property
    def typed(self) -> Typed:
        """The fields of the form that was posted."""
        typed: Typed = self.request.state.typed
        return typed

    async def show(self, template: str, /, **values: object) -> Response:
        frame = (await self.desk.workload())._asdict() | {
            "gateway": self.desk.settings.gateway,
            "approver": self.who.approver,
            "may_refund": self.may_refund,
            "q": "",
            "csrf": form_token(self.who),
            "here": address_of(self.request),
            "notice": self._notice(),
            "typed": (kept := self._kept_form()),
        }
        response = render(template, **frame | values)
        if NOTICE_COOKIE in self.request.cookies:
            response.delete_cookie(NOTICE_COOKIE)
        if kept:
            response.delete_cookie(kept_forms.COOKIE)
        return response

    def go_to(self, address: str, notice: Notice) -> Response:
        """Redirect, so that a reload repeats nothing. The notice is sealed against forgery."""
        words = json.dumps([clip(part, NOTICE_CHARACTERS) for part in notice], ensure_ascii=False)
        sealed = Fernet(self.who.key).encrypt(words.encode()).decode()
        response = RedirectResponse(address, 303)
        set_cookie(self.request, response, NOTICE_COOKIE, sealed, NOTICE_SECONDS)
        return response

    def go_back(self, address: str, notice: Notice) -> Response:
        """Return to a form that did not go through, filled in with what was typed."""
        return self.go_keeping(address, notice, self.typed)

    def go_on(self, address: str, notice: Notice) -> Response:
        """After a form that went through. A reply that was typed beside it is kept, unsent."""
        reply = {"text": self.typed["text"]} if self.typed.get("text", "").strip() else {}
        return self.go_keeping(address, notice, reply)

    def go_keeping(self, address: str, notice: Notice, typed: Typed) -> Response:
        return redirect_keeping(self.request, address, typed, self.go_to(address, notice), notice)

    async def ask_to_confirm(self, path: str, page: "ConfirmationPage", typed: Typed) -> Response:
        """Redirect to `path`, whose route passes the same `page` to `show_confirmation`."""
        if form := kept_forms.sealed(typed, self.who.key):
            return RedirectResponse(f"{path}?{urlencode({'form': form})}", 303)
        return await page(self, typed)

    async def show_confirmation(self, page: "ConfirmationPage", form: str) -> Response:
        if (typed := kept_forms.unsealed(form, self.who.key)) is None:
            why = "It was opened under another sign-in. Fill in the form again."
            return self.go_to("/", Notice("warn", "That confirmation is out of date.", why))
        self.request.state.typed = typed  # so that `go_back` can fill the form in again
        self.request.state.author = kept_forms.author_mark(self.who.approver.name)
        return await page(self, typed)

    def _kept_form(self) -> Typed:
        """What this approver, and nobody else, left in a form of this page."""
        kept = kept_forms.from_cookie(self.request)
        ours = address_of(self.request), kept_forms.author_mark(self.who.approver.name)
        return kept.typed if kept and (kept.address, kept.author) == ours else {}

    def _notice(self) -> Notice | None:
        sealed = self.request.cookies.get(NOTICE_COOKIE, "").encode(errors="replace")
        with suppress(InvalidToken):
            return Notice(*json.loads(Fernet(self.who.key).decrypt(sealed)))
        return None


ThisVisit = Annotated[Visit, Depends()]
ConfirmationPage = Callable[[Visit, Typed], Awaitable[Response]]
