"""An action as three activities: request, perform, verify. `refund_agent.actions` does the work."""

from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio import activity

from activities.attempt import attempt
from activities.messages import ToolCall, ToolResult
from activities.notebook import Notebook
from activities.sending import interruptions_of, retry_after
from activities.services import Services
from activities.tools import Job, call_tool
from activities.waiting import result_for_action
from refund_agent.agent.context import shorten
from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.changes import sending
from refund_agent.changes.action import gate
from refund_agent.changes.action.perform import SendableAction
from refund_agent.core.actions import Action, action_id_of, observation_of
from refund_agent.core.effects import UNSENT
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import RunConfig
from refund_agent.core.text import storable
from refund_agent.core.transcript import Observation
from refund_agent.ledger import action_store, runs
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.profiles import ActionContext
from refund_agent.profiles.action_code import ActionCode
from refund_agent.profiles.tools import Tool


class ActionActivities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger

    async def request(self, call: ToolCall) -> ToolResult:
        """Check the action, and freeze it. It runs under the action's own name."""
        heard = (await self._services.transcript(call.run_id)).turns[-1].inbox.messages_heard
        seen = await call_tool(self._services, call, partial(self._request, heard))
        action, now = await self._find(call)
        if not action or not (action.sends or action.state in UNSENT):
            return ToolResult(observation=shorten(seen))
        return result_for_action(action, now)

    @activity.defn
    async def perform_action(self, call: ToolCall) -> ToolResult:
        """Temporal repeats it until the action is settled, or a person or the decider is needed."""
        action, _ = await self._action(call)
        tool = self._tool(await self._services.terms(call.run_id), action)
        code = partial(self.code_of, action)
        notebook = Notebook(activity.client(), self._ledger, self._services.settings.task_queue)
        seconds = self._timeout_seconds(tool)
        sendable = SendableAction(self._ledger, action, seconds, code, notebook.claim_call)
        hold = await sending.settle(self._ledger, sendable, interruptions_of(call.run_id))
        retry_after(hold, may_be_logged=False)  # the action's own error can quote the customer
        return result_for_action(*await self._action(call))

    @activity.defn
    async def verify_action(self, call: ToolCall) -> ToolResult:
        """Tell the decider what came of its call. It debits nothing."""

        async def outcome(_: Started) -> Outcome:
            action, now = await self._action(call)
            seen = observation_of(action, call.call_id, now)
            return Outcome("ok" if seen.ok else "error", seen)

        terms = await self._services.terms(call.run_id)
        slot = CallSlot(call.run_id, call.call_id, "gate", "verify_action")
        result = await attempt(self._ledger, slot, {}, terms.budget, None, outcome)
        return ToolResult(observation=shorten(Observation.model_validate_json(result)))

    async def code_of(self, action: Action) -> ActionCode | None:
        run, terms = await self._services.load_run(action.run_id)
        tool = self._tool(terms, action)
        if not tool or _is_a_trial(run, tool):
            return None
        return await self._bound(run, terms, tool, action.call_id, action.arguments)

    async def _request(self, messages_seen: int, job: Job) -> Observation:
        call_id, arguments = job.call.call_id, storable(job.arguments.model_dump(mode="json"))
        code = await self._bound(job.run, job.terms, job.tool, call_id, arguments)
        async with self._ledger.reading() as db:
            earlier = await action_store.of_run(db, job.run.run_id)
        # A repeat gets the first one's outcome, which may be why its check would now refuse.
        is_repeat = any((one.name, one.arguments) == (job.tool.name, arguments) for one in earlier)
        wanted = gate.Request(
            installation=self._ledger.installation,
            name=job.tool.name,
            arguments=arguments,
            idempotent=job.tool.gate.idempotent,
            refusal=None if is_repeat else await code.refusal(),
            needs_approval=code.needs_approval(),
            approval_lasts=timedelta(hours=job.terms.approval_hours),
            messages_seen=messages_seen,
            draft=_is_a_trial(job.run, job.tool),
        )
        async with self._ledger.transaction() as db:
            action = await gate.request(db, job.slot, wanted)
        return observation_of(action, call_id, datetime.now(UTC), settled=False)

    async def _bound(
        self, run: Run, terms: RunConfig, tool: Tool, call_id: str, arguments: Json
    ) -> ActionCode:
        key = action_id_of(self._ledger.installation, run.run_id, call_id)
        shared = vars(await self._services.context(run, terms, tool, call_id))
        context = ActionContext(**shared, idempotency_key=key)
        return ActionCode(tool, context, arguments, self._timeout_seconds(tool))

    def _tool(self, terms: RunConfig, action: Action) -> Tool | None:
        profile = self._services.profiles.get(terms.profile)
        tool = profile.tools.get(action.name) if profile else None
        return tool if tool and tool.route == "action" else None

    def _timeout_seconds(self, tool: Tool | None) -> float:
        return (tool and tool.timeout_seconds) or self._services.settings.send_timeout_seconds

    async def _find(self, call: ToolCall) -> tuple[Action | None, datetime]:
        async with self._ledger.reading() as db:
            action = await action_store.of_call(db, call.run_id, call.call_id)
            return action, (await runs.get(db, call.run_id)).now

    async def _action(self, call: ToolCall) -> tuple[Action, datetime]:
        action, now = await self._find(call)
        assert action, "it was frozen before its call was scheduled"
        return action, now


def _is_a_trial(run: Run, tool: Tool) -> bool:
    """A run on a throwaway shop may call a stand-in, and never the real thing."""
    return run.dry_run or ((run.shop or "").startswith(SCRATCH_PREFIX) and not tool.plays_back)
