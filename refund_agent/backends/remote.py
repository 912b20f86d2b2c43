"""What the services that we reach over HTTP have in common: errors, replies and amounts."""

import math
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from refund_agent.core.errors import Code, NotSent, RefundRefused, ToolError
from refund_agent.core.money import exponent, format_money

# Longer than any timeout that the settings allow, so the caller's is always the one that fires.
CLIENT_TIMEOUT_SECONDS = 125
CONNECT_TIMEOUT_SECONDS = 5
PAGE_SIZE = 100
MAX_PAGES = 50
# Not plain "intent_id": a shop's own code may well use that name for a PaymentIntent.
INTENT_KEY = "refund_agent_intent_id"
REASON_KEY = "refund_agent_reason"
REFUSING_STATUSES = (400, 401, 402, 403, 404)
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)

Amount = Annotated[int, Field(ge=0)]
Currency = Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)]
Seconds = Annotated[int, Field(ge=0, lt=2**35)]


class Wire(BaseModel):
    """The fields that we read from a reply. Strict, so that an amount is never coerced."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class Entity(Wire):
    id: Annotated[str, StringConstraints(min_length=1)]


T = TypeVar("T")
E = TypeVar("E", bound=Entity)
W = TypeVar("W", bound=Wire)


class Rejected(ToolError):
    """An error reply. After a read it is UNAVAILABLE. After a send, it is a refusal if `certain`.

    `why` is always our own wording, because a gateway's can quote part of the key.
    """

    def __init__(
        self, gateway: str, status: int, why: str, *, certain: bool, retry_after: str | None
    ) -> None:
        super().__init__(
            Code.UNAVAILABLE,
            f"{gateway} answered HTTP {status}. {why}",
            retry_after_seconds=_seconds(retry_after) or (1.0 if status == 429 else None),
        )
        self.status = status
        self.certain = certain


def timeouts() -> httpx2.Timeout:
    """Connecting times out sooner than a send does, so that we can tell when nothing was sent."""
    return httpx2.Timeout(CLIENT_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS)


def no_reply(gateway: str, setting: str, *, timed_out: bool, cause: object = None) -> ToolError:
    kind = NotSent if isinstance(cause, _NEVER_CONNECTED) else ToolError
    if timed_out:
        return kind(Code.TIMEOUT, f"{gateway} did not answer in time.")
    return kind(Code.UNAVAILABLE, f"No reply came from {gateway}. Check the network and {setting}.")


def is_throttled(error: ToolError) -> bool:
    return isinstance(error, Rejected) and error.status == 429


def unreadable(gateway: str) -> ToolError:
    return ToolError(Code.UNAVAILABLE, f"{gateway} sent a reply that could not be read.")


@contextmanager
def readable(gateway: str) -> Iterator[None]:
    """Treat a reply with a missing field or an impossible value as unreadable."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise unreadable(gateway) from None


def parse(gateway: str, shape: type[W], data: object) -> W:
    try:
        return shape.model_validate(data)
    except ValidationError:
        raise unreadable(gateway) from None


async def about(payment_id: str, read: Awaitable[T]) -> T:
    """Await a read, and add the payment's id to any error."""
    try:
        return await read
    except ToolError as error:
        raise ToolError(
            error.code,
            f"Payment {payment_id} could not be read. {error}",
            retry_after_seconds=error.retry_after_seconds,
        ) from None


async def sent(request: Awaitable[T]) -> T:
    """Await a refund's request, and tell a certain refusal or throttling from no answer."""
    try:
        return await request
    except Rejected as error:
        if error.certain:
            raise RefundRefused(str(error)) from None
        if is_throttled(error):
            wait_seconds = error.retry_after_seconds
            raise NotSent(error.code, str(error), retry_after_seconds=wait_seconds) from None
        raise


def require_all_listed(gateway: str, refunded: int, listed: Iterable[int]) -> None:
    """Refuse a list of refunds that lags behind the payment's own total.

    Read the total first, so that a refund made in between cannot look like lag. Failed refunds
    belong in `listed`: a total that still includes one must not block the order for ever.
    """
    if refunded > sum(listed):
        raise ToolError(
            Code.UNAVAILABLE, f"{gateway} shows more refunded than it lists yet. Try again shortly."
        )


def segment(identifier: str) -> str:
    """An id as one path segment. Dots are escaped too, or ".." would climb the path."""
    return quote(identifier, safe="", errors="replace").replace(".", "%2E")


def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def retry_after(reply: httpx2.Response) -> float | None:
    return _seconds(reply.headers.get("retry-after"))


def _seconds(header: str | None) -> float | None:
    try:
        seconds = float(header or "")
    except ValueError:
        return None
    return seconds if 0 < seconds < math.inf else None


@dataclass(frozen=True)
class Units:
    """A gateway's way of counting money, and exact conversion from and to ISO minor units."""

    gateway: str
    decimals: Mapping[str, int]

    def to_wire(self, amount_minor: int, currency: str) -> int:
        if currency not in self.decimals:
            raise RefundRefused(self._unlisted(currency))
        if amount_minor <= 0:
            raise RefundRefused("A refund must be for more than zero.")
        places = self.decimals[currency]
        amount, rest = divmod(amount_minor * 10**places, 10 ** exponent(currency))
        # Both gateways take a three-decimal amount only when its last digit is 0.
        if rest or (places == 3 and amount % 10):
            raise RefundRefused(
                f"{self.gateway} cannot refund exactly {format_money(amount_minor, currency)}, "
                "and amounts are never rounded."
            )
        return int(amount)

    def from_wire(self, amount: int, currency: str) -> int:
        if currency not in self.decimals:
            raise ToolError(Code.TOOL_FAILED, self._unlisted(currency))
        amount_minor, rest = divmod(
            amount * 10 ** exponent(currency), 10 ** self.decimals[currency]
        )
        if rest:
            raise ToolError(
                Code.TOOL_FAILED,
                f"{self.gateway} shows a fraction that {currency} does not have, and amounts are "
                "never rounded. Handle this order in the gateway's dashboard.",
            )
        return int(amount_minor)

    def _unlisted(self, currency: str) -> str:
        return (
            f"The agent does not know how {self.gateway} counts {currency}. "
            "Handle this order in the gateway's dashboard."
        )


def decimals_table(codes_by_decimals: dict[int, str]) -> dict[str, int]:
    return {code: places for places, codes in codes_by_decimals.items() for code in codes.split()}


USUAL_TWO_DECIMALS = (
    "AED ARS AUD BDT BRL CAD CHF CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR KES LKR MAD MXN "
    "MYR NGN NOK NPR NZD PEN PHP PKR PLN QAR RON SAR SEK SGD THB TRY TWD USD ZAR"
)
