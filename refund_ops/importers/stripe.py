"""Stripe's payments export: a row for each charge, in major units, with its refunds as one sum."""

import re
from datetime import UTC

from refund_agent.core.shop import Payment, PaymentStatus
from refund_ops.importers.rows import Row
from refund_ops.importers.sources import Charge
from refund_ops.importers.tables import Layout

_ORDER = "order_id (metadata)"
DISPUTE = ("Dispute Date (UTC)", "Dispute Status", "Dispute Reason")
AMOUNTS = ("Amount", "Amount Refunded", "Disputed Amount")
DATES = ("Created date (UTC)", "Refunded date (UTC)")
LAYOUT = Layout(
    "Stripe payments",
    ["id", "Created date (UTC)", "Amount", "Amount Refunded", "Currency", "Status"],
    [
        *(_ORDER, "Description", "Captured", "PaymentIntent ID", "Customer Email"),
        *("Refunded date (UTC)", "Disputed Amount", *DISPUTE),
    ],
)
_WORDS: dict[PaymentStatus, str] = {
    "captured": "paid succeeded refunded partially_refunded partial_refund disputed",
    "authorized": "uncaptured pending processing requires_capture",
    "voided": "cancelled reversed expired",
    "failed": "failed blocked incomplete requires_payment_method requires_confirmation "
    "requires_action",
}
_STATUSES = {word: (word, status) for status, words in _WORDS.items() for word in words.split()}

_MAX_DESCRIPTION_CHARACTERS = 1_000
# Whole, so that no piece of a date, a price or a longer code is taken for an order's number.
_NUMBER = r"(?<![\w.-])(?=[\w-]*\d)\w+(?:[-./:]\w+|,\d{2,3}\b)*"
_LIST = rf"{_NUMBER}(?:\s*(?:,|&|\+|and\b)\s*#?{_NUMBER})*"
_AFTER_ORDER = re.compile(rf"(?i)\borders?(?:[ _]?(?:id|no|number|ref)\b\.?)?[\s:#=-]*({_LIST})")
_AFTER_HASH = re.compile(rf"(?i)(\w*)\s*#({_LIST})")
_NOT_ORDERS = ("invoice", "receipt", "ticket", "subscription", "customer", "item", "sku", "card")


def charge_of(row: Row) -> Charge:
    intent = row.identifier("PaymentIntent ID") if row.filled("PaymentIntent ID") else None
    currency = row.currency("Currency")
    amount = row.minor("Amount", currency)
    word, status = row.choice("Status", _STATUSES)
    refunded = row.minor("Amount Refunded", currency) if row.text("Amount Refunded") else 0
    if word.startswith("partial") and not refunded:
        raise row.refuse("Amount Refunded", "the payment is partially refunded, so it is needed")
    if refunded > amount:
        raise row.refuse("Amount Refunded", "that is more than the payment's Amount")
    if word == "refunded":
        refunded = refunded or amount
    if status == "captured" and not row.flag("Captured", default=True):
        status = "voided" if refunded else "authorized"  # a released hold shows as refunded
    created_at = row.moment("Created date (UTC)", UTC)
    disputed = word == "disputed" or any(map(row.filled, DISPUTE))
    if row.filled("Disputed Amount"):
        disputed |= row.minor("Disputed Amount", currency) > 0
    named, others = (
        ([row.order_id(_ORDER)], []) if row.filled(_ORDER) else numbers_in(row.text("Description"))
    )
    return Charge(
        payment=Payment(
            # A payment that was never attempted has an intent and no charge.
            payment_id=intent if intent and not row.filled("id") else row.identifier("id"),
            order_id="",
            amount_minor=amount,
            currency=currency,
            status=status,
            captured_at=created_at if status == "captured" else None,
            disputed=disputed,
        ),
        payment_intent=intent,
        named_orders=named,
        other_numbers=others,
        email=row.text("Customer Email").lower() if others else "",
        refunded_minor=refunded if status == "captured" else 0,
        refunded_at=row.moment_if_any("Refunded date (UTC)", UTC),
    )


def numbers_in(description: str) -> tuple[list[str], list[str]]:
    """The numbers that a description calls orders or, if there are none, all its numbers."""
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
