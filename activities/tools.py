"""Runs tool calls. Each tool is an activity named after it, and all go through `call_tool`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from activities.attempt import FailedAttempt, attempt, try_again
from activities.messages import PlannedCall, ToolCall, ToolResult
from activities.services import Services
from refund_agent.agent.context import shorten
from refund_agent.agent.turns import HISTORY_READ, is_free, reads_after_history, refusal_code
from refund_agent.core.budget import Spend
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Json, explain
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Observation, failed, observed
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.profiles import Profile
from refund_agent.profiles.calling import data_of, facts_from, guarded
from refund_agent.profiles.tools import Tool

# After this many tries the error becomes the call's result, while the run still has the budget to
# report it.
MAX_TRIES = 3


@dataclass(frozen=True)
class Job:
    """A tool call that has been debited and validated, and is ready to run."""

    call: ToolCall
    slot: CallSlot
    run: Run
    terms: Terms
    tool: Tool
    arguments: BaseModel


Work = Callable[[Job], Awaitable[Observation]]


async def call_tool(services: Services, call: ToolCall, work: Work) -> Observation:
    """Debit the call, check that it is allowed and well-formed, do the work, record the result."""
    terms = await services.terms(call.run_id)
    profile = await services.profile(call.run_id, terms.profile)
    slot = CallSlot(call.run_id, call.call_id, "tool", call.name)
    debit = None if is_free(terms, call.name) else Spend(tool_calls=1)

    async def dispatch(started: Started) -> Outcome | FailedAttempt:
        try:
            tool, arguments = validated(profile, terms, call)
            timeout_seconds = services.timeout_of(tool)
            async with asyncio.timeout(
                min(timeout_seconds, started.run.seconds_left) if debit else None
            ):
                seen = await work(Job(call, slot, started.run, terms, tool, arguments))
        except TimeoutError:
            return _outcome_of_error(started, ToolError(Code.TIMEOUT, "It did not answer in time."))
        except ToolError as error:
            return _outcome_of_error(started, error)
        return Outcome("ok" if seen.ok else "error", seen)

    result = await attempt(services.ledger, slot, call.arguments, terms.budget, debit, dispatch)
    return Observation.model_validate_json(result)


def validated(profile: Profile, terms: Terms, call: ToolCall) -> tuple[Tool, BaseModel]:
    tool = profile.tools.get(call.name) if terms.may_run(call.name) else None
    if call.refusal:
        raise ToolError(refusal_code(terms, call.name), call.refusal)
    frozen = terms.tool(call.name)
    if not tool or (frozen and frozen.route != tool.route):  # the profile may have changed mid-run
        raise ToolError(Code.UNKNOWN_TOOL, "This worker does not have that tool.")
    try:
        return tool, tool.arguments.model_validate(call.arguments)
    except ValidationError as error:
        raise ToolError(Code.INVALID_ARGUMENT, explain(error)) from None


def _outcome_of_error(started: Started, error: ToolError) -> Outcome | FailedAttempt:
    slot = started.slot
    seen = failed(slot.call_id, slot.name, error.code, str(error), concealed=error.concealed)
    final = not error.transient or started.attempt >= MAX_TRIES
    outcome = Outcome("unknown" if error.code == Code.TIMEOUT else "error", seen, final=final)
    if final:
        return outcome
    again = try_again(started, f"{error.code}: {error}", error.retry_after_seconds)
    again.may_be_logged = False  # a tool's own message can quote the customer
    return FailedAttempt(outcome, again)


class ReadActivities:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def read(self, call: ToolCall) -> ToolResult:
        seen = await self._look_up(call)
        if call.call_id != HISTORY_READ.call_id:
            return ToolResult(observation=seen)
        next_reads = await self._reads_after_history(call.run_id)
        if not all(planned.is_short for planned in next_reads):
            return ToolResult(observation=seen, first_reads=next_reads)
        # An activity of its own would cost more than such a read does.
        also_read = [await self._look_up(planned.call) for planned in next_reads]
        return ToolResult(observation=seen, also_read=also_read)

    async def _look_up(self, call: ToolCall) -> Json:
        return shorten(await call_tool(self._services, call, self._read))

    async def _reads_after_history(self, run_id: str) -> list[PlannedCall]:
        terms = await self._services.terms(run_id)
        return [
            PlannedCall.read(run_id, one, is_short=self._services.is_short(terms, one.name))
            for one in reads_after_history(terms, await self._services.transcript(run_id))
        ]

    async def _read(self, job: Job) -> Observation:
        assert job.tool.function
        context = await self._services.context(job.run, job.terms, job.tool, job.call.call_id)
        with guarded("The tool"):
            answer = await job.tool.function(context, **dict(job.arguments))
        seen = observed(job.call.call_id, job.tool.name, data_of(answer))
        return seen.model_copy(update={"facts": facts_from(job.tool, answer, job.terms.sentences)})
