"""An order and a refund request, for the gateways' tests."""

from datetime import UTC, datetime

from refund_agent.core.shop import Order, Principal, RefundRequest
from refund_agent.money.model import intent_id_of

WHO = Principal(customer_id="cus_1")
ORDER = Order(
    order_id="ORD-1",
    customer_id="cus_1",
    status="paid",
    total_minor=10_000,
    currency="INR",
    placed_at=datetime(2026, 1, 1, tzinfo=UTC),
)


def ask(
    payment_id: str, amount_minor: int = 2500, currency: str = "INR", call: int = 1
) -> RefundRequest:
    return RefundRequest(
        intent_id=intent_id_of("shop", "run_1", f"call_{call}"),
        payment_id=payment_id,
        amount_minor=amount_minor,
        currency=currency,
        reason="duplicate",
    )
