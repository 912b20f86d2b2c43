"""Whether a person may approve or start a refund: their proof, their right and their limits."""

from refund_agent.books.granting import PolicyInputs, Requester
from refund_agent.core.approvals import (
    Approver,
    StaffRequest,
    above_limit,
    objection_to_person,
)
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.grants import Account, Grant, Leg, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.runs import Run
from refund_agent.ledger import approvers, grant_store, staff_refunds
from refund_agent.ledger.database import Connection


def beyond_their_right(
    grant: Grant, on_order: list[Leg], amount_minor: int, approver: Approver
) -> str | None:
    if approver.name == grant.asked_by:
        return f"{approver.name} asked for it, so someone else has to approve it."
    return above_limit(grant.currency, _theirs(on_order, approver.name) + amount_minor, approver)


async def requester_of(
    db: Connection,
    run: Run,
    asked: StaffRequest,
    account: Account,
    inputs: PolicyInputs,
    verify: bool,
) -> Requester:
    approver = await approvers.called(db, asked.approver)
    objection = objection_to_person(asked, "start_refund", approver, verify, lambda _: None)
    order_id = inputs.records.order.order_id
    if (asked.request_id, asked.profile, asked.order_id) != (run.request_id, run.profile, order_id):
        objection = "It was made out for another run."
    if asked.case_id and not objection:
        objection = await staff_refunds.objection_to_case(db, asked.case_id)
    requester = Requester(asked.approver, asked.amount_minor, asked.refunded_minor, objection)
    if objection or not (approver and asked.proof):
        return requester
    return await within_their_limits(db, requester, approver, account, inputs, verify)


async def within_their_limits(
    db: Connection,
    requester: Requester,
    approver: Approver,
    account: Account,
    inputs: PolicyInputs,
    verify: bool,
) -> Requester:
    """For a person who has proved who they are."""
    name, currency = approver.name, inputs.records.order.currency
    daily = approver.daily_minor.get(currency)
    if daily is None and verify:
        fix = f"`refund-agent approvers allow NAME --daily {currency}=AMOUNT` gives that right."
        return requester._replace(objection=f"{name} may not start a refund in {currency}. {fix}")
    why = above_limit(currency, _theirs(inputs.order_legs, name) + requester.amount_minor, approver)
    today = (
        await grant_store.refunded_alone_today(db, account, name, currency) + requester.amount_minor
    )
    if not why and daily is not None and today > daily:
        why = f"{name}'s own refunds would pass {format_money(daily, currency)} in 24 hours."
    return requester._replace(needs_another=why)


def _theirs(legs: list[Leg], name: str) -> int:
    return total_minor([leg for leg in legs if leg.approver == name and leg.state in HOLDS_MONEY])
