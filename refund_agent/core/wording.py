"""Staff's words for states, reasons, doubts, rulings and goods, wherever staff read them.

A waiting request words itself: see `WaitingRequest` in `documents`. Sentences that the ledger
stores, such as a verdict or a case's detail, stand beside the code that decides them.
"""

from collections.abc import Iterable

from refund_agent.core.changes import Swap
from refund_agent.core.documents import Approval, WaitingLeg
from refund_agent.core.goods import Item, Line, Return, Shipment
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order, Reason

TITLE_CHARACTERS = 60

_LABELS = {
    "waiting_for_approval": "Needs approval",
    "awaiting_approval": "Needs approval",
    "waiting_for_reply": "Waiting for customer",
    "policy_blocked": "Blocked by policy",
    "budget_exhausted": "Out of budget",
    "dispatched": "Sent",
    "unknown": "Outcome unknown",
    "failed_late": "Returned by the bank",
    "over_refunded": "Over-refunded",
    "contradicted": "Gateway disagrees",
    "by_hand": "To pay by hand",
    "unpaid": "Approved, not paid",
    "not_done": "Not done",
    "to_do": "To do by hand",
    "start_return": "Return or exchange",
    "send_exchange": "Exchange sent",
    "replace_items": "Replacement",
    "edit_order": "Edit",
    "change_address": "New address",
    "balance_due": "Balance unpaid",
    "credential": "Credential refused",
    "unread": "Mail not acted on",
    "undelivered": "Not delivered",
    "restored": "Ledger restored",
    "manual": "Not through the gateway",
    "ok": "OK",
}
# A reason as part of a sentence, after "for". Stored verdicts are made of these.
REASON_IN_WORDS: dict[Reason, str] = {
    "duplicate": "a duplicate charge",
    "cancelled": "a cancelled order",
    "customer_request": "a customer's request",
    "returned": "a return",
    "lost": "a lost parcel",
    "damaged": "a damaged item",
    "missing": "a missing item",
    "wrong_item": "a wrong item",
    "not_received": "goods that were not received",
    "unshipped": "an order that has not shipped",
    "edited": "an edited order",
    "price_drop": "a price drop",
    "goodwill": "goodwill",
}
REASON_TITLES = {
    "duplicate": "Duplicate charge",
    "cancelled": "Cancelled order",
    "customer_request": "Customer's request",
    "returned": "Return",
    "lost": "Lost parcel",
    "damaged": "Damaged item",
    "missing": "Missing item",
    "wrong_item": "Wrong item",
    "not_received": "Not received",
    "unshipped": "Cancel before shipping",
    "edited": "Edited order",
    "price_drop": "Price drop",
    "goodwill": "Goodwill",
}
DELIVERIES = {
    "no_receiver": "Recorded only",
    "pending": "On its way",
    "unknown": "Released",
    "taken": "Taken by the webhook",
    "failed": "Not delivered",
    "withdrawn": "Out of date, not sent",
    "posted": "Sent",
    "unconfirmed": "May not have been sent",
    "held": "Held, not sent",
    "refused": "Refused, not sent",
}
_RULINGS = {
    "approve_refund": "approved",
    "approve_action": "approved",
    "approve_less": "approved less",
    "reject_refund": "rejected",
    "reject_action": "rejected",
    "take_over": "rejected and took over",
}
DOUBT_TITLES = {
    "photo_reused": "A photo came with another claim too.",
    "not_theirs": "A payment may be someone else's.",
    "unbalanced": "The figures do not add up.",
    "books_differ": "The shop and the gateway disagree.",
    "unattributed_refund": "An earlier refund is unexplained.",
    "same_units": "These units may be refunded already.",
    "parcels_differ": "The parcels’ records disagree.",
    "undelivered": "A parcel was not delivered.",
    "not_left": "A parcel has not left yet.",
    "return_terms": "A return may not be for money.",
    "settled_otherwise": "The shop may have settled this another way.",
    "with_staff": "Staff are already dealing with this.",
    "estimated_price": "The price of an item is uncertain.",
    "restored": "A restore lost a run on this order.",
    "shipping_left": "The shipping may be owed too.",
    "far_apart": "The charges are far apart.",
    "shipped": "Goods had left.",
    "marketplace": "The money went to a seller.",
    "old_import": "The import is out of date.",
    "not_searched": "There may be another payment.",
    "unsettled": "A payment has not settled.",
    "sent_again": "These goods were sent again once already.",
    "balance_due": "The customer still owes money on this order.",
    "late_return": "A return arrived after it had lapsed.",
    "twin_order": "There is a second order like it.",
}


