"""The doubts that only the ledger can raise: staff have the order, or a restore lost a run."""

from refund_agent.books.balance import ANY_REASON
from refund_agent.core.grants import Doubt
from refund_agent.core.runs import Run
from refund_agent.ledger.conversations import why_staff_have
from refund_agent.ledger.database import Connection


async def ledger_doubts(db: Connection, shop: str, order_id: str, run: Run | None) -> list[Doubt]:
    """`run` is the one that asks for a refund, if any does."""
    [(case_id, lost_run_id)] = await db.fetch(
        """select (select min(case_id) from ledger.cases join ledger.runs using (run_id)
                where kind = 'handed_over' and handled_at is null
                    and (cases.order_id = $2 or $2 = any(other_order_ids))
                    and coalesce(shop, $1) = $1 and run_id <> $3),
            (select min(run_id) from ledger.lost_runs where order_id = $2)""",
        shop,
        order_id,
        run.run_id if run else "",
    )
    with_staff = None
    if case_id:
        with_staff = f"Case {case_id}, from another ticket, is open on this order."
    elif run:
        with_staff = await why_staff_have(db, run)

    doubts = []
    if with_staff:
        doubts.append(
            Doubt(
                code="with_staff",
                detail=f"{with_staff} If staff have promised goods or credit, a refund would make "
                "the customer good twice.",
                needs_person_for=[reason for reason in ANY_REASON if reason != "duplicate"],
                hand_over="no",
            )
        )
    if lost_run_id:
        doubts.append(
            Doubt(
                code="restored",
                detail=f"A restore lost run {lost_run_id}. It may have paid a refund on this order "
                "that no record shows, such as one by hand.",
                needs_person_for=ANY_REASON,
                hand_over="no",
            )
        )
    return doubts
