"""Delivering one event to the shop's webhook, or to Slack."""

import asyncio
import html
import json
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from urllib.parse import quote

import httpx2
from standardwebhooks import Webhook
from temporalio import activity

from activities.boundary import TryAgain
from activities.messages import SlackPost
from activities.services import Services
from refund_agent.agent import drafts
from refund_agent.agent.report import action_taken, statement
from refund_agent.backends.remote import retry_after
from refund_agent.changes.kinds import form_of
from refund_agent.changes.refund.views import approval_view
from refund_agent.core.documents import Pending
from refund_agent.core.effects import waiting
from refund_agent.core.grants import Grant
from refund_agent.core.record import Json
from refund_agent.core.text import clip, printable
from refund_agent.ledger import action_store, grant_store, letters, outbox, questions, runs
from refund_agent.ledger.database import Connection, DatabaseDown
from refund_agent.ledger.outbox import Event, Receiver

T = TypeVar("T")

TIMEOUT_SECONDS = 15
CASE_AFTER = timedelta(hours=1)
KEEP_TRYING_FOR = timedelta(days=3)
LONGEST_RETRY_AFTER_SECONDS = 3600
# What each answers when the address is gone for good, or Slack's channel is archived.
_FOR_GOOD = {"webhook": (410,), "slack": (400, 403, 404, 410)}
_OF_A_RUN = {"run_id", "request_id", "customer_id", "profile", "thread_id"}
_OF_A_REPORT = {"status", "customer_message", "ready_to_send", "urgent"}
# The kind of letter that each type of event carries, and which of its details is the letter's key.
_LETTERS: dict[str, tuple[letters.Kind, str]] = {
    "run.finished": ("reply", ""),
    "question.asked": ("question", "call_id"),
    "notice.ready": ("notice", "key"),
    "reply.sent": ("staff", "position"),
}
_OF_A_REFUND = ("intent_id", "order_id", "payment_id", "amount", "currency", "state", "refund_id")


class _NotDelivered(Exception):
    def __init__(self, why: str, status: int | None = None, retry_after: float | None = None):
        super().__init__(why)
        self.status = status
        self.retry_after_seconds = retry_after and min(retry_after, LONGEST_RETRY_AFTER_SECONDS)


