"""Cases that need a person: listing them, and closing them."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from refund_agent.core.errors import BadInput
from refund_agent.ledger.cases import Case
from refund_agent.ledger.overview import CaseFilter
from refund_ops.desk.card_check import WARNING, has_card_number
from refund_ops.web.access import on_this_site
from refund_ops.web.pages import Field, Notice, PageNumber, ThisVisit, Visit, window

router = APIRouter()

Outcome = Literal["handled", "succeeded", "failed"]


@router.get("/cases")
async def listed(visit: ThisVisit, page: PageNumber = 1, only: CaseFilter = "open") -> Response:
    rows = await visit.desk.case_queue(*window(page), only)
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
) -> Response:
    """With `review` it only asks whether they mean it."""
    desk, by, back = visit.desk, visit.who.approver.name, on_this_site(back)
    try:
        if (case := await desk.case(case_id)).handled_at:
            return _already(visit, back, case)
        if not outcome:
            if not (review and (note.strip() or reference.strip())):
                raise BadInput("Say in the note how you know whether it was made.")
            fields = {"case_id": case_id, "note": note, "reference": reference, "back": back}
            warning = WARNING if has_card_number(note, reference) else None
            return await visit.show(
                "confirm_case.html", case=case, outcome=review, fields=fields, card_warning=warning
            )
        if outcome == "handled":
            await desk.mark_handled(case_id, by, note)
            return visit.go_to(back, Notice("good", f"Case {case_id} is marked as handled."))
        _, words = await desk.resolve_any(
            case.subject, outcome == "succeeded", by, note, reference, keep_numbers=keep_numbers
        )
        return visit.go_to(back, Notice("good", f"Case {case_id} is resolved.", words))
    except BadInput as error:
        with suppress(BadInput):
            if (case := await desk.case(case_id)).handled_at:  # as by a double click
                return _already(visit, back, case)
        return visit.go_back(back, Notice("bad", "Nothing was changed.", str(error)))


@router.post("/cases/resend")
async def resend(visit: ThisVisit, receiver: Field = "", back: Field = "/cases") -> Response:
    count = await visit.desk.resend(receiver)
    words = f"Events on their way again: {count:,}."
    notice = Notice("good", words, "The case closes once all have arrived.")
    return visit.go_to(on_this_site(back), notice)


def _already(visit: Visit, back: str, case: Case) -> Response:
    words = f"Case {case.case_id} was already handled by {case.handled_by}."
    is_theirs = case.handled_by == visit.who.approver.name
    return visit.go_to(
        back, Notice("good" if is_theirs else "warn", words, "This changed nothing.")
    )
