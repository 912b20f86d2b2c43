"""A loopback Zendesk: tokens, tickets with paged comments, safe updates, tags, and the export."""

import base64
import hmac
import html
import itertools
import json
import re
from collections import deque
from datetime import UTC, datetime, timedelta

from aiohttp import web

from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_agent.helpdesks.zendesk.api import Zendesk
from tests.support.fakes.gateway import Loopback

SECRET, HOOK_SECRET = "zendesk-client-secret", "zendesk-hook-secret"
OURS, AGENT, CARA, STRANGER = 1, 2, 3, 4
PAGE = 2  # so that every list has pages


def signed(ticket_id, secret=HOOK_SECRET):
    """A webhook's body and headers."""
    body, at = json.dumps({"ticket_id": str(ticket_id)}).encode(), "2026-12-01T10:00:00Z"
    signature = base64.b64encode(hmac.digest(secret.encode(), at.encode() + body, "sha256"))
    headers = {"X-Zendesk-Webhook-Signature": signature.decode()}
    return {"content": body, "headers": headers | {"X-Zendesk-Webhook-Signature-Timestamp": at}}


def _stamp(at):
    return at.strftime("%Y-%m-%dT%H:%M:%SZ")


class FakeZendesk(Loopback):
    def __init__(self):
        self.users = {
            OURS: {"role": "admin", "email": "bot@example.com"},
            AGENT: {"role": "agent", "email": "staff@example.com"},
            CARA: {"role": "end-user", "email": "Cara@Example.com"},
            STRANGER: {"role": "end-user", "email": "other@example.com"},
        }
        self.tickets, self.changes, self.requests = {}, [], []
        self.made = {"webhooks": {}, "triggers": {}}
        self.tokens, self.revoked, self.checks_senders = set(), False, True
        self.side_loads, self.files = True, {}
        self.faults = deque()  # of the next public comments: "drop", a status, or a function
        self._numbers = itertools.count(100)

    @property
    def settings(self):
        keys = {
            "zendesk_subdomain": "lamps",
            "zendesk_client_id": "agent",
            "zendesk_client_secret": SECRET,
        }
        return keys | {
            "zendesk_api_base": self.url,
            "zendesk_webhook_secret": HOOK_SECRET,
            "zendesk_poll_seconds": 0,
        }

    def open_ticket(self, text, subject="Help", requester=CARA, **comment):
        ticket = {"id": next(self._numbers), "subject": subject, "requester_id": requester}
        ticket |= {"status": "new", "tags": ["vip"], "comments": [], "versions": 0}
        self.tickets[ticket["id"]] = ticket
        self.write(ticket["id"], text, **{"author": requester} | comment)
        return ticket["id"]

    def write(self, ticket_id, text, author=CARA, public=True, flags=(), days_ago=0, **more):
        at = _stamp(datetime.now(UTC) - timedelta(days=days_ago))
        comment = {
            "id": next(self._numbers),
            "author_id": author,
            "public": public,
            "created_at": at,
        }
        comment |= {"body": text, "html_body": f'<div class="zd-comment">{text}</div>'}
        comment["metadata"] = {"flags": list(flags)} if flags else {}
        self.tickets[ticket_id]["comments"].append(comment | more)
        self.touch(ticket_id)

    def upload(self, name, data):
        """An entry for a comment's `attachments`. With no data, its download fails."""
        self.files |= {name: data} if data else {}
        listed = {"file_name": name, "content_type": "image/jpeg", "size": len(data or "")}
        return listed | {"content_url": f"{self.url}/attachments/{name}"}

    def touch(self, ticket_id):
        ticket = self.tickets[ticket_id]
        ticket["versions"] += 1
        ticket["updated_at"] = _stamp(
            datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=ticket["versions"])
        )
        self.changes.append(ticket_id)

    def ours(self, ticket_id, public):
        comments = self.tickets[ticket_id]["comments"]
        return [c["body"] for c in comments if (c["author_id"], c["public"]) == (OURS, public)]

    def _client(self, **overrides):
        return Zendesk(ZendeskSettings.model_validate(self.settings | overrides))

    def _app(self):
        @web.middleware
        async def guard(request, handler):
            self.requests.append(f"{request.method} {request.path}")
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if request.path != "/oauth/tokens" and (self.revoked or token not in self.tokens):
                return web.json_response({"error": "invalid_token"}, status=401)
            try:
                answer = await handler(request)
            except KeyError:
                return web.json_response({"error": "RecordNotFound"}, status=404)
            return answer if isinstance(answer, web.Response) else web.json_response(answer)

        app, ticket = web.Application(middlewares=[guard]), "/api/v2/tickets/{id}"
        app.router.add_post("/oauth/tokens", self._token)
        app.router.add_get("/attachments/{name}", self._file)
        app.router.add_get(ticket, self._read)
        app.router.add_put(ticket, self._update)
        app.router.add_get(f"{ticket}/comments", self._comments)
        app.router.add_put(f"{ticket}/tags", self._tag)
        app.router.add_get("/api/v2/users/{id}", self._user)
        app.router.add_get("/api/v2/account/settings", self._account)
        app.router.add_get("/api/v2/incremental/tickets/cursor", self._export)
        app.router.add_get("/api/v2/webhooks/{id}/signing_secret", self._signing_secret)
        app.router.add_route("*", "/api/v2/{kind:webhooks|triggers}", self._rules)
        app.router.add_put("/api/v2/{kind:webhooks|triggers}/{id}", self._rules)
        return app

    def _ticket(self, request):
        return self.tickets[int(request.match_info["id"])]

    async def _token(self, request):
        grant = await request.json()
        assert (grant["grant_type"], grant["scope"]) == ("client_credentials", "read write")
        if self.revoked or grant["client_secret"] != SECRET:
            return web.json_response({"error": "invalid_client"}, status=401)
        self.tokens.add(token := f"token-{next(self._numbers)}")
        return {"access_token": token, "scope": "read write"}

    async def _file(self, request):
        return web.Response(body=self.files[request.match_info["name"]])

    async def _read(self, request):
        ticket = {k: v for k, v in self._ticket(request).items() if k != "comments"}
        return {"ticket": ticket} | self._side_loaded(request, [ticket["requester_id"]])

    async def _comments(self, request):
        page = _page(request, "comments", self._ticket(request)["comments"])
        return page | self._side_loaded(request, [one["author_id"] for one in page["comments"]])

    def _side_loaded(self, request, ids):
        if not (self.side_loads and request.query.get("include") == "users"):
            return {}
        return {"users": [self.users[one] | {"id": one} for one in self.users.keys() & ids]}

    async def _update(self, request):
        ticket, update = self._ticket(request), (await request.json())["ticket"]
        assert (
            update.keys() == {"comment", "safe_update", "updated_stamp"} and update["safe_update"]
        )
        fault = self.faults.popleft() if self.faults and update["comment"]["public"] else None
        if callable(fault):
            fault()
        if isinstance(fault, int) or ticket["status"] == "closed":
            return web.json_response({}, status=fault or 422, headers={"Retry-After": "1"})
        if update["updated_stamp"] != ticket["updated_at"]:
            return web.json_response({"error": "UpdateConflict"}, status=409)
        shown = _as_shown(update["comment"]).replace("{{ticket.id}}", str(ticket["id"]))
        self.write(ticket["id"], shown, OURS, update["comment"]["public"])
        if fault == "drop":
            request.transport.abort()
        return {"ticket": {"id": ticket["id"]}}

    async def _tag(self, request):
        ticket = self._ticket(request)
        ticket["tags"] = list(dict.fromkeys(ticket["tags"] + (await request.json())["tags"]))
        self.touch(ticket["id"])
        return {"tags": ticket["tags"]}

    async def _user(self, request):
        return {"user": self.users[int(request.match_info["id"].replace("me", str(OURS)))]}

    async def _account(self, _):
        return {"settings": {"email": {"email_sender_authentication": self.checks_senders}}}

    async def _export(self, request):
        if int(request.query.get("start_time", 0)) > datetime.now(UTC).timestamp() - 60:
            return web.json_response({"error": "StartTimeTooRecent"}, status=422)
        start = int(request.query.get("cursor", 0))
        ids = self.changes[start : start + PAGE]
        tickets = [{"id": one, "status": self.tickets[one]["status"]} for one in ids]
        is_last = start + PAGE >= len(self.changes)
        return {"tickets": tickets, "after_cursor": str(start + len(ids)), "end_of_stream": is_last}

    async def _signing_secret(self, request):
        assert request.match_info["id"] in self.made["webhooks"]
        return {"signing_secret": {"secret": HOOK_SECRET}}

    async def _rules(self, request):
        kind = request.match_info["kind"]
        if request.method == "GET":
            return _page(request, kind, list(self.made[kind].values()))
        key = request.match_info.get("id") or str(next(self._numbers))
        self.made[kind][key] = (await request.json())[kind[:-1]] | {"id": key}
        return {kind[:-1]: self.made[kind][key]}


def _as_shown(comment):
    """The words that a reader sees: tags are not among them, nor a Markdown link's address."""
    if "html_body" not in comment:
        return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", comment["body"])
    return html.unescape(re.sub("<.*?>", "", comment["html_body"].replace("<br>", "\n")))


def _page(request, name, rows):
    end = int(request.query.get("page[after]", 0)) + PAGE
    return {
        name: rows[end - PAGE : end],
        "meta": {"has_more": end < len(rows), "after_cursor": str(end)},
    }
