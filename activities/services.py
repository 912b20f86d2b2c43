"""The dependencies that a worker's activities share."""

from dataclasses import dataclass, field

from temporalio import activity

from activities.boundary import back_off
from activities.notebook import Notebook
from activities.run_limiter import RunLimiter
from activities.telemetry import Telemetry
from refund_agent.backends.wiring import SCRATCH_PREFIX, Backends
from refund_agent.core.actions import action_id_of
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import Policy, Terms
from refund_agent.core.transcript import Transcript
from refund_agent.deciders import Decider
from refund_agent.ledger import Ledger, attempts, lifecycle, runs
from refund_agent.profiles import ActionContext, Profile, ToolContext
from refund_agent.profiles.calling import ActionCode, OpenResources
from refund_agent.profiles.tools import Tool
from refund_agent.settings import Settings

MAX_CACHED_RUNS = 1_000


@dataclass(frozen=True)
class Services:
    settings: Settings
    ledger: Ledger
    backends: Backends
    deciders: dict[str, Decider]
    profiles: dict[str, Profile]
    telemetry: Telemetry
    run_limiter: RunLimiter
    resources: OpenResources
    _terms: dict[str, Terms] = field(default_factory=dict)

    async def load_run(self, run_id: str) -> tuple[Run, Terms]:
        async with self.ledger.reading() as db:
            run = await runs.get(db, run_id)
            terms = await runs.terms_of(self.ledger, db, run)
        assert terms, "the run was opened before anything else was scheduled"
        return run, terms

    async def terms(self, run_id: str) -> Terms:
        """A run's terms never change, so they are cached to save each activity a query."""
        if not (terms := self._terms.get(run_id)):
            _, terms = await self.load_run(run_id)
            self.remember(run_id, terms)
        return terms

    def remember(self, run_id: str, terms: Terms) -> None:
        if len(self._terms) > MAX_CACHED_RUNS:
            self._terms.clear()
        self._terms[run_id] = terms

    async def profile(self, run_id: str, name: str) -> Profile:
        """The named profile. If this worker lacks it, stop the run's clock and retry, so that a
        worker that has the profile can take the activity.
        """
        if name in self.profiles:
            return self.profiles[name]
        async with self.ledger.reading() as db:
            await lifecycle.wait(db, run_id, "worker")
        raise back_off(f"This worker has no profile {name}. Check REFUND_AGENT_PROFILES.")

    async def context(self, run: Run, terms: Terms, tool: Tool, call_id: str) -> ToolContext:
        """Raises `ToolError` if the profile's resources do not open."""
        assert run.shop
        profile, shop = self.profiles[terms.profile], self.backends.shop(run.shop).read_only()
        is_own = tool.name in profile.own_tools and not tool.plays_back
        shared = await self.resources.of(profile) if is_own else None
        return ToolContext(run.principal, terms, shop, self.ledger, run.run_id, call_id, shared)

    def is_short(self, terms: Terms, tool_name: str) -> bool:
        """Whether a call waits for nothing but the ledger's own database."""
        route, profile = terms.route_of(tool_name), self.profiles.get(terms.profile)
        if not profile or tool_name in profile.own_tools:
            return False
        return route == "report" or (route == "read" and self.backends.is_all_in_the_ledger)

    def timeout_of(self, tool: Tool) -> float:
        return tool.timeout_seconds or self.settings.tool_timeout_seconds

    def todays_policy(self, profile: str) -> Policy | None:
        return self.profiles[profile].file.policy if profile in self.profiles else None

    async def action_code(
        self, run_id: str, call_id: str, name: str, arguments: Json
    ) -> ActionCode | None:
        run, terms = await self.load_run(run_id)
        profile = self.profiles.get(terms.profile)
        if not (profile and (tool := profile.tools.get(name)) and tool.route == "action"):
            return None
        key = action_id_of(self.ledger.installation, run_id, call_id)
        shared = vars(await self.context(run, terms, tool, call_id))
        # A run on a throwaway shop may call a stand-in, and never the real thing.
        is_throwaway = (run.shop or "").startswith(SCRATCH_PREFIX) and not tool.plays_back
        return ActionCode(
            tool,
            ActionContext(**shared, idempotency_key=key),
            arguments,
            timeout_seconds=tool.timeout_seconds or self.settings.send_timeout_seconds,
            is_trial=run.dry_run or is_throwaway,
        )

    async def claim_call(self, action_id: str) -> None:
        notebook = Notebook(activity.client(), self.ledger, self.settings.task_queue)
        await notebook.claim_call(action_id)

    async def transcript(self, run_id: str) -> Transcript:
        async with self.ledger.reading() as db:
            return await attempts.transcript_of(db, run_id)
