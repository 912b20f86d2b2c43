"""Whether a call still waits for a person. A timer only wakes the run; Postgres's clock judges."""

from datetime import datetime

from temporalio import activity

from activities.messages import ToolCall, ToolResult, Wait
from activities.services import Services
from refund_agent.agent.context import shorten
from refund_agent.changes.action import gate as action_gate
from refund_agent.changes.refund import gate
from refund_agent.changes.refund.views import approval_view
from refund_agent.core.actions import Action
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import Effect, State
from refund_agent.core.grants import Grant
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import observed
from refund_agent.ledger import action_store, attempts, grant_store, questions, runs
from refund_agent.ledger.attempts import CallSlot, Outcome
from refund_agent.ledger.database import Connection


class WaitActivities:
    def __init__(self, services: Services) -> None:
        self._ledger = services.ledger

    @activity.defn
    async def check_wait(self, call: ToolCall) -> ToolResult:
        async with self._ledger.transaction() as db:
            run = await runs.lock(db, call.run_id)
            if grant := await grant_store.grant_of_call(db, call.run_id, call.call_id):
                grant = await gate.expire(db, grant)
                wait = approval_wait(grant, run.now)
                return ToolResult(observation=grant.legs[0].row(), wait=wait, reserved=True)
            terms = await runs.terms_of(self._ledger, db, run)
            assert terms
            if action := await action_store.of_call(db, call.run_id, call.call_id):
                return result_for_action(await action_gate.expire(db, action), run.now)
            return await _answer(db, run, terms, call)


def approval_wait(grant: Grant, now: datetime) -> Wait | None:
    if not grant.waiting:
        return None
    leg = grant.waiting[0]
    request = approval_view(grant, grant.waiting)
    request |= {"why": leg.verdict, "payments": len(request["legs"])}
    return _until_decided(leg, request, now)


def result_for_action(action: Action, now: datetime) -> ToolResult:
    waits = action.state == State.AWAITING_APPROVAL
    return ToolResult(
        observation={"action_id": action.action_id, "state": action.state},
        wait=_until_decided(action, action.request(), now) if waits else None,
        reserved=True,
        gate="action",
    )


def _until_decided(effect: Effect, request: Json, now: datetime) -> Wait:
    return Wait(
        state="waiting_for_approval",
        seconds_left=(effect.expires_at - now).total_seconds(),
        expires_at=effect.expires_at,
        request=request,
    )


async def _answer(db: Connection, run: Run, terms: RunConfig, call: ToolCall) -> ToolResult:
    question = next(q for q in await questions.of_run(db, run.run_id) if q.call_id == call.call_id)
    if await runs.count_messages(db, run.run_id) > question.messages_heard:
        seen = observed(call.call_id, "customer", {"answered": True})
        slot = CallSlot(call.run_id, call.call_id, "gate", "customer_reply")
        started = await attempts.begin(db, slot, {}, terms.budget, debit=None)
        if not isinstance(started, str):
            await attempts.finish(db, started, Outcome("ok", seen))
        return ToolResult(observation=shorten(seen))
    seconds_left = (question.expires_at - run.now).total_seconds()
    if seconds_left <= 0 or run.status:
        detail = f"The customer did not answer in time. The question was: {question.text}"
        return ToolResult(stop=Stop(reason=StopReason.ESCALATED, detail=detail))
    wait = Wait(
        state="waiting_for_reply",
        seconds_left=seconds_left,
        expires_at=question.expires_at,
        request=question.model_dump(mode="json", include={"text", "expires_at"}),
    )
    return ToolResult(wait=wait)
