"""Builds the dependencies and runs the Temporal worker."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from importlib import import_module

import httpx2
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Interceptor, UnsandboxedWorkflowRunner, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.boundary import Boundary
from activities.conversation import ConversationActivities
from activities.decide import DecideActivities
from activities.events import EventActivities
from activities.front_door import FrontDoor
from activities.helpdesk import HelpdeskActivities
from activities.messages import EVENTS_QUEUE, HELPDESK_QUEUE, MODEL_QUEUE, OPEN_QUEUE, SLACK_QUEUE
from activities.registry import Activity, run_activities
from activities.restores import RestoreGuard
from activities.run import RunActivities
from activities.run_limiter import RunLimiter
from activities.services import Services
from activities.telemetry import Telemetry
from refund_agent.backends.wiring import Backends, require_history_key, require_verified_approvers
from refund_agent.core.errors import BadInput, ToolError
from refund_agent.deciders.wiring import open_deciders
from refund_agent.ledger import cases, kept_settings
from refund_agent.ledger.database import Database, DatabaseDown
from refund_agent.ledger.kept_settings import KeptSettings
from refund_agent.profiles import load_profiles
from refund_agent.profiles.calling import OpenResources
from refund_agent.profiles.loading import replaced_profiles, require_retention_to_outlast_refunds
from refund_agent.profiles.schemas import flaws_of
from refund_agent.settings import Settings
from workflows.agent import AgentRun
from workflows.background import (
    post_encryption_notice,
    relay_events,
    relay_hints,
    restore_schedules,
    schedule_polling,
    schedule_reconciler,
    schedule_retention,
)
from workflows.client import connect, register_search_attributes, worker_identity
from workflows.events import DeliverWebhook, TellApprovers
from workflows.front_door import FrontDoorWorkflow
from workflows.helpdesk import PollHelpdesk, SyncTicket
from workflows.maintenance import EraseOldText, Reconcile
from workflows.upgrade import open_ledger

log = logging.getLogger("refund_agent.worker")

WORKFLOWS = [
    AgentRun,
    Reconcile,
    DeliverWebhook,
    TellApprovers,
    SyncTicket,
    PollHelpdesk,
    EraseOldText,
    FrontDoorWorkflow,
]
# The replay tests run the workflows in this sandbox, to prove that they are deterministic.
SANDBOX = SandboxedWorkflowRunner(
    SandboxRestrictions.default.with_passthrough_modules(
        "refund_agent", "activities", "inscriptis", "lxml", "mailparser_reply"
    )
)
# Beyond this many, a waiting run is dropped from memory, and replayed when it wakes.
CACHED_RUNS = 200
# Workflow tasks share one CPU. Keep this low, so that new tickets do not delay open runs.
WORKFLOW_TASKS_AT_ONCE = 8
# How long a run waits for its own worker before any other may take it. One heartbeat is too short:
# a busy worker would lose its runs to the back of the queue.
HEARTBEATS_TO_TAKE_OVER = 3
KEY_CHECK_SECONDS = 3
SLACK_POSTS_PER_SECOND = 1  # Slack's own limit


@asynccontextmanager
async def open_services(settings: Settings) -> AsyncIterator[Services]:
    """Check the settings, and connect to all that activities need."""
    require_verified_approvers(settings, {})
    assert settings.database_url
    profiles = load_profiles(settings.profiles)
    require_retention_to_outlast_refunds(settings, profiles)
    async with AsyncExitStack() as exits:
        database = await Database.connect(settings.database_url.get_secret_value())
        exits.push_async_callback(database.aclose)
        ledger = await open_ledger(settings, database, log.warning)
        backends = await Backends.open(
            settings, database, exits, partial(cases.credential_refused, ledger)
        )
        require_verified_approvers(settings, backends.gateways)
        require_history_key(settings, backends.gateways)
        async with ledger.transaction() as db:
            if not settings.scratch_only:
                kept = KeptSettings.of(settings, replaced_profiles(settings.profiles))
                await kept_settings.require(db, kept)
            await kept_settings.publish(db, {k: list(v.file.rungs) for k, v in profiles.items()})
        deciders, telemetry = open_deciders(settings, exits), Telemetry(settings, ledger, exits)
        run_limiter = RunLimiter(ledger, settings.slots)
        yield Services(
            settings,
            ledger,
            backends,
            deciders,
            profiles,
            telemetry,
            run_limiter,
            OpenResources(exits),
        )


@asynccontextmanager
async def build_worker(
    client: Client, services: Services, *interceptors: Interceptor
) -> AsyncIterator[None]:
    """Run the Temporal workers until the block ends. New runs, throttled model calls, events and
    helpdesks each have their own queue, so that none of them can hold up a refund."""
    await register_search_attributes(client)
    settings, queue = services.settings, services.settings.task_queue
    if not settings.scratch_only:
        await post_encryption_notice(client, settings)
    guard = RestoreGuard(services, client)
    with suppress(RPCError):  # no activity runs until a later try has succeeded
        await guard.catch_up()
    boundary = Boundary(settings.send_timeout_seconds + 1, first=guard.before_activity)
    poller = partial(
        Worker,
        client,
        identity=worker_identity(),
        interceptors=[*interceptors, boundary],
        max_concurrent_activities=settings.slots,
        graceful_shutdown_timeout=timedelta(seconds=settings.send_timeout_seconds + 5),
    )
    async with AsyncExitStack() as exits:
        workers = _run_workers(poller, client, services)
        exits.enter_context(FrontDoor(client, services).opened())
        if settings.has_receivers:
            workers += await _event_workers(poller, services, exits)
            _repeat(partial(relay_events, client, services.ledger, settings), 0.5, exits)
        if settings.has_helpdesk and not settings.scratch_only:
            helpdesks = await HelpdeskActivities.open(client, services, exits)
            jobs: list[Activity] = [helpdesks.sync_ticket, helpdesks.poll_helpdesk]
            workers.append(
                poller(
                    task_queue=queue + HELPDESK_QUEUE, activities=jobs, max_concurrent_activities=4
                )
            )
            await schedule_polling(client, settings)
            _repeat(partial(relay_hints, client, services.ledger, settings), 0.5, exits)
        _repeat(services.telemetry.keep_up, 5, exits)
        _repeat(guard.keep_up, 2, exits)
        if settings.reconcile_seconds:
            _repeat(partial(restore_schedules, client, settings), settings.reconcile_seconds, exits)
        for worker in workers:
            await exits.enter_async_context(worker)
        try:
            yield
        finally:
            await asyncio.gather(*(worker.shutdown() for worker in workers))


def _run_workers(poller: partial[Worker], client: Client, services: Services) -> list[Worker]:
    settings, queue = services.settings, services.settings.task_queue
    return [
        poller(
            task_queue=queue,
            workflows=WORKFLOWS,
            activities=run_activities(client, services),
            # The sandbox would import the workflows' code again for each run. That code holds no
            # state, and the replay tests do run it in the sandbox.
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=CACHED_RUNS,
            max_concurrent_workflow_tasks=WORKFLOW_TASKS_AT_ONCE,
            sticky_queue_schedule_to_start_timeout=timedelta(
                seconds=HEARTBEATS_TO_TAKE_OVER * settings.heartbeat_seconds
            ),
        ),
        poller(
            task_queue=queue + OPEN_QUEUE,
            activities=[RunActivities(services).open_run],
            max_concurrent_activities=2,  # other new runs wait in Temporal, for any worker
        ),
        # Poll this queue even with no rate limit set: a run may have been opened under a limit.
        poller(
            task_queue=queue + MODEL_QUEUE,
            activities=[
                DecideActivities(services).decide,
                ConversationActivities(services).review_own_words,
            ],
            max_task_queue_activities_per_second=settings.model_requests_per_second,
        ),
    ]


async def _event_workers(
    poller: partial[Worker], services: Services, exits: AsyncExitStack
) -> list[Worker]:
    queue = services.settings.task_queue
    http = await exits.enter_async_context(httpx2.AsyncClient(timeout=None))
    events = EventActivities(services, http)
    posts: list[Activity] = [events.post_webhook, events.post_to_slack]
    workers = [poller(task_queue=queue + EVENTS_QUEUE, activities=posts)]
    if services.settings.slack_webhook_url:
        workers.append(
            poller(
                task_queue=queue + SLACK_QUEUE,
                activities=[events.post_to_slack],
                max_activities_per_second=SLACK_POSTS_PER_SECOND,
                max_task_queue_activities_per_second=SLACK_POSTS_PER_SECOND,
            )
        )
    return workers


def _repeat(one_pass: Callable[[], Awaitable[None]], seconds: float, exits: AsyncExitStack) -> None:
    """Run `one_pass` in the background, with a pause of `seconds`, until `exits` closes."""

    async def loop() -> None:
        while True:
            try:
                await one_pass()
            except Exception as error:  # the next pass takes up what this one left
                log.warning("A background pass failed: %s", error)
            await asyncio.sleep(seconds)

    exits.callback(asyncio.create_task(loop()).cancel)


async def run_worker(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, then let what is in flight finish."""
    async with open_services(settings) as services:
        client = await connect(settings, runtime=services.telemetry.runtime)
        if settings.reconcile_seconds:
            await schedule_reconciler(client, settings)
        await schedule_retention(client, settings)
        for profile in services.profiles.values():
            for flaw in flaws_of(profile):
                log.warning(flaw)
            with suppress(ToolError):  # already logged, and the other profiles must still work
                await services.resources.of(profile)
        # Tools' schemas need this SDK. It takes seconds to import, so do that before the first run.
        import_module("anthropic")
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with build_worker(client, services):
            gc.freeze()  # the SDKs' modules are large, and never garbage
            # Run full collections, rarely: evicted workflows hold reference cycles.
            gc.set_threshold(20_000, 0, 0)
            decider = settings.model if "claude" in services.deciders else "rules (no model)"
            log.info("Worker ready. Decider: %s. Gateway: %s.", decider, settings.gateway)
            await _until_stopped(services, stopping)
            log.info("Stopping once the work in flight is done.")


async def _until_stopped(services: Services, stopping: asyncio.Event) -> None:
    """Wait for `stopping`. Raises `BadInput` if another worker starts to use a key that we lack."""
    key_ids = services.settings.history_keys
    while not stopping.is_set():
        with suppress(TimeoutError, DatabaseDown):
            async with asyncio.timeout(KEY_CHECK_SECONDS), services.ledger.reading() as db:
                lost = await kept_settings.lost_keys(db, key_ids)
            if lost and not services.settings.scratch_only:
                raise BadInput(lost[0])
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), KEY_CHECK_SECONDS)


if __name__ == "__main__":
    import runpy
    import sys
    from pathlib import Path

    # The command line owns settings, the local stack and error messages.
    sys.argv[1:1] = ["worker"]
    runpy.run_path(str(Path(__file__).with_name("starter.py")), run_name="__main__")