def label(word: str) -> str:
    """A state, a status or a kind of case, as a title."""
    return _LABELS.get(word) or word.replace("_", " ").capitalize()


def ruled(signal: str) -> str:
    """What the sender of a ruling did."""
    return _RULINGS.get(signal) or f"sent the unknown signal “{signal}”"


def describe_items(order: Order | None, items: Iterable[Item]) -> list[str]:
    titles = {line.line_id: line.title for line in order.lines} if order else {}
    return [
        f"{item.quantity} × {_short(titles.get(item.line_id, 'line'))} ({item.line_id})"
        for item in items
    ]


def describe_parcel(order: Order, parcel: Shipment) -> str:
    state = "not tracked" if parcel.untracked else (parcel.stage or parcel.status).replace("_", " ")
    if parcel.delivered_at:
        state += f" on {parcel.delivered_at:%d %b %Y}"
    by = " ".join(filter(None, [parcel.carrier, parcel.tracking]))
    holds = ", ".join(describe_items(order, parcel.items or [])) or "the whole order"
    verb = "Labelled" if parcel.stage == "not_left" else "Sent"
    sent = f"{verb} on {parcel.shipped_at:%d %b %Y}"
    if by:
        sent += f" by {by}"
    return f"{parcel.shipment_id}: {state}. {sent}, with {holds}."


def describe_return(order: Order, returned: Return) -> str:
    [what] = describe_items(order, [Item(line_id=returned.line_id, quantity=returned.quantity)])
    instead = f" In exchange for {returned.exchange_for}." if returned.exchange_for else ""
    credit = " For store credit." if returned.to == "store_credit" else ""
    return f"{returned.return_id}: {returned.status}. {what}.{instead}{credit}"


def describe_resend(order: Order, resend: Swap) -> str:
    [what] = describe_items(order, [resend])
    return (
        f"{resend.quantity} × {resend.title}, in exchange for {what}."
        if resend.title
        else f"{what}."
    )


def describe_line(line: Line) -> str:
    """Its title, and what sets it apart from goods that are on the order."""
    marks = [f"{line.removed} removed"] * bool(line.removed) + ["never ships"] * (not line.ships)
    return f"{line.title} ({', '.join(marks)})" if marks else line.title


def describe_payout(leg: Leg | WaitingLeg, currency: str) -> str:
    """Where one part of a refund goes."""
    by_hand = "" if leg.tender == "card" else ", to be paid by hand"
    return f"{format_money(leg.amount, currency)} to {leg.payment_id}{by_hand}"


def what_approving_does(request: Grant | Approval) -> str | None:
    """What happens to the order's goods if the refund goes ahead."""
    if request.edit_summary:
        return f"{request.edit_summary} The customer has agreed. The refund follows that edit."
    if request.paid_to == "store_credit":
        return "It is paid in store credit, as the customer has agreed."
    if request.cancels_order:
        return "The order is cancelled first. If it ships before that, nothing is paid."
    if request.stop_by_hand and request.reason == "unshipped":
        return "The agent cannot cancel this order. Stop its shipment yourself first."
    if request.stop_by_hand:
        return (
            "Some of these goods have not shipped, and the agent cannot stop them. Do that first."
        )
    if request.to_stop:
        return "The units that have not shipped are taken off the order."
    return None


def _short(title: str) -> str:
    title = " ".join(title.split())
    return title[:TITLE_CHARACTERS] + "…" if len(title) > TITLE_CHARACTERS else title
