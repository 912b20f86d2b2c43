"""Talking to people: a question to the customer, the wait for any answer, and the report."""

from temporalio import activity

from activities.changes import check_approval
from activities.messages import ToolCall, ToolResult, Wait
from activities.run import close
from activities.services import Services
from activities.tools import Job, call_tool
from refund_agent.agent.context import shorten
from refund_agent.agent.turns import check_report, question_of, stop_after
from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Observation, observed
from refund_agent.ledger import attempts, questions, runs
from refund_agent.ledger.attempts import CallSlot, Outcome
from refund_agent.ledger.database import Connection


class ConversationActivities:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def ask(self, call: ToolCall) -> ToolResult:
        seen = await call_tool(self._services, call, self._ask)
        if seen.data and seen.data.get("asked"):
            return await self.check_wait(call)
        return ToolResult(observation=shorten(seen))

    @activity.defn
    async def check_wait(self, call: ToolCall) -> ToolResult:
        """Whether a call still waits for an approver or for the customer. A workflow's timer only
        wakes the run, and Postgres's clock judges."""
        ledger = self._services.ledger
        async with ledger.transaction() as db:
            run = await runs.lock(db, call.run_id)
            if of_a_change := await check_approval(db, run, call):
                return of_a_change
            terms = await runs.terms_of(ledger, db, run)
            assert terms
            return await _answer(db, run, terms, call)

    async def report(self, call: ToolCall) -> ToolResult:
        seen = await call_tool(self._services, call, self._check_report)
        if not (stop := stop_after(call.name, call.arguments, seen)):
            return ToolResult(observation=shorten(seen))
        closed = await close(self._services, call.run_id, stop)
        return ToolResult(observation=shorten(seen), stop=stop, closed=closed)

    async def _ask(self, job: Job) -> Observation:
        assert isinstance(job.arguments, QuestionArguments | TypedQuestion)
        call, transcript = job.call, await self._services.transcript(job.call.run_id)
        question = question_of(job.terms, transcript, job.arguments)
        if job.run.dry_run:
            return observed(call.call_id, call.name, {"answered": False})
        heard = transcript.turns[-1].inbox.messages_heard
        async with self._services.ledger.transaction() as db:
            await questions.ask(
                db,
                call.run_id,
                call.call_id,
                question.text,
                heard,
                job.terms.reply_hours,
                draft=not question.may_go_unread,
            )
        return observed(call.call_id, call.name, {"asked": True})

    async def _check_report(self, job: Job) -> Observation:
        assert isinstance(job.arguments, ProseReport | FactsReport)
        check_report(job.terms, await self._services.transcript(job.call.run_id), job.arguments)
        return observed(job.call.call_id, "claim checker", {"accepted": True})


async def _answer(db: Connection, run: Run, terms: Terms, call: ToolCall) -> ToolResult:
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
