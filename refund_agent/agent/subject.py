"""Which order a ticket turned out to be about."""

from refund_agent.core.transcript import Transcript
from refund_agent.intake.order_ids import orders_named
from refund_agent.replies.seen import seen_orders


def orders_meant(transcript: Transcript) -> list[str]:
    """The orders that the customer most likely means, or none if nothing tells them apart.

    The customer's latest words count most. Each later clue only narrows what they left open.
    """
    seen = seen_orders(transcript)
    named = [orders_named(text, seen) for text in reversed(transcript.texts)]
    read = [order_id for order_id, order in seen.items() if order.books]
    since_answer = _calls_since_the_last_answer(transcript)
    clues = [
        named[0],
        [one for one in read if seen[one].shown_by["books"] in since_answer],
        *named[1:],
        [order_id for order_id, order in seen.items() if order.answers],  # a refund was asked for
        read,
    ]
    meant: list[str] = []
    for clue in clues:
        meant = [one for one in meant if one in clue] or meant or clue
    return meant if len(meant) == 1 or any(named) else []


def _calls_since_the_last_answer(transcript: Transcript) -> set[str]:
    heard = max((turn.inbox.messages_heard for turn in transcript.turns), default=0)
    turns = [turn for turn in transcript.turns if heard and turn.inbox.messages_heard == heard]
    return {call.call_id for turn in turns for call in turn.calls}
