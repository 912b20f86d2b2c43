"""The pages on which staff change an order, receive a return, and see what is still awaited."""

import uuid
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Form, HTTPException, Response

from refund_agent.core.arguments import GivenAddress
from refund_agent.core.errors import BadInput, SetupError
from refund_ops.desk.changes import TOOLS, ChangeForm
from refund_ops.web import evidence, health
from refund_ops.web.filters import run_path
from refund_ops.web.kept_forms import Typed
from refund_ops.web.order_page import START_SECONDS, books_or_404, require_the_right
from refund_ops.web.pages import Field, Notice, PageNumber, ThisVisit, Visit, limit_and_offset
from refund_ops.web.rulings import items_in, wait_for_outcome

router = APIRouter()

VARIANT = "variant:"  # and a line's id, is a field's name
_ALREADY_ASKED = Notice("good", "You had already asked for this.", "Nothing was done twice.")
_NOTHING = "Nothing was changed."


@router.get("/returns")
async def awaited(visit: ThisVisit, page: PageNumber = 1) -> Response:
    rows = await visit.desk.open_changes(*limit_and_offset(page))
    return await visit.show("returns.html", rows=rows, page=page)


@router.get("/change")
async def change_form(visit: ThisVisit, order: str, kind: str) -> Response:
    require_the_right(visit)
    if kind not in TOOLS:
        raise HTTPException(404, "There is no such change.")
    books = await books_or_404(visit.desk, order)
    variants = await visit.desk.variants_of(books.records.order, evidence.READ_SECONDS)
    return await visit.show(
        "change.html", order=evidence.of_books(books), kind=kind, variants=variants
    )


@router.post("/change")
async def review_or_confirm(
    visit: ThisVisit, order: str, kind: str, request_id: Field = "", terms: Field = ""
) -> Response:
    """The first post asks to confirm. The second has the confirmation's `request_id`, so that it
    starts one run however often it is posted."""
    require_the_right(visit)
    desk, form = visit.desk, "/change?" + urlencode({"order": order, "kind": kind})
    typed = visit.typed | {"order": order, "kind": kind, "back": form}
    if "edit" in typed:
        return visit.go_back(form, Notice("warn", _NOTHING))
    if not request_id:
        typed["request_id"] = f"staff-{uuid.uuid4().hex}"
        return await visit.ask_to_confirm("/change/confirm", _confirmation, typed)
    try:
        if not await desk.run_of_request(request_id):
            preview = await desk.preview_change(_change_form(visit, typed), evidence.READ_SECONDS)
            if terms != preview.plan.effects.terms:
                raise BadInput("The order has changed since you looked. Review it again.")
            if not await health.temporal_answers(desk):
                raise BadInput("Temporal is not answering. Try again.")
            return await _go_to_run(visit, await desk.start(preview.request(request_id)))
    except (BadInput, SetupError) as error:
        if not await desk.run_of_request(request_id):  # or else it was a double click
            return visit.go_back(form, Notice("bad", _NOTHING, str(error)))
    earlier = await desk.run_of_request(request_id)
    assert earlier
    return visit.go_to(run_path(earlier.run_id), _ALREADY_ASKED)


@router.get("/change/confirm")
async def confirm(visit: ThisVisit, form: str = "") -> Response:
    return await visit.show_confirmation(_confirmation, form)


@router.post("/receive")
async def receive(visit: ThisVisit, order: Field, awaited: Annotated[int, Form()]) -> Response:
    require_the_right(visit)
    name, token = visit.who.approver.name, visit.who.token
    try:
        if not (items := items_in(visit.typed)):
            raise BadInput("Give the units that have arrived.")
        run_id = await visit.desk.receive(order, items, name, token, awaited_seen=awaited)
    except (BadInput, SetupError) as error:
        return visit.go_to(_page_of(order), Notice("bad", "Nothing was received.", str(error)))
    return await _go_to_run(visit, run_id)


@router.post("/balance")
async def balance_paid(
    visit: ThisVisit, order: Field, change_id: Field, note: Field = ""
) -> Response:
    require_the_right(visit)
    try:
        _, words = await visit.desk.resolve_any(change_id, True, visit.who.approver.name, note)
    except (BadInput, SetupError) as error:
        return visit.go_to(_page_of(order), Notice("bad", _NOTHING, str(error)))
    return visit.go_to(_page_of(order), Notice("good", "Recorded.", words))


async def _confirmation(visit: Visit, typed: Typed) -> Response:
    if earlier := await visit.desk.run_of_request(typed["request_id"]):
        return visit.go_to(run_path(earlier.run_id), _ALREADY_ASKED)
    try:
        preview = await visit.desk.preview_change(_change_form(visit, typed), evidence.READ_SECONDS)
    except (BadInput, SetupError) as error:
        return visit.go_back(typed["back"], Notice("bad", _NOTHING, str(error)))
    fields = typed | {"terms": preview.plan.effects.terms}
    return await visit.show("confirm_change.html", preview=preview, fields=fields)


def _change_form(visit: Visit, typed: Typed) -> ChangeForm:
    if typed["kind"] not in TOOLS:
        raise BadInput("There is no such change.")
    return ChangeForm(
        typed["kind"],
        typed["order"],
        visit.who.approver.name,
        items=items_in(typed),
        variants={
            key.removeprefix(VARIANT): variant_id
            for key, variant_id in typed.items()
            if key.startswith(VARIANT) and variant_id
        },
        reason=typed.get("reason"),
        as_credit=typed.get("to") == "store_credit",
        address={name: typed.get(name) for name in GivenAddress.model_fields},
        note=typed.get("note", "").strip() or None,
        token=visit.who.token,
    )


async def _go_to_run(visit: Visit, run_id: str) -> Response:
    await wait_for_outcome(visit.desk, run_id, START_SECONDS)
    run = await visit.desk.document(run_id)
    if run.waiting:
        notice = Notice("warn", "It waits for an approver.", run.waiting.verdict)
    elif not run.status:
        notice = Notice("warn", "It is under way.", "Reload this page to see how it ends.")
    elif run.status == "completed":
        notice = Notice("good", "It is done.")
    else:
        notice = Notice("warn", "It is not finished.", run.detail or "")
    return visit.go_to(run_path(run_id), notice)


def _page_of(order_id: str) -> str:
    return f"/orders/{quote(order_id, safe='')}"
