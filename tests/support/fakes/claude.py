"""Scripts for the loopback Messages API, about the refund tools."""

import re

from refund_ops.testing.claude import (
    HANG,
    KEY,
    Fails,
    FakeClaude,
    Says,
    calls,
    picks,
    results_in,
    text,
    use,
    verdict,
)

__all__ = [
    "HANG",
    "KEY",
    "Fails",
    "FakeClaude",
    "Says",
    "calls",
    "picks",
    "results_in",
    "text",
    "use",
    "verdict",
]

A_POLICY = "policy:refund-policy#how-refunds-work"  # a fact that any run may tell


def look_ups(order_id):
    names = ("get_order", "get_payments", "get_refund_status")
    return calls(*(use(name, order_id=order_id) for name in names))


def refund(order_id, payment_id=None, amount=None, reason="duplicate", id=None):
    arguments = {"order_id": order_id}
    arguments |= {"payment_id": payment_id, "amount": amount} if payment_id else {}
    return use("issue_refund", id, **arguments, reason=reason)


def report(*say, **more):
    """A turn that ends the run with these facts. Code adds what the run did to money."""
    return calls(picks(*say, **more))


def diligent(body):
    """Asks for a duplicate that code's first read shows as owed, and then reports."""
    opening = " ".join(block["text"] for block in body["messages"][0]["content"])
    owed = re.search(r'"id":"owed:([^":]+)', opening)
    return calls(refund(owed[1])) if owed and not results_in(body) else report()


def reads_for_itself(body, report=report):
    """Reads the order that the ticket names, asks for a duplicate that is owed, and reports."""
    order_id = re.search(r"[Oo]rder (\w+)", body["messages"][0]["content"][0]["text"])[1]
    seen = results_in(body)
    if not seen:
        return look_ups(order_id)
    status = seen[2].get("data")
    if len(seen) == 3 and status and float(status["owed"]["duplicate"]):
        payment = status["refundable"][-1]["payment_id"]
        return calls(refund(order_id, payment, status["owed"]["duplicate"]))
    return report(status="completed" if status else "escalated")
