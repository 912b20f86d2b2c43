"""Settles which orders a ticket means: by their ids, by the customer's history, or by asking."""

import re
from decimal import Decimal

from refund_agent.core.attachments import NO_WORDS
from refund_agent.core.results import OrderBooks, OrderRow
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Sign
from refund_agent.deciders.rules.order_file import books_of, is_concealed, look_ups
from refund_agent.deciders.rules.phrases import plain, says, without
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.deciders.rules.reading import Concern
from refund_agent.intake import own_words
from refund_agent.intake.cards import MASK
from refund_agent.intake.order_ids import ID_PREFIX, Mention, find_amounts, find_mentions, shape
from refund_agent.replies.rendering import ENGLISH

# The tool calls to keep back from a search: one for the payments, and up to two refunds.
ATTEMPTS_TO_SETTLE = 3
_BARE_AMOUNT = re.compile(r"(?i)(?:^|the |cost |worth )(\d{1,9})(?: one| order|\W?$)")
_BARE_ANSWER = re.compile(r"\W*(?:it(?:.?s| is| was) #?)?([\w-]*\d[\w-]*)\W*", re.IGNORECASE)


def messages_with_ids(run: Progress) -> list[tuple[str, tuple[Mention, ...]]]:
    theirs = tuple(run.case_file.orders)  # a read can find one that the history lacks
    return [
        (text, _trusted_mentions(run, text, theirs, is_reply=place > 0))
        for place, text in enumerate(map(_without_talk_of_photos, run.transcript.texts))
    ]


def _without_talk_of_photos(text: str) -> str:
    """A sentence such as "Here is a photo" asks for nothing, and nor does "I have none"."""
    parts = re.split(r"(?<=[.!;,\n])", text.replace(NO_WORDS, ""))
    if not any(says("photo", plain(part)) for part in parts):
        return "".join(parts)
    return "".join(part for part in parts if not _is_only_about_photos(plain(part)))


def _is_only_about_photos(words: str) -> bool:
    return says("photo", words) and not without("beside_a_photo", without("photo", words))


def history_would_help(run: Progress, concerns: list[Concern]) -> bool:
    """Whether the history could find an unnamed order, confirm a bare number, or correct an id."""
    if any(not c.order_id or is_concealed(run, c.order_id) for c in concerns):
        return True
    mentions = [mention for text in run.transcript.texts for mention in find_mentions(text)]
    certain = {mention.order_id for mention in mentions if mention.certain}
    shapes = {shape(order_id) for order_id in certain}
    return any(m.order_id not in certain and shape(m.order_id) in shapes for m in mentions)


def look_ups_beyond_history(run: Progress) -> list[Proposal]:
    """For a number that may be an order older than the history: with its prefix, then without."""
    for text in run.transcript.texts:
        for order_id in _older_and_unfound(run, text):
            spellings = [order_id, order_id.lstrip(ID_PREFIX)]
            untried = next((one for one in spellings if not is_concealed(run, one)), None)
            if untried and 0 < len(calls := look_ups(run, untried)) <= run.attempts_left:
                return calls
    return []


def names_an_unknown_order(run: Progress) -> bool:
    """Whether the customer gave a number that looks like their ids, and no order was found."""
    history = run.case_file.history
    shapes = {shape(order.order_id.lstrip(ID_PREFIX)) for order in history}
    text = run.transcript.texts[-1]
    if MASK in text and says("masked_order", plain(text)):
        return True
    strays = _stray_numbers(run, own_words(text))
    return bool(_older_and_unfound(run, text)) or any(shape(one) in shapes for one in strays)


def single_out(run: Progress, concern: Concern) -> list[str]:
    """The orders that an unnamed concern must be about. Empty while that is in doubt."""
    orders, ticket = _candidates(run, concern), own_words(run.transcript.ticket)
    if len(orders) == 1 and not (concern.wants_it_all_back and _stray_numbers(run, ticket)):
        return [orders[0].order_id]
    if concern.wants_it_all_back:
        return []
    read = list(filter(None, (books_of(run, order.order_id) for order in orders)))
    owing = [books for books in read if _is_owed(books, concern)]
    refunding = [books for books in read if books.refunds or books.open_requests]
    if Sign.DUPLICATE in concern.signs:
        refunding = [books for books in refunding if len(books.refundable) > 1]
    if Sign.STATUS in concern.signs or not owing:
        owing += [books for books in refunding if books not in owing]
    if len(owing) > 1 and Sign.DUPLICATE not in concern.signs:
        return []
    return [books.order_id for books in owing]


