"""A conversation has one open hand-over case, and the runs of later messages join it."""

from typing import NamedTuple

from refund_agent.core.report import SHIPMENT_TO_STOP
from refund_agent.ledger import audit, cases
from refund_agent.ledger.cases import About, Case
from refund_agent.ledger.database import Connection


class HandOver(NamedTuple):
    """What a run leaves for a person."""

    detail: str
    about: About


async def open_or_join(
    db: Connection, run_id: str, thread_id: str | None, left: HandOver | None
) -> bool:
    """Add a closing run to its thread's open case, or else open a case for what it has `left`.
    Return whether it joined one."""
    while not (case := await _lock_case_of(db, thread_id)):
        if not left or await cases.raise_case(db, "handed_over", run_id, run_id, *left, thread_id):
            return False
        if await cases.is_open(db, "handed_over", run_id):
            return False
        # Otherwise another run of the thread has just opened the case.
    await _join(db, case, run_id, left)
    return True


async def close_after_refund(
    db: Connection, case_id: int, order_id: str, refunded_minor: int, by: str, note: str
) -> None:
    """Close a case whose money has been refunded. If a later message left other money, or a
    shipment to stop, the case stays open and is then about that."""
    await cases.get_open(db, case_id)
    await db.execute(
        """update ledger.follow_ups set amount_minor = null
        where (case_id, order_id, amount_minor) = ($1, $2, $3)""",
        case_id,
        order_id,
        refunded_minor,
    )
    later = (await cases.get(db, case_id)).follow_ups
    left = [one for one in later if one.amount_minor]
    left += [one for one in later if one.cause == SHIPMENT_TO_STOP]
    if not left:
        await cases.mark_handled(db, case_id, by, note)
        return
    await _make_it_about(db, case_id, left[0].run_id)
    query = "update ledger.cases set detail = detail || $2 where case_id = $1"
    await db.execute(query, case_id, f" {note} A later message still needs a person.")


async def _lock_case_of(db: Connection, thread_id: str | None) -> Case | None:
    """The lock keeps staff from closing the case just as a run joins it."""
    query = """select case_id from ledger.cases
        where conversation = $1 and handled_at is null for update"""
    case_id = await db.fetchval(query, thread_id) if thread_id else None
    return await cases.get(db, case_id) if case_id else None


async def _join(db: Connection, case: Case, run_id: str, left: HandOver | None) -> None:
    about = left.about if left else About()
    named = {(one.order_id, one.amount_minor) for one in case.follow_ups}
    named.add((case.order_id, case.amount_minor))
    new_minor = None if (about.order_id, about.amount_minor) in named else about.amount_minor
    await db.execute(
        """insert into ledger.follow_ups
            (run_id, case_id, detail, cause, order_id, amount_minor, currency)
        values ($1, $2, $3, $4, $5, $6, $7)""",
        run_id,
        case.case_id,
        left.detail if left else None,
        about.cause,
        about.order_id,
        new_minor,
        about.currency,
    )
    # The case raises the doubt `with_staff` on each of these orders.
    await db.execute(
        """update ledger.cases set order_id = coalesce(order_id, $2), other_order_ids = array(
            select distinct id from unnest(other_order_ids || order_id || $2::text || $3::text[])
                as id where id is not null)
        where case_id = $1""",
        case.case_id,
        about.order_id,
        about.other_order_ids,
    )
    if new_minor and not case.amount_minor:
        await _make_it_about(db, case.case_id, run_id)
    await audit(db, "case_joined", run_id, case_id=case.case_id)


async def _make_it_about(db: Connection, case_id: int, run_id: str) -> None:
    """Move a follow-up's order and amount to its case, where the lists and `refund` find them."""
    await db.execute(
        """update ledger.cases set (order_id, amount_minor, currency, cause) = (
            select order_id, amount_minor, currency, cause from ledger.follow_ups where run_id = $2)
        where case_id = $1""",
        case_id,
        run_id,
    )
    await db.execute("update ledger.follow_ups set amount_minor = null where run_id = $1", run_id)
