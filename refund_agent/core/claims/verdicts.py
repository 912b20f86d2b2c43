"""Judges a claim about a refund against the record."""

from refund_agent.core.claims.amounts import Amount
from refund_agent.core.claims.dates import Date
from refund_agent.core.claims.mentions import Marked, Mention
from refund_agent.core.claims.reading import Claim, Kind
from refund_agent.core.claims.refunds import RefundRecord, SeenRefund, totals
from refund_agent.core.claims.words import has, phrase
from refund_agent.core.intents import ACCEPTED, IN_DOUBT, UNSENT, State

_SENT = ACCEPTED | IN_DOUBT
_STOPPED = {State.REJECTED, State.DENIED, State.FAILED, State.EXPIRED}
# What each claim needs: a refund in one of these states, and how to say so.
_NEEDS: dict[Kind, tuple[set[State] | frozenset[State], str]] = {
    Kind.SETTLED: ({State.SUCCEEDED}, "a refund has been completed"),
    Kind.ISSUED: (ACCEPTED, "a refund was issued"),
    Kind.ISSUED_NOW: (ACCEPTED, "you issued a refund in this run"),
    Kind.PROCESSING: ({State.PROCESSING}, "a refund is processing"),
    Kind.COMING: (ACCEPTED | {State.APPROVED}, "money is coming"),
    Kind.EXISTS: (_SENT | UNSENT | {State.FAILED, State.CANCELLED}, "a refund exists"),
    Kind.APPROVED: (_SENT | {State.APPROVED, State.FAILED}, "a refund was approved"),
    Kind.AWAITING: ({State.AWAITING_APPROVAL, State.DRAFT}, "a refund awaits approval"),
    Kind.FAILED: ({State.FAILED}, "a refund failed"),
    Kind.DECLINED: (_STOPPED, "a refund was declined"),
    Kind.LAPSED: ({State.EXPIRED, State.CANCELLED}, "a refund expired or was cancelled"),
}
# What rules each denial out.
_EXCLUDES: dict[Kind, tuple[set[State] | frozenset[State], str]] = {
    Kind.NO_REFUND: (_SENT, "there is no refund"),
    Kind.NOT_SETTLED: (IN_DOUBT | {State.SUCCEEDED}, "the money was not refunded"),
    Kind.NOT_ISSUED_NOW: (_SENT, "you issued no refund"),
    Kind.NOT_APPROVED: (_SENT | {State.APPROVED}, "a refund was not approved"),
}
_MOST_LISTED = 5


def judge(claim: Claim, marked: Marked, record: RefundRecord) -> str | None:
    """What is wrong with the claim, or None."""
    amounts = _amounts(claim, marked, record)
    for name, refunds in _scopes(claim, marked, record):
        if claim.kind in (Kind.ISSUED_NOW, Kind.NOT_ISSUED_NOW):
            refunds = [refund for refund in refunds if refund.ours]
        if claim.kind in _EXCLUDES:
            if fault := _judge_denial(claim, name, refunds, amounts, record):
                return fault
        elif not _supported(claim, marked, refunds, amounts, record):
            shown = _describe(refunds or record.refunds, claim.kind)
            return f"says that {_NEEDS[claim.kind][1]}, but {shown}"
    return None


def _scopes(
    claim: Claim, marked: Marked, record: RefundRecord
) -> list[tuple[str | None, list[SeenRefund]]]:
    """The refunds of each refund, payment or order that the claim names; else all of them."""
    sentence_so_far = claim.clause.sentence.partition(claim.clause.text[:20])[0]
    for text in (claim.before + claim.after, claim.antecedent, sentence_so_far):
        names = [mention.text.casefold() for mention in marked.within(text)]
        orders = [name for name in names if record.order_of.get(name) == name]
        payments = [name for name in names if name in record.order_of and name not in orders]
        own = [name for name in names if any(name in refund.ids for refund in record.refunds)]
        chosen = orders[-1:] if text is sentence_so_far else own or payments or orders
        if chosen:
            return [
                (name, [r for r in record.refunds if name in (*r.ids, r.payment_id, r.order_id)])
                for name in dict.fromkeys(chosen)
            ]
    return [(None, record.refunds)]


def _amounts(claim: Claim, marked: Marked, record: RefundRecord) -> list[Amount]:
    """The amounts that are given as the refund's own, as against a total or a limit beside it."""
    text = claim.before + claim.after
    if not has("<amount>", text) and has("refunds?", claim.antecedent):
        text = claim.antecedent
    for template in ("<refund_amount>", "<amount>(?: , and <amount>)?"):
        for match in phrase(template).finditer(phrase("<other_amount>").sub("", text)):
            if found := [m for m in marked.within(match[0]) if _is_money(m, record)]:
                return [mention for mention in found if isinstance(mention, Amount)]
    return []


