"""Erasing one customer's text."""

from activities.erasing import delete_histories, delete_refused_of_customer
from refund_agent.core.record import Json
from refund_agent.ledger import notes, privacy
from refund_ops.desk import Desk


async def erase_customer(desk: Desk, customer_id: str) -> Json:
    """Safe to repeat, so one that was cut short can be finished. An open run is left alone."""
    client = await desk.client()
    async with desk.ledger.reading() as db:
        closed, still_open = await privacy.runs_of(db, customer_id)
        orders = await privacy.orders_of(db, customer_id)
        refunded = await privacy.refunded_by(db, closed)
    await delete_histories(client, desk.ledger, closed)
    await delete_refused_of_customer(client, desk.ledger, desk.settings.task_queue, customer_id)
    async with desk.ledger.transaction() as db:
        closed_cases = await privacy.erase_on_request(db, closed, orders)
        if closed or orders:
            await notes.write(db, notes.Erased(run_ids=closed, orders=orders, refunded=refunded))
    await desk.send_notes()
    shown = {"case_id", "run_id"}
    return {
        "customer_id": customer_id,
        "erased_runs": closed,
        "erased_orders": sorted({order_id for _, order_id in orders}),
        "open_runs": still_open,
        "closed_cases": [case.model_dump(include=shown) for case in closed_cases],
    }
