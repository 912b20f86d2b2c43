"""Stripe, through its async SDK."""

import asyncio
import logging
from typing import Any

import httpx2
import stripe

from refund_agent.backends import Payments, remote
from refund_agent.backends.stripe.objects import (
    STRIPE_UNITS,
    Charge,
    Hit,
    Page,
    PaymentIntent,
    StripeRefund,
)
from refund_agent.core.account import Mode
from refund_agent.core.errors import ToolError
from refund_agent.core.shop import Order, Principal, Refund, RefundRequest, made_for

_STRIPE = "Stripe"
_NOT_FINAL_CODES = ("lock_timeout", "rate_limit", "idempotency_key_in_use")
_NOT_FINAL_TYPES = ("idempotency_error", "api_error", "rate_limit_error")
_CODES = {
    "amount_too_large": "The amount is more than is left of the payment.",
    "balance_insufficient": "The Stripe balance is too low.",
    "charge_already_refunded": "The payment is already refunded in full.",
    "charge_disputed": "The payment was charged back.",
    "charge_not_refundable": "The payment cannot be refunded.",
    "refund_disputed_payment": "The payment is disputed.",
    "idempotency_key_in_use": "An earlier send of this refund is still running.",
    "lock_timeout": "Another request is using the payment.",
}
_STATUSES = {
    401: "It does not accept the key. Check STRIPE_API_KEY.",
    403: "Let STRIPE_API_KEY read PaymentIntents and Charges, and write Refunds.",
    404: "Check the payment id, and that STRIPE_API_KEY has its account and mode (test or live).",
    429: "Its rate limit was reached.",
}


def _drop(record: logging.LogRecord) -> bool:
    return False


