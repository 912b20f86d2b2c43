"""Judges what a text says of which refunds were asked for, how often, and on which payment."""

from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.refunds import RefundRecord, SeenRefund
from refund_agent.replies.claims.words import has, phrase

_OPEN = UNSENT | UNCONFIRMED


def judge_requests(clause: Clause, marked: Marked, record: RefundRecord) -> str | None:
    text = clause.text
    orders = record.orders_named(marked.names(text))
    refunds = [r for r in record.refunds if not orders or r.order_id in orders]
    if has("<never_requested>|<none_open>", text):
        return _denial_fault(text, refunds, record)
    if has("<undecided>", text) and {refund.state for refund in refunds} == {State.REJECTED}:
        return "says that nothing is decided, but the request was rejected"
    if has("<negation>", text):
        return None
    if has("<tried_again>", text) and len(refunds) < 2 and record.order_of:
        return "says that a refund was tried again, but the record shows no second one"
    if has("<we_requested>", text) and not any(r.ours or not has("new", text) for r in refunds):
        return "says that a refund was requested, but the observations show no request"
    if has("<one_is_open>", text) and not any(r.ours or r.state in _OPEN for r in refunds):
        return "says that a request is open, but the observations show none"
    if has("<only_one_refund>", text) and len(refunds) > 1:
        return f"says that there is one refund, but the record shows {len(refunds)}"
    if has("<in_part>", text) and refunds and all(_is_whole(r, record) for r in refunds):
        return "says that a part was refunded, but the refund is of the whole payment"
    if has("<in_full>", text) and _only_a_part(text, marked, record):
        return "says that a payment was refunded in full, but part of it is still to come"
    return _wrong_payment(text, marked, record)


def _denial_fault(text: str, refunds: list[SeenRefund], record: RefundRecord) -> str | None:
    if has("<another>|<in_this_run>|<earlier>", text):
        return None
    if has("^i (?:have|did) not", text):
        sent = [r for r in refunds if r.ours and r.state in ACCEPTED | UNCONFIRMED]
        return "denies a refund that this run sent" if sent and len(sent) == len(refunds) else None
    if not refunds and not record.orders_read:
        return "says that no refund was requested, but no call has listed the refunds"
    if has("<none_open>", text):
        refunds = [refund for refund in refunds if refund.state in _OPEN]
    if has("<looked>|submitted|made", text):  # said of the read, or of a draft not yet sent
        refunds = [refund for refund in refunds if not refund.ours]
    return f"denies a request that the record shows as '{refunds[0].state}'" if refunds else None


def _is_whole(refund: SeenRefund, record: RefundRecord) -> bool:
    return record.figures.get(refund.order_id or "", {}).get("payments.amount") == {refund.amount}


def _only_a_part(text: str, marked: Marked, record: RefundRecord) -> bool:
    names = set(marked.names(text))
    paid = {r.payment_id for r in record.refunds if r.ids & names and r.state == State.SUCCEEDED}
    return any(r.payment_id in paid and r.state == State.PROCESSING for r in record.refunds)


def _wrong_payment(text: str, marked: Marked, record: RefundRecord) -> str | None:
    firsts = {next(iter(payments)) for payments in record.payments.values() if len(payments) > 1}
    refunded = {refund.payment_id for refund in record.refunds}
    if has("<refund_on_the_first>", text) and firsts and refunded and not firsts & refunded:
        return "says that the first payment is refunded, but the refund is of a later one"
    for said in phrase("<refund_on>").finditer(text):
        *first, owner = marked.names(said[0])
        meant = [refund for refund in record.refunds if refund.ids & {*first}] or record.refunds
        owners = {key for refund in meant for key in (refund.payment_id, refund.order_id)}
        exists = first or not has("<modal>|eligible|entitled|owed|due|qualif(?:y|ies)", text)
        if meant and exists and owner in record.order_of and owners.isdisjoint({owner, None}):
            return f"names {owner}, but the refund is of payment {meant[0].payment_id}"
    return None
