"""What has happened so far: lists of runs, an order's tickets, and the overview's totals."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from refund_agent.agent.run_document import Letter
from refund_agent.core.documents import Receipt
from refund_agent.core.grants import Grant, grants_of, superseded, total_minor
from refund_agent.core.money import to_major
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.ledger import (
    cases,
    grant_store,
    letters,
    money_lock,
    order_changes,
    overview,
    search,
    signals,
)
from refund_agent.ledger.cases import Case
from refund_agent.ledger.database import Connection
from refund_agent.ledger.overview import Cost, FinishedBy, Outcomes, Refunded, Sum

if TYPE_CHECKING:
    from refund_ops.desk import Desk

RUNS_SEARCHED = 500
MOST_SHOWN = 25
MOST_REFUNDS = 10
MOST_COUNTED = 1000
_LISTED_FIELDS = {
    "run_id", "request_id", "profile", "rung", "customer_id", "workspace", "ticket", "dry_run",
    "state", "waiting_for", "status", "received_at", "closed_at", "asked_by", "thread_id",
}  # fmt: skip


@dataclass(frozen=True)
class ListedRun:
    """A run, as a row of a list."""

    run: Run
    order_ids: list[str]
    grants: list[Grant]  # without those that policy denied, or an approver lowered

    def as_json(self) -> Json:
        amounts = [
            {
                "amount": to_major(total_minor(grant.legs), grant.currency),
                "currency": grant.currency,
                "states": sorted({leg.state.value for leg in grant.legs}),
            }
            for grant in self.grants
        ]
        listed = self.run.model_dump(mode="json", include=_LISTED_FIELDS)
        return listed | {"order_ids": self.order_ids, "amounts": amounts}


@dataclass(frozen=True)
class PastTicket(ListedRun):
    rulings: list[Receipt]
    messages: list[Receipt]
    cases: list[Case]
    letters: list[Letter]

    @property
    def rejections(self) -> list[Receipt]:
        """Approving less rejects the rest."""
        approvals = ("approve_refund", "approve_action")
        return [ruling for ruling in self.rulings if ruling.name not in approvals]


@dataclass(frozen=True)
class History:
    tickets: list[PastTicket]  # the newest first
    more: int  # how many older tickets were left out
    other_refunds: list[Grant]  # the customer's, on other orders


class Workload(NamedTuple):
    paused: bool
    waiting_count: int
    case_count: int
    draft_count: int  # at most `MOST_COUNTED`


class Totals(NamedTuple):
    outcomes: list[Outcomes]
    refunded: list[Refunded]
    costs: list[Cost]
    ways: FinishedBy
    by_reason: list[Sum]
    unconfirmed: list[Sum]  # as of now, whatever the period
    causes: list[tuple[str, int]]
    changes: list[tuple[str, int]]  # how many of each kind were made
    open_changes: int  # as of now


async def latest_runs(desk: Desk, limit: int, skip: int = 0, named: str = "") -> list[Run]:
    async with desk.ledger.reading() as db:
        return await overview.latest_runs(db, limit, skip, named)


async def listed_runs(desk: Desk, limit: int, skip: int = 0, named: str = "") -> list[ListedRun]:
    async with desk.ledger.database.snapshot() as db:
        return await _listed(db, await overview.latest_runs(db, limit, skip, named))


async def history(desk: Desk, shop: str, customer_id: str, order_id: str, but: str = "") -> History:
    """The order's tickets, and the customer's tickets that name no order and so may be about it."""
    async with desk.ledger.database.snapshot() as db:
        theirs = await overview.runs_of_customer(db, shop, customer_id, RUNS_SEARCHED)
        rows = await _listed(db, [run for run in theirs if run.run_id != but])
        rows = [row for row in rows if order_id in row.order_ids or not row.order_ids]
        tickets = [await _past(db, row) for row in rows[:MOST_SHOWN]]
        paid = grants_of(await grant_store.of_customer(db, shop, customer_id, MOST_REFUNDS))
    others = [grant for grant in reversed(paid) if grant.order_id != order_id]
    return History(tickets, len(rows) - len(tickets), others)


async def workload(desk: Desk) -> Workload:
    async with desk.ledger.reading() as db:
        paused, waiting = await money_lock.is_paused(db), await overview.count_waiting(db)
        draft_count = await overview.count_drafts(db, MOST_COUNTED)
        return Workload(paused, waiting, await cases.count_open(db), draft_count)


async def totals(desk: Desk, since: datetime) -> Totals:
    # Runs of the demo and the evals count on a sandbox, but never in a live shop's figures.
    scratch = desk.settings.gateway == "sandbox"
    async with desk.ledger.database.snapshot() as db:
        return Totals(
            await overview.outcomes(db, since, scratch=scratch),
            await overview.refunded(db, since, scratch=scratch),
            await overview.model_cost(db, since, scratch=scratch),
            await overview.ways(db, since, scratch=scratch),
            await overview.by_reason(db, since, scratch=scratch),
            await overview.unconfirmed(db, scratch=scratch),
            await overview.causes(db, since, scratch=scratch),
            await order_changes.made_since(db, since, scratch=scratch),
            await order_changes.count_open(db, MOST_COUNTED),
        )


async def _listed(db: Connection, found: list[Run]) -> list[ListedRun]:
    ids = [run.run_id for run in found]
    orders, legs = await search.orders_of(db, ids), await grant_store.of_runs(db, ids)
    lowered, by_run = superseded(legs), {run_id: list[Grant]() for run_id in ids}
    for grant in grants_of(legs):
        if not grant.denial and grant.grant_id not in lowered:
            by_run[grant.run_id].append(grant)
    return [ListedRun(run, orders[run.run_id], by_run[run.run_id]) for run in found]


async def _past(db: Connection, row: ListedRun) -> PastTicket:
    run_id = row.run.run_id
    counted = [signal for signal in await signals.of_run(db, run_id) if signal.counted]
    return PastTicket(
        **vars(row),
        rulings=[signal for signal in counted if signal.sender],
        messages=[signal for signal in counted if not signal.sender],
        cases=await cases.of_run(db, run_id),
        letters=[Letter.of(sent) for sent in await letters.of_run(db, run_id)],
    )
