"""The queue of drafts, and a reply that staff write, or edit, and send."""

import hashlib
import json
from typing import Annotated

from fastapi import APIRouter, Form, Response

from refund_agent.agent.run_document import RunDocument
from refund_agent.core.errors import BadInput
from refund_agent.ledger.letters import AlreadySent
from refund_ops.desk.card_check import WARNING, LooksLikeACard
from refund_ops.web.access import known_run
from refund_ops.web.filters import run_path
from refund_ops.web.kept_forms import Typed
from refund_ops.web.pages import Field, Notice, PageNumber, ThisVisit, Visit, limit_and_offset

router = APIRouter()

_CHANGED = "A refund has changed, or the customer has written, since you opened the page. Check it."


@router.get("/drafts")
async def queue(visit: ThisVisit, page: PageNumber = 1) -> Response:
    rows = await visit.desk.waiting_drafts(*limit_and_offset(page))
    return await visit.show("drafts.html", rows=rows, page=page)


@router.post("/drafts/dismiss")
async def dismiss(visit: ThisVisit, run_id: Field) -> Response:
    await known_run(visit.desk, run_id)
    await visit.desk.dismiss_draft(run_id, visit.who.approver.name)
    return visit.go_to("/drafts", Notice("good", "The draft is dismissed.", "Nothing was sent."))


@router.post("/replies")
async def send_reply(
    visit: ThisVisit,
    run_id: Field,
    replies_seen: Annotated[int, Form()],
    told: Field,
    text: Field = "",
    keep_numbers: Annotated[bool, Form()] = False,
) -> Response:
    await known_run(visit.desk, run_id)
    page = run_path(run_id)
    if "edit" in visit.typed:
        return visit.go_back(page, Notice("warn", "Nothing has been sent."))
    try:
        if told != money_told(await visit.desk.document(run_id)):
            raise BadInput(_CHANGED)
        by = visit.who.approver.name
        reply = await visit.desk.send_reply(
            run_id, text, by, replies_seen, keep_numbers=keep_numbers
        )
    except LooksLikeACard:
        typed = visit.typed | {"text": text, "replies_seen": str(replies_seen)}
        return await visit.ask_to_confirm("/replies/confirm", _confirmation, typed)
    except AlreadySent as error:
        return visit.go_keeping(page, Notice("good", str(error)), _without_the_reply(visit.typed))
    except BadInput as error:
        return visit.go_back(page, Notice("warn", "Your reply was not sent.", str(error)))
    notice = Notice("good", "Your reply is on its way.")
    if not reply.announced:
        why = "No webhook was set when this run opened. Copy it to the customer yourself."
        notice = Notice("warn", "Your reply is only recorded.", why)
    # The reply may have come with a decision's or a case's fields, which are still to be sent.
    return visit.go_keeping(page, notice, _without_the_reply(visit.typed))


@router.get("/replies/confirm")
async def confirm(visit: ThisVisit, form: str = "") -> Response:
    return await visit.show_confirmation(_confirmation, form)


async def _confirmation(visit: Visit, typed: Typed) -> Response:
    run = await visit.desk.document(typed["run_id"])
    if len(run.staff_replies) > int(typed["replies_seen"]):
        notice = Notice("warn", "A reply has been sent since.", "This changed nothing.")
        return visit.go_to(run_path(run.run_id), notice)
    fields = _without_the_reply(typed)
    return await visit.show(
        "confirm_reply.html", fields=fields, text=typed["text"], card_warning=WARNING
    )


def _without_the_reply(typed: Typed) -> Typed:
    return {name: value for name, value in typed.items() if name != "text"}


def money_told(document: RunDocument) -> str:
    """A digest of what staff saw when they wrote a reply. The draft changes with any run's refund
    on its orders."""
    states = [one.state for one in document.refunds] + [one.state for one in document.actions]
    seen = [states, len(document.messages), document.customer_message]
    return hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:16]
