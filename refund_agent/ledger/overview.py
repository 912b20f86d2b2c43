"""Reads across many runs, for the console: its lists, and totals by day in UTC."""

import json
from datetime import date, datetime
from typing import Literal, NamedTuple

from refund_agent.core.grants import Grant, grants_of
from refund_agent.core.runs import Run
from refund_agent.ledger import cases, runs, search
from refund_agent.ledger.cases import Case
from refund_agent.ledger.database import Connection
from refund_agent.ledger.grant_store import LEG_COLUMNS, LEGS, leg_from

_WAITING = "intents.state = 'awaiting_approval' and expires_at > now()"
_HAS_UNREAD_MESSAGE = """(select count(*) from ledger.signals where run_id = grants.run_id
    and counted and name = 'customer_message') > grants.messages_seen"""
# The condition is written exactly as in the index `runs_on_trial`, so that Postgres uses that
# index. $2 says whether runs on scratch shops count.
_IS_REAL_RUN = """not exists (
    select from ledger.runs where runs.run_id = counted.run_id
        and (dry_run or runs.shop like 'scratch:%') and (dry_run or not $2))"""
# The runs that closed since $1. $2 says whether runs on scratch shops count.
_CLOSED = "closed_at >= $1 and not dry_run and ($2 or coalesce(shop, '') not like 'scratch:%')"
_HAS_A_DRAFT = """draft_since is not null and state in ('finished', 'waiting_for_reply')
    and coalesce(shop, '') not like 'scratch:%'"""
_FINISHED_BY_THE_AGENT = "status in ('completed', 'refused')"
# A refund that staff paid by hand was never sent, so its day is the day that they recorded it.
_PAID_AT = "coalesce(first_sent_at, moved_at)"


class Outcomes(NamedTuple):
    day: date
    status: str
    is_staff_refund: bool  # such a run has no ticket
    runs: int


class Refunded(NamedTuple):
    day: date
    currency: str
    sandbox: bool
    refunds: int
    amount_minor: int


class Cost(NamedTuple):
    day: date
    calls: int
    unpriced_calls: int
    microusd: int


class FinishedBy(NamedTuple):
    """Who finished the tickets."""

    alone: int
    with_approval: int
    with_rejection: int  # an approver rejected all that the agent asked for
    by_staff: int


class Sum(NamedTuple):
    name: str  # a reason, or a state
    currency: str
    sandbox: bool
    refunds: int
    amount_minor: int


class QueuePlace(NamedTuple):
    """The queue is sorted by these."""

    expires_at: datetime
    grant_id: str


class QueueFilter(NamedTuple):
    reason: str | None = None
    limits_minor: dict[str, int] | None = None  # only requests within these limits
    new_message: bool = False
    after: QueuePlace | None = None  # only what is further down the queue


class Waiting(NamedTuple):
    grant: Grant
    ticket: str
    has_new_message: bool


class CaseRow(NamedTuple):
    case: Case
    ticket: str
    customer_id: str


CaseFilter = Literal["open", "money", "handed_over", "closed"]
_CASES: dict[CaseFilter, str] = {
    "open": f"handled_at is null order by {cases.IN_TURN}",
    "money": f"handled_at is null and {cases.IS_ABOUT_MONEY} order by {cases.IN_TURN}",
    "handed_over": f"handled_at is null and not {cases.IS_ABOUT_MONEY} order by {cases.IN_TURN}",
    "closed": "handled_at is not null order by handled_at desc",
}


async def outcomes(db: Connection, since: datetime, *, scratch: bool) -> list[Outcomes]:
    rows = await db.fetch(
        f"""select (closed_at at time zone 'UTC')::date, status,
            coalesce(asked_by, follows) is not null, count(*)
        from ledger.runs where {_CLOSED} group by 1, 2, 3""",
        since,
        scratch,
    )
    return [Outcomes(*row) for row in rows]


