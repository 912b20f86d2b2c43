"""Builds the dependencies and runs the Temporal worker."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.worker import Interceptor, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.boundary import Boundary
from activities.conversation import ConversationActivities
from activities.decide import DecideActivities
from activities.messages import Pass, ToolCall, ToolResult
from activities.reconcile import ReconcileActivities
from activities.refund import RefundActivities
from activities.run import RunActivities
from activities.services import Services
from activities.tools import ReadActivities
from activities.waiting import WaitActivities
from refund_agent.backends.wiring import Backends
from refund_agent.core.errors import BadInput
from refund_agent.database import Database
from refund_agent.deciders.wiring import open_deciders
from refund_agent.ledger import Ledger, runs
from refund_agent.profiles import load_profiles
from refund_agent.settings import Settings
from workflows.agent import AgentRun
from workflows.client import connect, register_search_attributes
from workflows.reconciler import Reconcile

log = logging.getLogger("refund_agent.worker")

WORKFLOWS = [AgentRun, Reconcile]


@asynccontextmanager
async def open_services(settings: Settings) -> AsyncIterator[Services]:
    if settings.has_live_key and not settings.verify_approvers:
        raise BadInput(
            "A live gateway key is set, and approvers are not verified. Register them with "
            "`refund-agent approvers add`, and set REFUND_AGENT_VERIFY_APPROVERS=true."
        )
    assert settings.database_url
    profiles = load_profiles(settings.profiles)
    async with AsyncExitStack() as exits:
        database = await Database.connect(settings.database_url.get_secret_value())
        exits.push_async_callback(database.aclose)
        ledger = await Ledger.open(database)
        backends = await Backends.open(settings, database, exits)
        async with ledger.transaction() as db:
            await runs.publish_profiles(db, {k: list(v.file.rungs) for k, v in profiles.items()})
        yield Services(settings, ledger, backends, open_deciders(settings, exits), profiles)


def build_worker(client: Client, services: Services, *interceptors: Interceptor) -> Worker:
    settings = services.settings
    passed_through = SandboxRestrictions.default.with_passthrough_modules(
        "refund_agent", "activities"
    )
    return Worker(
        client,
        task_queue=settings.task_queue,
        workflows=WORKFLOWS,
        activities=_activities(client, services),
        interceptors=[*interceptors, Boundary()],
        workflow_runner=SandboxedWorkflowRunner(restrictions=passed_through),
        # How soon another worker takes over the runs that a dead one had cached.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=settings.send_timeout_seconds + 5),
    )


def _activities(client: Client, services: Services) -> list[Callable[..., Any]]:
    run, waits, refunds = (
        RunActivities(services),
        WaitActivities(services),
        RefundActivities(services),
    )
    reads, words = ReadActivities(services), ConversationActivities(services, waits)
    fixed: list[Callable[..., Any]] = [
        *(run.open_run, run.take_signal, run.close_run, DecideActivities(services).decide),
        *(waits.check_wait, refunds.send_refund, refunds.verify_refund, refunds.stop_sending),
        ReconcileActivities(services, client).reconcile,
    ]
    by_route = {
        "read": reads.read,
        "refund": refunds.request,
        "draft": refunds.request,
        "question": words.ask,
        "report": words.report,
    }
    tools = {name: tool for of in services.profiles.values() for name, tool in of.tools.items()}
    if taken := tools.keys() & {"refuse_call", *(one.__name__ for one in fixed)}:
        raise BadInput(f"A tool cannot be called {min(taken)}: the runtime uses that name.")
    named = [_named(name, by_route[tool.route]) for name, tool in tools.items()]
    return [*fixed, *named, _named("refuse_call", reads.read)]


def _named(name: str, handle: Callable[[ToolCall], Awaitable[ToolResult]]) -> Callable[..., Any]:
    @activity.defn(name=name)
    async def tool_activity(call: ToolCall) -> ToolResult:
        return await handle(call)

    return tool_activity


async def schedule_reconciler(client: Client, settings: Settings) -> None:
    name, every = f"{settings.task_queue}-reconciler", timedelta(seconds=settings.reconcile_seconds)
    schedule = Schedule(
        action=ScheduleActionStartWorkflow(
            Reconcile.run, Pass(), id=name, task_queue=settings.task_queue
        ),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(every=every)]),
        policy=SchedulePolicy(catchup_window=max(every, timedelta(seconds=10))),
    )
    try:
        await client.create_schedule(name, schedule)
    except ScheduleAlreadyRunningError:
        await client.get_schedule_handle(name).update(lambda _: ScheduleUpdate(schedule))


async def run_worker(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, then let what is in flight finish."""
    async with open_services(settings) as services:
        client = await connect(settings)
        await register_search_attributes(client)
        if settings.reconcile_seconds:
            await schedule_reconciler(client, settings)
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with build_worker(client, services):
            decider = settings.model if "claude" in services.deciders else "rules (no model)"
            log.info("Worker ready. Decider: %s. Gateway: %s.", decider, settings.gateway)
            await stopping.wait()
            log.info("Stopping once the work in flight is done.")


if __name__ == "__main__":
    import runpy
    import sys
    from pathlib import Path

    # The command line owns settings, the local stack and error messages.
    sys.argv[1:1] = ["worker"]
    runpy.run_path(str(Path(__file__).with_name("starter.py")), run_name="__main__")
