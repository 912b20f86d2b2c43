"""Zendesk's own side: its webhook and trigger, and whether our client may do all that it must."""

from contextlib import aclosing

from refund_agent.backends import remote
from refund_agent.core.errors import BadInput, Refused, SetupError, ToolError
from refund_agent.core.record import Json
from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_agent.settings import Settings
from refund_ops.helpdesk.zendesk import NAME, Zendesk

TITLE = "refund-agent"
HOOK_PATH = "/hooks/zendesk"


async def connect(settings: Settings, url: str) -> str:
    """Make the webhook and its trigger, or bring ours up to date. Returns the signing secret."""
    if not settings.of(ZendeskSettings).zendesk_subdomain:
        raise BadInput("Set ZENDESK_SUBDOMAIN, ZENDESK_CLIENT_ID and ZENDESK_CLIENT_SECRET first.")
    if not url.startswith("https://"):
        raise BadInput("Give the https:// address at which Zendesk can reach `refund-agent serve`.")
    webhook = {
        "name": TITLE,
        "status": "active",
        "endpoint": url.rstrip("/").removesuffix(HOOK_PATH) + HOOK_PATH,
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


async def problems_with(settings: Settings) -> list[str]:
    """It only reads."""
    found = []
    if not (
        settings.of(ZendeskSettings).zendesk_webhook_secret
        or settings.of(ZendeskSettings).zendesk_poll_seconds
    ):
        found.append("No ticket can arrive: set ZENDESK_WEBHOOK_SECRET, or turn polling on.")
    try:
        async with aclosing(Zendesk(settings)) as zendesk:
            with remote.readable(NAME):
                role = (await zendesk.call("GET", "users/me"))["user"]["role"]
                checks_senders = await zendesk.checks_senders()
            scope = zendesk.token.granted.scope if zendesk.token.granted else None
    except (ToolError, Refused) as error:
        return [*found, str(error)]
    if scope and (lacking := {"read", "write"} - set(scope.split())):
        found.append(f"The OAuth client lacks the scope {' and '.join(sorted(lacking))}.")
    if role != "admin" and (settings.of(ZendeskSettings).zendesk_poll_seconds or role != "agent"):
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
    ours = [one for one in await zendesk.listed(f"{kind}s", f"{kind}s") if one[key] == TITLE]
    if not ours:
        return str((await zendesk.call("POST", f"{kind}s", {kind: wanted}))[kind]["id"])
    await zendesk.call("PUT", f"{kind}s/{remote.segment(str(ours[0]['id']))}", {kind: wanted})
    return str(ours[0]["id"])


def _trigger(hook_id: str) -> Json:
    """It sends the ticket's id alone. The rest is read afresh."""
    public = {"field": "comment_is_public", "operator": "is", "value": "true"}
    from_outside = {"field": "role", "operator": "is", "value": "end_user"}
    action = {"field": "notification_webhook", "value": [hook_id, '{"ticket_id": "{{ticket.id}}"}']}
    conditions = {"all": [public, from_outside]}
    return {"title": TITLE, "active": True, "conditions": conditions, "actions": [action]}