async def refunded(db: Connection, since: datetime, *, scratch: bool) -> list[Refunded]:
    """What the gateway accepted and has not failed since, and what staff have paid by hand. A
    refund of several payments counts once, on the day that its first part was paid."""
    rows = await db.fetch(
        f"""select day, currency, sandbox, count(*) filter (where is_first), sum(amount_minor)
        from (
            select ({_PAID_AT} at time zone 'UTC')::date as day, currency, amount_minor,
                gateway = 'sandbox' as sandbox,
                row_number() over (partition by grant_id order by {_PAID_AT}) = 1 as is_first
            from {LEGS} where {_PAID_AT} >= $1 and state in ('processing', 'succeeded')
                and ($2 or shop not like 'scratch:%')) as paid
        group by 1, 2, 3""",
        since,
        scratch,
    )
    return [Refunded(row[0], row[1], row[2], row[3], int(row[4])) for row in rows]


async def ways(db: Connection, since: datetime, *, scratch: bool) -> FinishedBy:
    """How many tickets were finished in each way. Each ticket counts in exactly one."""
    [counts] = await db.fetch(
        f"""select count(*) filter (where finished and approved is null),
            count(*) filter (where finished and approved),
            count(*) filter (where finished and not approved),
            count(*) filter (where not finished)
        from (
            select {_FINISHED_BY_THE_AGENT} as finished, (
                select bool_or(starts_with(name, 'approve_')) from ledger.signals
                where run_id = runs.run_id and counted and name <> 'customer_message') as approved
            from ledger.runs where {_CLOSED} and coalesce(asked_by, follows) is null) as tickets""",
        since,
        scratch,
    )
    return FinishedBy(*counts)


async def by_reason(db: Connection, since: datetime, *, scratch: bool) -> list[Sum]:
    paid = f"{_PAID_AT} >= $2 and state in ('processing', 'succeeded')"
    return await _sums(db, "reason", paid, scratch, since)


async def unconfirmed(db: Connection, *, scratch: bool) -> list[Sum]:
    """Money that is reserved and not known to be paid: `unknown`, or `by_hand`."""
    name = "case when state = 'by_hand' then 'by_hand' else 'unknown' end"
    return await _sums(db, name, "state in ('dispatched', 'unknown', 'by_hand')", scratch)


async def _sums(db: Connection, name: str, condition: str, *values: object) -> list[Sum]:
    rows = await db.fetch(
        f"""select {name}, currency, gateway = 'sandbox', count(distinct grant_id),
            sum(amount_minor)::bigint
        from {LEGS} where ($1 or shop not like 'scratch:%') and {condition}
        group by 1, 2, 3 order by 3, 2, 5 desc""",
        *values,
    )
    return [Sum(*row) for row in rows]


async def causes(db: Connection, since: datetime, *, scratch: bool) -> list[tuple[str, int]]:
    """One cause for each ticket that `ways` counts as left to staff, the commonest first. A
    ticket with no hand-over case gives the kind of its first case instead, or else its status."""
    rows = await db.fetch(
        f"""select coalesce(cause, kind, status), count(*)
        from ledger.runs left join lateral (
            select cause, kind from (
                select cause, kind, case_id from ledger.cases where run_id = runs.run_id
                union all select cause, 'handed_over', case_id from ledger.follow_ups
                where run_id = runs.run_id and detail is not null) as its
            order by cause is null, case_id limit 1) as first_case on true
        where {_CLOSED} and asked_by is null and follows is null and not {_FINISHED_BY_THE_AGENT}
        group by 1 order by 2 desc, 1""",
        since,
        scratch,
    )
    return [(row[0], row[1]) for row in rows]


async def model_cost(db: Connection, since: datetime, *, scratch: bool) -> list[Cost]:
    """The model's cost by day. The rule-based decider uses no tokens, so it is left out."""
    rows = await db.fetch(
        f"""select (started_at at time zone 'UTC')::date, count(*), count(*) - count(cost_microusd),
            coalesce(sum(cost_microusd), 0)::bigint
        from ledger.attempts as counted
        where started_at >= $1 and kind = 'model' and tokens > 0 and {_IS_REAL_RUN} group by 1""",
        since,
        scratch,
    )
    return [Cost(*row) for row in rows]


