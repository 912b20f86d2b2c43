"""Whether a call still waits for a person. A timer only wakes the run; Postgres's clock judges."""

from datetime import datetime

from temporalio import activity

from activities.attempt import observed
from activities.messages import ToolCall, ToolResult, Wait
from activities.services import Services
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.context import shorten
from refund_agent.core.intents import Intent, State, intent_id_of
from refund_agent.core.money import to_major
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.database import Connection
from refund_agent.ledger import attempts, intents, questions, runs, signals
from refund_agent.ledger.attempts import Outcome, Slot


class WaitActivities:
    def __init__(self, services: Services) -> None:
        self._ledger = services.ledger

    @activity.defn
    async def check_wait(self, call: ToolCall) -> ToolResult:
        intent_id = intent_id_of(self._ledger.installation, call.run_id, call.call_id)
        async with self._ledger.transaction() as db:
            run = await runs.lock(db, call.run_id)
            if intent := await intents.find(db, intent_id, lock=True):
                return await _approval(db, run, intent)
            terms = await runs.terms_of(self._ledger, db, run)
            assert terms
            return await _answer(db, run, terms, call)


def approval_wait(intent: Intent, now: datetime) -> Wait | None:
    if intent.state != State.AWAITING_APPROVAL:
        return None
    request = intent.row() | {"why": intent.verdict}
    request["owed"] = to_major(intent.owed_minor, intent.currency)
    return Wait(
        state="waiting_for_approval",
        seconds_left=(intent.expires_at - now).total_seconds(),
        expires_at=intent.expires_at,
        request=request,
    )


async def _approval(db: Connection, run: Run, intent: Intent) -> ToolResult:
    if intent.state == State.AWAITING_APPROVAL and run.now >= intent.expires_at:
        intent = await intents.move(db, intent, State.EXPIRED, "Nobody decided on it in time.")
        await runs.restart_clock(db, run.run_id)
    return ToolResult(observation=intent.row(), wait=approval_wait(intent, run.now), reserved=True)


async def _answer(db: Connection, run: Run, terms: Terms, call: ToolCall) -> ToolResult:
    question = next(q for q in await questions.of_run(db, run.run_id) if q.call_id == call.call_id)
    if await signals.count_messages(db, run.run_id) > question.messages_heard:
        seen = observed(call.call_id, "customer", {"answered": True})
        slot = Slot(call.run_id, call.call_id, "gate", "customer_reply")
        started = await attempts.begin(db, slot, {}, terms.budget, debit=None)
        if not isinstance(started, str):
            await attempts.finish(db, started, Outcome("ok", seen))
        return ToolResult(observation=shorten(seen))
    seconds_left = (question.expires_at - run.now).total_seconds()
    if seconds_left <= 0 or run.status:
        detail = f"The customer did not answer in time. The question was: {question.text}"
        return ToolResult(stop=Stop(reason=StopReason.ESCALATED, detail=detail))
    wait = Wait(
        state="waiting_for_reply", seconds_left=seconds_left, expires_at=question.expires_at
    )
    return ToolResult(wait=wait)
