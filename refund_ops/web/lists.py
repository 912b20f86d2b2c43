"""The queue of refunds to approve, and the list of runs."""

from fastapi import APIRouter, Response

from refund_agent.ledger import overview
from refund_ops.web.pages import PageNumber, ThisVisit, window

router = APIRouter()


@router.get("/")
async def queue(visit: ThisVisit, page: PageNumber = 1) -> Response:
    async with visit.desk.ledger.reading() as db:
        rows = await overview.waiting(db, *window(page))
    return await visit.show("queue.html", rows=rows, page=page)


@router.get("/runs")
async def latest_runs(visit: ThisVisit, page: PageNumber = 1, q: str = "") -> Response:
    async with visit.desk.ledger.reading() as db:
        rows = await overview.latest_runs(db, *window(page), q.strip())
    return await visit.show("runs.html", rows=rows, page=page, q=q.strip())
