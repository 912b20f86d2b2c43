"""The refund gate: request, send, verify. Past the request, it trusts only the ledger."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from temporalio import activity

from activities.attempt import attempt, failed, observed
from activities.boundary import TryAgain
from activities.messages import ToolCall, ToolResult
from activities.services import Services
from activities.tools import Job, call_tool
from activities.waiting import approval_wait
from refund_agent.backends.shop import Shop
from refund_agent.core.arguments import RefundArguments
from refund_agent.core.context import shorten
from refund_agent.core.errors import Code, RefundRefused, ToolError
from refund_agent.core.intents import Intent, State, intent_id_of
from refund_agent.core.money import to_minor
from refund_agent.core.runs import Run
from refund_agent.core.shop import Refund, made_for
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Observation
from refund_agent.core.turns import check_probing
from refund_agent.core.views import intent_observation
from refund_agent.ledger import attempts, gate, intents, money_lock, runs
from refund_agent.ledger.attempts import Outcome, Slot, Started


class RefundActivities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger
        self._settings = services.settings

    async def request(self, call: ToolCall) -> ToolResult:
        """Judge the refund, and reserve it if it passes. This debit pays for the first send."""
        transcript = await self._services.transcript(call.run_id)
        if call.call_id not in transcript.observations:
            check_probing(transcript)
        seen = await call_tool(self._services, call, self._judge)
        async with self._ledger.reading() as db:
            intent = await intents.find(db, self._intent_id(call))
            now = (await runs.get(db, call.run_id)).now
        if not intent or intent.state == State.DRAFT or intent.denial:
            return ToolResult(observation=shorten(seen))
        return ToolResult(observation=shorten(seen), wait=approval_wait(intent, now), reserved=True)

    @activity.defn
    async def send_refund(self, call: ToolCall) -> ToolResult:
        """Look, check policy again, and send. Temporal repeats it while the outcome is in doubt."""
        run, terms, intent = await self._load(call)
        to_send = gate.may_send(run, intent)
        async with self._ledger.transaction() as db:
            run = await runs.lock(db, run.run_id)
            await attempts.mark_unknown(db, run.run_id)  # a send from before this retry
            paused = to_send and run.now < intent.expires_at and await money_lock.is_paused(db)
            # After a reset, the run may be waiting for a person on a later call.
            if run.state == "running" and paused:
                await runs.stop_clock(db, run.run_id, "running")
            elif run.state == "running":
                await runs.restart_clock(db, run.run_id)
        if paused:
            raise TryAgain("Refunds are paused. `refund-agent resume` lets this one go.")
        if to_send:
            await self._look_then_send(terms, intent)
            _, _, intent = await self._load(call)
        return ToolResult(observation=intent.row())

    @activity.defn
    async def verify_refund(self, call: ToolCall) -> ToolResult:
        """Read the refund back, and tell the decider what came of its call. It debits nothing."""
        _, terms, intent = await self._load(call)
        slot = Slot(call.run_id, call.call_id, "gate", "verify_refund")
        dispatch = partial(self._verify, terms, intent)
        result = await attempt(self._ledger, slot, {}, terms.budget, None, dispatch)
        return ToolResult(observation=shorten(Observation.model_validate_json(result)))

    @activity.defn
    async def mark_stopping(self, call: ToolCall) -> None:
        async with self._ledger.transaction() as db:
            await runs.mark_stopping(db, call.run_id)

    async def _judge(self, job: Job) -> Observation:
        run, asked, policy = job.run, job.arguments, job.terms.policy
        assert isinstance(asked, RefundArguments) and policy and run.shop
        shop = self._services.backends.shop(run.shop)
        records = await shop.records(run.principal, asked.order_id)
        try:
            amount_minor = to_minor(asked.amount, records.order.currency)
        except ValueError as error:
            raise ToolError(Code.INVALID_ARGUMENT, f"amount: {error}") from None
        wanted = Intent(
            intent_id=self._intent_id(job.call),
            run_id=run.run_id,
            call_id=job.call.call_id,
            shop=shop.name,
            gateway=shop.gateway.name,
            customer_id=run.customer_id,
            order_id=records.order.order_id,
            payment_id=asked.payment_id,
            amount_minor=amount_minor,
            currency=records.order.currency,
            reason=asked.reason,
            state=State.DRAFT
            if run.dry_run or job.tool.route == "draft"
            else State.AWAITING_APPROVAL,
            policy_version=policy.version,
            order_payments=[payment.payment_id for payment in records.payments],
            created_at=run.now,
            expires_at=run.now,
        )
        async with self._ledger.transaction() as db:
            intent = await gate.reserve(db, job.slot, wanted, records, policy)
        if not intent:
            raise ToolError(Code.TOOL_FAILED, "The run went on without this attempt.")
        return intent_observation(intent, policy, datetime.now(UTC))

    async def _look_then_send(self, terms: Terms, intent: Intent) -> None:
        shop = self._services.backends.shop(intent.shop)
        profile = self._services.profiles.get(terms.profile)
        if shop.gateway.name != intent.gateway:
            return await self._give_up(intent, f"The gateway is no longer {intent.gateway}.")
        if not (profile and profile.file.policy and terms.policy):
            return await self._give_up(intent, f"This worker has no policy for {terms.profile}.")
        try:
            records = await shop.reread(self._settings.tool_timeout_seconds, intent)
        except ToolError as error:
            run, _ = await self._services.load_run(intent.run_id)
            if error.transient and run.seconds_left > 0:
                raise TryAgain(f"Cannot look before sending. {error}") from None
            return await self._give_up(intent, f"It could not be checked before sending. {error}")

        # By the wall clock: the monotonic one stands still while a machine is suspended.
        send_by = time.time() + self._settings.send_timeout_seconds
        async with self._ledger.transaction() as db:
            if refund := made_for(intent.intent_id, records.refunds):
                await intents.record_sighting(db, intent.intent_id, refund, read=True)
                return None
            policies = [terms.policy, profile.file.policy]
            timeout_seconds = self._settings.send_timeout_seconds
            cleared = await gate.clear_to_send(
                db, intent, records, terms, policies, timeout_seconds
            )
        if isinstance(cleared, gate.NotYet):
            raise TryAgain(cleared.why, cleared.seconds)
        return await self._send(shop, intent, cleared, send_by) if cleared else None

    async def _send(self, shop: Shop, intent: Intent, started: Started, send_by: float) -> None:
        answer: Refund | RefundRefused | ToolError
        try:
            if time.time() > send_by:
                raise ToolError(Code.TIMEOUT, "The worker stalled, so its look was too old to use.")
            async with asyncio.timeout(self._settings.send_timeout_seconds):
                answer = await shop.gateway.send_refund(intent.principal, intent.request)
        except TimeoutError:
            answer = ToolError(Code.TIMEOUT, "The gateway did not answer in time.")
        except (RefundRefused, ToolError) as error:
            answer = error

        async with self._ledger.transaction() as db:
            await attempts.finish(db, started, _outcome(intent, answer))
            await gate.record_answer(db, intent.intent_id, answer)
        if isinstance(answer, ToolError):
            wait_seconds = answer.retry_after_seconds and min(answer.retry_after_seconds, 60)
            raise TryAgain(f"The outcome is unknown. {answer}", wait_seconds)

    async def _give_up(self, seen: Intent, why: str) -> None:
        async with self._ledger.transaction() as db:
            intent = await intents.get(db, seen.intent_id, lock=True)
            await gate.stop_sending(db, intent, State.DENIED, why)

    async def _verify(self, terms: Terms, intent: Intent, started: Started) -> Outcome:
        shop = self._services.backends.shop_as_it_was(intent.shop, intent.gateway)
        refund = None
        if shop and intent.sends:
            # A read that fails changes nothing: the refund stays unverified, for the reconciler.
            with suppress(ToolError):
                refund = await shop.find_refund(self._settings.tool_timeout_seconds, intent)
        async with self._ledger.transaction() as db:
            if refund:
                await intents.record_sighting(db, intent.intent_id, refund, read=True)
            intent = await intents.get(db, intent.intent_id)
        assert terms.policy
        seen = intent_observation(intent, terms.policy, datetime.now(UTC))
        return Outcome("ok" if seen.ok else "error", seen)

    async def _load(self, call: ToolCall) -> tuple[Run, Terms, Intent]:
        run, terms = await self._services.load_run(call.run_id)
        async with self._ledger.reading() as db:
            return run, terms, await intents.get(db, self._intent_id(call))

    def _intent_id(self, call: ToolCall) -> str:
        return intent_id_of(self._ledger.installation, call.run_id, call.call_id)


def _outcome(intent: Intent, answer: Refund | RefundRefused | ToolError) -> Outcome:
    """A send is never its call's last word: that comes from `verify_refund`."""
    call_id, source = intent.call_id, intent.gateway
    if isinstance(answer, Refund):
        return Outcome("ok", observed(call_id, source, answer.row()), final=False)
    if isinstance(answer, RefundRefused):
        return Outcome(
            "error", failed(call_id, source, Code.REFUND_FAILED, str(answer)), final=False
        )
    return Outcome("unknown", failed(call_id, source, answer.code, str(answer)), final=False)
