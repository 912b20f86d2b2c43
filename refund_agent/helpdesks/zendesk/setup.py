"""Zendesk's webhook: creating it, and reading its calls. Also `doctor`'s checks of the account."""

import base64
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import aclosing

from refund_agent.backends import remote
from refund_agent.core.errors import BadInput, Refused, SetupError, ToolError
from refund_agent.core.record import Json
from refund_agent.helpdesks import Unsigned
from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_agent.helpdesks.zendesk.api import NAME, Zendesk

TITLE = "refund-agent"


async def connect(settings: ZendeskSettings, hook_url: str) -> str:
    """Make the webhook and its trigger, or bring ours up to date. Returns the signing secret."""
    if not settings.zendesk_subdomain:
        raise BadInput("Set ZENDESK_SUBDOMAIN, ZENDESK_CLIENT_ID and ZENDESK_CLIENT_SECRET first.")
    if not hook_url.startswith("https://"):
        raise BadInput("Give the https:// address at which Zendesk can reach `refund-agent serve`.")
    webhook = {
        "name": TITLE,
        "status": "active",
        "endpoint": hook_url,
        "http_method": "POST",
        "request_format": "json",
        "subscriptions": ["conditional_ticket_events"],
    }
    try:
        async with aclosing(Zendesk(settings)) as zendesk:
            with remote.readable(NAME):
                hook_id = await _make_or_update(zendesk, "webhook", "name", webhook)
                await _make_or_update(zendesk, "trigger", "title", _trigger(hook_id))
                found = await zendesk.call("GET", f"webhooks/{hook_id}/signing_secret")
                return str(found["signing_secret"]["secret"])
    except (ToolError, Refused) as error:
        raise SetupError(f"{error} It is safe to run this again.") from None


def ticket_in_webhook(settings: ZendeskSettings, headers: Mapping[str, str], body: bytes) -> str:
    if not (settings.brings_tickets and _is_signed(settings, headers, body)):
        raise Unsigned(
            "The signature is missing or wrong. Check ZENDESK_WEBHOOK_SECRET on the server."
        )
    try:
        ticket_id = str(json.loads(body)["ticket_id"]).strip()
    except (ValueError, KeyError, TypeError, RecursionError):
        ticket_id = ""
    if not re.fullmatch(r"[1-9][0-9]{0,18}", ticket_id):
        raise BadInput('The body must be {"ticket_id": 123}.')
    return ticket_id


def _is_signed(settings: ZendeskSettings, headers: Mapping[str, str], body: bytes) -> bool:
    if not (secret := settings.zendesk_webhook_secret):
        return False
    timestamp = headers.get("x-zendesk-webhook-signature-timestamp", "").encode("latin-1")
    signature = headers.get("x-zendesk-webhook-signature", "").encode("latin-1")
    digest = hmac.digest(secret.get_secret_value().encode(), timestamp + body, "sha256")
    return hmac.compare_digest(base64.b64encode(digest), signature)


async def problems_with(settings: ZendeskSettings) -> list[str]:
    """Whether the OAuth client may do all that it must. This only reads."""
    found = []
    if not (settings.zendesk_webhook_secret or settings.zendesk_poll_seconds):
        found.append("No ticket can arrive: set ZENDESK_WEBHOOK_SECRET, or turn polling on.")
    try:
        async with aclosing(Zendesk(settings)) as zendesk:
            with remote.readable(NAME):
                role = (await zendesk.call("GET", "users/me"))["user"]["role"]
                checks_senders = await zendesk.checks_senders()
            scope = zendesk.auth.granted.scope if zendesk.auth.granted else None
    except (ToolError, Refused) as error:
        return [*found, str(error)]
    if scope and (lacking := {"read", "write"} - set(scope.split())):
        found.append(f"The OAuth client lacks the scope {' and '.join(sorted(lacking))}.")
    if role != "admin" and (settings.zendesk_poll_seconds or role != "agent"):
        found.append(
            f"The OAuth client's user is {role}. Polling needs an admin, and replying an agent."
        )
    if not checks_senders:
        found.append(
            "Sender authentication is off, so every ticket is left to staff. Turn on SPF, DKIM "
            "and DMARC checks in Zendesk's email settings."
        )
    return found


async def _make_or_update(zendesk: Zendesk, kind: str, key: str, wanted: Json) -> str:
    ours = [row for row in await zendesk.listed(f"{kind}s", f"{kind}s") if row[key] == TITLE]
    if not ours:
        return str((await zendesk.call("POST", f"{kind}s", {kind: wanted}))[kind]["id"])
    await zendesk.call("PUT", f"{kind}s/{remote.segment(str(ours[0]['id']))}", {kind: wanted})
    return str(ours[0]["id"])


def _trigger(hook_id: str) -> Json:
    """The trigger sends only the ticket's id, because a worker reads the ticket afresh."""
    public = {"field": "comment_is_public", "operator": "is", "value": "true"}
    from_outside = {"field": "role", "operator": "is", "value": "end_user"}
    action = {"field": "notification_webhook", "value": [hook_id, '{"ticket_id": "{{ticket.id}}"}']}
    conditions = {"all": [public, from_outside]}
    return {"title": TITLE, "active": True, "conditions": conditions, "actions": [action]}
