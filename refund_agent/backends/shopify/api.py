"""Shopify's Admin GraphQL over HTTP: its token, its throttling, its errors and its pages."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial, reduce
from operator import getitem
from typing import Any

import httpx2

from refund_agent.backends import remote
from refund_agent.backends.shopify import ShopifySettings, queries
from refund_agent.backends.shopify.scalars import number_of
from refund_agent.backends.tokens import ClientCredentials, CredentialRefused, OnRefused
from refund_agent.core.errors import Code, NotSent, Refused, ToolError
from refund_agent.core.record import Json
from refund_agent.core.text import clip, printable

NAME, VERSION = "Shopify", "2026-10"
# How long a read waits for the rate limit's bucket to refill. After that, Temporal retries it.
MOST_WAITED_SECONDS = 10
_TOKEN_HEADER = "X-Shopify-Access-Token"
SCOPES_KEPT_SECONDS = 60  # every read of an order renews them
_NEVER_RUN = {"BAD_REQUEST", "MAX_COST_EXCEEDED"}


class Throttled(NotSent):
    pass


class NeverRun(Refused):
    """Shopify turned the operation down before it ran any of it."""


class Api:
    def __init__(self, settings: ShopifySettings, on_refused: OnRefused | None) -> None:
        base = settings.shopify_api_base or f"https://{settings.shopify_store}.myshopify.com"
        self._http = httpx2.AsyncClient(base_url=base, timeout=remote.timeouts())
        self._on_refused = on_refused
        self._auth = httpx2.Auth()
        self._scopes: set[str] = set()
        self._scopes_good_until = 0.0
        if fixed_token := settings.shopify_access_token:
            self._variable = "SHOPIFY_ACCESS_TOKEN"
            self._http.headers[_TOKEN_HEADER] = fixed_token.get_secret_value()
            return
        self._variable = "SHOPIFY_CLIENT_SECRET"
        secret = settings.shopify_client_secret
        form = {"grant_type": "client_credentials", "client_id": settings.shopify_client_id}
        form["client_secret"] = secret.get_secret_value() if secret else None
        ask = partial(self._http.post, "/admin/oauth/access_token", data=form)
        self._auth = ClientCredentials(NAME, self._variable, ask, header=_TOKEN_HEADER, prefix="")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def scopes(self) -> set[str]:
        """A scope to write something is also one to read it."""
        if time.monotonic() > self._scopes_good_until:
            await self.read(queries.SCOPES)
        return self._scopes

    async def read(self, query: str, **variables: object) -> Json:
        """For any operation that is harmless to repeat."""
        if "$catalogue" in query:
            variables["catalogue"] = "read_products" in await self.scopes()
        waited = 0.0
        while True:
            try:
                return await self.send(query, **variables)
            except NeverRun as error:
                raise ToolError(Code.TOOL_FAILED, str(error)) from None
            except Throttled as error:
                waited += (seconds := error.retry_after_seconds or 1)
                if waited > MOST_WAITED_SECONDS:
                    raise
            await asyncio.sleep(seconds)

    async def send(self, operation: str, **variables: object) -> Json:
        """Run an operation at most once.

        Raises `NeverRun` or `NotSent` if it did not run, and `ToolError` if it may have.
        """
        try:
            reply = await self._post(operation, variables)
            data = self._data_in(reply, is_mutation=operation.startswith("mutation"))
        except CredentialRefused as error:
            self._scopes_good_until = 0
            if self._on_refused:
                await self._on_refused(error.variable, str(error))
            raise
        if app := data.get("currentAppInstallation"):
            with remote.readable(NAME):
                granted = {scope["handle"] for scope in app["accessScopes"]}
            self._scopes = granted | {scope.replace("write_", "read_") for scope in granted}
            self._scopes_good_until = time.monotonic() + SCOPES_KEPT_SECONDS
        return data

    async def mutate(self, operation: str, **variables: object) -> Json:
        """As `send`. A user error is a refusal, in Shopify's words."""
        return _answer_in(await self.send(operation, **variables))

    async def stage(self, operation: str, **variables: object) -> Json:
        """As `mutate`, for a mutation that changes nothing yet."""
        return _answer_in(await self.read(operation, **variables))

    async def nodes(self, query: str, *path: str, **variables: object) -> AsyncIterator[Json]:
        """Every node of the connection at `path`. Each has the `shop`, if the query asks for it."""
        after = None
        for _ in range(remote.MAX_PAGES):
            data = await self.read(query, after=after, **variables)
            page = reduce(getitem, path, data)
            for node in filter(None, page["nodes"]):  # those of another type come empty
                yield node | {"shop": data.get("shop")}
            if not (after := _next_cursor(page)):
                return
        raise _too_many(path[-1])

    async def edits(self, order_gid: str) -> list[Json]:
        """The order's edits, each with a list of all its sales."""
        edits = self.nodes(queries.EDITS, "order", "agreements", id=order_gid)
        return [edit | {"sales": await self._sales(order_gid, edit)} async for edit in edits]

    async def unpage(self, kind: str, owner: Json) -> None:
        """Replace each of the owner's paged connections with a list of all its nodes."""
        for name in (name for of, name in queries.REST if of == kind):
            page, nodes = owner[name], list(owner[name]["nodes"])
            for _ in range(remote.MAX_PAGES):
                if not (after := _next_cursor(page)):
                    break
                place = {"id": owner["id"], "after": after}
                page = (await self.read(queries.REST[kind, name], **place))["owner"][name]
                nodes += page["nodes"]
            else:
                raise _too_many(name)
            owner[name] = nodes

    async def _sales(self, order_gid: str, edit: Json) -> list[Json]:
        page, sales = edit["sales"], list(edit["sales"]["nodes"])
        search = f"id:{number_of(edit['id'])}"
        for _ in range(remote.MAX_PAGES):
            if not (after := _next_cursor(page)):
                return sales
            data = await self.read(queries.REST_OF_EDIT, id=order_gid, search=search, after=after)
            [again] = data["order"]["agreements"]["nodes"]
            page = again["sales"]
            sales += page["nodes"]
        raise _too_many("edited lines")

    async def _post(self, operation: str, variables: Json) -> httpx2.Response:
        try:
            return await self._http.post(
                f"/admin/api/{VERSION}/graphql.json",
                json={"query": operation, "variables": variables},
                auth=self._auth,
            )
        except httpx2.HTTPError as error:
            late = isinstance(error, httpx2.TimeoutException)
            raise remote.no_reply(NAME, "SHOPIFY_STORE", timed_out=late, cause=error) from None

    def _data_in(self, reply: httpx2.Response, *, is_mutation: bool) -> Json:
        status = reply.status_code
        if status in (401, 403):
            raise CredentialRefused(self._variable, f"{NAME} refused {self._variable}.")
        if status in (402, 404, 423):
            why = f"{NAME} has the store in SHOPIFY_STORE as missing, frozen or locked."
            raise CredentialRefused("SHOPIFY_STORE", why)
        if status == 429:
            raise _throttled(remote.retry_after(reply))
        if status != 200:
            raise ToolError(Code.UNAVAILABLE, f"{NAME} answered HTTP {status}.")
        try:
            body = reply.json()
            if body.get("errors"):
                raise self._error_in(body, is_mutation)
            data: Json = dict(body["data"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise remote.unreadable(NAME) from None
        return data

    def _error_in(self, body: Json, is_mutation: bool) -> Exception:
        """Any error fails the whole reply, because a field that was denied would read as empty."""
        codes = {(error.get("extensions") or {}).get("code") for error in body["errors"]}
        ran = any((body.get("data") or {}).values())
        if codes == {"THROTTLED"} and not ran:
            return _throttled(_refill_seconds((body.get("extensions") or {}).get("cost")))
        if codes == {"ACCESS_DENIED"}:
            why = f"The app behind {self._variable} lacks a scope, or access to customer data."
            if not (ran and is_mutation):
                return CredentialRefused(self._variable, f"{why} {said(body['errors'])}")
        named = ", ".join(sorted(str(code)[:40] for code in codes if code)) or "an error"
        if codes <= _NEVER_RUN and not ran:
            return NeverRun(f"{NAME} turned the request down, with {named}.")
        return ToolError(Code.UNAVAILABLE, f"{NAME} answered with {named}.")


def said(errors: list[Json]) -> str:
    """Shopify repeats a message for each field that it applies to."""
    messages = dict.fromkeys(one["message"] for one in errors)
    return f"{NAME} said: " + clip(printable(" ".join(messages)), 300)


def _answer_in(data: Json) -> Json:
    with remote.readable(NAME):
        answer: Json = data["answer"]
        if errors := answer["userErrors"]:
            raise Refused(said(errors))
    return answer


def _next_cursor(page: Json) -> str | None:
    return str(page["pageInfo"]["endCursor"]) if page["pageInfo"]["hasNextPage"] else None


def _refill_seconds(cost: Any) -> float | None:
    try:
        bucket = cost["throttleStatus"]
        lacking = cost["requestedQueryCost"] - bucket["currentlyAvailable"]
        return max(0.05, float(lacking / bucket["restoreRate"]))
    except (KeyError, TypeError, ZeroDivisionError):
        return None


def _throttled(seconds: float | None) -> Throttled:
    return Throttled(Code.UNAVAILABLE, f"{NAME} is throttling.", retry_after_seconds=seconds or 1)


def _too_many(name: str) -> ToolError:
    return ToolError(Code.TOOL_FAILED, f"{NAME} has too many pages of {name}. Handle it there.")