class EventActivities:
    def __init__(self, services: Services, http: httpx2.AsyncClient) -> None:
        self._services = services
        self._settings = services.settings
        self._http = http

    @activity.defn
    async def post_webhook(self, event: Event) -> None:
        await self._deliver("webhook", event, self._post_signed(event))

    @activity.defn
    async def post_to_slack(self, post: SlackPost) -> float:
        """Tell approvers of a request, if it still waits. Returns the seconds that it has left."""
        return await self._deliver("slack", post.event, self._tell_approvers(post)) or 0

    async def _deliver(self, receiver: Receiver, event: Event, posting: Awaitable[T]) -> T | None:
        """No event is given up before the ledger has it, with a case."""
        ledger = self._services.ledger
        try:
            result = await posting
        except _NotDelivered as error:
            failing_for = datetime.now(UTC) - activity.info().scheduled_time
            give_up = error.status in _FOR_GOOD[receiver] or failing_for > KEEP_TRYING_FOR
            if give_up or failing_for > CASE_AFTER:
                async with ledger.transaction() as db:
                    await outbox.record_undelivered(db, receiver, event, str(error))
                    if receiver == "webhook":
                        await _note_delivery(db, event, "failed")
            if give_up:
                return None
            raise TryAgain(str(error), error.retry_after_seconds) from None
        except DatabaseDown:
            raise
        except Exception as error:  # `Boundary` logs it, and ends the delivery
            why = f"An event could not be put together ({type(error).__name__}). See the log."
            async with ledger.transaction() as db:
                await outbox.record_undelivered(db, receiver, event, why)
            raise
        async with ledger.transaction() as db:
            await outbox.forget_undelivered(db, receiver, event.event_id)
        return result

    async def _post_signed(self, event: Event) -> None:
        url, secret = self._settings.webhook_url, self._settings.webhook_secret
        if not (url and secret):
            raise _NotDelivered("This worker has no REFUND_AGENT_WEBHOOK_URL.")
        message = {"id": event.event_id, "type": event.type, "timestamp": event.at.isoformat()}
        data = await self._data(event)
        body, now = json.dumps(message | {"data": data}), datetime.now(UTC)
        headers = {
            "webhook-id": event.event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret.get_secret_value()).sign(event.event_id, now, body),
        }
        await self._post(url.get_secret_value(), body, headers)
        async with self._services.ledger.transaction() as db:
            was_current = data.get("ready_to_send", True)
            await _note_delivery(db, event, "taken" if was_current else "withdrawn")

    async def _tell_approvers(self, post: SlackPost) -> float:
        if not (url := self._settings.slack_webhook_url):
            raise _NotDelivered("This worker has no REFUND_AGENT_SLACK_WEBHOOK_URL.")
        async with self._services.ledger.reading() as db:
            run = await runs.get(db, post.event.run_id)
            request = await _still_waiting(db, post.event)
        if not request or request.expires_at <= run.now:
            return 0
        seconds_left = (request.expires_at - run.now).total_seconds()
        title = request.headline
        title = f"Reminder: {title[0].lower()}{title[1:]}" if post.reminder else title
        expiry = f"It expires at {request.expires_at:%Y-%m-%d %H:%M} UTC."
        ticket = clip(run.ticket, 400)
        blocks = [
            _plain("header", title),
            _plain("section", f"{clip(request.explanation, 2_000)} {expiry}"),
            _plain("section", ticket if run.asked_by else f"The customer wrote: {ticket}"),
            self._how_to_decide(run.run_id),
        ]
        await self._post(url.get_secret_value(), json.dumps({"text": title, "blocks": blocks}), {})
        return seconds_left

    def _how_to_decide(self, run_id: str) -> Json:
        if not (console := self._settings.console_url):
            return _plain("section", f"refund-agent approve {run_id} --approver NAME")
        link = f"<{console.rstrip('/')}/runs/{quote(run_id, safe='')}|Open the request>"
        return {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}}

    async def _data(self, event: Event) -> Json:
        async with self._services.ledger.reading() as db:
            run = await runs.get(db, event.run_id)
            terms = await runs.terms_of(self._services.ledger, db, run)
        data: Json = run.model_dump(include=_OF_A_RUN)
        data["gateway"] = self._services.backends.shop(run.shop or "").gateway.name
        async with self._services.ledger.reading() as db:
            if event.type == "run.finished":
                refunds = await grant_store.of_run(db, run.run_id)
                transcript = await drafts.transcript_now(db, run.run_id, terms)
                report = await drafts.report_now(db, run, terms, transcript, refunds)
                assert report
                data |= report.model_dump(include=_OF_A_REPORT)
                data |= {"gateway": refunds[-1].gateway} if refunds else {}
                words = statement(transcript, refunds)
                return data | {
                    "action_taken": action_taken(refunds, transcript),
                    "statement": words,
                }
            if event.type == "reply.sent":
                reply = letters.by_staff(await letters.of_run(db, run.run_id))[
                    event.detail["position"]
                ]
                return data | {"text": reply.text, "sent_by": reply.sent_by}
            if event.type == "notice.ready":
                notice = await letters.get(db, run.run_id, "notice", event.detail["key"])
                assert notice
                # A notice that it waits for approval must not arrive after the run's reply.
                is_current = notice.key != "approval" or not run.status
                return data | {"text": notice.text, "ready_to_send": is_current}
            if event.type == "question.asked":
                asked = {one.call_id: one for one in await questions.of_run(db, run.run_id)}
                question = asked[event.detail["call_id"]]
                still_open = run.state == "waiting_for_reply" and question == [*asked.values()][-1]
                data |= question.model_dump(mode="json", include={"text", "expires_at"})
                data["offer_id"] = question.call_id if question.is_offer else None
                may_go = bool(terms and terms.send_replies) and not event.detail.get("draft")
                return data | {"ready_to_send": may_go and still_open}
            # A late event keeps its own round, so that no answer to it counts in a later round.
            as_asked = {"round": event.detail.get("round", 1)}
            if "action_id" in event.detail:
                action = await action_store.get(db, event.detail["action_id"])
                data |= {"change_id": action.action_id, "kind": action.kind}
                return data | action.request() | {"state": event.detail["state"]} | as_asked
            grant = await _grant_of(db, event)
        data |= {key: event.detail[key] for key in _OF_A_REFUND} | {
            "gateway": grant.account.gateway
        }
        if event.type == "approval.needed":
            # As it was asked: by now it may have been decided.
            ids = event.detail.get("asked") or [event.detail["intent_id"]]
            request = approval_view(grant, [leg for leg in grant.legs if leg.intent_id in ids])
            data |= request | {"why": request["verdict"]} | as_asked
        return data

    async def _post(self, url: str, body: str, headers: dict[str, str]) -> None:
        """No message names the URL, which may be a secret, and the reply's body is never read."""
        headers = headers | {"content-type": "application/json"}
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._http.stream("POST", url, content=body, headers=headers) as reply,
            ):
                if not reply.is_success:
                    why = f"The receiver answered {reply.status_code}."
                    raise _NotDelivered(why, reply.status_code, retry_after(reply))
        except (httpx2.HTTPError, TimeoutError) as error:
            raise _NotDelivered(f"The receiver did not answer ({type(error).__name__}).") from None


async def _note_delivery(db: Connection, event: Event, delivery: letters.Delivery) -> None:
    if event.type in _LETTERS:
        kind, detail = _LETTERS[event.type]
        await letters.note_delivery(
            db, event.run_id, kind, str(event.detail.get(detail, "")), delivery
        )


async def _still_waiting(db: Connection, event: Event) -> Pending | None:
    """The request that the event announced, as it stands now. None once it has been decided."""
    step_id = event.detail.get("action_id") or event.detail["intent_id"]
    form = form_of(step_id)
    plan = await form.plan_of(db, await form.get(db, step_id))
    return form.request(plan) if waiting(plan) else None


async def _grant_of(db: Connection, event: Event) -> Grant:
    return await grant_store.get_grant(
        db, (await grant_store.get_leg(db, event.detail["intent_id"])).grant_id
    )


def _plain(block: str, text: str) -> Json:
    """Slack reads no mention, link or emoji into plain text."""
    inert = html.escape(printable(text), quote=False)
    return {"type": block, "text": {"type": "plain_text", "text": inert, "emoji": False}}
