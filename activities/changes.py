"""A change of any kind as activities: request it, send it, and verify it.

`refund_agent.changes` does the work. Each form has its own names for the last two, because
histories hold those names.
"""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from activities.asking import ask, unanswered
from activities.attempt import attempt
from activities.boundary import TryAgain, back_off
from activities.messages import ToolCall, ToolResult, Wait
from activities.offers import Offers
from activities.services import Services
from activities.tools import Job, call_tool, validated
from refund_agent.agent.context import shorten
from refund_agent.agent.notices import acknowledge, sends_notices
from refund_agent.agent.questions import photo_question
from refund_agent.agent.turns import check_probing
from refund_agent.changes import gate, sending
from refund_agent.changes.kind import Form, ProposedChange
from refund_agent.changes.kinds import FORMS, KINDS
from refund_agent.core.documents import SIGNALS_WAITING
from refund_agent.core.effects import Effect, waiting
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.runs import Run
from refund_agent.core.transcript import Observation
from refund_agent.ledger import lifecycle, runs
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.ledger.database import Connection

QUERY_TIMEOUT = timedelta(seconds=30)
_NOT_AGREED = (
    "Code offered this to the customer, and their answer was not a plain yes. Nothing was changed. "
    "Read their message: ask for what they want now, or report."
)


class ChangeActivities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger

    async def request(self, call: ToolCall) -> ToolResult:
        """Judge the change, and reserve it if it passes. It runs under its tool's own name."""
        transcript = await self._services.transcript(call.run_id)
        if call.call_id not in transcript.observations:
            check_probing(transcript)
            if await self._needs_agreement(call):
                if waiting_for := await Offers(self._services).before(call):
                    return waiting_for
                transcript = await self._services.transcript(call.run_id)

        async def propose(job: Job) -> Observation:
            if transcript.outcome_of_offer(call.call_id) == "dropped":
                raise ToolError(Code.NOT_AGREED, _NOT_AGREED)
            is_draft = job.run.dry_run or job.tool.route == "draft"
            proposed = ProposedChange(
                job.slot, job.run, job.terms, transcript, job.arguments, is_draft
            )
            return await KINDS[job.tool.kind].request(self._services, proposed)

        answer = await call_tool(self._services, call, propose)
        wants_a_photo = answer.error and answer.error.code == Code.PHOTO_WANTED
        if wants_a_photo and (waiting_for := await self._ask_for_a_photo(call)):
            return waiting_for
        seen, plan = shorten(answer), await self._plan(call)
        if not any(step.is_reserved for step in plan):
            return ToolResult(observation=seen)
        return (await self._standing(plan)).model_copy(update={"observation": seen})

    @activity.defn
    async def send_refund(self, call: ToolCall) -> ToolResult:
        return await self._send(call)

    @activity.defn
    async def perform_action(self, call: ToolCall) -> ToolResult:
        return await self._send(call)

    @activity.defn
    async def verify_refund(self, call: ToolCall) -> ToolResult:
        return await self._verify(call)

    @activity.defn
    async def verify_action(self, call: ToolCall) -> ToolResult:
        return await self._verify(call)

    @activity.defn
    async def mark_stopping(self, call: ToolCall) -> None:
        async with self._ledger.transaction() as db:
            await lifecycle.mark_stopping(db, call.run_id)

    async def _ask_for_a_photo(self, call: ToolCall) -> ToolResult | None:
        """What the call waits for. None once the customer has answered."""
        if stop := await ask(self._services, call, photo_question):
            return ToolResult(stop=stop)
        terms = await self._services.terms(call.run_id)
        async with self._ledger.transaction() as db:
            return await unanswered(db, await runs.lock(db, call.run_id), terms, call)

    async def _needs_agreement(self, call: ToolCall) -> bool:
        terms = await self._services.terms(call.run_id)
        profile = await self._services.profile(call.run_id, terms.profile)
        try:
            tool, arguments = validated(profile, terms, call)
        except ToolError:
            return False
        return tool.needs_agreement(arguments)

    async def _send(self, call: ToolCall) -> ToolResult:
        """Temporal repeats this until each step is settled, or the run has the next move."""
        plan = await self._plan(call)
        kind = KINDS[plan[0].kind_name]
        interruptions = sending.Interruptions(
            partial(_has_new_signal, call.run_id), activity.is_worker_shutdown
        )
        hold = await sending.settle(self._services, kind, plan, interruptions)
        if hold and hold.waits_for != "run":
            again = (TryAgain if hold.brief else back_off)(hold.why, hold.seconds)
            again.may_be_logged = kind.errors_may_be_logged or hold.waits_for != "gateway"
            raise again
        return await self._standing(await self._plan(call))

    async def _verify(self, call: ToolCall) -> ToolResult:
        """Tell the decider what came of its call. This debits nothing."""

        async def outcome(_: Started) -> Outcome:
            plan = await self._plan(call)
            seen = await KINDS[plan[0].kind_name].outcome(self._services, plan, call.call_id)
            return Outcome("ok" if seen.ok else "error", seen)

        terms = await self._services.terms(call.run_id)
        slot = CallSlot(call.run_id, call.call_id, "gate", activity.info().activity_type)
        result = await attempt(self._ledger, slot, {}, terms.budget, None, outcome)
        return ToolResult(observation=shorten(Observation.model_validate_json(result)))

    async def _plan(self, call: ToolCall) -> list[Effect]:
        async with self._ledger.reading() as db:
            return await _plan_of(db, call)

    async def _standing(self, plan: list[Effect]) -> ToolResult:
        if not waiting(plan):
            return _result_for(plan, None)
        run, terms = await self._services.load_run(plan[0].run_id)
        if sends_notices(run, terms):
            transcript = await self._services.transcript(run.run_id)
            async with self._ledger.transaction() as db:
                await acknowledge(db, run, terms, transcript, "approval")
        return _result_for(plan, run.now)


async def check_approval(db: Connection, run: Run, call: ToolCall) -> ToolResult | None:
    """Whether a locked run's change still waits for a person. None if the call made no change."""
    if not (plan := await _plan_of(db, call)):
        return None
    return _result_for(await gate.expire(db, _form_of(plan), plan), run.now)


async def _plan_of(db: Connection, call: ToolCall) -> list[Effect]:
    for form in FORMS:
        if plan := await form.of_call(db, call.run_id, call.call_id):
            return plan
    return []


def _form_of(plan: list[Effect]) -> Form[Any]:
    return KINDS[plan[0].kind_name].form


def _result_for(plan: list[Effect], now: datetime | None) -> ToolResult:
    """`now` is the ledger's time, which is needed only while the plan waits."""
    form, wait = _form_of(plan), None
    if now and (steps := waiting(plan)):
        wait = Wait(
            state="waiting_for_approval",
            seconds_left=(steps[0].expires_at - now).total_seconds(),
            expires_at=steps[0].expires_at,
            request=form.card(plan),
        )
    return ToolResult(observation=plan[0].for_history(), wait=wait, reserved=True, gate=form.name)


async def _has_new_signal(run_id: str) -> bool:
    """A retry needs no workflow task, so it can overtake a signal. A query cannot."""
    workflow = activity.client().get_workflow_handle(run_id)
    try:
        return bool(await workflow.query(SIGNALS_WAITING, rpc_timeout=QUERY_TIMEOUT))
    except (RPCError, WorkflowQueryFailedError):
        raise back_off("The run did not say whether it has a new signal.") from None
