"""Judges a claim about a refund against the record."""

from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.replies.claims.amounts import Amount, number_value
from refund_agent.replies.claims.dates import Date
from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.reading import Claim, Kind
from refund_agent.replies.claims.refunds import RefundRecord, SeenRefund, totals
from refund_agent.replies.claims.words import has, phrase, starts

_SENT = ACCEPTED | UNCONFIRMED
_OPEN = UNSENT | UNCONFIRMED | {State.DRAFT, State.PROCESSING}
_STOPPED = {State.REJECTED, State.DENIED, State.FAILED, State.EXPIRED}
# What each claim needs: a refund in one of these states, and how to say so.
_NEEDS: dict[Kind, tuple[set[State] | frozenset[State], str]] = {
    Kind.SETTLED: ({State.SUCCEEDED}, "a refund has been completed"),
    Kind.ISSUED: (ACCEPTED, "a refund was issued"),
    Kind.ISSUED_NOW: (ACCEPTED, "you issued a refund in this run"),
    Kind.PROCESSING: ({State.PROCESSING}, "a refund is processing"),
    Kind.COMING: (ACCEPTED | {State.APPROVED}, "money is coming"),
    Kind.OPEN: (_OPEN, "a refund is still open"),
    Kind.EXISTS: (set(State) - {State.DENIED}, "a refund exists"),
    Kind.APPROVED: (_SENT | {State.APPROVED, State.FAILED}, "a refund was approved"),
    Kind.AWAITING: ({State.AWAITING_APPROVAL, State.DRAFT}, "a refund awaits approval"),
    Kind.FAILED: ({State.FAILED}, "a refund failed"),
    Kind.DECLINED: (_STOPPED, "a refund was declined"),
    Kind.LAPSED: ({State.EXPIRED, State.CANCELLED}, "a refund expired or was cancelled"),
}
# What rules each denial out.
_EXCLUDES: dict[Kind, tuple[set[State] | frozenset[State], str]] = {
    Kind.NO_REFUND: (_SENT, "there is no refund"),
    Kind.NOT_SETTLED: (UNCONFIRMED | {State.SUCCEEDED}, "the money was not refunded"),
    Kind.NOT_ISSUED_NOW: (_SENT, "you issued no refund"),
    Kind.NOT_PROCESSING: ({State.PROCESSING}, "a refund is not processing"),
    Kind.NOT_APPROVED: (_SENT | {State.APPROVED}, "a refund was not approved"),
}
_MOST_LISTED = 5
_PLAINLY = (
    "use the plain words that fit the record, such as 'the refund is processing', 'is awaiting "
    "approval', 'failed', 'no refund has been issued', 'you were charged' or 'you are owed'"
)

Scope = tuple[str | None, list[SeenRefund]]  # an id that the claim names, and its refunds


def judge(claim: Claim, marked: Marked, record: RefundRecord) -> str | None:
    """What is wrong with the claim, or None."""
    amounts = _amounts(claim, marked, record)
    scopes = _scopes(claim, marked, record)
    if fault := _wrong_owner(claim, marked, record):
        return fault
    named = list(dict.fromkeys(refund for _, refunds in scopes for refund in refunds))
    if claim.kind is Kind.ISSUED_NOW:
        named = [refund for refund in named if refund.ours]
    for name, refunds in scopes:
        if claim.kind in (Kind.ISSUED_NOW, Kind.NOT_ISSUED_NOW):
            refunds = [refund for refund in refunds if refund.ours]
        if claim.kind in _EXCLUDES:
            if fault := _judge_denial(claim, name, refunds, amounts, record):
                return fault
        elif not _supported(claim, marked, (name, refunds), amounts, named):
            shown = _describe(refunds or record.refunds, claim.kind)
            of = "".join(f" ({amount.text})" for amount in amounts)
            fault = f"that {_NEEDS[claim.kind][1]}{of}, but {shown}"
            return f"says {fault}" if claim.listed else f"may be taken to say {fault}; {_PLAINLY}"
    return None


def _wrong_owner(claim: Claim, marked: Marked, record: RefundRecord) -> str | None:
    """One refund, named beside one order or payment that is not its own."""
    names = set(marked.names(claim.text))
    refunds = [refund for refund in record.refunds if refund.ids & names]
    owners = names & record.order_of.keys()
    if len(refunds) != 1 or len(owners) != 1:
        return None
    own = {refunds[0].order_id, refunds[0].payment_id}
    if None in own or owners <= own:
        return None
    return f"names {min(owners)}, but that refund is of payment {refunds[0].payment_id}"


