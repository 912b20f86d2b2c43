"""What the model is told of a customer's other tickets."""

from refund_agent.core.transcript import Memory
from refund_agent.ledger.database import Connection

MOST_CASES = 5
MOST_TICKETS = 3
TICKET_CHARACTERS = 200

_MEMORY = f"""
    with this as (select * from ledger.runs where run_id = $1),
    theirs as not materialized (
        select * from ledger.runs
        where ledger.customer_key(customer_id) = (select ledger.customer_key(customer_id) from this)
            and shop = (select shop from this)
            and workspace is not distinct from (select workspace from this)
            and received_at < (select coalesce(as_of, received_at) from this)
            and not dry_run and erased_at is null)
    select json_build_object(
        'open_cases', array(
            select json_build_object('kind', kind, 'cause', cause, 'order_id', order_id,
                'opened_on', opened_at::date)
            from ledger.cases join theirs using (run_id) where handled_at is null
            order by opened_at desc limit {MOST_CASES}),
        'last_tickets', array(
            select json_build_object('received_on', received_at::date, 'status', status,
                'ticket', left(ticket, {TICKET_CHARACTERS}),
                'staff_replied', exists (
                    select from ledger.letters where run_id = theirs.run_id and kind = 'staff'),
                'order_ids', array(
                    select distinct ledger.order_named(arguments) from ledger.attempts
                    where run_id = theirs.run_id and kind = 'tool' and outcome = 'ok'
                        and ledger.order_named(arguments) is not null))
            from theirs where status is not null and asked_by is null and follows is null
                and (thread_id = (select thread_id from this)) is not true
            order by received_at desc limit {MOST_TICKETS}))::text"""


async def memory_of(db: Connection, run_id: str) -> Memory | None:
    """None if the customer has no open case and no other ticket."""
    memory = Memory.model_validate_json(await db.fetchval(_MEMORY, run_id))
    return memory if memory.open_cases or memory.last_tickets else None
