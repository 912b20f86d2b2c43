"""Erasing what a customer wrote, and what was written about it. The money record stays."""

import json
from datetime import datetime, timedelta

from refund_agent.core.budget import StopReason
from refund_agent.core.effects import HOLDS_MONEY, UNCONFIRMED, State
from refund_agent.core.money import format_money
from refund_agent.core.report import LOST_SENDS, SHIPMENT_TO_STOP, Report
from refund_agent.core.transcript import LostSend
from refund_agent.ledger import attachments, audit, cases, mails, outbox
from refund_agent.ledger.cases import Case
from refund_agent.ledger.database import Connection

ERASED = "[erased]"


async def runs_of(db: Connection, customer_id: str) -> tuple[list[str], list[str]]:
    """The ids of the customer's closed runs, and of their open ones."""
    rows = await db.fetch(
        """select run_id, status from ledger.runs
        where ledger.customer_key(customer_id) = ledger.customer_key($1)""",
        customer_id,
    )
    return [row[0] for row in rows if row[1]], [row[0] for row in rows if not row[1]]


async def orders_of(db: Connection, customer_id: str) -> list[tuple[str, str]]:
    """The shop and id of each of the customer's orders that the database has a copy of."""
    rows = await db.fetch(
        """select shop, order_id from sandbox.orders where shop in (select shop from sandbox.shops)
            and ledger.customer_key(customer_id) = ledger.customer_key($1)""",
        customer_id,
    )
    return [(row[0], row[1]) for row in rows]


async def refunded_by(db: Connection, run_ids: list[str]) -> list[tuple[str, str]]:
    """A (run id, order id) pair for each order on which one of these runs holds money."""
    rows = await db.fetch(
        """select distinct run_id, order_id from ledger.grants join ledger.intents using (grant_id)
        where run_id = any($1) and state = any($2)""",
        run_ids,
        list(HOLDS_MONEY),
    )
    return [(row[0], row[1]) for row in rows]


async def closed_among(db: Connection, run_ids: list[str]) -> list[str]:
    query = "select run_id from ledger.runs where run_id = any($1) and state = 'finished'"
    return [row[0] for row in await db.fetch(query, run_ids)]


async def insert_placeholders_for_lost(db: Connection, erased_run_ids: list[str]) -> None:
    """Insert an empty, closed run for each erased run that a restore lost.

    With the run's id taken, neither the remains of its history nor a second delivery can bring the
    ticket back.
    """
    await db.execute(
        """insert into ledger.runs (run_id, request_id, request_hash, ticket, customer_id, profile,
            dry_run, state, status, closed_at)
        select id, id, '', $2, $2, $2, false, 'finished', 'failed', now()
        from unnest($1::text[]) as id on conflict do nothing""",
        erased_run_ids,
        ERASED,
    )


async def erase_on_request(
    db: Connection, closed_run_ids: list[str], orders: list[tuple[str, str]]
) -> list[Case]:
    """Erase a customer's runs, name and addresses, and the notes on their orders. Return the cases
    that this closes."""
    if closed_run_ids:
        await erase(db, closed_run_ids)
        # A new address is a record of the shop's, like the one that it replaced. So it outlasts
        # retention, and goes only on request.
        await db.execute(
            """update ledger.changes set effects = (effects::jsonb - 'address' - 'replaces')::text
            where run_id = any($1) and effects::jsonb ? 'address'""",
            closed_run_ids,
        )
    if orders:
        await _erase_notes_of(db, orders)
    return await _close_cases_without_money(db, closed_run_ids)


async def _erase_notes_of(db: Connection, orders: list[tuple[str, str]]) -> None:
    """Erase the notes and addresses on these orders, and their customers' names.

    Triggers drop those whenever a row of an erased order is written, so rewriting each row is
    enough, and a later import cannot bring them back.
    """
    await db.executemany(
        "insert into sandbox.erased_orders values ($1, $2) on conflict do nothing", orders
    )
    for rewrite in (
        """orders set note = null, address = null where (note is not null or address is not null)
            and (shop, order_id) in (table sandbox.erased_orders)""",
        """refunds set note = null where note is not null
            and (shop, payment_id) in (table sandbox.erased_payments)""",
        """imported set body = body where kind in ('orders', 'sales')
            and (shop, id) in (table sandbox.erased_orders)""",
        """imported set body = body where kind = 'refunds' and body ~ '"note": ?"'
            and (shop, body::json ->> 'payment_id') in (table sandbox.erased_payments)""",
    ):
        await db.execute(f"update sandbox.{rewrite}")
    await db.execute(
        """delete from sandbox.customers
        where (shop, ledger.customer_key(customer_id)) in (table sandbox.erased_customers)"""
    )


async def erase_account(db: Connection, customer_id: str) -> None:
    """Erase a customer's name and address, even if they have no order."""
    await db.execute(
        """delete from sandbox.customers
        where ledger.customer_key(customer_id) = ledger.customer_key($1)""",
        customer_id,
    )


