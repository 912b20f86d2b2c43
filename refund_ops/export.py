"""The money record for finance: one row for each leg of a refund decision, and each action."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.record import Json
from refund_agent.ledger import Ledger
from refund_agent.ledger.grant_store import LEG_COLUMNS, LEGS, leg_from

COLUMNS = [
    "request_id", "run_id", "customer_id", "ticket", "order_id", "payment_id", "amount", "currency",
    "reason", "policy_version", "verdict", "decider", "model", "approver", "received_at",
    "proposed_at", "decided_at", "sent_at", "verified_at", "gateway", "refund_id", "intent_id",
    "state", "resolved_by", "grant_id", "action_id", "action", "arguments", "asked_by", "items",
    "supersedes", "reference",
]  # fmt: skip


# The real runs, each with its decider and model.
_RUNS = """(
    with deciders as materialized (
        select terms_id, body::json ->> 'decider' as decider, body::json ->> 'model' as model
        from ledger.terms)
    select run_id, request_id, customer_id as customer, ticket, received_at,
        deciders.decider, deciders.model
    from ledger.runs join deciders using (terms_id)
    where not dry_run and not starts_with(shop, $1)) as runs"""
_SHARED_COLUMNS = """request_id, ticket, received_at, decider, model, created_at as proposed_at,
    first_sent_at as sent_at"""
_SINCE = "created_at >= coalesce($2::timestamptz, '-infinity')"


async def decisions(ledger: Ledger, since: datetime | None) -> AsyncIterator[Json]:
    """Refunds and then actions, each oldest first. Dry runs and the demo's runs are left out."""
    parameters = SCRATCH_PREFIX, since and since.replace(tzinfo=since.tzinfo or UTC)
    refunds = f"""select {LEG_COLUMNS}, {_SHARED_COLUMNS} from {LEGS} join {_RUNS} using (run_id)
        where {_SINCE} order by created_at, position"""
    actions = f"""select run_id, customer as customer_id, action_id, name as action, arguments,
            state, approver, decided_at, resolved_by, {_SHARED_COLUMNS}
        from ledger.actions join {_RUNS} using (run_id) where {_SINCE} order by created_at"""
    async with ledger.database.snapshot() as db:
        async for row in db.cursor(refunds, *parameters):
            leg = leg_from(row)
            items = "; ".join(f"{item.quantity} x {item.line_id}" for item in leg.items)
            yield _row(dict(row) | {"amount": leg.amount, "items": items or None})
        async for row in db.cursor(actions, *parameters):
            yield _row(dict(row))


def _row(values: Json) -> Json:
    return {column: _cell(values.get(column)) for column in COLUMNS}


def _cell(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
