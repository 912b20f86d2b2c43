"""Razorpay, through its REST API. Its SDK is synchronous and drops the HTTP status of an error."""

import asyncio
import re
from typing import Any, Generic

import httpx2

from refund_agent.backends import Payments, remote
from refund_agent.backends.payers import Marks, marks, numbers_in, phone_digits
from refund_agent.backends.remote import (
    USUAL_TWO_DECIMALS,
    Amount,
    Currency,
    Entity,
    Seconds,
    Units,
    W,
    Wire,
    decimals_table,
)
from refund_agent.core.account import Mode
from refund_agent.core.errors import ToolError
from refund_agent.core.record import Json
from refund_agent.core.shop import (
    Order,
    Payment,
    PaymentStatus,
    Principal,
    Refund,
    RefundRequest,
    RefundStatus,
    reason_named,
)

RAZORPAY_UNITS = Units(
    "Razorpay", decimals_table({0: "JPY", 2: USUAL_TWO_DECIMALS, 3: "BHD KWD OMR"})
)
_RAZORPAY = "Razorpay"
_NO_EMAIL = "void@razorpay.com"  # on a payment whose checkout asked for none
# Staff use receipts too, so one counts as ours only when it has the form of an intent id.
_INTENT_ID = re.compile(r"ri_[0-9a-f]{32}")
_PAYMENT_STATUSES: dict[str | None, PaymentStatus] = {
    "captured": "captured",
    "refunded": "captured",
    "created": "failed",
    "failed": "failed",
}
_REFUND_STATUSES: dict[str | None, RefundStatus] = {"processed": "succeeded", "failed": "failed"}

# Razorpay gives all of these one code, and tells them apart only in the description.
_BAD_KEY = "It does not accept the key. Check RAZORPAY_KEY_ID and RAZORPAY_KEY_SECRET."
_BAD_ID = "Check the payment id, and that the key is for its account and mode (test or live)."
_NOT_FINAL = {
    "in progress": "Another operation on the payment is in progress.",
    "idempotency": "It did not accept the idempotency key, and may hold a refund under it.",
    "duplicate receipt": "It already holds a refund with this receipt.",
    "too many requests": "Its rate limit was reached.",
}
_FINAL = {
    "greater than": "The amount is more than is left of the payment.",
    "fully refunded already": "The payment is already refunded in full.",
    "at least": "The amount is below its minimum.",
    "6 months": "The payment is more than 6 months old.",
    "should be captured": "The payment is not captured.",
    "balance": "The Razorpay balance is too low.",
    "authentication": _BAD_KEY,
    "is not a valid id": _BAD_ID,
    "does not exist": _BAD_ID,
}
_STATUSES = {401: _BAD_KEY, 403: _BAD_KEY, 404: _BAD_ID, 429: _NOT_FINAL["too many requests"]}


class _Page(Wire, Generic[W]):
    items: list[W]


class _Order(Entity):
    receipt: str | None = None


class _Transfer(Entity):
    status: str | None = None


class _Dispute(Entity):
    payment_id: str


class _Payment(Entity):
    amount: Amount
    currency: Currency
    created_at: Seconds
    status: str | None = None
    amount_refunded: Amount | None = None
    order_id: str | None = None
    email: str | None = None
    description: str | None = None
    amount_transferred: Amount | None = None
    customer_id: str | None = None
    contact: str | int | None = None
    card_id: str | None = None
    vpa: str | None = None  # a UPI address

    @property
    def marks(self) -> Marks:
        return marks(
            checkout=self.order_id,
            customer=self.customer_id,
            phone=phone_digits(str(self.contact)),
            card=self.card_id,
            upi=self.vpa,
        )

    def as_payment(self, order_id: str, disputed: bool, passed_on: bool) -> Payment:
        email = (self.email or "").strip().lower()
        status = _PAYMENT_STATUSES.get(self.status, "authorized")
        return Payment(
            payment_id=self.id,
            order_id=order_id,
            amount_minor=RAZORPAY_UNITS.from_wire(self.amount, self.currency),
            currency=self.currency,
            status=status,
            # A payment has no time of capture. Its creation is never later, so using that cannot
            # lengthen the refund window.
            captured_at=remote.moment(self.created_at) if status == "captured" else None,
            disputed=disputed,
            marketplace=passed_on,
            payer=email if email not in ("", _NO_EMAIL) else None,
            described_orders=numbers_in(self.description or "")[0],
        )


