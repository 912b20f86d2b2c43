"""The templates' filters: times, amounts and colours, and staff's words from `core.wording`."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from babel.dates import format_timedelta

from refund_agent.agent.run_document import Attempt, RunDocument
from refund_agent.core.grants import PROVED_REASONS, total_minor
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.text import clip
from refund_agent.core.wording import (
    DELIVERIES,
    DOUBT_TITLES,
    REASON_TITLES,
    describe_items,
    describe_line,
    describe_parcel,
    describe_resend,
    describe_return,
    label,
    ruled,
    what_approving_does,
)
from refund_agent.ledger.letters import NOT_SENT

JSON_CHARACTERS = 6_000

_TONES = {
    "good": "completed ok succeeded captured approved",
    "info": "running processing dispatched waiting_for_reply",
    "warn": "waiting_for_approval awaiting_approval escalated policy_blocked handed_over expired "
    "by_hand pending",
    "bad": "failed error budget_exhausted timed_out denied unknown failed_late over_refunded "
    "contradicted disputed unpaid not_done credential undelivered urgent",
}


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words.split()), "plain")


def delivery_tone(delivery: str) -> str:
    if delivery in ("failed", *NOT_SENT):
        return "bad"
    return "good" if delivery in ("taken", "posted") else "plain"


def moment(when: datetime) -> str:
    at = when.astimezone(UTC)
    return f"{at.day} {at:%b %Y, %H:%M:%S} UTC"


def seconds_until(when: datetime) -> float:
    return (when - datetime.now(UTC)).total_seconds()


def relative(when: datetime) -> str:
    """Such as "3 hours ago". A unit is used only from two of it on, because Babel rounds: a request
    that has 36 hours left must not be said to have two days."""
    ahead = seconds_until(when)
    if abs(ahead) < 60:
        return "in under a minute" if ahead > 1 else "just now"
    span = timedelta(seconds=ahead)
    return format_timedelta(span, "minute", threshold=2, add_direction=True, locale="en")


def ruled_on_it(signal: str) -> str:
    """`ruled`, with the request as its object."""
    with_object = {"approve_less": "approved part of it", "take_over": "rejected it and taken over"}
    return with_object.get(signal) or f"{ruled(signal)} it"


def addressed_to(sentence: str, name: str) -> str:
    """The ledger words a limit for any reader. The approver whose limit it is reads "you"."""
    for about_them, to_them in (
        (f"above {name}'s limit", "above your limit"),
        (f"within {name}'s own limit", "within your own limit"),
        (f"{name}'s own refunds", "Your own refunds"),
        (f"{name} may not", "You may not"),
        (f"{name} asked for it", "You asked for it"),
    ):
        sentence = re.sub(rf"(?<!\S){re.escape(about_them)}", to_them, sentence)
    return sentence


def has_lowering(typed: Mapping[str, str]) -> bool:
    """Whether a decision that came back has anything to show in its "lower amount" section."""
    fields = (text for name, text in typed.items() if name.startswith(("lower_to", "units:")))
    return typed.get("signal") == "approve_less" or any(fields)


def took(attempt: Attempt) -> str:
    if not attempt.finished_at:
        return ""
    seconds = (attempt.finished_at - attempt.started_at).total_seconds()
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def decider(run: RunDocument) -> str:
    if run.asked_by or run.follows:
        return "No model"
    if run.decider == "rules":
        return "Rule-based decider (no model)"
    return run.model or run.decider or "Not opened yet"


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


def _pretty(value: object) -> str:
    return clip(json.dumps(value, indent=2, ensure_ascii=False), JSON_CHARACTERS)


FILTERS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (label, tone, moment, seconds_until, relative, took, decider)},
    **{f.__name__: f for f in (describe_items, describe_line, describe_parcel, describe_return)},
    **{f.__name__: f for f in (order_path, share, ruled, ruled_on_it, addressed_to, has_lowering)},
    "describe_resend": describe_resend,
    "what_approving_does": what_approving_does,
    "is_proved": PROVED_REASONS.__contains__,
    "delivery": DELIVERIES.get,
    "delivery_tone": delivery_tone,
    "counted": counted,
    "json": partial(json.dumps, ensure_ascii=False),
    "dollars": dollars,
    "doubt": DOUBT_TITLES.get,
    "minor": to_minor,
    "money": format_money,
    "number": "{:,}".format,
    "pretty": _pretty,
    "reason": REASON_TITLES.get,
    "total": total_minor,
    "run_path": run_path,
}
