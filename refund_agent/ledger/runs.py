"""Admits, opens and finds runs. A run's state and clock are in `lifecycle`."""

import hashlib
import json
from datetime import datetime

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.runs import BELONGS_TO, Run, RunRequest, WorkflowPlace
from refund_agent.core.shop import customer_key
from refund_agent.core.terms import Terms
from refund_agent.core.text import storable
from refund_agent.core.tickets import is_same_ticket
from refund_agent.ledger import Ledger, attachments, audit, lifecycle
from refund_agent.ledger.database import Connection, columns

COLUMNS = columns(Run, "now")
_SELECT = f"select {COLUMNS}, clock_timestamp() as now from ledger.runs"
COUNT_MESSAGES = """select count(*) from ledger.signals
    where run_id = {run} and name = 'customer_message' and counted"""
IS_OVERDUE = """coalesce(clock_stopped_at + interval '72 hours', deadline, received_at)
    < now() - interval '2 minutes'"""


def run_id_of(ledger: Ledger, request_id: str) -> str:
    return "run_" + digest_of([ledger.installation, request_id])[:16]


async def admit(
    db: Connection, run_id: str, request: RunRequest, place: WorkflowPlace | None = None
) -> Run:
    """Record the request, or return the run that its request id already has. A message that names
    no language keeps its thread's."""
    request_id = request.request_id or run_id
    shown = f"{COLUMNS}, request_hash, ticket_is_raw, erased_at, clock_timestamp() as now"
    known = f"select {shown} from ledger.runs where request_id = "
    row = await db.fetchrow(
        f"""with made as (
            insert into ledger.runs (run_id, request_id, request_hash, ticket, customer_id,
                workspace, profile, rung, dry_run, as_of, language, asked_by, staff_request,
                thread_id, request, temporal, task_queue, follows)
            values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, coalesce($11, (
                select language from ledger.runs where thread_id = $14 and language is not null
                order by received_at desc limit 1)), $12, $13, $14, $15, $16, $17, $18)
            on conflict do nothing returning {shown})
        select * from made union all {known} $2""",
        run_id,
        request_id,
        _hash_of(request, request.customer_id),
        request.ticket,
        request.customer_id,
        request.workspace,
        request.profile,
        request.rung,
        request.dry_run,
        request.as_of if request.dry_run else None,
        request.language,
        request.staff and request.staff.approver,
        request.staff and request.staff.model_dump_json(),
        request.thread_id,
        request.model_dump_json(),
        place.temporal if place else None,
        place.task_queue if place else None,
        request.follows,
    )
    # The statement above cannot see a conflicting row that was committed while it waited.
    row = row or await db.fetchrow(f"{known} $1", request_id)
    if not row:
        raise BadInput(
            f"The workflow id {run_id} belongs to an earlier run, with the request id "
            f"{(await get(db, run_id)).request_id}. Give each workflow an id of its own."
        )
    if not _is_run_of(request, dict(row)):
        raise BadInput(
            f"The request id {request_id} was already used with another customer, profile or text, "
            f"by {row['run_id']}. Give each ticket an id of its own."
        )
    if request.attachments and not row["erased_at"]:
        await attachments.attach(db, row["run_id"], 0, request.attachments)
    return Run.model_validate(dict(row))


def _is_run_of(request: RunRequest, row: Json) -> bool:
    """Whether the stored run was started by the same request."""
    asked = (customer_key(request.customer_id), request.workspace, request.profile, request.dry_run)
    if asked != (
        customer_key(row["customer_id"]),
        row["workspace"],
        row["profile"],
        row["dry_run"],
    ):
        return False
    if row["request_hash"] == _hash_of(request, row["customer_id"]):
        return True
    # 0.1.0 hashed the raw ticket, without its subject, so compare the texts instead. An erased
    # ticket cannot be compared, and counts as the same.
    return row["ticket_is_raw"] and (
        bool(row["erased_at"]) or is_same_ticket(row["ticket"], request.text)
    )


def _hash_of(request: RunRequest, customer_id: str) -> str:
    return digest_of([customer_id, request.workspace, request.ticket, request.dry_run])


async def admit_as(db: Connection, run_id: str, request: RunRequest) -> None:
    """Admit the request under exactly this run id.

    A workflow's id is its run's id, so a workflow cannot adopt an existing run.
    """
    run = await admit(db, run_id, request)
    if run.run_id != run_id:
        raise BadInput(f"The request id {run.request_id}{BELONGS_TO}{run.run_id}.")


