"""Opening and closing a run, and taking the signals that reach it."""

import asyncio

from asyncpg import ForeignKeyViolationError
from temporalio import activity

from activities.boundary import TryAgain, back_off
from activities.messages import CloseRequest, Incoming, Opened, Opening, PlannedCall
from activities.services import Services
from activities.starting import workflow_place
from refund_agent.agent import closing
from refund_agent.agent.closing import Closure
from refund_agent.agent.report import action_taken, statement
from refund_agent.agent.signals import take
from refund_agent.agent.turns import HISTORY_READ
from refund_agent.changes.refund.paying import find_unsent
from refund_agent.changes.refund.views import refund_view
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.documents import ActionRow, Receipt, Refund, RunResult
from refund_agent.core.errors import BadInput, ToolError
from refund_agent.core.record import Json
from refund_agent.core.shop import Principal
from refund_agent.core.terms import FOLLOW_UP, STAFF, Terms
from refund_agent.core.text import clip
from refund_agent.ledger import kept_settings, lifecycle, recovery, runs

MAX_TRIES_TO_OPEN = 60  # about an hour, after which a person should see the ticket
_ORDER_TOOLS = {
    "get_order", "get_payments", "get_refund_status", "fetch_order_history", "read_ticket",
    "issue_refund", "propose_refund",
}  # fmt: skip


class RunActivities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger
        self._place = workflow_place(services.settings)
        self._built_terms: dict[tuple[str, int | None, str], Terms] = {}

    @activity.defn
    async def open_run(self, opening: Opening) -> Opened:
        request, settings = opening.request, self._services.settings
        default_decider = "claude" if "claude" in self._services.deciders else "rules"
        decider = request.decider or default_decider
        decider = STAFF if request.staff else FOLLOW_UP if request.follows else decider
        if settings.scratch_only and not request.scratch_shop:
            raise BadInput("This worker serves the demo alone. Unset REFUND_AGENT_SCRATCH_ONLY.")
        await self._require_profile(opening)
        terms = self._current_terms(request.profile, request.rung, decider)
        announced = settings.has_receivers and not (request.dry_run or request.scratch_shop)
        reads_orders = any(tool.name in _ORDER_TOOLS for tool in terms.tools)
        waits_out_outages = self._services.backends.runs_wait_out_outages
        if waits_out_outages and reads_orders and not request.scratch_shop:
            await self._wait_for_the_shop(opening)
        async with self._services.run_limiter.entering(opening.run_id):
            shop = await self._services.backends.shop_name(request.scratch_shop)
            try:
                frozen = await runs.open_run(
                    self._ledger, opening.run_id, request, terms, shop, announced, self._place
                )
            except ForeignKeyViolationError:
                self._ledger.known_terms.clear()
                raise TryAgain("The ledger has been restored, and lacks these terms.") from None
        self._services.remember(opening.run_id, frozen)
        is_short = self._services.is_short(frozen, HISTORY_READ.name)
        history_read = PlannedCall.read(opening.run_id, HISTORY_READ, is_short=is_short)
        return Opened(
            profile=terms.profile,
            decider=decider,
            heartbeat_seconds=settings.heartbeat_seconds,
            throttled=bool(terms.model and settings.model_requests_per_second),
            first_reads=[history_read] if frozen.evidence_first else [],
        )

    @activity.defn
    async def take_signal(self, incoming: Incoming) -> Receipt:
        terms = await self._services.terms(incoming.run_id)
        verify = terms.verify_approvers or self._services.settings.verify_approvers
        async with self._ledger.transaction() as db:
            return await take(
                db, incoming.run_id, incoming.signal_id, incoming.name, incoming.args, verify=verify
            )

    @activity.defn
    async def close_run(self, request: CloseRequest) -> RunResult:
        if request.unopened:  # the ledger may not know a workflow started directly in Temporal
            async with self._ledger.transaction() as db:
                await runs.admit_as(db, request.run_id, request.unopened)
        if request.began_sending and request.stop.reason == StopReason.FAILED:
            async with self._ledger.transaction() as db:
                await runs.get(db, request.run_id)
                if not await recovery.has_effects(db, request.run_id):  # a restore lost the send
                    await recovery.mark_lost_send(db, request.run_id, request.began_sending)
        return await close(self._services, request.run_id, request.stop)

    async def _wait_for_the_shop(self, opening: Opening) -> None:
        """Wait out an outage of the shop.

        A run that opened now would use up its retries and be handed over.
        """
        backends, request = self._services.backends, opening.request
        try:
            shop = backends.shop(await backends.shop_name())
            async with asyncio.timeout(self._services.settings.tool_timeout_seconds):
                await shop.history(Principal(customer_id=request.customer_id), 1)
        except (ToolError, TimeoutError) as error:
            is_transient = isinstance(error, TimeoutError) or error.transient
            if is_transient and activity.info().attempt <= MAX_TRIES_TO_OPEN:
                async with self._ledger.reading() as db:
                    await lifecycle.wait(db, opening.run_id, "gateway")
                raise back_off(f"The shop is not answering. {error}") from None

    async def _require_profile(self, opening: Opening) -> None:
        """Wait for a worker that has the profile.

        A profile that no worker or starter has ever loaded is a mistake, and fails the run.
        """
        name, profiles = opening.request.profile, self._services.profiles
        if name in profiles:
            return
        async with self._ledger.reading() as db:
            if name not in await kept_settings.published(db):
                raise BadInput(
                    f"This worker has no profile {name}, only {', '.join(profiles)}. "
                    "Set REFUND_AGENT_PROFILES and restart it (`refund-agent up`)."
                )
        await self._services.profile(opening.run_id, name)

    def _current_terms(self, name: str, rung: int | None, decider: str) -> Terms:
        settings, profiles = self._services.settings, self._services.profiles
        if (name, rung, decider) not in self._built_terms:
            profile, model = profiles[name], settings.model if decider == "claude" else None
            is_fixed = decider in (STAFF, FOLLOW_UP)
            terms = (
                profile.fixed_terms(decider) if is_fixed else profile.terms(rung, decider, model)
            )
            policy = terms.policy and terms.policy.for_approvers(settings.verify_approvers)
            of_settings: Json = {"verify_approvers": settings.verify_approvers, "policy": policy}
            of_settings["review_model"] = settings.review_model if model else None
            self._built_terms[name, rung, decider] = terms.model_copy(update=of_settings)
        return self._built_terms[name, rung, decider]


