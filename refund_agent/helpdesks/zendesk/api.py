"""Zendesk Support, over its REST API."""

import html
import re
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial

import httpx2

from refund_agent.backends import remote
from refund_agent.backends.tokens import ClientCredentials, CredentialRefused
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.record import Json
from refund_agent.core.shop import customer_key
from refund_agent.helpdesks import Author, Comment, Ticket
from refund_agent.helpdesks.zendesk import ZendeskSettings, files
from refund_agent.ledger import Ledger, attachments, cases

NAME, SECRET = "Zendesk", "ZENDESK_CLIENT_SECRET"
TIMEOUT_SECONDS = 20
TOKEN_SECONDS = 1_800
MACHINE_FLAG, ATTACHMENT_TOO_LARGE_FLAG = 4, 5
WITHHELD_SECONDS = 61  # Zendesk's export refuses a start time within the last minute


_WITH_USERS = {"include": "users"}
_WITH_PASTED_PHOTOS = {"include_inline_images": "true"}
_MERGE_NOTICE = re.compile(r"Requests? #\d.* (was|were) closed and merged into this request")
_FOLLOW_UP = "This is a follow-up to your previous request"
_QUOTE = '(?:["“”„«»]|&quot;)'
_SUBJECT = rf"\s?{_QUOTE}[^<\n]{{0,300}}?{_QUOTE}"


class Missing(Refused):
    """Zendesk has no such ticket or user."""