async def count_waiting(db: Connection) -> int:
    count = await db.fetchval(
        f"""select (select count(distinct grant_id) from ledger.intents where {_WAITING}) + count(*)
        from ledger.actions where state = 'awaiting_approval' and expires_at > now()"""
    )
    return int(count)


async def waiting(db: Connection, limit: int, skip: int, only: QueueFilter) -> list[Waiting]:
    """The requests for approval, soonest to expire first."""
    rows = await db.fetch(
        f"""select {LEG_COLUMNS}, {_HAS_UNREAD_MESSAGE} as unread,
            (select ticket from ledger.runs where run_id = grants.run_id)
        from {LEGS} where {_WAITING} and grant_id in (
            select grant_id from {LEGS} where {_WAITING} and reason = coalesce($3, reason)
                and ($4::jsonb is null or total_minor <= ($4::jsonb ->> currency)::bigint)
                and (not $5 or {_HAS_UNREAD_MESSAGE})
            group by 1 having $6::timestamptz is null or (min(expires_at), grant_id) > ($6, $7)
            order by min(expires_at), 1 limit $1 offset $2)
        order by expires_at, grant_id, position""",
        limit,
        skip,
        only.reason,
        None if only.limits_minor is None else json.dumps(only.limits_minor),
        only.new_message,
        *(only.after or (None, None)),
    )
    more = {row["grant_id"]: (row["ticket"], row["unread"]) for row in rows}
    return [Waiting(grant, *more[grant.grant_id]) for grant in grants_of(list(map(leg_from, rows)))]


async def case_rows(db: Connection, limit: int, skip: int, only: CaseFilter) -> list[CaseRow]:
    rows = await db.fetch(
        f"""select {cases.COLUMNS}, ticket, customer_id
        from ledger.cases left join ledger.runs using (run_id)
        where {_CASES[only]} limit $1 offset $2""",
        limit,
        skip,
    )
    return [
        CaseRow(Case.model_validate(dict(r)), r["ticket"] or "", r["customer_id"] or "")
        for r in rows
    ]


async def latest_runs(db: Connection, limit: int, skip: int, named: str = "") -> list[Run]:
    """Runs, newest first. `named` narrows them to those that `search` finds for that id."""
    if named:
        return await _runs(db, limit, skip, "run_id = any($3)", await search.runs_meant(db, named))
    return await _runs(db, limit, skip, "true")


async def with_drafts(db: Connection, limit: int, skip: int) -> list[Run]:
    """Questions come first, since their runs stop waiting."""
    order = "state = 'finished', draft_since"
    return await _runs(db, limit, skip, _HAS_A_DRAFT, order=order)


async def count_drafts(db: Connection, most: int) -> int:
    query = f"select count(*) from (select from ledger.runs where {_HAS_A_DRAFT} limit $1) as few"
    return int(await db.fetchval(query, most))


async def runs_of_customer(db: Connection, shop: str, customer_id: str, limit: int) -> list[Run]:
    """Newest first, without dry runs."""
    theirs = "ledger.customer_key(customer_id) = ledger.customer_key($4)"
    condition = f"coalesce(shop, $3) = $3 and {theirs} and not dry_run"
    return await _runs(db, limit, 0, condition, shop, customer_id)


async def _runs(
    db: Connection,
    limit: int,
    skip: int,
    condition: str,
    *values: object,
    order: str = "received_at desc",
) -> list[Run]:
    rows = await db.fetch(
        f"""select {runs.COLUMNS}, now() from ledger.runs where {condition}
        order by {order} limit $1 offset $2""",
        limit,
        skip,
        *values,
    )
    return [Run.model_validate(dict(row)) for row in rows]