def searches(run: Progress, concern: Concern) -> list[Proposal]:
    """One read of each recent order, to find the one that is owed money. No record shows which
    goods broke, so a complaint gets no search."""
    searched = any(made.name == "get_refund_status" for made in run.transcript.proposed_calls)
    if concern.wants_it_all_back or searched:
        return []
    orders = _candidates(run, concern)[: max(0, run.attempts_left - ATTEMPTS_TO_SETTLE)]
    return run.untried(*(call("get_refund_status", order_id=o.order_id) for o in orders))


def question(run: Progress) -> Proposal:
    return call("ask_customer", about="which_order", language=ENGLISH)


def _trusted_mentions(
    run: Progress, text: str, theirs: tuple[str, ...], is_reply: bool
) -> tuple[Mention, ...]:
    """The mentions in the text that are certain enough to act on."""
    if is_reply and (bare := _BARE_ANSWER.fullmatch(text[:200])):
        # It answers "Which order?", which is as good as a label.
        named = [mention.order_id for mention in find_mentions(f"order {bare[1]}", theirs)]
        order_id = named[0] if len(named) == 1 else bare[1]
        is_a_total = order_id not in theirs and _with_a_total_named(run.case_file.history, text)
        return () if is_a_total else (Mention(order_id, *bare.span(1), certain=True),)
    by_start = {one.start: one for one in (*find_mentions(text, theirs), *_confirmed(run, text))}
    mentions = tuple(by_start[start] for start in sorted(by_start))
    certain = tuple(mention for mention in mentions if mention.certain)
    return certain if certain or run.offers("fetch_order_history") else mentions[:1]


def _confirmed(run: Progress, text: str) -> list[Mention]:
    """Mentions by confirmation number. Such a number may have no digit, and so not look like an
    id."""
    return [
        Mention(order.order_id, *found.span(), certain=True)
        for order in run.case_file.history
        if order.confirmation_number
        for found in re.finditer(rf"(?i)\b{re.escape(order.confirmation_number)}\b", text)
    ]


def _candidates(run: Progress, concern: Concern) -> list[OrderRow]:
    """The history, narrowed by each hint that fits some order. Later words count first."""
    orders = [order for order in run.case_file.history if order.order_id not in concern.ruled_out]
    if not any(map(find_mentions, run.transcript.texts)):
        earlier = run.transcript.earlier_order_ids
        orders = [order for order in orders if order.order_id in earlier] or orders
    for text in map(own_words, reversed(run.transcript.texts)):
        words = plain(text)
        orders = _with_a_total_named(orders, text) or orders
        if says("latest_order", words):
            orders = orders[:1]
        elif says("earliest_order", words) and len(orders) == 2:
            orders = orders[1:]
    if Sign.CANCELLED in concern.signs:
        orders = [order for order in orders if order.status == "cancelled"] or orders
    return orders


def _with_a_total_named(orders: list[OrderRow], text: str) -> list[OrderRow]:
    bare = [Decimal(number) for number in _BARE_AMOUNT.findall(text)]
    amounts = {*find_amounts(text), *bare}
    return [order for order in orders if order.total in amounts]


def _stray_numbers(run: Progress, text: str) -> list[str]:
    """The numbers in the text that could be the id of an order that the history lacks."""
    totals = {order.total for order in run.case_file.history}
    mentions = find_mentions(text, tuple(run.case_file.orders))
    numbers = (mention.order_id for mention in mentions if not mention.certain)
    return [one for one in numbers if not one.isdecimal() or Decimal(one) not in totals]


def _older_and_unfound(run: Progress, text: str) -> list[str]:
    found = {order_id.lstrip(ID_PREFIX) for order_id in run.case_file.orders}
    named = run.case_file.older_orders_named_in(text)
    return [order_id for order_id in named if order_id.lstrip(ID_PREFIX) not in found]


def _is_owed(books: OrderBooks, concern: Concern) -> bool:
    return bool(books.owed["duplicate"] if Sign.DUPLICATE in concern.signs else books.proved_owed)