async def close_in_ledger(services: Services, run_id: str, stop: Stop) -> Closure:
    if stop.reason.needs_a_person and services.settings.has_receivers:
        async with services.ledger.reading() as db:
            await recovery.announce_if_unopened(db, run_id)
    try:
        closure = await closing.close_run(services.ledger, run_id, stop, may_cancel=False)
    except closing.UnsentLegs as unsent:  # nobody is told "not sent" on the ledger's word alone
        await find_unsent(services, unsent.legs)
        closure = await closing.close_run(services.ledger, run_id, stop)
    await services.telemetry.run_closed(closure)
    return closure


async def close(services: Services, run_id: str, stop: Stop) -> RunResult:
    closure = await close_in_ledger(services, run_id, stop)
    report, transcript, refunds = closure.report, closure.transcript, closure.legs
    return RunResult(
        status=report.status,
        detail=report.detail,
        action_taken=action_taken(refunds, transcript),
        statement=clip(statement(transcript, refunds), 8_000),
        customer_message=report.customer_message,
        open_questions=report.open_questions,
        run_id=run_id,
        ready_to_send=report.ready_to_send,
        language=report.language,
        suggested_reply=report.suggested_reply,
        refunds=[Refund(**refund_view(leg)) for leg in refunds],
        actions=[ActionRow(**action.row()) for action in closure.actions],
    )
