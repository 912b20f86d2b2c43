"""Whether a refund may be made. Judged on fresh backend reads and the ledger alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from refund_agent.core.intents import ACCEPTED, HOLDS_MONEY, Intent, Reason, State
from refund_agent.core.money import spoken, to_minor
from refund_agent.core.shop import OrderRecords, Payment
from refund_agent.core.terms import Policy


@dataclass(frozen=True)
class Ask:
    """A refund that a run wants."""

    run_id: str
    customer_id: str
    received_at: datetime
    payment_id: str
    amount_minor: int
    currency: str
    reason: Reason


@dataclass(frozen=True)
class Books:
    """What the ledger knows that bears on an ask. The ask's own intent is left out."""

    intents: list[Intent]  # those on the order, and those of the run
    unapproved_today_minor: int = 0
    # Intents made after the ask was first judged. They hold money, but their own approval
    # already answered for the sum, so they do not push the ask over the threshold.
    later: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Verdict:
    why: str
    denial: str | None = None
    needs_approval: bool = False
    owed_minor: int = 0


def captures(records: OrderRecords) -> list[Payment]:
    return [payment for payment in records.payments if payment.status == "captured"]


def unlisted(records: OrderRecords, intents: list[Intent]) -> list[Intent]:
    """The order's intents that hold money and that the gateway does not count yet."""
    counted = [refund for refund in records.refunds if refund.counts]
    listed = {key for refund in counted for key in (refund.refund_id, refund.intent_id) if key}
    return [
        intent
        for intent in intents
        if intent.order_id == records.order.order_id
        and intent.state in HOLDS_MONEY
        and not {intent.intent_id, intent.refund_id} & listed
    ]


def refunded(records: OrderRecords, intents: list[Intent], payment_id: str | None = None) -> int:
    """The union of the gateway's refunds and the ledger's, for one payment or the whole order."""
    amounts = [(r.payment_id, r.amount_minor) for r in records.refunds if r.counts]
    amounts += [(i.payment_id, i.amount_minor) for i in unlisted(records, intents)]
    return sum(amount for of, amount in amounts if payment_id in (None, of))


def owed(records: OrderRecords, intents: list[Intent], reason: Reason) -> int:
    """Judged per order: a check per payment would refund both twins of a duplicate."""
    amounts = [payment.amount_minor for payment in captures(records)]
    kept = sum(amounts) - refunded(records, intents)
    match reason:
        case "duplicate":
            # Equal captures prove nothing by themselves: split payments are equal too.
            proved = len(set(amounts)) < len(amounts) and records.order.total_minor > 0
            return max(0, kept - records.order.total_minor) if proved else 0
        case "cancelled":
            return max(0, kept) if records.order.status == "cancelled" else 0
        case "customer_request":
            return max(0, kept)


def over_refunded(records: OrderRecords, intents: list[Intent]) -> int:
    """How far the gateway's refunds pass what the agent's reasons for refunding could justify."""
    reasons = {intent.reason for intent in intents if intent.state in ACCEPTED}
    entitled = sum(payment.amount_minor for payment in captures(records))
    if reasons == {"duplicate"} and records.order.status != "cancelled":
        entitled -= records.order.total_minor
    ours = [refund for refund in records.refunds if refund.counts and refund.intent_id]
    once_each = {refund.intent_id: refund.amount_minor for refund in ours}
    repeated = sum(refund.amount_minor for refund in ours) - sum(once_each.values())
    return max(repeated, refunded(records, []) - max(0, entitled) if reasons else 0)


def judge(policy: Policy, ask: Ask, records: OrderRecords, books: Books) -> Verdict:
    owed_minor = owed(records, books.intents, ask.reason)
    for denial, why in _denials(policy, ask, records, books, owed_minor):
        return Verdict(why, denial=denial, owed_minor=owed_minor)
    doubts = list(_reasons_to_ask(policy, ask, records, books))
    why = " ".join(doubts) or "It is within the limits for a refund without approval."
    return Verdict(why, needs_approval=bool(doubts), owed_minor=owed_minor)


