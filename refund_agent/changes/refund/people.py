"""Whether a person may approve or start a change: their proof, their right and their limits."""

from collections import Counter

from refund_agent.books.granting import PolicyInputs, Requester
from refund_agent.core.account import Account
from refund_agent.core.approvals import Approver, ByStaff, above_limit, objection_to_person
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.money import format_money
from refund_agent.core.runs import Run
from refund_agent.ledger import approvers, grant_store, order_changes, staff_refunds
from refund_agent.ledger.database import Connection

Approved = Counter[str | None]  # what each person has approved on one order, by name


def beyond_their_right(
    grant: Grant, approved: Approved, amount_minor: int, approver: Approver
) -> str | None:
    if approver.name == grant.asked_by:
        return f"{approver.name} asked for it, so someone else has to approve it."
    return above_limit(grant.currency, approved[approver.name] + amount_minor, approver)


async def approved_on(
    db: Connection, account: Account, customer_id: str, order_id: str
) -> Approved:
    changes = await order_changes.of_customer(db, account, customer_id)
    legs = await grant_store.on_order(db, account, order_id)
    return _approved(legs, [change for change in changes if change.order_id == order_id])


async def approved_on_the_order(db: Connection, change_id: str) -> Approved:
    if not (change := await order_changes.find(db, change_id)) or not change.order_id:
        return Counter()
    return await approved_on(db, change.account, change.customer_id, change.order_id)


async def requester_of(
    db: Connection,
    run: Run,
    asked: ByStaff,
    requester: Requester,
    account: Account,
    inputs: PolicyInputs,
    verify: bool,
) -> Requester:
    """The requester, with any objection to them or need of a second person."""
    approver = await approvers.called(db, asked.approver)
    objection = objection_to_person(asked, asked.act, approver, verify, lambda _: None)
    order_id = inputs.records.order.order_id
    if (asked.request_id, asked.profile, asked.order_id) != (run.request_id, run.profile, order_id):
        objection = "It was made out for another run."
    if asked.case_id and not objection:
        objection = await staff_refunds.objection_to_case(db, asked.case_id)
    if objection or not (approver and asked.proof):
        return requester._replace(objection=objection)
    return await within_their_limits(db, requester, approver, account, inputs, verify)


def lacks_the_right(approver: Approver, currency: str, verify: bool) -> str | None:
    """The right to start refunds covers every change. One to an account has no `currency`."""
    if not verify or currency in approver.daily_minor or (approver.daily_minor and not currency):
        return None
    currency = currency or "CURRENCY"
    fix = f"`refund-agent approvers allow NAME --daily {currency}=AMOUNT` gives that right."
    return f"{approver.name} may not start a refund in {currency}. {fix}"


async def within_their_limits(
    db: Connection,
    requester: Requester,
    approver: Approver,
    account: Account,
    inputs: PolicyInputs,
    verify: bool,
) -> Requester:
    """For a person who has proved who they are."""
    name, currency, more = approver.name, inputs.records.order.currency, requester.amount_minor
    if objection := lacks_the_right(approver, currency, verify):
        return requester._replace(objection=objection)
    if not more:
        return requester
    theirs = _approved(inputs.order_legs, inputs.records.changes)[name]
    why, daily = above_limit(currency, theirs + more, approver), approver.daily_minor.get(currency)
    today = await grant_store.refunded_alone_today(db, account, name, currency) + more
    if not why and daily is not None and today > daily:
        why = f"{name}'s own refunds would pass {format_money(daily, currency)} in 24 hours."
    return requester._replace(needs_another=why)


def _approved(legs: list[Leg], changes: list[OrderChange]) -> Approved:
    approved: Approved = Counter()
    for leg in legs:
        approved[leg.approver] += leg.amount_minor if leg.state in HOLDS_MONEY else 0
    for change in changes:
        approved[change.approver] += change.given_minor if change.stage in ("held", "made") else 0
    return approved
