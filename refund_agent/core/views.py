"""The typed data that look-ups and the gate put in an observation."""

from datetime import datetime

from refund_agent.core.errors import Code
from refund_agent.core.intents import ACCEPTED, IN_DOUBT, UNSENT, Intent, State
from refund_agent.core.money import to_major
from refund_agent.core.policy import captures, owed, refunded, unlisted
from refund_agent.core.record import Json
from refund_agent.core.shop import Order, OrderRecords, Payment
from refund_agent.core.terms import Policy
from refund_agent.core.transcript import Failure, Observation


def payments_view(order: Order, payments: list[Payment], searched: bool) -> Json:
    captured = sum(p.amount_minor for p in payments if p.status == "captured")
    return {
        "order_id": order.order_id,
        "currency": order.currency,
        "captured_total": to_major(captured, order.currency),
        "unrecorded_payments_search": "done" if searched else "not_possible",
        "payments": [payment.row() for payment in payments],
    }


def refunds_view(records: OrderRecords, intents: list[Intent]) -> Json:
    """Policy's own sums go with the refunds, so that a decider has no arithmetic to get wrong."""
    currency = records.order.currency
    left = {
        payment.payment_id: payment.amount_minor - refunded(records, intents, payment.payment_id)
        for payment in captures(records)
    }
    return {
        "order_id": records.order.order_id,
        "currency": currency,
        "owed": {
            reason: to_major(owed(records, intents, reason), currency)
            for reason in ("duplicate", "cancelled", "customer_request")
        },
        "refundable": [
            {"payment_id": payment_id, "amount": to_major(max(0, amount), currency)}
            for payment_id, amount in left.items()
        ],
        "open_requests": [intent.row() for intent in unlisted(records, intents)],
        "refunds": [refund.row() for refund in records.refunds],
    }


def intent_observation(intent: Intent, policy: Policy, now: datetime) -> Observation:
    data: Json = intent.row() | {"needs_approval": intent.needs_approval}
    if intent.denial:
        # A denied amount and payment are only the decider's words, and must not become evidence.
        data = {key: data[key] for key in ("intent_id", "order_id", "currency", "state")}
        data |= {"denial": intent.denial, "owed": to_major(intent.owed_minor, intent.currency)}
    data["limits"] = {"policy_version": policy.version, "window_days": policy.window_days}
    if limits := policy.limits.get(intent.currency):
        data["limits"] |= {"without_approval": limits.without_approval, "cap": limits.cap}
    failure = _failure(intent)
    return Observation(
        call_id=intent.call_id,
        ok=not failure,
        source="refund gate",
        observed_at=now,
        data=data,
        error=failure,
    )


def _failure(intent: Intent) -> Failure | None:
    if intent.state in ACCEPTED | UNSENT | {State.DRAFT}:
        return None
    if intent.state in IN_DOUBT:
        message = "The refund was sent, and whether the gateway made it is not known."
        return Failure(code=Code.OUTCOME_UNKNOWN, message=message)
    codes = {State.DENIED: Code.POLICY_DENIED, State.FAILED: Code.REFUND_FAILED}
    code = codes.get(intent.state, Code.NOT_APPROVED)
    return Failure(code=code, message=intent.detail or intent.verdict)
