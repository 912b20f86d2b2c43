"""A Stripe on loopback. Each payment is an intent `pi_X` and its charge `ch_X`."""

import re

from aiohttp import web

from refund_agent.backends.stripe.gateway import StripeGateway
from tests.support.fakes.gateway import (
    DeciderResponse,
    FakeGateway,
    FakePayment,
    FakeRefund,
    Json,
    Refusal,
    Send,
    respond,
)

API_KEY = "sk_test_loopbackOnly7Qx4"
_QUERY = re.compile(r"metadata\['order_id'\]:'((?:[^'\\]|\\.)*)'")
_METADATA = re.compile(r"metadata\[([^\[\]]{1,40})\]")
_REFUND_STATUSES = {"processing": "pending", "cancelled": "canceled"}
_INTENT_STATUSES = {
    "captured": "succeeded",
    "authorized": "requires_capture",
    "failed": "requires_payment_method",
    "voided": "canceled",
}


def error(
    status: int, message: str, code: str | None = None, kind: str = "invalid_request_error"
) -> DeciderResponse:
    return status, {"error": {"type": kind, "message": message} | ({"code": code} if code else {})}


_ERRORS = {
    "500": error(500, "An unknown error occurred.", kind="api_error"),
    "409": error(409, "The key is in use.", "idempotency_key_in_use"),
    "429": error(429, "Too many requests.", "rate_limit"),
    "busy": error(429, "The object is locked.", "lock_timeout"),
    "refuse": error(400, "The charge cannot be refunded.", "charge_not_refundable"),
    "clash": error(400, "The key was used with other parameters.", kind="idempotency_error"),
    "no_route": error(404, "Unrecognized request URL."),
}


