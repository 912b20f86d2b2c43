"""Cases that need a person: listing them, and closing them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from refund_agent.core.errors import BadInput
from refund_agent.core.intents import State
from refund_agent.core.report import describe
from refund_agent.core.runs import Person
from refund_agent.ledger import cases, intents, overview
from refund_ops.desk import checked
from refund_ops.web.access import on_this_site
from refund_ops.web.pages import Field, Notice, PageNumber, ThisVisit, window

router = APIRouter()


@router.get("/cases")
async def open_cases(visit: ThisVisit, page: PageNumber = 1) -> Response:
    async with visit.desk.ledger.reading() as db:
        rows = await overview.open_cases(db, *window(page))
    return await visit.show("cases.html", rows=rows, page=page)


@router.post("/cases")
async def close_case(
    visit: ThisVisit,
    case_id: Annotated[int, Form()],
    outcome: Annotated[Literal["handled", "succeeded", "failed"], Form()],
    subject: Field = "",
    note: Field = "",
    back: Field = "/cases",
) -> Response:
    try:
        by = checked(Person, name=visit.who.approver.name, note=note.strip() or None)
        async with visit.desk.ledger.transaction() as db:
            if outcome == "handled":
                await cases.mark_handled(db, case_id, by.name, by.note)
                notice = Notice("good", f"Case {case_id} is marked as handled.")
            elif by.note:
                intent = await intents.resolve(db, subject, State(outcome), by.name, by.note)
                notice = Notice("good", f"Case {case_id} is resolved.", describe(intent))
            else:
                raise BadInput("Say in the note how you know what the gateway did.")
    except BadInput as error:
        notice = Notice("bad", "Nothing was changed.", str(error))
    return visit.go_to(on_this_site(back), notice)
