"""The money record for finance: one row for each refund decision."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.intents import Intent
from refund_agent.core.record import Json
from refund_agent.ledger import Ledger

COLUMNS = [
    *("request_id", "run_id", "customer_id", "ticket", "order_id", "payment_id", "amount"),
    *("currency", "reason", "policy_version", "verdict", "decider", "model", "approver"),
    *("received_at", "proposed_at", "decided_at", "sent_at", "verified_at"),
    *("gateway", "refund_id", "intent_id", "state", "resolved_by"),
]


async def decisions(ledger: Ledger, since: datetime | None) -> AsyncIterator[Json]:
    """Oldest first, without dry runs and the demo's."""
    async with ledger.database.snapshot() as db:
        rows = db.cursor(
            """with who as materialized (
                select terms_id, body::json ->> 'decider' as decider,
                    body::json ->> 'model' as model
                from ledger.terms)
            select i.*, request_id, ticket, received_at, decider, model,
                i.created_at as proposed_at, first_sent_at as sent_at
            from ledger.intents i join ledger.runs using (run_id) join who using (terms_id)
            where not dry_run and not starts_with(i.shop, $1)
                and i.created_at >= coalesce($2::timestamptz, '-infinity')
            order by i.created_at""",
            *(SCRATCH_PREFIX, since and since.replace(tzinfo=since.tzinfo or UTC)),
        )
        async for row in rows:
            values = dict(row) | {"amount": Intent.model_validate(dict(row)).amount}
            yield {column: _plain(values[column]) for column in COLUMNS}


def _plain(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
