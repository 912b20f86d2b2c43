"""Judges the role that a text gives an amount: what is owed, what was taken, a limit."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from refund_agent.core.effects import State
from refund_agent.replies.claims.amounts import Amount
from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.refunds import RefundRecord, SeenRefund, totals
from refund_agent.replies.claims.words import FACTS, has, phrase

Figures = dict[str, set[Decimal]]
_SUMMED = ("owed", "excess", "net", "captured_total", "order.total")  # over several orders


def wrong_figures(clause: Clause, marked: Marked, record: RefundRecord) -> Iterator[str]:
    """A role of which the record shows no figure is not judged."""
    if not has("<amount>", clause.text):
        return
    figures = _figures(clause, marked, record)
    for name, role in FACTS["figures"].items():
        known = {value for source in role["from"] for value in figures.get(source, ())}
        if not known or not has(role.get("with", "<word>"), clause.sentence):
            continue
        for said in phrase("|".join(role["said"])).finditer(clause.text):
            if has(role.get("unless", "<negation>"), clause.text):
                break
            amount = next(m for m in marked.within(said[0]) if isinstance(m, Amount))
            if amount.value not in known and not (amount.bare and record.is_id(amount.text)):
                shown = " or ".join(map(str, sorted(known)[:4]))
                yield f"gives {amount.text} as {name}, but the record shows {shown}"


def _figures(clause: Clause, marked: Marked, record: RefundRecord) -> Figures:
    """Those of the orders that the clause names; else of each order, and of all together."""
    names = marked.names(clause.text)
    orders = record.orders_named(names) or record.figures.keys()
    each = [_of_order(order, clause.sentence, record) for order in orders & record.figures.keys()]
    found: Figures = defaultdict(set)
    for figures in each:
        for source, values in figures.items():
            found[source] |= values
    for source in _SUMMED:
        if found[source]:
            found[source].add(sum((max(f[source]) for f in each if f.get(source)), Decimal(0)))
    found["refunds"] = {total for total, _ in totals(record.refunds)}
    named = [found.get(f"refundable.{name}") for name in names]
    found["refundable"] = set().union(*filter(None, named))
    return found


def _of_order(order: str, sentence: str, record: RefundRecord) -> Figures:
    own = record.figures[order]
    refunds = [refund for refund in record.refunds if refund.order_id == order]
    amounts = [refund.amount for refund in refunds if refund.amount]
    repaid = sum(r.amount or 0 for r in refunds if r.state == State.SUCCEEDED)
    taken = own.get("captured_total", set())
    excess = {each - total for each in taken for total in own.get("order.total", ())}
    return own | {
        "owed": _owed(own, refunds, sentence) | (excess if has("<was_owed>", sentence) else set()),
        "excess": excess and excess | own.get("owed.duplicate", set()),
        "net": {each - repaid for each in taken if has("<net>|after", sentence)},
        "refund": set(amounts),
        "first_refund": set(amounts[:1]),
        "last_refund": set(amounts[-1:]),
    }


def _owed(own: Figures, refunds: list[SeenRefund], sentence: str) -> set[Decimal]:
    """Money on its way is still owed. A read of what is owed may predate this run's refund."""
    owed = own.get("owed.duplicate", set()) | own.get("owed", set())
    owed |= {a for a in own.get("owed.cancelled", ()) if a or has("cancell?\\w{2,5}", sentence)}
    if has("<on_request>", sentence):
        owed |= own.get("owed.customer_request", set())
    if has("<was_owed>", sentence):
        return owed | {refund.amount for refund in refunds if refund.amount}
    paid_now = {r.amount for r in refunds if r.ours and r.state == State.SUCCEEDED}
    owed = {Decimal(0) if amount in paid_now else amount for amount in owed}
    if has("another|on top", sentence):
        return owed
    return owed | {r.amount for r in refunds if r.amount and r.state != State.SUCCEEDED}