async def withdraw(db: Connection, run_id: str) -> None:
    """Delete a run whose workflow could not be started.

    If the workflow did start after all, it admits the run again.
    """
    await db.execute(
        """delete from ledger.runs where run_id = $1 and terms_id is null and state = 'running'
            and not exists (select from ledger.signals where run_id = $1)""",
        run_id,
    )


async def open_run(
    ledger: Ledger,
    run_id: str,
    request: RunRequest,
    terms: Terms,
    shop: str,
    announced: bool,
    place: WorkflowPlace | None = None,
) -> Terms:
    """Freeze the terms and start the clock, the first time only. Returns the frozen terms."""
    terms_id = next((key for key, known in ledger.known_terms.items() if known is terms), None)
    async with ledger.transaction() as db:
        terms_id = terms_id or await _store_terms(db, terms)
        await admit_as(db, run_id, request)
        frozen = None
        if await lifecycle.start(db, run_id, terms_id, terms, shop, announced, place):
            await audit(db, "run_opened", run_id, terms_id=terms_id)
        else:
            frozen = await terms_of(ledger, db, await get(db, run_id))
    ledger.known_terms[terms_id] = terms
    return frozen or terms


async def _store_terms(db: Connection, terms: Terms) -> str:
    body = terms.model_dump_json()
    terms_id = digest_of(body)
    await db.execute(
        "insert into ledger.terms values ($1, $2) on conflict do nothing", terms_id, body
    )
    return terms_id


async def find(db: Connection, run_id: str) -> Run | None:
    row = await db.fetchrow(f"{_SELECT} where run_id = $1", storable(run_id))
    return Run.model_validate(dict(row)) if row else None


async def get(db: Connection, run_id: str) -> Run:
    if run := await find(db, run_id):
        return run
    raise no_such_run(run_id)


def no_such_run(run_id: str) -> BadInput:
    return BadInput(f"There is no run {run_id}. `refund-agent list` shows the runs.")


async def lock(db: Connection, run_id: str) -> Run:
    """Lock the run's row until the transaction ends. `Run.now` is read after the lock is held."""
    row = await db.fetchrow(
        f"""with held as materialized (
            select {COLUMNS} from ledger.runs where run_id = $1 for no key update)
        select {COLUMNS}, clock_timestamp() as now from held""",
        run_id,
    )
    return Run.model_validate(dict(row)) if row else await get(db, run_id)


async def terms_of(ledger: Ledger, db: Connection, run: Run) -> Terms | None:
    if run.terms_id and run.terms_id not in ledger.known_terms:
        body = await db.fetchval("select body from ledger.terms where terms_id = $1", run.terms_id)
        ledger.known_terms[run.terms_id] = Terms.model_validate_json(body)
    return ledger.known_terms.get(run.terms_id or "")


async def language_of(db: Connection, run: Run) -> str | None:
    """The language that the ticket asked for, or else the one that it was answered in."""
    asked = await db.fetchval("select language from ledger.runs where run_id = $1", run.run_id)
    return asked or json.loads(run.report or "{}").get("language") or None


async def count_messages(db: Connection, run_id: str) -> int:
    """How many follow-up messages from the customer the run has accepted."""
    return int(await db.fetchval(COUNT_MESSAGES.format(run="$1"), run_id))


async def newest(db: Connection, limit: int, before: datetime | None = None) -> list[Run]:
    query = f"""{_SELECT} where received_at < coalesce($2::timestamptz, 'infinity')
        order by received_at desc limit $1"""
    return [Run.model_validate(dict(row)) for row in await db.fetch(query, limit, before)]


async def under_way(db: Connection, run_ids: set[str]) -> set[str]:
    """The given runs that have not ended, are not waiting, and have time left."""
    rows = await db.fetch(
        """select run_id from ledger.runs where run_id = any($1) and state = 'running'
            and clock_stopped_at is null and coalesce(deadline, 'infinity') > now()""",
        list(run_ids),
    )
    return {row[0] for row in rows}


async def unfinished(db: Connection) -> list[tuple[str, bool]]:
    """Each unfinished run's id, and whether the run is overdue to open or to end."""
    rows = await db.fetch(f"select run_id, {IS_OVERDUE} from ledger.runs where state <> 'finished'")
    return [(row[0], row[1]) for row in rows]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
