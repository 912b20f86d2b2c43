"""The queue of refunds and actions to approve, and the search."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from refund_agent.core.errors import SetupError
from refund_agent.core.grants import REASON_IN_WORDS
from refund_agent.core.text import MAX_ID_CHARACTERS, storable
from refund_agent.ledger.overview import QueueFilter
from refund_ops.web.evidence import READ_SECONDS
from refund_ops.web.pages import PAGE_SIZE, Notice, PageNumber, ThisVisit, window
from refund_ops.web.wording import run_path

router = APIRouter()


@router.get("/")
async def queue(
    visit: ThisVisit,
    page: PageNumber = 1,
    reason: str = "",
    only: Literal["", "mine", "message"] = "",
) -> Response:
    known = reason if reason in REASON_IN_WORDS else None
    limits = visit.who.approver.limits_minor if only == "mine" else None
    rows = await visit.desk.approval_queue(
        *window(page), QueueFilter(known, limits, only == "message")
    )
    untaken = await visit.desk.untaken_rulings([row.grant.run_id for row in rows])
    return await visit.show(
        "queue.html",
        rows=rows,
        actions=[] if known or only else await visit.desk.action_queue(*window(page)),
        decided={ruling.run_id: ruling.sender for ruling in untaken},
        page=page,
        reason=known or "",
        only=only,
        reasons=list(REASON_IN_WORDS),
    )


@router.get("/next")
async def next_refund(visit: ThisVisit, after: str = "") -> Response:
    """The one that came after this run's, or else the first, of those that they can approve."""
    desk, approver = visit.desk, visit.who.approver
    earlier = [grant for grant in await desk.grants(storable(after)) if not grant.supersedes]
    for since in (earlier[-1].created_at if earlier else None, None):
        only = QueueFilter(limits_minor=approver.limits_minor, after=since)
        grants = [row.grant for row in await desk.approval_queue(PAGE_SIZE, 0, only)]
        untaken = await desk.untaken_rulings([grant.run_id for grant in grants])
        passed_over = {after, *(ruling.run_id for ruling in untaken)}
        for grant in grants:
            if grant.run_id not in passed_over and grant.asked_by != approver.name:
                return RedirectResponse(run_path(grant.run_id), 303)
    return visit.go_to("/", Notice("good", "No other refund is yours to approve."))


@router.get("/runs")
async def latest_runs(visit: ThisVisit, page: PageNumber = 1, q: str = "") -> Response:
    q, orders = q.strip()[: MAX_ID_CHARACTERS + 1], []
    if q and page == 1:
        with suppress(SetupError):  # the runs are found even while the shop is down
            orders = await visit.desk.find_orders(q, READ_SECONDS)
    rows = await visit.desk.listed_runs(*window(page), q)
    return await visit.show("runs.html", rows=rows, orders=orders, page=page, q=q)
