"""Judges what a text says was charged, held, disputed or owed."""

from refund_agent.core.effects import ACCEPTED, State
from refund_agent.replies.claims.amounts import number_value
from refund_agent.replies.claims.dates import Date
from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.refunds import RefundRecord, SeenPayment
from refund_agent.replies.claims.words import has, phrase

_IN_ONE_WORD = {"only": 1, "once": 1, "single": 1, "twice": 2, "double": 2, "both": 2, "thrice": 3}
_HOLDS = {"authorized", "voided"}


def judge_charges(text: str, marked: Marked, record: RefundRecord) -> str | None:
    """With several orders and none named, the words need only fit one."""
    if _misdated(text, marked, record):
        return "gives a date that no order or payment has"
    if not has("<about_charges>", text):
        return None
    if record.blank and _count(text) and not has("<negation>", text):
        return "says what was charged, but no call has listed the payments"
    named = record.orders_named(marked.names(text))
    if named and has("only (?:on )?order", text) and (count := _count(text)):
        for other in sorted(record.payments.keys() - named):
            if not _fault(text, other, record):
                return f"disagrees with the record, where captures on {other} also number {count}"
    orders = sorted((named or set(record.payments)) & record.payments.keys())
    faults = [_fault(text, order, record) for order in orders]
    of_each = named or has("(?:both|neither)(?: of)?(?: your| the)? orders?", text)
    if faults and (any(faults) if of_each else all(faults)):
        return f"disagrees with the record, where {next(filter(None, faults))}"
    return None


def _misdated(text: str, marked: Marked, record: RefundRecord) -> bool:
    said = phrase("<charged_on>").search(text)
    if not said or not record.paid_on or has("<refund>|<some_charges>|<negation>", text):
        return False
    date = marked.within(said[0])[-1]
    return isinstance(date, Date) and not any(map(date.falls_on, record.paid_on))


def _fault(text: str, order: str, record: RefundRecord) -> str | None:
    payments = list(record.payments[order].values())
    if has("<negation>", text):
        return _denial_fault(text, order, record)
    taken = sum(payment.status == "captured" for payment in payments)
    refunds = [refund for refund in record.refunds if refund.order_id == order]
    net = taken - sum(refund.state == State.SUCCEEDED for refund in refunds)
    counts = (None, taken, net if has("<net>", text) and not record.owed.get(order) else taken)
    if (count := _count(text)) not in counts or (has("<a_duplicate>", text) and taken < 2):
        return None if _counts_every_line(text, count, payments) else f"captures number {taken}"
    if has("<a_hold>", text) and not any(payment.status in _HOLDS for payment in payments):
        return "no payment is a hold"
    if has("<disputed>", text) and not any(payment.disputed for payment in payments):
        return "no payment is disputed"
    repaid = record.owed.get(order) == 0 and all(r.state == State.SUCCEEDED for r in refunds)
    if repaid and has("<still_owed>", text) and has("duplicate|extra|owe you", text):
        return "nothing is owed for a duplicate"
    if has("<overcharged>|<second_taken>", text) and taken < 2 and not record.owed.get(order):
        return f"captures number {taken}"
    return None


def _denial_fault(text: str, order: str, record: RefundRecord) -> str | None:
    statuses = {payment.status for payment in record.payments[order].values()}
    if statuses == {"captured"} and has("<never_taken>", text):
        return "every payment was captured"
    if "captured" in statuses and has("<none_taken>", text):
        return "a payment was captured"
    if "authorized" in statuses and has("<no_hold>", text):
        return "a payment is a hold"
    if not (record.owed.get(order) or order in record.in_doubt):
        return None
    paid_now = any(r.ours and r.order_id == order and r.state in ACCEPTED for r in record.refunds)
    denied = has("<no_duplicate>", text) and not has("<another>", text.replace("twice", ""))
    if denied or (has("<nothing_owed>", text) and not paid_now):
        return "a duplicate is owed" if record.owed.get(order) else "the books are in doubt"
    return None


def _count(text: str) -> int | None:
    said = phrase("<times_charged>").search(text)
    if not said or has("<refund>", said[0]) or has("<some_charges>", text):
        return None
    word = next(filter(None, said.groups()))
    return _IN_ONE_WORD.get(word) or int(number_value(word))


def _counts_every_line(text: str, count: int | None, payments: list[SeenPayment]) -> bool:
    """A count of "payments" may include a hold or a failed attempt; one of "captures" may not."""
    return count == len(payments) and not has("<took>|captures", text)