class FakeStripe(FakeGateway):
    name = "stripe"
    _payment_prefix = "pi_"
    _refund_prefix = "re_"
    _stores_errors = True

    def __init__(self, api_key: str = API_KEY) -> None:
        super().__init__()
        self.api_key = api_key
        # Payment id to the order id that search still has for it; None when not indexed yet.
        self.stale_index: dict[str, str | None] = {}

    @property
    def settings(self) -> dict[str, str]:
        return {"gateway": "stripe", "stripe_api_key": self.api_key, "stripe_api_base": self.url}

    def _client(self, **overrides: str) -> StripeGateway:
        return StripeGateway(**{"api_key": API_KEY, "base_url": self.url} | overrides)

    def _wire(self, amount_minor: int, currency: str) -> int:
        return {"ISK": amount_minor * 100, "MGA": amount_minor // 100}.get(currency, amount_minor)

    def _error(self, kind: str) -> DeciderResponse:
        return _ERRORS[kind]

    def _unauthorised(self, request: web.Request) -> DeciderResponse | None:
        given = request.headers.get("Authorization", "")
        if given == f"Bearer {self.api_key}":
            return None
        return error(401, f"Invalid API Key provided: {given[7:15]}****{given[-4:]}")

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/payment_intents/search", self._search),
            web.get("/v1/charges/search", self._search),
            web.get("/v1/payment_intents/{id}", self._get_intent),
            web.get("/v1/charges/{id}", self._get_charge),
            web.get("/v1/refunds", self._list_refunds),
            web.post("/v1/refunds", self._create_refund),
        ]

    async def _get_intent(self, request: web.Request) -> web.Response:
        query = _only(dict(request.query), "expand[0]", "expand[]")
        payment = self._find("pi_", request.match_info["id"])
        return respond((200, self._intent(payment, "latest_charge" in query.values())))

    async def _get_charge(self, request: web.Request) -> web.Response:
        _only(dict(request.query))
        return respond((200, self._charge(self._find("ch_", request.match_info["id"]))))

    async def _search(self, request: web.Request) -> web.Response:
        query = _only(dict(request.query), "query", "limit", "page")
        if self.search_down:
            return respond(error(400, "Search is not available in your region."))
        if not (match := _QUERY.fullmatch(query.get("query", ""))):
            return respond(error(400, "The query could not be parsed."))
        hits = self._found_for(re.sub(r"\\(.)", r"\1", match[1]).lower())
        start = int(query.get("page", 0))
        end = start + _limit(query)
        show = self._charge if "charges" in request.path else self._intent
        more = end < len(hits)
        page = {"data": [show(hit) for hit in hits[start:end]], "has_more": more}
        page |= {"object": "search_result", "next_page": str(end) if more else None}
        return respond((200, page))

    def _found_for(self, order_id: str) -> list[FakePayment]:
        return [
            payment
            for id_, payment in self.payments.items()
            if (self.stale_index.get(id_, payment.order_id) or "").lower() == order_id
        ]

    async def _list_refunds(self, request: web.Request) -> web.Response:
        query = _only(dict(request.query), "payment_intent", "charge", "limit", "starting_after")
        refunds = self._listed(self._named(query))
        if after := query.get("starting_after"):
            refunds = refunds[[refund.refund_id for refund in refunds].index(after) + 1 :]
        data = [self._refund(refund) for refund in refunds[: _limit(query)]]
        more = len(data) < len(refunds)
        return respond((200, {"object": "list", "data": data, "has_more": more}))

    async def _create_refund(self, request: web.Request) -> web.Response:
        body: Json = dict(await request.post())
        payment_id = body.get("payment_intent") or body.get("charge", "")
        send = Send(request.headers.get("Idempotency-Key"), body, payment_id)
        self.sends.append(send)
        if request.content_type != "application/x-www-form-urlencoded":
            return respond(error(400, "Requests must be form-encoded."))
        plain = {key: value for key, value in body.items() if not _METADATA.fullmatch(key)}
        _only(plain, "payment_intent", "charge", "amount", "reason")
        if not re.fullmatch("[1-9][0-9]*", body.get("amount", "1")):
            return respond(error(400, "Invalid positive integer.", "parameter_invalid_integer"))
        if len(send.key or "") > 255 or any(len(value) > 500 for value in body.values()):
            return respond(error(400, "A value is too long."))
        self._named(body)
        return await self._answer(request, send)

    def _execute(self, send: Send) -> DeciderResponse:
        payment = self._named(send.body)
        left = self._left(payment)
        amount = int(send.body.get("amount", left))
        if payment.status != "captured":
            return _ERRORS["refuse"]
        if payment.disputed:
            return error(400, "The charge has been charged back.", "charge_disputed")
        if self.has_ceiling and left <= 0:
            return error(400, "The charge has already been refunded.", "charge_already_refunded")
        if self.has_ceiling and amount > left:
            return error(400, "The amount is greater than the unrefunded amount on the charge.")
        tags = {m[1]: value for key, value in send.body.items() if (m := _METADATA.fullmatch(key))}
        return 200, self._refund(self._new_refund(payment, amount, tags))

    def _named(self, params: Json) -> FakePayment:
        if ("charge" in params) == ("payment_intent" in params):
            raise Refusal(error(400, "Give one of charge and payment_intent."))
        if "charge" in params:
            return self._find("ch_", params["charge"])
        return self._find("pi_", params["payment_intent"])

    def _find(self, prefix: str, id_: str) -> FakePayment:
        payment = self.payments.get(f"pi_{id_[3:]}") or self.payments.get(f"ch_{id_[3:]}")
        if not payment or not id_.startswith(prefix):
            raise Refusal(error(404, f"No such object: '{id_}'", "resource_missing"))
        return payment

    def _intent(self, payment: FakePayment, expand: bool = False) -> Json:
        return _common(payment) | {
            "id": f"pi_{payment.payment_id[3:]}",
            "object": "payment_intent",
            "status": _INTENT_STATUSES[payment.status],
            "amount_received": payment.captured,
            "client_secret": f"pi_{payment.payment_id[3:]}_secret_forTheBrowser",
            "latest_charge": self._charge(payment) if expand else f"ch_{payment.payment_id[3:]}",
        }

    def _charge(self, payment: FakePayment) -> Json:
        refunded = self._shown_refunded(payment)
        return _common(payment) | {
            "id": f"ch_{payment.payment_id[3:]}",
            "object": "charge",
            "payment_intent": f"pi_{payment.payment_id[3:]}",
            "status": "failed" if payment.status == "failed" else "succeeded",
            "captured": payment.status == "captured",
            "amount_captured": payment.captured,
            "amount_refunded": refunded,
            "refunded": payment.status == "voided" or 0 < payment.captured <= refunded,
            "disputed": payment.disputed,
            "payment_method_details": payment.fields.get("payment_method_details", _card(payment)),
        }

    def _refund(self, refund: FakeRefund) -> Json:
        return {
            "id": refund.refund_id,
            "object": "refund",
            "amount": refund.amount,
            "currency": self.payments[refund.payment_id].currency.lower(),
            "charge": f"ch_{refund.payment_id[3:]}",
            "payment_intent": f"pi_{refund.payment_id[3:]}",
            "status": _REFUND_STATUSES.get(refund.status, refund.status),
            "metadata": refund.tags,
            "created": refund.created,
        }


def _card(payment: FakePayment) -> Json:
    """Unless a test says otherwise, the payments of one order are made with one card."""
    return {"type": "card", "card": {"brand": "visa", "fingerprint": f"fp{payment.order_id}"}}


def _common(payment: FakePayment) -> Json:
    return {
        "amount": payment.amount,
        "currency": payment.currency.lower(),
        "created": payment.created,
        "metadata": {"order_id": payment.order_id} if payment.order_id else {},
    } | payment.fields


def _only(params: Json, *allowed: str) -> Json:
    if unknown := params.keys() - set(allowed):
        raise Refusal(error(400, f"Received unknown parameters: {unknown}", "parameter_unknown"))
    return params


def _limit(query: Json) -> int:
    if not 1 <= (limit := int(query.get("limit", 10))) <= 100:
        raise Refusal(error(400, "The limit must be from 1 to 100."))
    return limit
