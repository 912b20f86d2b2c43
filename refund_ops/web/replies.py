"""A reply that staff write, or edit, and send."""

import hashlib
import json
from typing import Annotated

from fastapi import APIRouter, Form, Response

from refund_agent.agent.run_document import RunDocument
from refund_agent.core.errors import BadInput
from refund_ops.desk.card_check import LooksLikeACard
from refund_ops.web.access import known_run
from refund_ops.web.pages import Field, Notice, ThisVisit
from refund_ops.web.wording import run_path

router = APIRouter()

_CHANGED = "A refund has changed, or the customer has written, since you opened the page. Check it."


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
    try:
        if told != money_told(await visit.desk.document(run_id)):
            raise BadInput(_CHANGED)
        by = visit.who.approver.name
        reply = await visit.desk.send_reply(
            run_id, text, by, replies_seen, keep_numbers=keep_numbers
        )
    except LooksLikeACard as warning:
        fields = {"run_id": run_id, "replies_seen": replies_seen, "told": told}
        fields["back"] = run_path(run_id)
        return await visit.show(
            "confirm_reply.html", fields=fields, text=text, card_warning=str(warning)
        )
    except BadInput as error:
        return visit.go_back(
            run_path(run_id), Notice("warn", "Your reply was not sent.", str(error))
        )
    if not reply.announced:
        why = "No webhook was set when this run opened. Copy it to the customer yourself."
        return visit.go_to(run_path(run_id), Notice("warn", "Your reply is only recorded.", why))
    return visit.go_to(run_path(run_id), Notice("good", "Your reply is on its way."))


def money_told(view: RunDocument) -> str:
    """A digest of the states and messages that staff saw when they wrote a reply."""
    states = [refund.state for refund in view.refunds] + [action.state for action in view.actions]
    return hashlib.sha256(json.dumps([states, len(view.messages)]).encode()).hexdigest()[:16]