class _Refund(Entity):
    amount: Amount
    currency: Currency
    created_at: Seconds
    status: str | None = None
    notes: dict[str, Any] | list[Any] | None = None
    receipt: str | None = None

    @property
    def intent_id(self) -> str | None:
        noted = self.notes.get(remote.INTENT_KEY) if isinstance(self.notes, dict) else None
        if noted and isinstance(noted, str):
            return noted
        # Notes can be overwritten later. The receipt cannot.
        return self.receipt if _INTENT_ID.fullmatch(self.receipt or "") else None

    def as_refund(self, payment_id: str) -> Refund:
        reason = self.notes.get(remote.REASON_KEY) if isinstance(self.notes, dict) else None
        return Refund(
            refund_id=self.id,
            payment_id=payment_id,
            amount_minor=RAZORPAY_UNITS.from_wire(self.amount, self.currency),
            currency=self.currency,
            status=_REFUND_STATUSES.get(self.status, "processing"),
            created_at=remote.moment(self.created_at),
            intent_id=self.intent_id,
            reason=reason_named(reason),
        )


class RazorpayGateway:
    name = "razorpay"

    def __init__(self, key_id: str, key_secret: str, base_url: str) -> None:
        self._http = httpx2.AsyncClient(
            base_url=base_url.rstrip("/").removesuffix("/v1") + "/v1/",
            auth=(key_id, key_secret),
            timeout=remote.timeouts(),
        )
        self.mode: Mode = "test" if key_id.startswith("rzp_test_") else "live"

    async def aclose(self) -> None:
        await self._http.aclose()

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        found = await asyncio.gather(*(remote.about(id_, self._payment(id_)) for id_ in known_ids))
        try:
            unrecorded, searched = await self._discover(order.order_id, found)
        except ToolError as error:
            if remote.is_throttled(error):
                raise
            unrecorded, searched = [], False
        found = sorted({p.id: p for p in found + unrecorded}.values(), key=lambda p: p.created_at)
        disputed = await self._disputed_since(found[0].created_at) if found else set()
        passed_on = await asyncio.gather(*map(self._was_passed_on, found))
        payments = [
            payment.as_payment(order.order_id, payment.id in disputed, to_a_seller)
            for payment, to_a_seller in zip(found, passed_on, strict=True)
        ]
        return Payments(payments, searched, marks={payment.id: payment.marks for payment in found})

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        return await remote.about(payment_id, self._refunds(payment_id))

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        body = {
            "amount": RAZORPAY_UNITS.to_wire(request.amount_minor, request.currency),
            "receipt": request.intent_id,
            "notes": {remote.INTENT_KEY: request.intent_id, remote.REASON_KEY: request.reason},
        }
        path = f"payments/{remote.segment(request.payment_id)}/refund"
        headers = {"X-Refund-Idempotency": request.intent_id}
        refund = await remote.sent(self._call(_Refund, "POST", path, json=body, headers=headers))
        return refund.as_refund(request.payment_id)

    async def _payment(self, payment_id: str) -> _Payment:
        return await self._call(_Payment, "GET", f"payments/{remote.segment(payment_id)}")

    async def _discover(self, order_id: str, known: list[_Payment]) -> tuple[list[_Payment], bool]:
        """The order's other payments, and whether the search could have found a duplicate.

        A Razorpay order takes one successful payment, so a double charge is two Razorpay orders
        with one receipt. The search proves nothing if a known payment has another receipt.
        """
        # The filter also matches every receipt that merely contains the id.
        similar = await self._all(_Page[_Order], "orders", {"receipt": order_id})
        by_receipt = {order.id for order in similar if order.receipt == order_id}
        orders = by_receipt | {payment.order_id for payment in known if payment.order_id}
        known_ids = {payment.id for payment in known}
        new = [
            hit.id
            for id_ in sorted(orders)
            for hit in await self._all(_Page[Entity], f"orders/{remote.segment(id_)}/payments", {})
            if hit.id not in known_ids
        ]
        fresh = await asyncio.gather(*map(self._payment, new))
        can_show = all(payment.order_id in by_receipt for payment in known)
        return [payment for payment in fresh if payment.order_id in orders], can_show

    async def _was_passed_on(self, payment: _Payment) -> bool:
        """Whether Route transferred any of it to a linked account."""
        if payment.amount_transferred is not None or payment.status != "captured":
            return bool(payment.amount_transferred)
        path = f"payments/{remote.segment(payment.id)}/transfers"
        try:
            transfers = await self._call(_Page[_Transfer], "GET", path)
        except remote.Rejected as error:
            # An account without Route gets a refusal from Razorpay itself, and has no transfers. A
            # proxy's refusal proves nothing.
            if not (error.certain and error.status in (400, 404)):
                raise
            return False
        return any(transfer.status not in ("failed", "reversed") for transfer in transfers.items)

    async def _disputed_since(self, seconds: int) -> set[str]:
        """A payment does not show its disputes, and their list has no filter by payment."""
        try:
            disputes = await self._all(_Page[_Dispute], "disputes", {"from": seconds})
        except remote.Rejected as error:
            if error.status not in (400, 404):
                raise
            raise ToolError(
                error.code,
                "Razorpay did not list disputes. Ask its support to enable that for this key, and "
                "let any proxy at RAZORPAY_API_BASE pass on /v1/disputes.",
            ) from None
        return {dispute.payment_id for dispute in disputes}

    async def _refunds(self, payment_id: str) -> list[Refund]:
        refunded = (await self._payment(payment_id)).amount_refunded or 0
        path = f"payments/{remote.segment(payment_id)}/refunds"
        listed = await self._all(_Page[_Refund], path, {})
        remote.require_all_listed(_RAZORPAY, refunded, (refund.amount for refund in listed))
        listed.reverse()  # the newest is listed first, and the sort keeps ties in order
        listed.sort(key=lambda refund: refund.created_at)
        return [refund.as_refund(payment_id) for refund in listed]

    async def _all(self, shape: type[_Page[remote.E]], path: str, params: Json) -> list[remote.E]:
        # Keyed by id, because an item made while we page pushes an old one onto the next page.
        items: dict[str, remote.E] = {}
        for skip in range(0, remote.MAX_PAGES * remote.PAGE_SIZE, remote.PAGE_SIZE):
            query = {**params, "count": remote.PAGE_SIZE, "skip": skip}
            page = await self._call(shape, "GET", path, params=query)
            items |= {item.id: item for item in page.items}
            if len(page.items) < remote.PAGE_SIZE:
                return list(items.values())
        raise remote.unreadable(_RAZORPAY)

    async def _call(self, shape: type[W], method: str, path: str, **options: Any) -> W:
        try:
            reply = await self._http.request(method, path, **options)
        except httpx2.HTTPError as error:
            timed_out = isinstance(error, httpx2.TimeoutException)
            raise remote.no_reply(
                _RAZORPAY, "RAZORPAY_API_BASE", timed_out=timed_out, cause=error
            ) from None
        try:
            data = reply.json()
        except ValueError:
            data = None
        if not reply.is_success:
            raise _failure(reply, data)
        return remote.parse(_RAZORPAY, shape, data)


def _failure(reply: httpx2.Response, data: object) -> ToolError:
    status = reply.status_code
    body = data.get("error") if isinstance(data, dict) else None
    detail = body if isinstance(body, dict) else {}
    description = str(detail.get("description")).lower()
    certain = (
        status in remote.REFUSING_STATUSES
        and detail.get("code") == "BAD_REQUEST_ERROR"
        and not any(fragment in description for fragment in _NOT_FINAL)
    )
    why = next(
        (why for fragment, why in (_NOT_FINAL | _FINAL).items() if fragment in description),
        _STATUSES.get(status, "Look at the payment in its dashboard."),
    )
    return remote.Rejected(
        _RAZORPAY, status, why, certain=certain, retry_after=reply.headers.get("retry-after")
    )
