"""Talking to people: a question to the customer, the wait for any answer, and the report.

A question or a report that holds the model's own words is reviewed in an activity of its own, which
then asks the question or closes the run.
"""

from contextlib import suppress
from functools import partial

from temporalio import activity

from activities.asking import ask, unanswered
from activities.changes import check_approval
from activities.messages import ToolCall, ToolResult
from activities.model_calls import PATIENCE_WITH_A_REVIEW, ModelCall
from activities.offers import Offers
from activities.run import close
from activities.services import Services
from activities.tools import Job, call_tool
from refund_agent.agent import closing
from refund_agent.agent.context import shorten
from refund_agent.agent.questions import Question, question_of
from refund_agent.agent.turns import check_call, stop_after, to_review
from refund_agent.core.budget import Stopped
from refund_agent.core.runs import Run
from refund_agent.core.terms import THROUGH_THE_GATE, Terms
from refund_agent.core.transcript import REVIEW, Observation, observed
from refund_agent.deciders.reviewer import review_context, verdict_in
from refund_agent.ledger import attempts, runs
from refund_agent.ledger.attempts import CallSlot, Outcome
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import CaseFile


class ConversationActivities:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def speak(self, call: ToolCall) -> ToolResult:
        """Check a question or a report. It runs under its tool's own name."""
        seen = await call_tool(self._services, call, self._check)
        if not seen.data:
            return ToolResult(observation=shorten(seen))
        if seen.data.get("to_review"):
            return ToolResult(observation=shorten(seen), to_review=True)
        done = await self._carry_out(call)
        return done.model_copy(update={"observation": done.observation or shorten(seen)})

    @activity.defn
    async def review_own_words(self, call: ToolCall) -> ToolResult:
        terms = await self._services.terms(call.run_id)
        if terms.route_of(call.name) in THROUGH_THE_GATE:
            return await Offers(self._services).review(call)
        case_file = await self._case_file(call.run_id)
        if asked := to_review(terms, case_file, case_file.transcript.call(call.call_id)):
            slot = CallSlot(call.run_id, call.call_id, "model", REVIEW)
            context, read = review_context(terms, asked), partial(verdict_in, asked=asked)
            request = ModelCall(self._services, slot, context, read, PATIENCE_WITH_A_REVIEW)
            with suppress(Stopped):  # with no verdict, the model's words do not go out
                await request.make(asked.model_dump(), steps=0)
        return await self._carry_out(call)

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
            if terms.route_of(call.name) in THROUGH_THE_GATE:
                return ToolResult(again=True)  # it waits for a yes, or for a photo
            return await _answer(db, run, terms, call)

    async def _check(self, job: Job) -> Observation:
        case_file = await self._case_file(job.call.run_id)
        call = case_file.transcript.call(job.call.call_id)
        return check_call(job.terms, case_file, call, dry_run=job.run.dry_run)

    async def _carry_out(self, call: ToolCall) -> ToolResult:
        if stop := stop_after(call.name, call.arguments):
            return ToolResult(stop=stop, closed=await close(self._services, call.run_id, stop))
        return await self._ask(call)

    async def _ask(self, call: ToolCall) -> ToolResult:
        def worded(terms: Terms, case_file: CaseFile) -> Question:
            return question_of(terms, case_file, case_file.transcript.call(call.call_id))

        if (await self._services.load_run(call.run_id))[0].dry_run:
            return ToolResult()
        stop = await ask(self._services, call, worded)
        return ToolResult(stop=stop) if stop else await self.check_wait(call)

    async def _case_file(self, run_id: str) -> CaseFile:
        terms = await self._services.terms(run_id)
        async with self._services.ledger.reading() as db:
            return await closing.case_file_now(db, run_id, terms)


async def _answer(db: Connection, run: Run, terms: Terms, call: ToolCall) -> ToolResult:
    if waiting := await unanswered(db, run, terms, call):
        return waiting
    seen = observed(call.call_id, "customer", {"answered": True})
    slot = CallSlot(call.run_id, call.call_id, "gate", "customer_reply")
    started = await attempts.begin(db, slot, {}, terms.budget, debit=None)
    if not isinstance(started, str):
        await attempts.finish(db, started, Outcome("ok", seen))
    return ToolResult(observation=shorten(seen))
