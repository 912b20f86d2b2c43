"""OAuth's client-credentials grant, for every service that uses it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from time import monotonic

import httpx2

from refund_agent.backends import remote
from refund_agent.core.errors import Code, NotSent, ToolError

RENEW_EARLY_SECONDS = 60
USUAL_LIFE_SECONDS = 1_800  # for a reply that does not say
# Called when a service refuses a credential, with the variable's name and our own explanation.
OnRefused = Callable[[str, str], Awaitable[None]]


class CredentialRefused(NotSent):
    """The service refused the credential that the environment variable `variable` holds."""

    def __init__(self, variable: str, why: str) -> None:
        super().__init__(Code.UNAVAILABLE, why)
        self.variable = variable


class Granted(remote.Wire):
    access_token: str
    expires_in: int | float | None = None
    scope: str | None = None


class ClientCredentials(httpx2.Auth):
    """Puts an access token on each request, and renews the token when it expires or is refused.

    `ask` requests a token. It runs apart from the request that needs the token, so that a failure
    to get a token is always `NotSent`, and is never mistaken for a lost answer to that request.
    """

    def __init__(
        self,
        service: str,
        secret_variable: str,
        ask: Callable[[], Awaitable[httpx2.Response]],
        *,
        header: str = "Authorization",
        prefix: str = "Bearer ",
    ) -> None:
        self.granted: Granted | None = None
        self._service = service
        self._variable = secret_variable
        self._ask = ask
        self._header = header
        self._prefix = prefix
        self._good_until = 0.0
        self._lock = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        token = await self._token()
        request.headers[self._header] = self._prefix + token
        reply = yield request
        if reply.status_code == 401:  # the service did not run the request, so it may go again
            await reply.aread()  # frees the connection, which the token's request may need
            request.headers[self._header] = self._prefix + await self._token(refused=token)
            yield request

    async def _token(self, refused: str | None = None) -> str:
        """The lock lets requests that find the same token stale share one renewal."""
        async with self._lock:
            if (
                not self.granted
                or self.granted.access_token == refused
                or monotonic() > self._good_until
            ):
                self.granted = await self._fetch()
                life = self.granted.expires_in or USUAL_LIFE_SECONDS
                self._good_until = monotonic() + max(life - RENEW_EARLY_SECONDS, life / 2)
            return self.granted.access_token

    async def _fetch(self) -> Granted:
        try:
            reply = await self._ask()
            if reply.is_success:
                return remote.parse(self._service, Granted, reply.json())
        except (httpx2.HTTPError, ValueError, ToolError):
            raise NotSent(Code.UNAVAILABLE, f"{self._service} gave no access token.") from None
        if reply.status_code in remote.REFUSING_STATUSES:
            why = (
                f"{self._service} refused {self._variable}, or the client id or account beside it."
            )
            raise CredentialRefused(self._variable, why)
        wait_seconds = remote.retry_after(reply)
        why = f"{self._service} answered HTTP {reply.status_code} when asked for an access token."
        raise NotSent(Code.UNAVAILABLE, why, retry_after_seconds=wait_seconds)