def _denials(
    policy: Policy, ask: Ask, records: OrderRecords, books: Books, owed_minor: int
) -> Iterator[tuple[str, str]]:
    """Only the first counts, so each check may lean on those before it."""
    order, currency = records.order, ask.currency
    payment = next((p for p in records.payments if p.payment_id == ask.payment_id), None)
    if order.customer_id != ask.customer_id or not payment or payment.order_id != order.order_id:
        yield "wrong_payment", "That payment does not belong to this customer's order."
        return
    if any(p.disputed for p in records.payments):
        yield "disputed", "A payment on this order is disputed, so a person must take the case."
    if payment.status != "captured" or not payment.captured_at:
        yield "not_captured", "That payment was not captured, so it holds no money to return."
        return
    if {order.currency, *(p.currency for p in captures(records))} != {currency}:
        yield "mixed_currency", "The order and its payments are not in one currency."
    if currency not in policy.limits:
        yield "no_limits", f"Policy sets no limits for {currency}, so the agent cannot refund it."
    if any(i.state == State.REJECTED and i.run_id == ask.run_id for i in _on(records, books)):
        yield "already_rejected", "An approver rejected a refund on this order in this run."
    if ask.received_at - payment.captured_at > timedelta(days=policy.window_days):
        yield "outside_window", f"The ticket came over {policy.window_days} days after the payment."
    if ask.amount_minor <= 0:
        yield "not_positive", "The amount must be more than zero."
    if ask.amount_minor > owed_minor:
        yield "not_owed", f"For this reason the order is owed {spoken(owed_minor, currency)}."
    left = payment.amount_minor - refunded(records, books.intents, payment.payment_id)
    if ask.amount_minor > left:
        yield "exceeds_payment", f"Only {spoken(max(0, left), currency)} is left of that payment."
    cap = policy.limits[currency].cap
    if _agent_total(ask, records, books.intents) > to_minor(cap, currency):
        yield "over_cap", f"The agent's refunds would pass the cap of {spoken(cap, currency)}."


def _reasons_to_ask(policy: Policy, ask: Ask, records: OrderRecords, books: Books) -> Iterator[str]:
    limits, currency = policy.limits[ask.currency], ask.currency
    if _agent_total(ask, records, books.intents, books.later) > to_minor(
        limits.without_approval, currency
    ):
        yield f"Refunds over {spoken(limits.without_approval, currency)} in sum need approval."
    if ask.reason not in policy.reasons_without_approval:
        yield f"A refund for the reason '{ask.reason}' needs approval."
    ours = any(intent.state in (State.REJECTED, State.FAILED) for intent in _on(records, books))
    if ours or any(refund.status == "failed" for refund in records.refunds):
        yield "An earlier refund on this order failed or was rejected."
    if books.unapproved_today_minor + ask.amount_minor > to_minor(limits.daily_total, currency):
        yield f"Refunds without approval would pass {spoken(limits.daily_total, currency)} today."


def _on(records: OrderRecords, books: Books) -> list[Intent]:
    return [intent for intent in books.intents if intent.order_id == records.order.order_id]


def _agent_total(
    ask: Ask, records: OrderRecords, intents: list[Intent], but: frozenset[str] = frozenset()
) -> int:
    """The ask plus the agent's other refunds, per run or per order, whichever is more."""
    held = [i for i in intents if i.state in HOLDS_MONEY and i.currency == ask.currency]
    known = {intent.intent_id for intent in held} | but
    held = [intent for intent in held if intent.intent_id not in but]
    of_run = sum(i.amount_minor for i in held if i.run_id == ask.run_id)
    of_order = sum(i.amount_minor for i in held if i.order_id == records.order.order_id)
    # The gateway remembers refunds of ours that a ledger restored from a backup has lost.
    ours = [r for r in records.refunds if r.counts and r.intent_id and r.intent_id not in known]
    return ask.amount_minor + max(of_run, of_order + sum(r.amount_minor for r in ours))
