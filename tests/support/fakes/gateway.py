"""What the fake gateways share: their records, their faults and the life of a send."""

import asyncio
import contextlib
import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from refund_agent.backends.razorpay.gateway import RazorpayGateway
from refund_agent.backends.stripe.gateway import StripeGateway

Json = dict[str, Any]
DeciderResponse = tuple[int, Any]

_AFTER_COMMIT = ("commit_then_drop", "commit_then_hang", "commit_then_500", "commit_then_garble")
FAULTS = (*_AFTER_COMMIT, "hang_then_commit", "500", "409", "429", "busy", "refuse", "html")


@dataclass
class FakePayment:
    payment_id: str
    order_id: str | None
    amount: int  # in the gateway's units, as are all amounts in these records
    currency: str
    status: str
    captured: int
    disputed: bool
    created: int
    fields: Json = field(default_factory=dict)  # more, as they go on the wire


@dataclass
class FakeRefund:
    refund_id: str
    payment_id: str
    amount: int
    status: str
    intent_id: str | None = None
    tags: Json = field(default_factory=dict)
    receipt: str | None = None
    hidden: bool = False
    created: int = field(default_factory=lambda: int(time.time()))

    @property
    def counts(self) -> bool:
        return self.status not in ("failed", "cancelled")


@dataclass(frozen=True)
class Send:
    key: str | None
    body: Json
    payment_id: str


class Loopback(ABC):
    """A server on a free loopback port, which closes the clients that it handed out."""

    name: str
    url: str

    @abstractmethod
    def _app(self) -> web.Application: ...

    @abstractmethod
    def _client(self, **overrides: str) -> StripeGateway | RazorpayGateway: ...

    async def __aenter__(self) -> Self:
        self._clients: list[StripeGateway | RazorpayGateway] = []
        self._runner = web.AppRunner(self._app(), access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception: object) -> None:
        for client in self._clients:
            await client.aclose()
        await self._runner.cleanup()

    def gateway(self, **overrides: str) -> StripeGateway | RazorpayGateway:
        self._clients.append(self._client(**overrides))
        return self._clients[-1]


