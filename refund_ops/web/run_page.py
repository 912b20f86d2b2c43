"""One run: what a decision needs, what came of it, and the trace."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter

from fastapi import APIRouter, HTTPException, Response

from refund_agent.agent.run_document import RunDocument
from refund_agent.books.balance import Books
from refund_agent.core.approvals import Approver
from refund_agent.core.grants import Grant, total_minor
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_ops.desk import Desk
from refund_ops.partial_approval import has_several_units, stops_goods
from refund_ops.web import evidence
from refund_ops.web.access import known_run
from refund_ops.web.pages import ThisVisit
from refund_ops.web.replies import money_told

router = APIRouter()

ASK_TEMPORAL_SECONDS = 2


@dataclass(frozen=True)
class ApproverOptions:
    """What this approver can do with a waiting refund, so that no button is a false promise."""

    most_minor: int | None = None  # by the books now, if they could be read
    is_disputed: bool = False
    is_more_than_owed: bool = False
    not_theirs_to_approve: str | None = None
    can_lower: bool = True
    can_lower_amount: bool = True  # besides dropping units
    must_name_units: bool = False

    @property
    def can_approve(self) -> bool:
        return not (self.is_disputed or self.is_more_than_owed or self.not_theirs_to_approve)


@router.get("/photos/{file_id}")
async def photo(visit: ThisVisit, file_id: str) -> Response:
    """Always our own JPEG, and never the bytes that were sent."""
    if not (jpeg := await visit.desk.image(file_id)):
        raise HTTPException(404, "There is no such photo. It may have been erased.")
    return Response(jpeg, media_type="image/jpeg")


# A run id is a workflow id, which may hold a slash.
@router.get("/runs/{run_id:path}/trace")
async def trace(visit: ThisVisit, run_id: str, call: str = "") -> Response:
    await known_run(visit.desk, run_id)
    return await visit.show(
        "trace.html", run=await visit.desk.document(run_id), call=call, lost=False
    )


@router.get("/runs/{run_id:path}")
async def summary(visit: ThisVisit, run_id: str, draft: str = "") -> Response:
    desk = visit.desk
    run = await known_run(desk, run_id)
    document = await desk.document(run_id)
    orders, lost = await asyncio.gather(evidence.gather(desk, run, document), _is_lost(desk, run))
    options = history = None
    if pending := document.pending_approval:
        grant = await desk.grant(run_id, pending.intent_id)
        options = await _options_of(desk, grant, orders[0].books, visit.who.approver)
    if run.shop and orders:
        history = await desk.history(run.shop, run.customer_id, orders[0].order_id, but=run_id)
    return await visit.show(
        "run.html",
        run=document,
        orders=orders,
        options=options,
        history=history,
        lost=lost,
        refunding=await desk.refunds_from_cases() if document.cases else {},
        conversation=_conversation(document),
        draft=document.suggested_reply if draft == "suggested" else None,
        shared_form=_form_that_carries_the_reply(document),
        money_told=money_told(document),
        at_gateway=evidence.refund_statuses(orders),
        is_our_shop=run.shop == await desk.shop_name(),
        # A refund keeps the gateway that it was asked for with, whatever this server uses now.
        gateway=document.refunds[-1].gateway if document.refunds else desk.settings.gateway,
    )


async def _options_of(
    desk: Desk, grant: Grant, books: Books | None, approver: Approver
) -> ApproverOptions:
    asked = total_minor(grant.waiting)
    objection = await desk.objection_to_approver(grant, approver, asked)
    is_unsent = len(grant.waiting) == len(grant.legs)
    may_approve_some = not (objection and await desk.objection_to_approver(grant, approver, 1))
    can_be_less = has_several_units(grant) or not stops_goods(grant)
    options = ApproverOptions(
        not_theirs_to_approve=objection,
        can_lower=is_unsent and may_approve_some and can_be_less and not grant.was_agreed,
        can_lower_amount=not stops_goods(grant),
        must_name_units=has_several_units(grant),
    )
    if not books:
        return options
    most = books.most_for(grant.reason, grant.items)
    is_disputed = any(payment.disputed for payment in books.records.payments)
    # Later grants may have changed each line's rounding by one minor unit. The gate allows that.
    return replace(
        options,
        most_minor=most,
        is_disputed=is_disputed,
        is_more_than_owed=is_unsent and most + len(grant.items) < asked,
        can_lower=options.can_lower and most > 0 and not is_disputed,
    )


async def _is_lost(desk: Desk, run: Run) -> bool:
    with suppress(TimeoutError):
        return await asyncio.wait_for(desk.is_lost(run), ASK_TEMPORAL_SECONDS)
    return False


def _form_that_carries_the_reply(document: RunDocument) -> str | None:
    """The id of the form that staff are most likely to post while a reply is half written."""
    if document.waiting:
        return "decision"
    open_cases = [case for case in document.cases if not case.handled_at]
    open_cases.sort(key=lambda case: case.kind != "handed_over")
    return f"case-{open_cases[0].case_id}" if open_cases else None


def _conversation(document: RunDocument) -> list[Json]:
    """The messages and letters that followed the ticket, the oldest first."""
    said = [
        {"kind": "message", "at": one.received_at, **dict(one)}
        for one in document.signals
        if one.name == "customer_message" and one.text
    ]
    released = {one.key for one in document.letters if one.kind == "question"}
    unsent = [one for one in document.questions if one.call_id not in released]
    said += [{"kind": "draft", "at": one.asked_at, **dict(one)} for one in unsent]
    said += [{"kind": "letter", "at": one.at, "letter": one} for one in document.letters]
    return sorted(said, key=itemgetter("at"))
