"""The money record for finance: one row for each leg of a refund decision."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.record import Json
from refund_agent.ledger import Ledger
from refund_agent.money.store import LEG_COLUMNS, LEGS, leg_from

COLUMNS = [
    *("request_id", "run_id", "customer_id", "ticket", "order_id", "payment_id", "amount"),
    *("currency", "reason", "policy_version", "verdict", "decider", "model", "approver"),
    *("received_at", "proposed_at", "decided_at", "sent_at", "verified_at"),
    *("gateway", "refund_id", "intent_id", "state", "resolved_by", "grant_id"),
]


async def decisions(ledger: Ledger, since: datetime | None) -> AsyncIterator[Json]:
    """Oldest first, without dry runs and the demo's."""
    async with ledger.database.snapshot() as db:
        rows = db.cursor(
            f"""with who as materialized (
                select terms_id, body::json ->> 'decider' as decider,
                    body::json ->> 'model' as model
                from ledger.terms)
            select {LEG_COLUMNS}, request_id, ticket, received_at, decider, model,
                created_at as proposed_at, first_sent_at as sent_at
            from {LEGS} join (
                select run_id, request_id, ticket, received_at, terms_id from ledger.runs
                where not dry_run) as runs using (run_id) join who using (terms_id)
            where not starts_with(shop, $1) and created_at >= coalesce($2::timestamptz, '-infinity')
            order by created_at, position""",
            *(SCRATCH_PREFIX, since and since.replace(tzinfo=since.tzinfo or UTC)),
        )
        async for row in rows:
            values = dict(row) | {"amount": leg_from(row).amount}
            yield {column: _plain(values[column]) for column in COLUMNS}


def _plain(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
