"""Settles which orders a ticket means: by their ids, by the customer's history, or by asking."""

import re
from dataclasses import replace
from decimal import Decimal

from refund_agent.core.money import spoken
from refund_agent.core.record import Json
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Sign
from refund_agent.deciders.rules.order_file import history, is_concealed
from refund_agent.deciders.rules.order_ids import (
    Mention,
    bare_id,
    find_amounts,
    find_mentions,
    shape,
)
from refund_agent.deciders.rules.phrases import plain, says
from refund_agent.deciders.rules.progress import Progress, call, data_of
from refund_agent.deciders.rules.reading import Concern

ORDERS_OFFERED = 5
# Left after a search through the history: the payments, and up to two refunds.
ATTEMPTS_TO_SETTLE = 3
_BARE_AMOUNT = re.compile(r"(?i)(?:^|the |cost |worth )(\d{1,9})(?: one| order|\W?$)")
_BARE_ANSWER = re.compile(r"\W*(?:it(?:.?s| is| was) #?)?([\w-]*\d[\w-]*)\W*", re.IGNORECASE)


def messages_with_ids(run: Progress) -> list[tuple[str, tuple[Mention, ...]]]:
    texts = [run.transcript.ticket, *run.transcript.messages]
    return [(text, _trusted(run, text, is_reply=place > 0)) for place, text in enumerate(texts)]


def history_would_help(run: Progress, concerns: list[Concern]) -> bool:
    """It names an unnamed order, confirms a bare number, and mends an id's spelling."""
    if any(not c.order_id or is_concealed(run, c.order_id) for c in concerns):
        return True
    texts = [run.transcript.ticket, *run.transcript.messages]
    mentions = [mention for text in texts for mention in find_mentions(text)]
    certain = {mention.order_id for mention in mentions if mention.certain}
    shapes = {shape(order_id) for order_id in certain}
    return any(m.order_id not in certain and shape(m.order_id) in shapes for m in mentions)


def single_out(run: Progress, concern: Concern) -> list[str]:
    """The orders that an unnamed concern must be about. Empty while that is in doubt."""
    orders = _candidates(run, concern)
    if len(orders) == 1 and not (concern.wants_it_all_back and _has_a_stray_number(run)):
        return [orders[0]["order_id"]]
    if concern.wants_it_all_back:
        return []
    views = [data_of(run.seen("get_refund_status", order_id=o["order_id"])) for o in orders]
    owing = [v for v in views if v and _is_owed(v, concern)]
    refunding = [v for v in views if v and (v["refunds"] or v["open_requests"])]
    if Sign.DUPLICATE in concern.signs:
        refunding = [view for view in refunding if len(view["refundable"]) > 1]
    if Sign.STATUS in concern.signs or not owing:
        owing += [view for view in refunding if view not in owing]
    if len(owing) > 1 and Sign.DUPLICATE not in concern.signs:
        return []
    return [view["order_id"] for view in owing]


def searches(run: Progress, concern: Concern) -> list[Proposal]:
    """One read for each recent order, made once. No record shows which order broke."""
    if concern.wants_it_all_back or run.seen("get_refund_status"):
        return []
    orders = _candidates(run, concern)[: max(0, run.attempts_left - ATTEMPTS_TO_SETTLE)]
    return run.untried(*(call("get_refund_status", order_id=o["order_id"]) for o in orders))


def question(run: Progress) -> Proposal:
    again = "I am sorry, I still cannot tell. " if run.seen("ask_customer") else ""
    orders = [
        f"order {order['order_id']} ({spoken(order['total'], order['currency'])})"
        for order in history(run)[:ORDERS_OFFERED]
    ]
    choices = f" Your account shows {', '.join(orders)}." if orders else ""
    ask = f"{again}Which order is this about? Please reply with its order number.{choices}"
    return call("ask_customer", question=ask)


def _trusted(run: Progress, text: str, is_reply: bool) -> tuple[Mention, ...]:
    mentions = find_mentions(text)
    known: dict[str, list[str]] = {}
    for order in history(run):
        known.setdefault(bare_id(order["order_id"]), []).append(order["order_id"])
    if is_reply and (bare := _BARE_ANSWER.fullmatch(text[:200])):
        is_total = bool(_with_a_total_named(history(run), text))
        mentions = (Mention(bare[1], *bare.span(1), certain=not is_total),)
    if not run.offers("fetch_order_history") and not any(m.certain for m in mentions):
        return mentions[:1]
    trusted = []
    for mention in mentions:
        alike = known.get(bare_id(mention.order_id), [])
        if len(alike) == 1:
            trusted.append(replace(mention, order_id=alike[0]))
        elif mention.certain or alike:
            trusted.append(mention)
    return tuple(trusted)


def _candidates(run: Progress, concern: Concern) -> list[Json]:
    """The history, narrowed by each hint that fits some order. Later words count first."""
    orders = [order for order in history(run) if order["order_id"] not in concern.ruled_out]
    for text in reversed([run.transcript.ticket, *run.transcript.messages]):
        words = plain(text)
        orders = _with_a_total_named(orders, text) or orders
        if says("latest_order", words):
            orders = orders[:1]
        elif says("earliest_order", words) and len(orders) == 2:
            orders = orders[1:]
    if Sign.CANCELLED in concern.signs:
        orders = [order for order in orders if order["status"] == "cancelled"] or orders
    return orders


def _with_a_total_named(orders: list[Json], text: str) -> list[Json]:
    bare = [Decimal(number) for number in _BARE_AMOUNT.findall(text)]
    amounts = {*find_amounts(text), *bare}
    return [order for order in orders if Decimal(order["total"]) in amounts]


def _has_a_stray_number(run: Progress) -> bool:
    """One that could be the id of an order that the history lacks."""
    totals = {Decimal(order["total"]) for order in history(run)}
    numbers = (m.order_id for m in find_mentions(run.transcript.ticket) if not m.certain)
    return any(not number.isdigit() or Decimal(number) not in totals for number in numbers)


def _is_owed(view: Json, concern: Concern) -> bool:
    reasons = ["duplicate"] if Sign.DUPLICATE in concern.signs else ["duplicate", "cancelled"]
    return any(Decimal(view["owed"][reason]) for reason in reasons)
