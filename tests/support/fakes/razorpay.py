"""A Razorpay on loopback. A shop's order is one Razorpay order, with the shop's id as receipt."""

import base64
import hashlib
import re
import zlib

from aiohttp import web

from refund_agent.backends.razorpay.gateway import RazorpayGateway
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

KEY_ID = "rzp_test_loopbackOnly"
KEY_SECRET = "loopbackSecret9Zk2"
_REFUND_STATUSES = {"processing": "pending", "succeeded": "processed", "cancelled": "failed"}


def error(status: int, description: str, code: str = "BAD_REQUEST_ERROR") -> DeciderResponse:
    return status, {"error": {"code": code, "description": description, "metadata": {}}}


_ERRORS = {
    "500": error(500, "The server encountered an error.", "SERVER_ERROR"),
    "409": error(409, "Another request with the same idempotency key is still in progress."),
    "429": error(429, "Too many requests"),
    "busy": error(400, "Request failed because another payment operation is in progress"),
    "refuse": error(400, "Refund is not supported as the payment is more than 6 months old"),
    "clash": error(409, "Different request with the same idempotency key has been processed."),
    "no_route": error(400, "The requested URL was not found on the server."),
}


class FakeRazorpay(FakeGateway):
    name = "razorpay"
    _payment_prefix = "pay_"
    _refund_prefix = "rfnd_"
    _stores_errors = False

    def __init__(self) -> None:
        super().__init__()
        # Off, because users report it but Razorpay does not promise it.
        self.refuses_repeated_receipts = False
        self.transfers: dict[str, str] = {}  # a Route transfer's status, by its payment

    @property
    def settings(self) -> dict[str, str]:
        return {
            "gateway": "razorpay",
            "razorpay_key_id": KEY_ID,
            "razorpay_key_secret": KEY_SECRET,
            "razorpay_api_base": f"{self.url}/v1",
        }

    def _client(self, **overrides: str) -> RazorpayGateway:
        ours = {"key_id": KEY_ID, "key_secret": KEY_SECRET, "base_url": f"{self.url}/v1"}
        return RazorpayGateway(**ours | overrides)

    def _error(self, kind: str) -> DeciderResponse:
        return _ERRORS[kind]

    def _unauthorised(self, request: web.Request) -> DeciderResponse | None:
        token = base64.b64encode(f"{KEY_ID}:{KEY_SECRET}".encode()).decode()
        right = request.headers.get("Authorization") == f"Basic {token}"
        return None if right else error(401, "Authentication failed")

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/payments/{id}", self._get_payment),
            web.get("/v1/payments/{id}/refunds", self._list_refunds),
            web.get("/v1/payments/{id}/transfers", self._list_transfers),
            web.post("/v1/payments/{id}/refund", self._create_refund),
            web.get("/v1/orders", self._list_orders),
            web.get("/v1/orders/{id}/payments", self._list_payments),
            web.get("/v1/disputes", self._list_disputes),
        ]

    async def _get_payment(self, request: web.Request) -> web.Response:
        _only(dict(request.query))
        return respond((200, self._payment(self._find(request.match_info["id"]))))

    async def _list_refunds(self, request: web.Request) -> web.Response:
        refunds = self._listed(self._find(request.match_info["id"]))
        return _collection(request, [self._refund(refund) for refund in refunds])

    async def _list_transfers(self, request: web.Request) -> web.Response:
        if not self.transfers:
            return respond(_ERRORS["no_route"])
        status = self.transfers.get(request.match_info["id"])
        return _collection(request, [{"id": "trf_1", "status": status}] if status else [])

    async def _list_orders(self, request: web.Request) -> web.Response:
        if self.search_down:
            return respond(_ERRORS["500"])
        receipts = {_order_of(one): one.order_id for one in self.payments.values() if one.order_id}
        orders = [
            {"id": id_, "entity": "order", "receipt": receipt}
            for id_, receipt in sorted(receipts.items())
            if request.query.get("receipt", "") in receipt
        ]
        return _collection(request, orders, "receipt")

    async def _list_payments(self, request: web.Request) -> web.Response:
        if self.search_down:
            return respond(_ERRORS["500"])
        id_ = request.match_info["id"]
        own = [p for p in reversed(self.payments.values()) if _order_of(p) == id_]
        return _collection(request, [self._payment(payment) for payment in own])

    async def _list_disputes(self, request: web.Request) -> web.Response:
        disputes = [
            {"id": f"disp_{id_[4:]}", "payment_id": id_, "status": "open", "created_at": p.created}
            for id_, p in reversed(self.payments.items())
            if p.disputed
        ]
        return _collection(request, disputes)

    async def _create_refund(self, request: web.Request) -> web.Response:
        is_json = request.content_type == "application/json"
        body = await request.json() if is_json else {}
        send = Send(request.headers.get("X-Refund-Idempotency"), body, request.match_info["id"])
        self.sends.append(send)
        if not is_json:
            return respond(error(400, "The body must be JSON."))
        _only(body, "amount", "speed", "receipt", "notes")
        if send.key is not None and not re.fullmatch("[A-Za-z0-9_-]{10,}", send.key):
            return respond(error(400, "The idempotency key is not valid."))
        if type(body.get("amount", 0)) is not int:
            return respond(error(400, "The amount must be an integer."))
        notes = body.get("notes", {})
        if len(notes) > 15 or any(len(note) > 256 for note in notes.values()):
            return respond(error(400, "The notes are too long."))
        if len(body.get("receipt", "")) > 40:
            return respond(error(400, "The receipt may not be longer than 40 characters."))
        self._find(send.payment_id)
        return await self._answer(request, send)

    def _execute(self, send: Send) -> DeciderResponse:
        payment, receipt = self._find(send.payment_id), send.body.get("receipt")
        left = self._left(payment)
        amount = send.body.get("amount", left)
        used = (r.receipt for r in self.refunds if r.payment_id == payment.payment_id)
        if self.refuses_repeated_receipts and receipt and receipt in used:
            return error(400, "Duplicate receipt found for this refund request.")
        if payment.status != "captured":
            return error(400, "The payment status should be captured for action to be taken")
        if amount < (100 if payment.currency == "INR" else 1):
            return error(400, "The amount must be at least INR 1.00")
        if payment.currency in ("BHD", "KWD", "OMR") and amount % 10:
            return error(400, "The last digit of the amount must be 0.")
        if self.has_ceiling and left <= 0:
            return error(400, "The payment has been fully refunded already")
        if self.has_ceiling and amount > left:
            return error(400, "The refund amount provided is greater than amount captured")
        refund = self._new_refund(payment, amount, send.body.get("notes", {}))
        refund.receipt = receipt
        return 200, self._refund(refund)

    def _find(self, payment_id: str) -> FakePayment:
        if payment_id not in self.payments:
            raise Refusal(error(400, "The id provided does not exist"))
        return self.payments[payment_id]

    def _payment(self, payment: FakePayment) -> Json:
        refunded = self._shown_refunded(payment)
        in_full = 0 < payment.captured <= refunded
        return {
            "id": payment.payment_id,
            "entity": "payment",
            "amount": payment.amount,
            "currency": payment.currency,
            "status": "refunded" if in_full else payment.status,
            "captured": payment.status == "captured",
            "amount_refunded": refunded,
            "refund_status": "full" if in_full else "partial" if refunded else None,
            "order_id": _order_of(payment),
            "contact": _contact_of(payment),
            "notes": [],
            "created_at": payment.created,
        } | payment.fields

    def _refund(self, refund: FakeRefund) -> Json:
        return {
            "id": refund.refund_id,
            "entity": "refund",
            "amount": refund.amount,
            "currency": self.payments[refund.payment_id].currency,
            "payment_id": refund.payment_id,
            "notes": refund.tags or [],
            "receipt": refund.receipt,
            "status": _REFUND_STATUSES.get(refund.status, refund.status),
            "created_at": refund.created,
        }


def _contact_of(payment: FakePayment) -> str:
    """Unless a test says otherwise, the payments of one order give one phone number."""
    return f"+919{zlib.crc32(str(payment.order_id).encode()) % 10**9:09}"


def _order_of(payment: FakePayment) -> str | None:
    if "razorpay_order" in payment.fields:  # a second one, with the same receipt
        return str(payment.fields["razorpay_order"])
    receipt = payment.order_id
    return receipt and f"order_{hashlib.sha256(receipt.encode()).hexdigest()[:14]}"


def _only(params: Json, *allowed: str) -> Json:
    if unknown := params.keys() - set(allowed):
        raise Refusal(error(400, f"{unknown} is/are not required and should not be sent"))
    return params


def _collection(request: web.Request, items: list[Json], *filters: str) -> web.Response:
    query = _only(dict(request.query), "count", "skip", "from", *filters)
    count, skip = int(query.get("count", 10)), int(query.get("skip", 0))
    if not 1 <= count <= 100:
        return respond(error(400, "The count must be from 1 to 100."))
    since = int(query.get("from", 0))
    page = [item for item in items if item.get("created_at", since) >= since][skip : skip + count]
    return respond((200, {"entity": "collection", "count": len(page), "items": page}))