def _is_money(mention: Mention, record: RefundRecord) -> bool:
    named = mention.text in record.order_of or any(
        key.endswith(f"_{mention.text}") for refund in record.refunds for key in refund.ids
    )
    return isinstance(mention, Amount) and not (mention.bare and named)


def _supported(
    claim: Claim,
    marked: Marked,
    refunds: list[SeenRefund],
    amounts: list[Amount],
    record: RefundRecord,
) -> bool:
    text = claim.before + claim.after
    states = set(_NEEDS[claim.kind][0])
    if claim.kind in (Kind.ISSUED, Kind.ISSUED_NOW) and has("<went_wrong>", claim.clause.sentence):
        states |= IN_DOUBT | {State.FAILED, State.CANCELLED}
    if claim.kind is Kind.DECLINED and not refunds:
        return True  # the decider itself may turn a request down
    if has("new", text):
        refunds = [refund for refund in refunds if refund.ours]
    fitting = [refund for refund in refunds if refund.state in states]
    if claim.kind is Kind.APPROVED and has("<approver>", text):
        fitting = [refund for refund in fitting if refund.needed_approval is not False]
    if claim.kind is Kind.ISSUED and (when := phrase("<word> on <date>").match(claim.after)):
        dates = [mention for mention in marked.within(when[0]) if isinstance(mention, Date)]
        fitting = [r for r in fitting if not r.days or any(map(dates[0].falls_on, r.days))]
    if amounts:
        # One clause may pair several names with several amounts, or give their sum.
        several = len(_scopes(claim, marked, record)) > 1
        pool = [r for r in record.refunds if r.state in states] if several else fitting
        return bool(fitting) and all(_with_amount(amount, pool) for amount in amounts)
    unfinished = [r for r in refunds if r.state in _SENT | UNSENT and r.state not in states]
    if has("<every>", text) and has("refunds", text):
        return len(fitting) > 1 and not unfinished
    if claim.kind is Kind.SETTLED and not has("<earlier>|<part>|<date>|one", text):
        return bool(fitting) and not unfinished
    return bool(fitting)


def _judge_denial(
    claim: Claim,
    name: str | None,
    refunds: list[SeenRefund],
    amounts: list[Amount],
    record: RefundRecord,
) -> str | None:
    states, saying = _EXCLUDES[claim.kind]
    text = claim.before + claim.after
    if claim.kind in (Kind.NO_REFUND, Kind.NOT_SETTLED):
        order = record.order_of.get(name or "")
        read = bool({order, None} & record.orders_read) if order else bool(record.orders_read)
        if not read and not refunds:
            return f"says that {saying}, but no call has listed those refunds, so that is not known"
        if has("<earlier>|<looked>", text):
            refunds = [refund for refund in refunds if not refund.ours]
        if has("<processing>|open", text):
            states = IN_DOUBT | {State.PROCESSING}
    if amounts:
        refunds = [r for amount in amounts for r in _with_amount(amount, refunds)]
    against = [refund for refund in refunds if refund.state in states]
    # With one refund sent and another stopped, the words may well be about the other.
    others = claim.kind is not Kind.NO_REFUND and len(against) < len(refunds)
    stopped_now = any(r.ours and r.state not in _SENT for r in refunds) and not has("any", text)
    if not against or others or (stopped_now and not has("<exists>|there", text)):
        return None
    return f"says that {saying}, but {_describe(against, claim.kind)}"


def _with_amount(amount: Amount, refunds: list[SeenRefund]) -> list[SeenRefund]:
    alone = [r for r in refunds if r.amount is None or amount.equals(r.amount, r.currency)]
    summed = [group for total, group in totals(refunds).items() if amount.equals(*total)]
    return alone or (summed[0] if summed else [])


def _describe(refunds: list[SeenRefund], kind: Kind) -> str:
    if kind is Kind.ISSUED_NOW and not any(refund.ours for refund in refunds):
        return "this run issued none (describe an older refund as such: 'a refund was issued on')"
    if not refunds:
        return "the observations show no refund"
    listed = [
        f"{min(r.ids, key=len)} ({f'{r.currency} {r.amount}, ' if r.amount else ''}"
        f"order {r.order_id}) is '{r.state}'"
        for r in refunds[-_MOST_LISTED:]
    ]
    return "the record shows that " + " and ".join(listed)
