"""What finance and privacy law ask for: exporting the money record, and erasing a customer."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from activities.erasing import delete_histories, delete_refused_of_customer
from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.money import to_major
from refund_agent.core.record import Json
from refund_agent.ledger import Ledger, mails, notes, privacy
from refund_agent.ledger.grant_store import LEG_COLUMNS, LEGS, leg_from
from refund_ops.desk import Desk

COLUMNS = [
    "request_id", "run_id", "customer_id", "ticket", "order_id", "payment_id", "amount", "currency",
    "reason", "policy_version", "verdict", "decider", "model", "approver", "received_at",
    "proposed_at", "decided_at", "sent_at", "verified_at", "gateway", "refund_id", "intent_id",
    "state", "resolved_by", "grant_id", "action_id", "action", "arguments", "asked_by", "items",
    "supersedes", "reference", "to", "value",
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
    """One row for each leg of a refund, and then for each action or other change, the oldest first.

    Dry runs and the demo's runs are left out.
    """
    parameters = SCRATCH_PREFIX, since and since.replace(tzinfo=since.tzinfo or UTC)
    refunds = f"""select {LEG_COLUMNS}, {_SHARED_COLUMNS} from {LEGS} join {_RUNS} using (run_id)
        where {_SINCE} order by created_at, position"""
    actions = f"""select run_id, customer as customer_id, action_id, name as action, arguments,
            state, approver, decided_at, resolved_by, order_id, value_minor, currency, verdict,
            {_SHARED_COLUMNS}
        from ledger.actions join {_RUNS} using (run_id) where {_SINCE} order by created_at"""
    async with ledger.database.snapshot() as db:
        async for row in db.cursor(refunds, *parameters):
            leg = leg_from(row)
            items = "; ".join(f"{item.quantity} x {item.line_id}" for item in leg.items)
            yield _row(
                dict(row) | {"amount": leg.amount, "items": items or None, "to": leg.paid_to}
            )
        async for row in db.cursor(actions, *parameters):
            has_value = row["currency"] and row["value_minor"]
            amount = to_major(row["value_minor"], row["currency"]) if has_value else None
            yield _row(dict(row) | {"value": amount})


def _row(values: Json) -> Json:
    return {column: _cell(values.get(column)) for column in COLUMNS}


def _cell(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value


async def erase_customer(desk: Desk, customer_id: str) -> Json:
    """Safe to repeat, so an interrupted erasure can be finished. An open run is left alone."""
    client = await desk.client()
    async with desk.ledger.reading() as db:
        closed, still_open = await privacy.runs_of(db, customer_id)
        orders = await privacy.orders_of(db, customer_id)
        refunded = await privacy.refunded_by(db, closed)
    await delete_histories(client, desk.ledger, closed)
    await delete_refused_of_customer(client, desk.ledger, desk.settings.task_queue, customer_id)
    async with desk.ledger.transaction() as db:
        closed_cases = await privacy.erase_on_request(db, closed, orders)
        await privacy.erase_account(db, customer_id)
        sender = mails.ErasedSender(digest=mails.address_digest(customer_id), at=datetime.now(UTC))
        if await mails.erase_sender(db, sender) or closed or orders:
            erased = notes.Erased(run_ids=closed, orders=orders, refunded=refunded, sender=sender)
            await notes.write(db, erased)
    await desk.send_notes()
    shown = {"case_id", "run_id"}
    return {
        "customer_id": customer_id,
        "erased_runs": closed,
        "erased_orders": sorted({order_id for _, order_id in orders}),
        "open_runs": still_open,
        "closed_cases": [case.model_dump(include=shown) for case in closed_cases],
    }