def _scopes(claim: Claim, marked: Marked, record: RefundRecord) -> list[Scope]:
    """The refunds of each refund, payment or order that the claim names; else all of them."""
    sentence_so_far = claim.clause.sentence.partition(claim.clause.text[:20])[0]
    for text in (claim.text, claim.antecedent, sentence_so_far):
        names = marked.names(text)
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

    def money_in(text: str) -> list[Amount]:
        found = (mention for mention in marked.within(text) if isinstance(mention, Amount))
        return [amount for amount in found if not (amount.bare and record.is_id(amount.text))]

    def but_others(text: str) -> list[Amount]:
        return money_in(phrase("<other_amount>").sub("", text))

    text = claim.text if has("<amount>", claim.text) else claim.antecedent
    if own := phrase("<amount>(?= , (?:that|which) (?:is|was|has)<adverbs> $)").search(
        claim.before
    ):
        return money_in(own[0])
    if attached := money_in(" ".join(phrase("<refund_amount>").findall(text))):
        return attached
    if has("<part>", claim.before) and not has("<refund>", claim.before):
        return but_others(claim.after)[:1]
    direct = but_others(claim.after.partition(" , ")[0])[:1]
    return direct or but_others(claim.before)[-1:] or but_others(claim.after)[:1]


def _fitting(claim: Claim, marked: Marked, refunds: list[SeenRefund]) -> list[SeenRefund]:
    """The refunds of which the claim would be true, whatever their amounts."""
    states = set(_NEEDS[claim.kind][0])
    if claim.kind in (Kind.ISSUED, Kind.ISSUED_NOW):
        # "It was sent" is true of a refund that then went wrong, if the text says that too.
        if has("<failed>|<lapsed>", marked.text):
            states |= {State.FAILED, State.CANCELLED}
        if has("<outcome_unknown>", marked.text) and not has("<took_effect>", claim.text):
            states |= UNCONFIRMED
        if starts("<created>", claim.after) and has("<held_for_approval>", marked.text):
            states |= _NEEDS[Kind.AWAITING][0]
    fitting = [refund for refund in refunds if refund.state in states]
    if has("new", claim.text) or (has("<one_more>", claim.text) and len(refunds) < 2):
        fitting = [refund for refund in fitting if refund.ours]
    if claim.kind is Kind.APPROVED and has("<approver>", claim.text):
        fitting = [refund for refund in fitting if refund.needed_approval]
    if when := phrase("<dated>").match(claim.after):
        date = next(mention for mention in marked.within(when[0]) if isinstance(mention, Date))
        fitting = [r for r in fitting if not r.days or any(map(date.falls_on, r.days))]
    return fitting


def _supported(
    claim: Claim, marked: Marked, scope: Scope, amounts: list[Amount], everything: list[SeenRefund]
) -> bool:
    name, refunds = scope
    if claim.kind is Kind.DECLINED and not refunds and not has("<earlier>", claim.text):
        return True  # the decider itself may turn a request down
    fitting = _fitting(claim, marked, refunds)
    names_one = any(name in (*refund.ids, refund.payment_id) for refund in refunds) and name
    own_words = claim.text.rpartition(" , one of ")[2]  # "two refunds: one of AMOUNT1 is done"
    several = None if names_one else phrase("<several>").search(own_words)
    if len(fitting) < (max(2, int(number_value(several[0]))) if several else 1):
        return False
    if amounts:
        # One clause may pair several names with several amounts, or give their sum.
        pool = _fitting(claim, marked, everything)
        return all(_with_amount(amount, pool) for amount in amounts)
    if claim.kind is Kind.SETTLED and not has("<earlier>|<part>|<date>|one", claim.text):
        # "Your refund is complete" misleads while any of the money is still to come.
        return not any(r.state in _SENT | UNSENT and r not in fitting for r in refunds)
    return True


def _judge_denial(
    claim: Claim,
    name: str | None,
    refunds: list[SeenRefund],
    amounts: list[Amount],
    record: RefundRecord,
) -> str | None:
    states, saying = _EXCLUDES[claim.kind]
    text = claim.text
    if claim.kind in (Kind.NO_REFUND, Kind.NOT_SETTLED):
        order = record.order_of.get(name or "")
        read = bool({order, None} & record.orders_read) if order else bool(record.orders_read)
        if not read and not refunds:
            return f"says that {saying}, but no call has listed those refunds, so that is not known"
        if has("<earlier>|<looked>", text):
            refunds = [refund for refund in refunds if not refund.ours]
        if claim.kind is Kind.NO_REFUND and has("<processing>|open", text):
            states = UNCONFIRMED | {State.PROCESSING}
    if amounts:
        refunds = [r for amount in amounts for r in _with_amount(amount, refunds)]
    against = [refund for refund in refunds if refund.state in states]
    # With one refund sent and another stopped, the words may well be about the other.
    others = claim.kind is not Kind.NO_REFUND and len(against) < len(refunds)
    others = others and not has("<not_any>", text)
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
