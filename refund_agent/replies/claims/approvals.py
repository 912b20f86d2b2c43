"""Judges what a text says of whether a refund needs approval, or is over a limit."""

from refund_agent.core.effects import ACCEPTED
from refund_agent.replies.claims.amounts import Amount
from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.refunds import RefundRecord, SeenRefund, totals
from refund_agent.replies.claims.words import has, phrase


def judge_approval(
    clause: Clause, marked: Marked, record: RefundRecord, passages: list[str]
) -> str | None:
    text = clause.text
    waived = has("<approval_waived>", text)
    # "It needs approval before it is sent" hangs on nothing.
    conditional = clause.conditional and has("<condition>", clause.sentence.replace("before", ""))
    if conditional or not (waived or has("<approval_needed>", text)):
        return None
    if has("<any_size>", clause.sentence) and not has("<by_size>", clause.sentence):
        limited = any("limits.without_approval" in own for own in record.figures.values())
        if limited or any(has("<approval_by_size>", each.lower()) for each in passages):
            return "leaves out that approval depends on the amount"
    if size := phrase("<rule_by_size>").search(text):
        backwards = waived == has("<above>", size[0]) and not has("only", text)
        return "has the rule for approval backwards" if backwards else None
    if has("<any_refund>", text):
        return None
    meant = _meant(clause, marked, record)
    if meant and all(r.state in ACCEPTED for r in meant) and has("<approval_to_come>", text):
        return "says that approval is still to come, but the refund has been sent"
    needed = {refund.needed_approval for refund in meant}
    if needed == {waived}:
        return f"disagrees with the record, where approval was {'' if waived else 'not '}needed"
    if not needed and waived and record.order_of and not has("<negation> <refund>", text):
        return "says that no approval is needed, which only a refund request can show"
    return None


def judge_limit(clause: Clause, marked: Marked, record: RefundRecord) -> str | None:
    """Which side of a limit the refund is on. The gate counts a run's refunds together."""
    said = phrase("<against_limit>").search(clause.text)
    if not said or clause.conditional or has("<any_refund>|anything|rows?", clause.text):
        return None
    orders = record.figures.values()
    names = ["limits.cap"] if has("cap", said[2]) else ["limits.cap", "limits.without_approval"]
    if not has("<approval>", clause.sentence) and not said[1]:
        names = ["limits.cap"]
    limits = {m.value for m in marked.within(said[2]) if isinstance(m, Amount)} or {
        limit for own in orders for name in names for limit in own.get(name, ())
    }
    sizes = {r.amount for r in _meant(clause, marked, record) if r.amount}
    sizes |= {owed for own in orders for owed in own.get("owed", ())}
    sizes |= {total for total, _ in totals(record.refunds)}
    above = bool(said[1]) != has("<negation>", clause.text[: said.start()].rpartition(" , ")[2])
    if not sizes or not limits or any((s > limit) == above for s in sizes for limit in limits):
        return None
    return f"disagrees with the record, where the amount is {'within' if above else 'over'} it"


def _meant(clause: Clause, marked: Marked, record: RefundRecord) -> list[SeenRefund]:
    """The refunds that the sentence names, by id, order or amount; else this run's."""
    names = set(marked.names(clause.sentence))
    values = {m.value for m in marked.within(clause.sentence) if isinstance(m, Amount)}
    return (
        [r for r in record.refunds if names & r.ids]
        or [r for r in record.refunds if r.amount in values]
        or [r for r in record.refunds if r.order_id in names]
        or [r for r in record.refunds if r.ours]
        or record.refunds
    )
