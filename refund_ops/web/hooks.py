"""Zendesk's webhook. It is only a hint to store: a worker reads the ticket afresh."""

import json
import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_ops.helpdesk.setup import HOOK_PATH
from refund_ops.helpdesk.zendesk import is_signed
from refund_ops.web.access import TheDesk
from refund_ops.web.guard import log_refusal

router = APIRouter()

_UNSIGNED = "The signature is missing or wrong. Check ZENDESK_WEBHOOK_SECRET on the server."


@router.post(HOOK_PATH)
async def zendesk(request: Request, desk: TheDesk) -> Response:
    body, headers, prefix = (
        await request.body(),
        request.headers,
        desk.settings.of(ZendeskSettings).thread_prefix,
    )
    timestamp = headers.get("x-zendesk-webhook-signature-timestamp", "")
    signature = headers.get("x-zendesk-webhook-signature", "")
    if not (desk.settings.has_helpdesk and is_signed(desk.settings, timestamp, body, signature)):
        log_refusal(request.scope, "a webhook without Zendesk's signature")
        return JSONResponse({"detail": _UNSIGNED}, 401)
    try:
        ticket_id = str(json.loads(body)["ticket_id"]).strip()
    except (ValueError, KeyError, TypeError, RecursionError):
        ticket_id = ""
    if not re.fullmatch(r"[1-9][0-9]{0,18}", ticket_id):
        return JSONResponse({"detail": 'The body must be {"ticket_id": 123}.'}, 422)
    await desk.hint(prefix + ticket_id)
    return JSONResponse({"ticket_id": ticket_id})
