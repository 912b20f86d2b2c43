"""Records, legs and requests for the pure parts of the money path."""

from datetime import UTC, datetime, timedelta

from hypothesis import settings

from refund_agent.books.granting import PaymentShare, PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.core.account import Account
from refund_agent.core.effects import State
from refund_agent.core.grants import Leg
from refund_agent.core.shop import Order, OrderRecords, Payment, Refund
from refund_agent.core.terms import Limits, Policy

NOW = datetime(2026, 6, 1, tzinfo=UTC)
ACCOUNT = Account("s", "g", "live")
POLICY = Policy(
    version="v1",
    window_days=30,
    reasons_without_approval=["duplicate", "cancelled"],
    limits={"INR": Limits(without_approval="10", cap="50", daily_total="1000")},
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def payment(number, amount, **changes):
    given = {"order_id": "o", "currency": "INR", "status": "captured"}
    given["captured_at"] = NOW + timedelta(seconds=number)
    return Payment(**given | {"payment_id": f"p{number}", "amount_minor": amount} | changes)


def refund(payment_id, amount, **changes):
    given = {"refund_id": f"rf_{payment_id}_{amount}", "currency": "INR", "status": "succeeded"}
    given |= {"payment_id": payment_id, "amount_minor": amount, "created_at": NOW}
    return Refund(**given | changes)


def shop(total=1000, paid=(1000, 1000), status="paid", refunds=(), order=None, **more):
    """`paid` holds amounts, or whole payments."""
    given = {"order_id": "o", "customer_id": "c", "currency": "INR", "placed_at": NOW}
    return OrderRecords(
        order=Order(**given | {"status": status, "total_minor": total} | (order or {})),
        payments=[payment(n, one) if isinstance(one, int) else one for n, one in enumerate(paid)],
        refunds=list(refunds),
        **more,
    )


def leg(amount=1000, payment_id="p1", state=State.UNKNOWN, number=0, **changes):
    given = {"intent_id": f"i{number}", "grant_id": f"g{number}", "run_id": "r", "call_id": "c"}
    given |= {"shop": "s", "gateway": "g", "customer_id": "c", "order_id": "o", "currency": "INR"}
    given |= {"reason": "duplicate", "policy_version": "v1", "created_at": NOW, "expires_at": NOW}
    return Leg(**given | changes, payment_id=payment_id, amount_minor=amount, state=state)


def listed(of, status="processing"):
    """The gateway's refund for a leg."""
    ids = {"refund_id": f"rf_{of.intent_id}", "intent_id": of.intent_id}
    return refund(of.payment_id, of.amount_minor, status=status, **ids)


def policy_inputs(records, legs=(), run_id="r", received_at=NOW, today=0):
    of_run = [one for one in legs if one.run_id == run_id]
    return PolicyInputs(run_id, received_at, records, list(legs), of_run, today)


def ask(records, reason="duplicate", part=None, legs=(), policy=POLICY, **of_run):
    """The gate's decision: a grant, or the books."""
    wanted = Request("here", f"call_{len(legs)}", ACCOUNT, reason, part and PaymentShare(*part))
    return decide(wanted, policy, policy_inputs(records, legs, **of_run), NOW)
