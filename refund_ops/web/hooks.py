"""Each helpdesk's webhook. A call only stores a hint, and a worker then reads the ticket afresh."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from refund_agent.connectors import HELPDESKS
from refund_agent.core.errors import BadInput
from refund_agent.helpdesks import Unsigned, helpdesk_named, hook_path
from refund_ops.web.access import TheDesk
from refund_ops.web.guard import log_refusal

router = APIRouter()


def _webhook_of(name: str) -> Callable[..., Awaitable[Response]]:
    async def webhook(request: Request, desk: TheDesk) -> Response:
        helpdesk = helpdesk_named(desk.settings, name)
        try:
            ticket_id = helpdesk.ticket_in_webhook(request.headers, await request.body())
        except Unsigned as error:
            log_refusal(request.scope, f"a webhook without {name.capitalize()}'s signature")
            return JSONResponse({"detail": str(error)}, 401)
        except BadInput as error:
            return JSONResponse({"detail": str(error)}, 422)
        await desk.hint(helpdesk.thread_prefix + ticket_id)
        return JSONResponse({"ticket_id": ticket_id})

    return webhook


for _name in HELPDESKS:
    router.post(hook_path(_name), name=_name)(_webhook_of(_name))