class StripeGateway:
    name = "stripe"

    def __init__(self, api_key: str, base_url: str) -> None:
        # The SDK has only process-wide switches for these. Its log quotes replies, which hold
        # client secrets and, after a 401, part of the key.
        stripe.enable_telemetry = False
        logging.getLogger("stripe").addFilter(_drop)
        self.mode: Mode = "test" if "_test_" in api_key else "live"
        self._http = stripe.HTTPXClient(timeout=remote.timeouts())
        self._client = stripe.StripeClient(
            api_key,
            base_addresses={"api": base_url.rstrip("/").removesuffix("/v1")},
            http_client=self._http,
            max_network_retries=0,
        )

    async def aclose(self) -> None:
        await self._http.close_async()  # type: ignore[no-untyped-call]

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        known = await asyncio.gather(*(remote.about(id_, self._payment(id_)) for id_ in known_ids))
        found = _each_once(known)
        # The search goes by the `order_id` metadata. If a known payment lacks it, a duplicate would
        # lack it too, so finding nothing would prove nothing.
        taken = [one for one in found if one.charge and one.charge.status != "failed"]
        searched = all(one.tag("order_id") == order.order_id for one in taken)
        for kind in ("payment_intents", "charges"):
            try:
                found = _each_once(found + await self._discover(kind, order.order_id, found))
            except ToolError as error:
                if remote.is_throttled(error):
                    raise
                searched = False
        found.sort(key=lambda payment: (payment.charge or payment).created)
        read = {payment.id: payment for payment in found}
        return Payments(
            [payment.as_payment_of(order) for payment in found],
            searched,
            lambda id_: remote.about(id_, self._refunds(id_, read.get(id_))),
            {payment.id: payment.marks for payment in found},
        )

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        return await remote.about(payment_id, self._refunds(payment_id))

    async def own_refund(self, request: RefundRequest) -> Refund | None:
        listed = await remote.about(request.payment_id, self._listed(request.payment_id))
        return made_for(request.intent_id, [one.as_refund(request.payment_id) for one in listed])

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        # The reason goes in the metadata: not every Stripe-compatible server takes `reason`.
        params = {
            _field(request.payment_id): request.payment_id,
            "amount": STRIPE_UNITS.to_wire(request.amount_minor, request.currency),
            "metadata": {remote.INTENT_KEY: request.intent_id, remote.REASON_KEY: request.reason},
            "idempotency_key": request.intent_id,
        }
        refund = await remote.sent(self._call(StripeRefund, "post", "refunds", params))
        return refund.as_refund(request.payment_id)

    async def _payment(self, payment_id: str) -> PaymentIntent | Charge:
        id_ = remote.segment(payment_id)
        if _field(payment_id) == "charge":
            return await self._call(Charge, "get", f"charges/{id_}", {})
        params = {"expand": ["latest_charge"]}
        return await self._call(PaymentIntent, "get", f"payment_intents/{id_}", params)

    async def _discover(
        self, kind: str, order_id: str, found: list[PaymentIntent | Charge]
    ) -> list[PaymentIntent | Charge]:
        escaped = order_id.replace("\\", "\\\\").replace("'", "\\'")
        query = {"query": f"metadata['order_id']:'{escaped}'"}
        hits = await self._all(Page[Hit], f"{kind}/search", query)
        seen = {name for payment in found for name in payment.names}
        # A charge has only an old copy of its intent's metadata, so charges with an intent are
        # skipped, and found through the intent.
        new = [hit.id for hit in hits if hit.id not in seen and not hit.payment_intent]
        fresh = await asyncio.gather(*map(self._payment, new))
        # Search ignores case and lags, so the fresh read decides whose payment it is.
        return [payment for payment in fresh if payment.tag("order_id") == order_id]

    async def _refunds(
        self, payment_id: str, just_read: PaymentIntent | Charge | None = None
    ) -> list[Refund]:
        charge = (just_read or await self._payment(payment_id)).charge
        if not charge:
            return []
        listed = await self._listed(payment_id)
        if charge.taken:
            remote.require_all_listed(_STRIPE, charge.amount_refunded, (r.amount for r in listed))
        return charge.as_refunds(listed, payment_id)

    async def _listed(self, payment_id: str) -> list[StripeRefund]:
        listed = await self._all(Page[StripeRefund], "refunds", {_field(payment_id): payment_id})
        listed.reverse()  # Stripe lists the newest first, and the sort keeps ties in order
        return sorted(listed, key=lambda refund: refund.created)

    async def _all(
        self, shape: type[Page[remote.E]], path: str, params: dict[str, str]
    ) -> list[remote.E]:
        items: dict[str, remote.E] = {}
        cursor: dict[str, str] = {}
        for _ in range(remote.MAX_PAGES):
            page = await self._call(
                shape, "get", path, {**params, "limit": remote.PAGE_SIZE, **cursor}
            )
            items |= {item.id: item for item in page.data}
            if not page.has_more:
                return list(items.values())
            if not page.data:
                break
            after = {"starting_after": page.data[-1].id}
            cursor = {"page": page.next_page} if page.next_page else after
        raise remote.unreadable(_STRIPE)

    async def _call(
        self, shape: type[remote.W], method: str, path: str, params: dict[str, Any]
    ) -> remote.W:
        try:
            reply = await self._client.raw_request_async(method, f"/v1/{path}", **params)
        except stripe.APIConnectionError as error:
            timed_out = isinstance(error.__cause__, httpx2.TimeoutException)
            raise remote.no_reply(
                _STRIPE, "STRIPE_API_BASE", timed_out=timed_out, cause=error.__cause__
            ) from None
        except stripe.StripeError as error:
            raise _failure(error) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            # The SDK trips over an error body that has an unexpected shape.
            raise remote.unreadable(_STRIPE) from None
        return remote.parse(_STRIPE, shape, reply.data)


def _field(payment_id: str) -> str:
    return "payment_intent" if payment_id.startswith("pi_") else "charge"


def _each_once(payments: list[PaymentIntent | Charge]) -> list[PaymentIntent | Charge]:
    """An intent and its charge are one payment. Counting both would invent a duplicate."""
    kept = []
    seen: set[str] = set()
    for payment in payments:
        if not payment.names & seen:
            kept.append(payment)
        seen |= payment.names
    return kept


def _failure(error: stripe.StripeError) -> ToolError:
    status = error.http_status
    if status is None:
        return remote.no_reply(_STRIPE, "STRIPE_API_KEY", timed_out=False)
    if status < 300:
        return remote.unreadable(_STRIPE)
    body = error.json_body.get("error") if isinstance(error.json_body, dict) else None
    detail = body if isinstance(body, dict) else {}
    headers = {key.lower(): value for key, value in (error.headers or {}).items()}
    code = str(detail.get("code"))
    certain = (
        bool(detail)
        and status in remote.REFUSING_STATUSES
        and code not in _NOT_FINAL_CODES
        and detail.get("type") not in _NOT_FINAL_TYPES
        and headers.get("stripe-should-retry") != "true"
    )
    why = _CODES.get(code) or _STATUSES.get(status, "Its dashboard's request log has the details.")
    return remote.Rejected(
        _STRIPE, status, why, certain=certain, retry_after=headers.get("retry-after")
    )
