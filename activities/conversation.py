"""Words for the customer: a question, and the report. `refund_agent.replies` judges both."""

from activities.messages import ToolCall, ToolResult
from activities.run import close
from activities.services import Services
from activities.tools import Job, call_tool
from activities.waiting import WaitActivities
from refund_agent.agent.context import shorten
from refund_agent.agent.proposals import check_report, question_of
from refund_agent.agent.turns import stop_after
from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.transcript import Observation, observed
from refund_agent.ledger import questions


class ConversationActivities:
    def __init__(self, services: Services, waits: WaitActivities) -> None:
        self._services = services
        self._waits = waits

    async def ask(self, call: ToolCall) -> ToolResult:
        seen = await call_tool(self._services, call, self._ask)
        if seen.data and seen.data.get("asked"):
            return await self._waits.check_wait(call)
        return ToolResult(observation=shorten(seen))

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