class Zendesk:
    def __init__(self, settings: ZendeskSettings, ledger: Ledger | None = None) -> None:
        secret = settings.zendesk_client_secret
        assert secret
        base = settings.zendesk_api_base or f"https://{settings.zendesk_subdomain}.zendesk.com"
        self._http = httpx2.AsyncClient(base_url=base, timeout=TIMEOUT_SECONDS)
        self._ledger = ledger  # `doctor` and `connect` have none
        grant: Json = {
            "grant_type": "client_credentials",
            "client_id": settings.zendesk_client_id,
        }
        grant["client_secret"] = secret.get_secret_value()
        grant |= {"scope": "read write", "expires_in": TOKEN_SECONDS}
        self.auth = ClientCredentials(
            NAME, SECRET, partial(self._http.post, "/oauth/tokens", json=grant)
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def read(self, ticket_id: str) -> Ticket | None:
        path = f"tickets/{remote.segment(ticket_id)}"
        with remote.readable(NAME):
            try:
                found = await self.call("GET", path, query=_WITH_USERS)
                pages = await self._pages(f"{path}/comments", _WITH_USERS | _WITH_PASTED_PHOTOS)
            except Missing:
                return None
            ticket = found["ticket"]
            comments = [comment for page in pages for comment in page["comments"]]
            users = {
                user["id"]: user for page in (found, *pages) for user in page.get("users") or []
            }
            needed = {ticket["requester_id"]}
            needed |= {comment["author_id"] for comment in comments if comment["public"]}
            users |= {user_id: await self._user(user_id) for user_id in needed - users.keys()}
            requester = users[ticket["requester_id"]]
            is_customer = requester.get("role") == "end-user" and not requester.get("suspended")
            address = requester.get("email") if is_customer else None
            return Ticket(
                ticket_id=ticket_id,
                subject=ticket.get("subject"),
                customer_id=customer_key(address) if address else None,
                is_closed=ticket["status"] in ("closed", "deleted"),
                is_solved=ticket["status"] == "solved",
                version=ticket["updated_at"],
                comments=[
                    _comment(comment, ticket, users, is_first=comment is comments[0])
                    for comment in comments
                ],
            )

    async def checks_senders(self) -> bool:
        with remote.readable(NAME):
            account = (await self.call("GET", "account/settings"))["settings"]
            groups = [account, *(group for group in account.values() if isinstance(group, dict))]
            return any(group.get("email_sender_authentication") for group in groups)

    async def comment(self, ticket: Ticket, text: str, public: bool) -> None:
        # Always send `public`. Without it, Zendesk copies the visibility of the comment before.
        update = {"comment": _bodies_of(text) | {"public": public}}
        guard = {"safe_update": True, "updated_stamp": ticket.version}
        await self.call(
            "PUT", f"tickets/{remote.segment(ticket.ticket_id)}", {"ticket": update | guard}
        )

    async def keep_files(self, comment: Comment) -> list[str]:
        assert self._ledger
        downloaded = await files.download(self._http, self.auth, comment.attachments)
        async with self._ledger.transaction() as db:
            return await attachments.keep(db, downloaded)

    async def tag(self, ticket_id: str, tags: tuple[str, ...]) -> None:
        """A POST here, or `tags` in an update, would replace the ticket's own."""
        await self.call("PUT", f"tickets/{remote.segment(ticket_id)}/tags", {"tags": list(tags)})

    async def changed(
        self, since: datetime, cursor: str | None
    ) -> AsyncIterator[tuple[list[str], str | None]]:
        start_time = int(since.timestamp()) - WITHHELD_SECONDS
        while True:
            place: Json = {"cursor": cursor} if cursor else {"start_time": start_time}
            page = await self.call("GET", "incremental/tickets/cursor", query=place)
            with remote.readable(NAME):
                alive = [t for t in page["tickets"] if t.get("status") not in ("closed", "deleted")]
                ids, cursor = [str(ticket["id"]) for ticket in alive], page.get("after_cursor")
            yield ids, cursor
            if page.get("end_of_stream", True) or not cursor:
                return

    async def listed(self, path: str, name: str) -> list[Json]:
        return [row for page in await self._pages(path, {}) for row in page[name]]

    async def _pages(self, path: str, query: Json) -> list[Json]:
        """Only the query of a `next_page` link is used, so the token never goes to another host."""
        pages, query = list[Json](), query | {"page[size]": str(remote.PAGE_SIZE)}
        for _ in range(remote.MAX_PAGES + 1):
            page = await self.call("GET", path, query=query)
            pages.append(page)
            if (meta := page.get("meta") or {}).get("has_more"):
                query["page[after]"] = meta["after_cursor"]
            elif not meta and page.get("next_page"):
                query = dict(httpx2.URL(page["next_page"]).params)
            else:
                return pages
        raise Refused(f"{NAME} has too many pages of {path}.")

    async def call(
        self, method: str, path: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        """Raises `ToolError` for a fault that may pass, and `Refused` for a lasting one."""
        try:
            return _body_of(await self._request(method, path, body, query))
        except CredentialRefused as error:
            if self._ledger:
                await cases.credential_refused(self._ledger, error.variable, str(error))
            raise

    async def _request(
        self, method: str, path: str, body: Json | None, query: Json | None
    ) -> httpx2.Response:
        try:
            return await self._http.request(
                method, f"/api/v2/{path}", json=body, params=query, auth=self.auth
            )
        except httpx2.HTTPError as error:
            late = isinstance(error, httpx2.TimeoutException)
            raise remote.no_reply(NAME, "ZENDESK_SUBDOMAIN", timed_out=late, cause=error) from None

    async def _user(self, user_id: int | None) -> Json:
        """Empty for Zendesk's system user, and for a user who was deleted."""
        if (user_id or 0) <= 0:
            return {}
        try:
            return dict((await self.call("GET", f"users/{user_id}"))["user"])
        except Missing:
            return {}


def _comment(comment: Json, ticket: Json, users: dict[int, Json], is_first: bool) -> Comment:
    author = _author_of(comment, ticket, users)
    text = comment["body"] or ""
    if author != "staff":  # the plain body keeps what the mail's HTML hid from its reader
        text = comment.get("html_body") or text
    if is_first:
        text = _without_follow_up_line(text, ticket)
    created_at = datetime.fromisoformat(comment["created_at"])
    is_public, attached = comment["public"] is True, files.listed_in(comment)
    return Comment(str(comment["id"]), author, is_public, text, created_at, attached)


def _author_of(comment: Json, ticket: Json, users: dict[int, Json]) -> Author:
    flags = set((comment.get("metadata") or {}).get("flags") or [])
    is_staff = users.get(comment["author_id"], {}).get("role") in ("agent", "admin")
    is_system = (comment["author_id"] or 0) <= 0
    if not comment["public"]:
        return "staff"
    if is_staff or is_system:
        if _source_of(comment).get("rel") == "merge" or _MERGE_NOTICE.match(comment["body"] or ""):
            return "machine"
        if is_staff:
            return "staff"
    if MACHINE_FLAG in flags:
        return "machine"
    if is_system:
        return "transcript"
    if comment["author_id"] != ticket["requester_id"]:
        return "stranger"
    return "doubted" if flags - {ATTACHMENT_TOO_LARGE_FLAG} else "requester"


def _source_of(ticket_or_comment: Json) -> Json:
    return (ticket_or_comment.get("via") or {}).get("source") or {}


def _without_follow_up_line(text: str, ticket: Json) -> str:
    """Zendesk opens a follow-up with the closed ticket's number and subject, and that number would
    be read as an order's. Outside English, that number is how we recognise the line."""
    text, found = re.subn(rf"{_FOLLOW_UP} {_linked('[0-9]+')}(?:{_SUBJECT})?", "", text, count=1)
    closed_id = (_source_of(ticket).get("from") or {}).get("ticket_id")
    closed_id = closed_id or ticket.get("via_followup_source_id")
    if found or not closed_id:
        return text
    opening_tags = r"\A((?:\s|<[^<>]*>)*+)"
    line = rf"[^<\n]{{0,200}}?{_linked(str(int(closed_id)))}(?:{_SUBJECT}|\.?(?=[<\n]))"
    return re.sub(opening_tags + line, r"\1", text)


def _linked(number: str) -> str:
    """A pattern for a ticket's number, which Zendesk may have made a link."""
    return rf"(?:<a\b[^<>]*>)?#?\b{number}\b(?:</a>)?"


def _bodies_of(text: str) -> Json:
    """Zendesk fills in `{{placeholders}}` in any comment, and reads Markdown unless it is given
    HTML. An invisible word joiner after the first brace keeps a placeholder as text."""
    text = re.sub(r"\{(?=[{%])", "{\N{WORD JOINER}", text)
    return {"body": text, "html_body": html.escape(text).replace("\n", "<br>")}


def _body_of(reply: httpx2.Response) -> Json:
    status = reply.status_code
    if status in (401, 403):
        raise CredentialRefused(
            SECRET, f"{NAME} refused {SECRET}, or its client's user lacks a right."
        )
    if status in (400, 404, 410, 422):
        raise (Missing if status in (404, 410) else Refused)(f"{NAME} answered HTTP {status}.")
    if not reply.is_success:
        wait_seconds = remote.retry_after(reply)
        raise ToolError(
            Code.UNAVAILABLE, f"{NAME} answered HTTP {status}.", retry_after_seconds=wait_seconds
        )
    with remote.readable(NAME):
        return dict(reply.json()) if reply.content else {}
