"""An order's page, and the form with which staff refund the order themselves."""

import uuid
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, HTTPException, Query, Response

from refund_agent.books.balance import Books
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.grants import total_minor
from refund_agent.core.money import format_money, to_major
from refund_agent.core.wording import REASON_IN_WORDS
from refund_ops.desk import Desk
from refund_ops.desk.refunds import Preview, RefundForm
from refund_ops.web import evidence, health
from refund_ops.web.filters import addressed_to, run_path
from refund_ops.web.kept_forms import Typed
from refund_ops.web.pages import Field, Notice, ThisVisit, Visit
from refund_ops.web.rulings import items_in, wait_for_outcome

router = APIRouter()

START_SECONDS = 8
CaseNumber = Annotated[int | None, Query(ge=1, lt=10**18)]
_CHANGED = "The order's refunds have changed since you looked. Check them, and review it again."
_ALREADY_ASKED = Notice("good", "You had already asked for this.", "Nothing was sent twice.")


@router.get("/orders/{order_id:path}")
async def order(visit: ThisVisit, order_id: str) -> Response:
    books = await books_or_404(visit.desk, order_id)
    of = books.records.order
    history = await visit.desk.history(await visit.desk.shop_name(), of.customer_id, of.order_id)
    return await visit.show("order.html", order=evidence.of_books(books), history=history)


@router.get("/refund")
async def refund_form(visit: ThisVisit, order: str, case: CaseNumber = None) -> Response:
    require_the_right(visit)
    books = await books_or_404(visit.desk, order)
    of = books.records.order
    history = await visit.desk.history(await visit.desk.shop_name(), of.customer_id, of.order_id)
    return await visit.show(
        "refund.html",
        order=evidence.of_books(books),
        history=history,
        case=await visit.desk.case(case) if case else None,
        reasons=list(REASON_IN_WORDS),
    )


@router.post("/refund")
async def review_or_confirm(
    visit: ThisVisit,
    order: str,
    case: CaseNumber = None,
    request_id: Field = "",
    shown: Annotated[str, Form()] = "",
) -> Response:
    """The first post asks to confirm. The second has the confirmation's `request_id`, so that it
    starts one run however often it is posted."""
    require_the_right(visit)
    desk, typed = visit.desk, visit.typed
    form = "/refund?" + urlencode({"order": order} | ({"case": case} if case else {}))
    if "edit" in typed:
        return visit.go_back(form, Notice("warn", "Nothing has been sent."))
    if not request_id:
        typed = typed | {"order": order, "case": str(case or ""), "back": form}
        typed["request_id"] = f"staff-{uuid.uuid4().hex}"
        return await visit.ask_to_confirm("/refund/confirm", _confirmation, typed)
    if earlier := await desk.run_of_request(request_id):
        return visit.go_to(run_path(earlier.run_id), _ALREADY_ASKED)
    try:
        preview = await desk.preview(_refund_form(visit, typed, order, case), evidence.READ_SECONDS)
        if shown != _as_shown(preview):
            raise BadInput(_CHANGED)
        if not await health.temporal_answers(desk):
            raise BadInput("Temporal is not answering. Try again.")
        request = preview.request(request_id)
    except (BadInput, SetupError) as error:
        if earlier := await desk.run_of_request(request_id):  # a double click
            return visit.go_to(run_path(earlier.run_id), await _outcome(desk, earlier.run_id))
        return visit.go_back(form, Notice("bad", "Nothing was refunded.", str(error)))
    run_id = await desk.start(request)
    return visit.go_to(run_path(run_id), await _outcome(desk, run_id))


@router.get("/refund/confirm")
async def confirm(visit: ThisVisit, form: str = "") -> Response:
    return await visit.show_confirmation(_confirmation, form)


async def _confirmation(visit: Visit, typed: Typed) -> Response:
    if earlier := await visit.desk.run_of_request(typed["request_id"]):
        return visit.go_to(run_path(earlier.run_id), _ALREADY_ASKED)
    case_id = int(typed["case"]) if typed["case"] else None
    try:
        form = _refund_form(visit, typed, typed["order"], case_id)
        preview = await visit.desk.preview(form, evidence.READ_SECONDS)
    except (BadInput, SetupError) as error:
        return visit.go_back(typed["back"], Notice("bad", "Nothing was refunded.", str(error)))
    fields = typed | {"shown": _as_shown(preview)}
    return await visit.show("confirm_refund.html", preview=preview, fields=fields)


def require_the_right(visit: Visit) -> None:
    if not visit.may_refund:
        raise HTTPException(
            403,
            "You may approve refunds, but not start one. Whoever runs refund-agent gives that "
            "right with `refund-agent approvers allow`.",
        )


async def books_or_404(desk: Desk, order_id: str) -> Books:
    try:
        return await desk.books(order_id, seconds=evidence.READ_SECONDS)
    except BadInput:
        raise HTTPException(404, "There is no order with that id.") from None
    except SetupError as error:
        raise HTTPException(503, str(error)) from None


def _refund_form(visit: Visit, typed: Typed, order_id: str, case_id: int | None) -> RefundForm:
    if not (reason := next((one for one in REASON_IN_WORDS if one == typed.get("reason")), None)):
        raise BadInput("Choose a reason.")
    return RefundForm(
        order_id=order_id,
        by=visit.who.approver.name,
        reason=reason,
        items=items_in(typed),
        amount=typed.get("amount", "").strip() or None,
        case_id=case_id,
        note=typed.get("note", "").strip() or None,
        token=visit.who.token,
        to="store_credit" if typed.get("to") == "store_credit" else "original",
    )


def _as_shown(preview: Preview) -> str:
    """The figures that staff confirmed. If they have changed since, nothing is sent."""
    amounts = total_minor(preview.grant.legs), preview.books.refunded
    return " ".join(to_major(amount, preview.grant.currency) for amount in amounts)


async def _outcome(desk: Desk, run_id: str) -> Notice:
    await wait_for_outcome(desk, run_id, START_SECONDS)
    document = await desk.document(run_id)
    if document.waiting:
        why = addressed_to(document.waiting.verdict, document.asked_by or "")
        return Notice("warn", "It waits for another approver.", why)
    if not document.status:
        return Notice("warn", "Your refund is under way.", "Reload this page to see how it ends.")
    states = {refund.state for refund in document.refunds}
    if states == {State.DENIED}:
        return Notice(
            "bad", "Nothing was refunded.", document.refunds[0].detail or document.statement
        )
    if states and states <= ACCEPTED:
        left = "" if document.status == "completed" else "The case below says what is left to do."
        return Notice("good", "Your refund was sent.", left)
    if states and states <= {*ACCEPTED, State.BY_HAND}:
        grant = (await desk.grants(run_id))[-1]
        by_hand = total_minor([leg for leg in grant.legs if leg.state == State.BY_HAND])
        rest = "The rest was sent. " if states & ACCEPTED else ""
        return Notice(
            "warn",
            f"Now pay {format_money(by_hand, grant.currency)} by hand.",
            f"{rest}Pay it where it was taken, and record that in the case below.",
        )
    return Notice("warn", "Your refund needs another look.", document.statement)
