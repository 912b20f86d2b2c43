"""The sums that 0.1.0 had here. They come from `refund_agent.money.books`."""

from refund_agent.core.shop import OrderRecords, Payment
from refund_agent.money import books
from refund_agent.money.model import Leg, Reason


def captures(records: OrderRecords) -> list[Payment]:
    return books.balance(records, []).captures


def unlisted(records: OrderRecords, intents: list[Leg]) -> list[Leg]:
    return books.balance(records, intents).unlisted


def refunded(records: OrderRecords, intents: list[Leg], payment_id: str | None = None) -> int:
    found = books.balance(records, intents)
    if payment_id is None:
        return found.refunded
    named = [payment for payment in found.captures if payment.payment_id == payment_id]
    return sum(payment.amount_minor - found.left[payment_id] for payment in named)


def owed(records: OrderRecords, intents: list[Leg], reason: Reason) -> int:
    return books.balance(records, intents).owed[reason]


def over_refunded(records: OrderRecords, intents: list[Leg]) -> int:
    return books.over_refunded(books.balance(records, intents))