class FakeGateway(Loopback):
    _payment_prefix: str
    _refund_prefix: str
    _stores_errors: bool

    def __init__(self) -> None:
        self.payments: dict[str, FakePayment] = {}
        self.refunds: list[FakeRefund] = []
        self.sends: list[Send] = []
        self.new_refund_status = "succeeded"
        self.hide_new_refunds = False
        self.totals_lag = False  # hidden refunds are missing from the payment's total too
        self.reads_down = False
        self.search_down = False
        self.throttled_searches = 0
        self.requests: list[str] = []
        self.honours_keys = True
        self.has_ceiling = True
        self.hang_seconds: float | None = None  # a hang ends by itself after this long
        self.pick_fault: Callable[[], str | None] | None = None
        self.forgets_dropped_keys: Callable[[], bool] = lambda: False
        self.canned: dict[str, DeciderResponse] = {}  # by path, in place of the fake's own answer
        self._faults: deque[str] = deque()
        self._stored: dict[str, tuple[Send, DeciderResponse]] = {}
        self._running: set[str] = set()
        self._released = asyncio.Event()
        self._numbers = itertools.count(1)

    async def __aexit__(self, *exception: object) -> None:
        self.release()
        await super().__aexit__()

    def add_payment(
        self,
        order_id: str | None,
        amount_minor: int,
        currency: str,
        payment_id: str | None = None,
        *,
        status: str = "captured",
        captured_minor: int | None = None,
        disputed: bool = False,
        created_at: datetime | None = None,
        **fields: Any,
    ) -> str:
        """With no `order_id`, nothing at the gateway ties the payment to an order."""
        payment_id = payment_id or self._new_id(self._payment_prefix)
        captured = (captured_minor or amount_minor) if status == "captured" else 0
        self.payments[payment_id] = FakePayment(
            payment_id=payment_id,
            order_id=order_id,
            amount=self._wire(amount_minor, currency),
            currency=currency,
            status=status,
            captured=self._wire(captured, currency),
            disputed=disputed,
            created=int(created_at.timestamp() if created_at else time.time()),
            fields=fields,
        )
        return payment_id

    def add_refund(self, payment_id: str, amount_minor: int) -> str:
        """A refund by staff. Nothing limits it."""
        payment = self.payments[payment_id]
        return self._new_refund(payment, self._wire(amount_minor, payment.currency), {}).refund_id

    def refunds_of(self, payment_id: str) -> list[FakeRefund]:
        return [one for one in self.refunds if one.payment_id == payment_id]

    def set_refund_status(self, refund_id: str, status: str) -> None:
        """Takes the shop's words. Any other goes on the wire as it is."""
        next(refund for refund in self.refunds if refund.refund_id == refund_id).status = status

    def expire_keys(self) -> None:
        self._stored.clear()

    def reveal(self) -> None:
        self.hide_new_refunds = False
        for refund in self.refunds:
            refund.hidden = False

    def fail_next(self, *faults: str) -> None:
        assert set(faults) <= set(FAULTS), faults
        self._faults.extend(faults)

    def release(self) -> None:
        """End the hangs that have begun."""
        self._released.set()
        self._released = asyncio.Event()

    async def wait_for_send(self, count: int = 1, timeout_seconds: float = 30) -> None:
        async with asyncio.timeout(timeout_seconds):
            while len(self.sends) < count:
                await asyncio.sleep(0.005)

    @abstractmethod
    def _routes(self) -> list[web.RouteDef]: ...

    @abstractmethod
    def _unauthorised(self, request: web.Request) -> DeciderResponse | None: ...

    @abstractmethod
    def _error(self, kind: str) -> DeciderResponse:
        """The reply for a fault's name, or for "clash" or "no_route"."""

    @abstractmethod
    def _execute(self, send: Send) -> DeciderResponse: ...

    def _wire(self, amount_minor: int, currency: str) -> int:
        return amount_minor

    def _app(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.requests.append(request.path)
            if self.throttled_searches and request.path.endswith(("/search", "/orders")):
                self.throttled_searches -= 1
                return respond(self._error("429"))
            if reply := self._unauthorised(request) or self.canned.get(request.path):
                return respond(reply)
            if request.method == "GET" and self.reads_down:
                return respond(self._error("500"))
            try:
                return await handler(request)
            except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
                return respond(self._error("no_route"))
            except Refusal as refusal:
                return respond(refusal.reply)

        app = web.Application(middlewares=[guard])
        app.add_routes(self._routes())
        return app

    async def _answer(self, request: web.Request, send: Send) -> web.Response:
        picked = self.pick_fault() if self.pick_fault and not self._faults else None
        fault = self._faults.popleft() if self._faults else picked
        assert fault is None or fault in FAULTS, fault
        if fault == "html":
            return web.Response(status=502, text="<h1>Bad Gateway</h1>", content_type="text/html")
        if fault in ("409", "429", "busy"):
            return respond(self._error(fault))
        if fault in ("500", "refuse"):
            if send.key and self._stores_errors and send.key not in self._running:
                self._stored.setdefault(send.key, (send, self._error(fault)))
            return respond(self._error(fault))
        response = await self._once(send, fault)
        if fault == "commit_then_hang":
            await self._hang()
        if fault == "commit_then_drop" and self.forgets_dropped_keys():
            self._stored.pop(send.key, None)
        if fault == "commit_then_drop" and request.transport:
            request.transport.abort()
        if fault == "commit_then_garble":
            return web.Response(text='{"id": "', content_type="application/json")
        return respond(self._error("500")) if fault == "commit_then_500" else response

    async def _once(self, send: Send, fault: str | None) -> web.Response:
        key = send.key if self.honours_keys else None
        if key in self._running:
            return respond(self._error("409"))
        if key in self._stored:
            first, reply = self._stored[key]
            if first != send:
                return respond(self._error("clash"))
            return respond(reply, {"Idempotent-Replayed": "true"})
        if fault == "hang_then_commit":
            self._running |= {key} if key else set()
            await self._hang()
            self._running -= {key}
        reply = self._execute(send)
        if fault == "commit_then_500" and self._stores_errors:
            reply = self._error("500")
        if key and (reply[0] == 200 or self._stores_errors):
            self._stored[key] = (send, reply)
        return respond(reply)

    async def _hang(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.hang_seconds):
                await self._released.wait()

    def _new_id(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers):014}"

    def _new_refund(self, payment: FakePayment, amount: int, tags: Json) -> FakeRefund:
        id_, intent_id = self._new_id(self._refund_prefix), tags.get("refund_agent_intent_id")
        refund = FakeRefund(
            id_, payment.payment_id, amount, self.new_refund_status, intent_id, tags
        )
        refund.hidden = self.hide_new_refunds
        self.refunds.append(refund)
        return refund

    def _listed(self, payment: FakePayment) -> list[FakeRefund]:
        return [one for one in self.refunds_of(payment.payment_id)[::-1] if not one.hidden]

    def _left(self, payment: FakePayment) -> int:
        own = self.refunds_of(payment.payment_id)
        return payment.captured - sum(one.amount for one in own if one.counts)

    def _shown_refunded(self, payment: FakePayment) -> int:
        if self.totals_lag:
            return sum(r.amount for r in self._listed(payment) if r.counts)
        return payment.captured - self._left(payment)


class Refusal(Exception):
    def __init__(self, reply: DeciderResponse) -> None:
        self.reply = reply


def respond(reply: DeciderResponse, headers: dict[str, str] | None = None) -> web.Response:
    status, body = reply
    headers = {"Retry-After": "1"} if status == 429 else headers
    return web.json_response(body, status=status, headers=headers)
