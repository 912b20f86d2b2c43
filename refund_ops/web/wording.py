"""How the console words states, times and amounts. These are the templates' filters."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from refund_agent.core.goods import Item
from refund_agent.core.grants import PROVED_REASONS, total_minor
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.record import Json
from refund_agent.core.text import clip
from refund_ops.goods_words import (
    describe_items,
    describe_line,
    describe_parcel,
    describe_return,
    what_approving_does,
)

JSON_CHARACTERS = 6_000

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
    "credential": "Credential refused",
    "undelivered": "Not delivered",
    "restored": "Ledger restored",
    "manual": "Not through the gateway",
    "ok": "OK",
}
_REASONS = {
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
    "goodwill": "Goodwill",
}
_RULINGS = {
    "approve_refund": "approved",
    "approve_action": "approved",
    "approve_less": "approved less",
    "reject_refund": "rejected",
    "reject_action": "rejected",
    "take_over": "rejected and took over",
}
_DOUBTS = {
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
    "twin_order": "There is a second order like it.",
}
_TONES = {
    "good": "completed ok succeeded captured approved",
    "info": "running processing dispatched waiting_for_reply",
    "warn": "waiting_for_approval awaiting_approval escalated policy_blocked handed_over expired "
    "by_hand pending",
    "bad": "failed error budget_exhausted timed_out denied unknown failed_late over_refunded "
    "contradicted disputed unpaid not_done credential undelivered",
}


def label(word: str) -> str:
    return _LABELS.get(word) or word.replace("_", " ").capitalize()


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words.split()), "plain")


def moment(when: datetime | str) -> str:
    at = _datetime(when)
    return f"{at.day} {at:%b %Y, %H:%M:%S} UTC"


def seconds_until(when: datetime | str) -> float:
    return (_datetime(when) - datetime.now(UTC)).total_seconds()


def relative(when: datetime | str) -> str:
    ahead = seconds_until(when)
    minutes = int(abs(ahead) // 60)
    if not minutes:
        return "in under a minute" if ahead > 1 else "just now"
    days, hours = divmod(minutes // 60, 24)
    span = f"{hours} h" if hours else f"{minutes} min"
    if days:
        span = f"{days} d {hours} h" if hours and days < 7 else f"{days} d"
    return f"in {span}" if ahead > 0 else f"{span} ago"


def took(attempt: Json) -> str:
    if not attempt["finished_at"]:
        return ""
    seconds = (_datetime(attempt["finished_at"]) - _datetime(attempt["started_at"])).total_seconds()
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def decider(run: Json) -> str:
    if run["asked_by"]:
        return "No model"
    if run["decider"] == "rules":
        return "Rule-based decider (no model)"
    return str(run["model"] or run["decider"] or "Not opened yet")


def dollars(microusd: int) -> str:
    """Four decimals, where two would show a real cost as nothing."""
    return f"USD {microusd / 1e6:,.{4 if 0 < microusd < 100_000 else 2}f}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def order_path(order_id: str) -> str:
    return f"/orders/{quote(order_id, safe='')}"


def share(part: int, whole: int) -> str:
    return f"{int(100 * part / whole + 0.5)}%" if whole else "–"


def ruled(signal: str) -> str:
    return _RULINGS.get(signal) or f"sent the unknown signal “{signal}”"


def _pretty(value: object) -> str:
    return clip(json.dumps(value, indent=2, ensure_ascii=False), JSON_CHARACTERS)


def _datetime(when: datetime | str) -> datetime:
    return (datetime.fromisoformat(when) if isinstance(when, str) else when).astimezone(UTC)


FILTERS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (label, tone, moment, seconds_until, relative, took, decider)},
    **{f.__name__: f for f in (describe_items, describe_line, describe_parcel, describe_return)},
    **{f.__name__: f for f in (order_path, share, ruled)},
    "what_approving_does": what_approving_does,
    "as_items": lambda rows: [Item(**row) for row in rows],
    "is_proved": PROVED_REASONS.__contains__,
    "as_time": _datetime,
    "counted": counted,
    "json": partial(json.dumps, ensure_ascii=False),
    "dollars": dollars,
    "doubt": _DOUBTS.get,
    "minor": to_minor,
    "money": format_money,
    "number": "{:,}".format,
    "pretty": _pretty,
    "reason": _REASONS.get,
    "total": total_minor,
    "run_path": run_path,
}
