"""The queue of refunds and actions to approve, and the search."""

from typing import Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from refund_agent.core.approvals import Approver
from refund_agent.core.errors import SetupError
from refund_agent.core.grants import Grant
from refund_agent.core.text import MAX_ID_CHARACTERS, storable
from refund_agent.core.wording import REASON_IN_WORDS
from refund_agent.ledger.overview import QueueFilter, QueuePlace
from refund_ops.web.access import QUEUE_COOKIE, set_cookie
from refund_ops.web.evidence import READ_SECONDS
from refund_ops.web.filters import run_path
from refund_ops.web.pages import PAGE_SIZE, Notice, PageNumber, ThisVisit, limit_and_offset

router = APIRouter()


@router.get("/")
async def queue(
    visit: ThisVisit,
    page: PageNumber = 1,
    reason: str = "",
    only: Literal["", "mine", "message"] = "",
) -> Response:
    desk, reason = visit.desk, reason if reason in REASON_IN_WORDS else ""
    chosen = {name: value for name, value in (("reason", reason), ("only", only)) if value}
    rows = await desk.approval_queue(
        *limit_and_offset(page), _queue_filter(chosen, visit.who.approver)
    )
    actions = [] if chosen else await desk.action_queue(*limit_and_offset(page))
    run_ids = [row.grant.run_id for row in rows] + [run.run_id for _, run in actions]
    # A worker judges decisions in the order that they were sent, so the earliest one stands.
    latest_first = reversed(await desk.untaken_rulings(run_ids))
    response = await visit.show(
        "queue.html",
        rows=rows,
        actions=actions,
        decided={ruling.run_id: ruling.sender for ruling in latest_first},
        page=page,
        reason=reason,
        only=only,
        reasons=list(REASON_IN_WORDS),
    )
    # A cookie carries the filter to "Next refund" through every form and redirect on the way.
    set_cookie(visit.request, response, QUEUE_COOKIE, urlencode(chosen), None)
    return response


@router.get("/next")
async def next_refund(visit: ThisVisit, after: str = "") -> Response:
    """Go to the next refund that this approver can approve, in the list that they last had open.
    After the end of the list comes its top."""
    desk, approver = visit.desk, visit.who.approver
    chosen = dict(parse_qsl(visit.request.cookies.get(QUEUE_COOKIE, "")))
    theirs = _queue_filter(chosen, approver)._replace(limits_minor=approver.limits_minor)
    for place in (_place_in_queue(await desk.grants(storable(after))), None):
        rows = await desk.approval_queue(PAGE_SIZE, 0, theirs._replace(after=place))
        untaken = await desk.untaken_rulings([row.grant.run_id for row in rows])
        passed_over = {after, *(ruling.run_id for ruling in untaken)}
        for row in rows:
            if row.grant.run_id not in passed_over and row.grant.asked_by != approver.name:
                return RedirectResponse(run_path(row.grant.run_id), 303)
    if chosen:
        notice = Notice("good", "No other refund in this list is yours to approve.")
        return visit.go_to(f"/?{urlencode(chosen)}", notice)
    return visit.go_to("/", Notice("good", "No other refund is yours to approve."))


@router.get("/runs")
async def latest_runs(visit: ThisVisit, page: PageNumber = 1, q: str = "") -> Response:
    q, orders, shop_is_down = q.strip()[: MAX_ID_CHARACTERS + 1], [], False
    try:
        orders = await visit.desk.find_orders(q, READ_SECONDS, *limit_and_offset(page)) if q else []
    except SetupError:
        shop_is_down = True
    rows = await visit.desk.listed_runs(*limit_and_offset(page), q)
    return await visit.show(
        "runs.html", rows=rows, orders=orders, shop_is_down=shop_is_down, page=page, q=q
    )


def _queue_filter(chosen: dict[str, str], approver: Approver) -> QueueFilter:
    reason, only = chosen.get("reason"), chosen.get("only")
    return QueueFilter(
        reason=reason if reason in REASON_IN_WORDS else None,
        limits_minor=approver.limits_minor if only == "mine" else None,
        new_message=only == "message",
    )


def _place_in_queue(grants: list[Grant]) -> QueuePlace | None:
    """Where a run's latest request stands in the queue, or stood before it was decided."""
    requests = [grant for grant in grants if not grant.supersedes and grant.legs[0].needs_approval]
    if not requests:
        return None
    grant = requests[-1]
    if grant.waiting:
        return QueuePlace(grant.waiting[0].expires_at, grant.grant_id)
    # An approval moves `expires_at`, so work out what it was.
    return QueuePlace(grant.created_at + grant.approval_lasts, grant.grant_id)
