"""What ties a payment to an order: who made it, and the order numbers in its description.

Two sites that share a gateway account may use the same order number. So a gateway gives each
payment its marks: strings such as "card:Xt5EWLLD" that two payments share only if one person made
both.
"""

import re
from collections.abc import Mapping

from refund_agent.core.shop import Order, Payment

Marks = frozenset[str]
_NATIONAL_DIGITS = 10


def marks(**values: str | None) -> Marks:
    """Each keyword is a kind of mark. An empty value matches nothing."""
    return frozenset(f"{kind}:{value}" for kind, value in values.items() if value)


def phone_digits(number: str | None) -> str | None:
    """The number without its country code. None for a filler such as 9999999999."""
    if not (number and re.fullmatch(r"\+?[\d ()-]+", number)):
        return None
    digits = re.sub(r"\D", "", number)[-_NATIONAL_DIGITS:]
    return digits if len(digits) == _NATIONAL_DIGITS and len(set(digits)) > 1 else None


def unmatched(order: Order, payments: list[Payment], marks_by_id: Mapping[str, Marks]) -> list[str]:
    """The ids of the payments that nothing but the order's number ties to its customer."""

    def marks_of(payment: Payment) -> Marks:
        return marks_by_id.get(payment.payment_id, frozenset()) | marks(email=payment.payer)

    customer = order.customer_id
    known = marks(email=customer.lower(), customer=customer, phone=phone_digits(customer))
    theirs = [p for p in payments if not p.joined_by_number or marks_of(p) & known]
    if all(payment.status == "failed" for payment in theirs):
        # With no payment known to be theirs, trust the first one in the shop's export.
        exported = [p for p in payments if p.origin != "search" and p.status != "failed"]
        theirs += exported[:1]
    while theirs:
        known = known.union(*map(marks_of, theirs))
        payments = [payment for payment in payments if payment not in theirs]
        theirs = [payment for payment in payments if marks_of(payment) & known]
    return [payment.payment_id for payment in payments if payment.status != "failed"]


_MAX_DESCRIPTION_CHARACTERS = 1_000
# Matches a whole token, so that no part of a date, price or longer code is taken for an order
# number.
_NUMBER = r"(?<![\w.-])(?=[\w-]*\d)\w+(?:[-./:]\w+|,\d{2,3}\b)*"
_LIST = rf"{_NUMBER}(?:\s*(?:,|&|\+|and\b)\s*#?{_NUMBER})*"
_AFTER_ORDER = re.compile(rf"(?i)\borders?(?:[ _]?(?:id|no|number|ref)\b\.?)?[\s:#=-]*({_LIST})")
_AFTER_HASH = re.compile(rf"(?i)(\w*)\s*#({_LIST})")
_NOT_ORDERS = ("invoice", "receipt", "ticket", "subscription", "customer", "item", "sku", "card")


def numbers_in(description: str) -> tuple[list[str], list[str]]:
    """Two lists: the numbers that the description calls orders, and, only if there are none of
    those, all its other numbers."""
    text = description[:_MAX_DESCRIPTION_CHARACTERS].strip()
    if re.fullmatch(_NUMBER, text):
        return [text], []
    lists = _AFTER_ORDER.findall(text) or [
        numbers for word, numbers in _AFTER_HASH.findall(text) if word.lower() not in _NOT_ORDERS
    ]
    named = []
    for numbers in lists:
        first, *rest = re.findall(_NUMBER, numbers)
        # "Order 1001, 1002" names two orders, and "Order 1001, 2 items" one.
        named += [first, *(number for number in rest if len(number) >= len(first) - 1)]
    others = [] if named else re.findall(_NUMBER, text)
    return list(dict.fromkeys(named)), list(dict.fromkeys(others))
