"""Cases that need a person: listing, closing and reopening them."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from refund_agent.core.errors import BadInput
from refund_agent.ledger.cases import TO_RESOLVE, Case
from refund_agent.ledger.overview import CaseFilter
from refund_ops.desk.card_check import WARNING, has_card_number
from refund_ops.web.access import on_this_site
from refund_ops.web.kept_forms import Typed
from refund_ops.web.pages import Field, Notice, PageNumber, ThisVisit, Visit, limit_and_offset

router = APIRouter()

Outcome = Literal["handled", "succeeded", "failed"]


@router.get("/cases")
async def listed(visit: ThisVisit, page: PageNumber = 1, only: CaseFilter = "open") -> Response:
    rows = await visit.desk.case_queue(*limit_and_offset(page), only)
    refunding = await visit.desk.refunds_from_cases()
    return await visit.show("cases.html", rows=rows, page=page, only=only, refunding=refunding)


@router.post("/cases")
async def close_case(
    visit: ThisVisit,
    case_id: Annotated[int, Form()],
    outcome: Annotated[Outcome | None, Form()] = None,
    review: Annotated[Outcome | None, Form()] = None,
    note: Field = "",
    reference: Field = "",
    back: Field = "/cases",
    keep_numbers: Annotated[bool, Form()] = False,
    follow_ups_seen: Annotated[int | None, Form()] = None,
) -> Response:
    """A form that has `review` in place of `outcome` leads to the confirmation page first."""
    desk, by, back = visit.desk, visit.who.approver.name, on_this_site(back)
    if "edit" in visit.typed:
        return visit.go_back(back, Notice("warn", "Nothing has been recorded."))
    try:
        if (case := await desk.case(case_id)).handled_at:
            return _already_handled(visit, back, case)
        if not outcome:
            if not (review and (note.strip() or reference.strip())):
                raise BadInput("Say in the note how you know whether it was made.")
            typed = visit.typed | {"case_id": str(case_id)}
            return await visit.ask_to_confirm("/cases/confirm", _confirmation, typed)
        if outcome == "handled":
            if case.amount_minor and case.kind == "handed_over" and not note.strip():
                raise BadInput("Say in the note how the amount was paid, or why it will not be.")
            await desk.mark_handled(case_id, by, note, follow_ups_seen)
            return visit.go_on(back, Notice("good", f"Case {case_id} is marked as handled."))
        if case.kind not in TO_RESOLVE:
            raise BadInput(f"Case {case_id} can only be marked as handled.")
        made = outcome == "succeeded"
        _, words = await desk.resolve_any(
            case.subject, made, by, note, reference, keep_numbers=keep_numbers, case_id=case_id
        )
        return visit.go_on(back, Notice("good", f"Case {case_id} is resolved.", words))
    except BadInput as error:
        with suppress(BadInput):
            if (case := await desk.case(case_id)).handled_at:  # a double click, or a colleague
                return _already_handled(visit, back, case)
        return visit.go_back(back, Notice("bad", "Nothing was changed.", str(error)))


@router.get("/cases/confirm")
async def confirm(visit: ThisVisit, form: str = "") -> Response:
    return await visit.show_confirmation(_confirmation, form)


async def _confirmation(visit: Visit, typed: Typed) -> Response:
    fields = {"note": "", "reference": ""} | typed
    fields["back"] = on_this_site(typed.get("back", "/cases"))
    case = await visit.desk.case(int(typed["case_id"]))
    if case.handled_at:
        return _already_handled(visit, fields["back"], case)
    return await visit.show(
        "confirm_case.html",
        case=case,
        outcome=fields.pop("review"),
        fields=fields,
        card_warning=WARNING if has_card_number(fields["note"], fields["reference"]) else None,
    )


@router.post("/cases/reopen")
async def reopen(
    visit: ThisVisit, case_id: Annotated[int, Form()], back: Field = "/cases"
) -> Response:
    try:
        await visit.desk.reopen_case(case_id, visit.who.approver.name)
        notice = Notice("good", f"Case {case_id} is open again.")
    except BadInput as error:
        notice = Notice("warn", "Nothing was changed.", str(error))
    return visit.go_to(on_this_site(back), notice)


@router.post("/cases/resend")
async def resend(visit: ThisVisit, receiver: Field = "", back: Field = "/cases") -> Response:
    count = await visit.desk.resend(receiver)
    words = f"Events on their way again: {count:,}."
    notice = Notice("good", words, "The case closes once all have arrived.")
    return visit.go_to(on_this_site(back), notice)


def _already_handled(visit: Visit, back: str, case: Case) -> Response:
    words = f"Case {case.case_id} was already handled by {case.handled_by}."
    is_theirs = case.handled_by == visit.who.approver.name
    return visit.go_on(
        back, Notice("good" if is_theirs else "warn", words, "This changed nothing.")
    )
