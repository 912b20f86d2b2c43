"""The limits on a refund by staff besides their own: one refund a case, and the ticket's cap."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from refund_agent.core.approvals import read_staff_request
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.runs import Run
from refund_agent.core.terms import Policy
from refund_agent.ledger import Ledger, runs
from refund_agent.ledger.database import Connection

DEFAULT_PROFILE = "refund"


class CaseRefund(NamedTuple):
    """A refund that holds money, and that will close its case when its run ends."""

    run_id: str
    words: str


async def under_way(db: Connection) -> dict[int, CaseRefund]:
    """The staff refunds in progress, by the id of the case that each was started from."""
    rows = await db.fetch(
        """select run_id, staff_request, total_minor, currency
        from ledger.runs join ledger.grants using (run_id)
        where runs.state <> 'finished' and staff_request is not null and exists (
            select from ledger.intents where grant_id = grants.grant_id and state = any($1))""",
        list(HOLDS_MONEY),
    )
    found = {}
    for run_id, request, total_minor, currency in rows:
        asked, amount = (
            read_staff_request(request),
            format_money(total_minor, currency),
        )
        if asked.case_id:
            words = f"{asked.approver} is refunding {amount} on order {asked.order_id}."
            found[asked.case_id] = CaseRefund(run_id, words)
    return found


async def objection_to_case(db: Connection, case_id: int) -> str | None:
    """Why this case cannot have another refund, if it cannot.

    The gate asks under the money lock, so two refunds for one case cannot both pass.
    """
    # Check in this order: one commit both ends a refund's run and closes its case, so one of the
    # two checks always sees it.
    if first := (await under_way(db)).get(case_id):
        return f"Case {case_id} already has a refund, in {first.run_id}: {first.words}"
    by = await db.fetchval("select handled_by from ledger.cases where case_id = $1", case_id)
    return f"Case {case_id} was already handled by {by}." if by else None


class TicketPolicy(NamedTuple):
    """Whose rules apply when staff look at a customer's order, or refund it."""

    ticket: Run | None
    profile: str
    policy: Policy | None


async def policy_of_ticket(
    ledger: Ledger,
    db: Connection,
    shop: str,
    customer_id: str,
    case_id: int | None,
    todays_policy: Callable[[str], Policy | None],
    *,
    count_staff_refunds: bool = False,
) -> TicketPolicy:
    """The policy of the case's ticket, or else of the customer's latest ticket, or else of the
    default profile.

    An earlier refund by staff may suggest a profile, with `count_staff_refunds`. It must never set
    a cap, since whoever starts such a refund chooses its profile.
    """
    run_id = await db.fetchval(
        """select run_id from ledger.runs
        where ledger.customer_key(customer_id) = ledger.customer_key($2)
            and coalesce(shop, $1) = $1 and (asked_by is null or $4) and not dry_run
        order by run_id in (select run_id from ledger.cases where case_id = $3) is true desc,
            received_at desc
        limit 1""",
        shop,
        customer_id,
        case_id,
        count_staff_refunds,
    )
    ticket = await runs.get(db, run_id) if run_id else None
    if ticket:
        terms = await runs.terms_of(ledger, db, ticket)
        if policy := todays_policy(ticket.profile) or (terms.policy if terms else None):
            return TicketPolicy(ticket, ticket.profile, policy)
    return TicketPolicy(ticket, DEFAULT_PROFILE, todays_policy(DEFAULT_PROFILE))


def capped_by(policy: Policy, of_ticket: Policy | None, verified: bool) -> Policy:
    """The policy that staff chose, with its cap for staff lowered to the ticket's if need be."""
    if not of_ticket:
        return policy
    limits = dict(policy.limits)
    for currency, own in of_ticket.for_approvers(verified).limits.items():
        if chosen := limits.get(currency):
            caps = chosen.staff_cap or chosen.cap, own.staff_cap or own.cap
            lower = min(caps, key=partial(to_minor, currency=currency))
            limits[currency] = chosen.model_copy(update={"staff_cap": lower})
    return policy.model_copy(update={"limits": limits})
