"""What a worker starts besides runs: the reconciler's schedule, and the delivery of events."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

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
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.messages import ReconcilePass
from refund_agent.ledger import Ledger, outbox
from refund_agent.settings import Settings
from workflows.reconciler import Reconcile

EVENTS_AT_ONCE = 200


async def schedule_reconciler(client: Client, settings: Settings) -> None:
    name, every = f"{settings.task_queue}-reconciler", timedelta(seconds=settings.reconcile_seconds)
    schedule = Schedule(
        action=ScheduleActionStartWorkflow(
            Reconcile.run, ReconcilePass(), id=name, task_queue=settings.task_queue
        ),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(every=every)]),
        policy=SchedulePolicy(catchup_window=max(every, timedelta(seconds=10))),
    )
    try:
        await client.create_schedule(name, schedule)
    except ScheduleAlreadyRunningError:
        handle = client.get_schedule_handle(name)
        await handle.update(
            lambda old: ScheduleUpdate(replace(schedule, state=old.description.schedule.state))
        )


async def relay_events(client: Client, ledger: Ledger, settings: Settings) -> None:
    """Hand the outbox to Temporal. An event's id is its workflow's, so a repeat starts nothing."""
    async with ledger.reading() as db:
        events = await outbox.oldest(db, EVENTS_AT_ONCE)
    for event in events:
        wanted = {
            "DeliverWebhook": settings.webhook_url,
            "TellApprovers": settings.slack_webhook_url and event.type == "approval.needed",
        }
        for name in (name for name in wanted if wanted[name]):
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    name,
                    event,
                    id=f"{event.event_id}-{name}",
                    task_queue=settings.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
    if events:
        async with ledger.transaction() as db:
            await outbox.remove(db, events)
