"""Stripe's payments export: a row for each charge, in major units, with its refunds as one sum."""

from datetime import UTC

from refund_agent.backends.payers import numbers_in
from refund_agent.core.shop import Payment, PaymentStatus
from refund_ops.importers.rows import Row
from refund_ops.importers.sources import Charge
from refund_ops.importers.tables import Layout

_ORDER = "order_id (metadata)"
DISPUTE = ("Dispute Date (UTC)", "Dispute Status", "Dispute Reason")
LAYOUT = Layout(
    "Stripe payments",
    ["id", "Created date (UTC)", "Amount", "Amount Refunded", "Currency", "Status"],
    [
        _ORDER,
        "Description",
        "Captured",
        "PaymentIntent ID",
        "Customer Email",
        "Refunded date (UTC)",
        "Disputed Amount",
        *DISPUTE,
        "Destination",
        "Transfer",
        "Transfer Group",
    ],
    amounts=["Amount", "Amount Refunded", "Disputed Amount"],
    dates=["Created date (UTC)", "Refunded date (UTC)"],
    renamed={"Created (UTC)": "Created date (UTC)", "Refunded (UTC)": "Refunded date (UTC)"},
)
_WORDS: dict[PaymentStatus, str] = {
    "captured": "paid succeeded refunded partially_refunded partial_refund disputed",
    "authorized": "uncaptured requires_capture",
    "pending": "pending processing",
    "voided": "cancelled reversed expired",
    "failed": "failed blocked incomplete requires_payment_method requires_confirmation "
    "requires_action",
}
_STATUSES = {word: (word, status) for status, words in _WORDS.items() for word in words.split()}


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
    described, others = numbers_in(row.text("Description"))
    named, others = ([row.order_id(_ORDER)], []) if row.filled(_ORDER) else (described, others)
    email = row.text("Customer Email").lower()
    # On an ordinary account, Transfer names the payout.
    passed_on = row.text("Transfer").startswith("tr_") or row.filled("Destination")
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
            marketplace=passed_on or row.filled("Transfer Group"),
            origin="export",
            payer=email if "@" in email else None,
            described_orders=described,
        ),
        payment_intent=intent,
        named_orders=named,
        other_numbers=others,
        email=email if others else "",
        refunded_minor=refunded if status == "captured" else 0,
        refunded_at=row.moment_if_any("Refunded date (UTC)", UTC),
    )
