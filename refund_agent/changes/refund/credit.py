"""Store credit. The customer agrees to it first, since it is worth less to them than money."""

from refund_agent.books.balance import balance
from refund_agent.books.granting import PolicyInputs
from refund_agent.changes.kind import OfferedChange
from refund_agent.core.changes import Effects, OrderChange
from refund_agent.core.facts import Fact, identifier, money, titled
from refund_agent.core.goods import count_of
from refund_agent.core.grants import Grant, total_minor


def offer_of(grant: Grant, inputs: PolicyInputs) -> OfferedChange | None:
    """None if the grant needs no agreement. A return for credit had it when it was started."""
    if grant.paid_to != "store_credit" or grant.denial or grant.asked_by:
        return None
    units = balance(inputs.records, inputs.order_legs, None).units
    rows = [row for row in units.order.returns if row.change_id and row.to == "store_credit"]
    if grant.reason == "returned" and not count_of(grant.items) - (
        units.credit_due & count_of(rows)
    ):
        return None
    amount_minor, order = total_minor(grant.legs), identifier(grant.order_id)
    facts = [Fact.of("offer_credit", order=order, amount=money(amount_minor, grant.currency))]
    if grant.items:
        named = titled([(units.lines[item.line_id].title, item.quantity) for item in grant.items])
        facts.append(Fact.of("offer_is_for", items=named))
    if grant.reason == "unshipped":
        facts.append(Fact.of("offer_cancels", order=order))
    change = OrderChange(
        change_id=grant.grant_id,
        run_id=grant.run_id,
        call_id=grant.call_id,
        kind="store_credit",
        **grant.account._asdict(),
        customer_id=grant.customer_id,
        order_id=grant.order_id,
        currency=grant.currency,
        value_minor=amount_minor,
        given_minor=0,
        effects=Effects(held=grant.units_used, as_credit=True, payout_minor=amount_minor),
        created_at=grant.created_at,
    )
    facts = [fact.model_copy(update={"play_money": grant.account.is_play}) for fact in facts]
    return OfferedChange(change.effects.terms, facts, bool(grant.waiting), change)