async def past_retention(db: Connection, age: timedelta, limit: int) -> list[str]:
    """The closed runs that are old enough to erase, and have no unfinished business.

    Closing a case restarts its run's retention period. A run that staff wrote on after its erasure
    is erased again.
    """
    rows = await db.fetch(
        """select run_id from (
            select run_id, closed_at from ledger.runs where erased_at is null
            union all select run_id, handled_at from ledger.cases join ledger.runs using (run_id)
                where note <> $4 and erased_at is not null
            union all select run_id, sent_at from ledger.letters join ledger.runs using (run_id)
                where text <> $4 and erased_at is not null) as runs
        where closed_at < now() - $1::interval
            and not exists (select from ledger.cases where run_id = runs.run_id
                and coalesce(handled_at, now()) >= now() - $1::interval)
            and not exists (select from ledger.undelivered where run_id = runs.run_id)
            and not exists (select from ledger.intents join ledger.grants using (grant_id)
                where run_id = runs.run_id and state = any($3))
            and not exists (select from ledger.actions
                where run_id = runs.run_id and state = any($3))
            and not exists (select from ledger.changes where run_id = runs.run_id and is_open)
        order by closed_at limit $2""",
        age,
        limit,
        [*UNCONFIRMED, State.PROCESSING, State.BY_HAND],
        ERASED,
    )
    return [row[0] for row in rows]


async def period_of_notes_in_webhooks(
    db: Connection, run_ids: list[str]
) -> tuple[datetime, datetime] | None:
    """The period in which 0.1.0 may have sent out staff's notes about these runs: from the first
    note that it audited until the upgrade from 0.1.0.
    """
    row = await db.fetchrow(
        """select min(at), (select applied_at from ledger.migrations where version = 6)
        from ledger.audit where run_id = any($1) and detail <> ledger.audit_without_note(detail)""",
        run_ids,
    )
    return (row[0], row[1]) if row and row[0] else None


async def _close_cases_without_money(db: Connection, erased_run_ids: list[str]) -> list[Case]:
    """Close the cases that only asked for an answer, since nobody can answer an erased ticket.

    A case about money, an action or a shipment stays open, with a description that omits the
    ticket's words.
    """
    closed = []
    for run_id in erased_run_ids:
        lost = await db.fetchval("select lost_send from ledger.runs where run_id = $1", run_id)
        for case in await cases.of_run(db, run_id):
            if case.handled_at or case.kind not in ("handed_over", "undelivered"):
                continue
            if case.kind == "handed_over" and (left := _detail_without_ticket(case, lost)):
                query = "update ledger.cases set detail = $2 where case_id = $1"
                await db.execute(query, case.case_id, f"{left} The ticket has been erased.")
            else:
                closed.append(await cases.mark_handled(db, case.case_id, "erase", None))
    return closed


def _detail_without_ticket(case: Case, lost: LostSend | None) -> str:
    left = [LOST_SENDS[lost]] if lost else []
    if case.amount_minor and case.currency:
        amount = format_money(case.amount_minor, case.currency)
        left.append(f"{case.cause}: {amount} on order {case.order_id}.")
    elif case.cause == SHIPMENT_TO_STOP:
        left.append(f"{case.cause}: order {case.order_id}.")
    return " ".join(left)


async def erase(db: Connection, closed_run_ids: list[str]) -> None:
    blank = Report(status=StopReason.COMPLETED, customer_message=ERASED).model_dump(mode="json")
    await db.execute(
        """update ledger.runs set ticket = $2, erased_at = coalesce(erased_at, now()),
            staff_request = null, draft_since = null,
            report = ($3::jsonb || jsonb_build_object('status', status))::text
        where run_id = any($1)""",
        closed_run_ids,
        ERASED,
        json.dumps(blank),
    )
    for change in (
        "attempts set arguments = '{}', result = null, final = false where kind <> 'gate' and",
        # A refund's gate attempts stay as part of the money record, without the gateway's notes.
        "attempts set result = ledger.without_note_fields(result) where kind = 'gate' and",
        """attempts set result = null, final = false
            where name in ('perform_action', 'verify_action') and""",
        f"""actions set arguments = '{{}}', detail = '{ERASED}', facts = '[]', erased = true,
            card = null, facts_if_made = '[]', terms = '',
            digest = action_id, result = case when result is not null then '{{}}' end where""",
        "signals set digest = null where",  # a short text can be guessed from its hash
        f"signals set text = '{ERASED}' where text is not null and",
        "signals set tell = null where",
        f"follow_ups set detail = '{ERASED}' where detail is not null and",
        f"questions set text = '{ERASED}' where",
        "questions set terms = '{}' where terms is not null and",
        f"letters set text = '{ERASED}' where",
        f"cases set detail = '{ERASED}' where kind = 'handed_over' and",
        f"cases set note = '{ERASED}' where note is not null and",
        # A case quotes the reference of a payment by hand, even if the reference was corrected
        # later.
        r"""cases set detail = regexp_replace(
            detail, '(paid by hand \(recorded by .*), reference .*\)', '\1)') where""",
        """intents set reference = null from ledger.grants
            where intents.grant_id = grants.grant_id and reference is not null and""",
        # 0.1.0 copied the note of a `resolve` into these three tables.
        "cases set detail = ledger.without_note(detail) where",
        """intents set detail = ledger.without_note(detail) from ledger.grants
            where intents.grant_id = grants.grant_id and detail like 'Resolved by %: %' and""",
        """audit set detail = ledger.audit_without_note(detail)
            where detail <> ledger.audit_without_note(detail) and""",
    ):
        await db.execute(f"update ledger.{change} run_id = any($1)", closed_run_ids)
    await attachments.erase(db, closed_run_ids)
    await mails.erase_threads_of(db, closed_run_ids)
    await outbox.forget_undelivered_of_runs(db, closed_run_ids)
    await audit(db, "text_erased", run_ids=closed_run_ids)
