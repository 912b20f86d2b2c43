"""Runs tickets a few at a time. The ledger remembers each ticket, so a repeated batch resumes."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from refund_agent.agent.run_document import RunDocument
from refund_agent.core.errors import BadInput
from refund_agent.core.runs import RunRequest
from refund_agent.ledger import runs
from refund_ops.batch.forecast import Forecast
from refund_ops.batch.tickets import Ticket
from refund_ops.desk import Desk, checked

_ID_CHARACTERS_KEPT = 150


@dataclass(frozen=True)
class Plan:
    profile: str = "refund"
    rung: int | None = None
    decider: Literal["claude", "rules"] | None = None
    dry_run: bool = False
    trial: str = ""
    concurrency: int = 4

    def request(self, ticket: Ticket) -> RunRequest:
        request = checked(
            RunRequest,
            text=ticket.text,
            subject=ticket.subject,
            customer_id=ticket.customer_id,
            request_id=ticket.request_id,
            profile=self.profile,
            rung=self.rung,
            decider=self.decider,
            dry_run=self.dry_run,
            as_of=ticket.received_at if self.dry_run else None,
        )
        if not self.dry_run:
            return request
        # A dry run gets its own request id. The ticket's id stays free for the real run, and
        # changing the ticket or an option starts a new dry run.
        asked = (self.trial, ticket.request_id, ticket.customer_id, ticket.ticket)
        how = (ticket.received_at, self.profile, self.rung, self.decider)
        digest = hashlib.sha256(ascii(list(map(str, asked + how))).encode()).hexdigest()[:12]
        dry_id = f"dry:{digest}:{ticket.request_id[:_ID_CHARACTERS_KEPT]}"
        return request.model_copy(update={"request_id": dry_id})


async def started_runs(desk: Desk, plan: Plan, tickets: Sequence[Ticket]) -> dict[str, str]:
    """The tickets that already have a run, as ticket ids by run id.

    Raises `BadInput` if an id was used for a different ticket.
    """
    await desk.check_profile(plan.profile, plan.rung)
    requests = {(request := plan.request(t)).request_id: (t, request) for t in tickets}
    async with desk.ledger.reading() as db:
        query = "select request_id, run_id from ledger.runs where request_id = any($1)"
        started = await db.fetch(query, list(requests))
        for request_id, run_id in started:
            ticket, request = requests[request_id]
            try:
                await runs.admit(db, run_id, request)
            except BadInput as error:
                raise BadInput(f"No ticket was run. At {ticket.place}: {error}") from None
    return {run_id: requests[request_id][0].request_id for request_id, run_id in started}


async def run_tickets(
    desk: Desk,
    plan: Plan,
    tickets: Sequence[Ticket],
    done: Callable[[Ticket, RunDocument, Forecast | None], None],
) -> None:
    """Pass each run to `done` once it has ended or waits for a person. A dry run has a forecast."""
    queue = iter(tickets)

    async def work() -> None:
        for ticket in queue:
            run = await desk.watch(await desk.start(plan.request(ticket)))
            done(ticket, run, await desk.forecast(run.run_id) if plan.dry_run else None)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(plan.concurrency):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
