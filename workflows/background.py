"""The workflows that a worker starts besides runs: schedules, event deliveries, ticket syncs."""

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
    ScheduleState,
    ScheduleUpdate,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.messages import ReconcilePass, TicketSync
from refund_agent.core.history_keys import notice_id
from refund_agent.helpdesks import helpdesks_in_use
from refund_agent.ledger import Ledger, helpdesk, kept_settings, outbox
from refund_agent.ledger.outbox import Event, Receiver
from refund_agent.settings import Settings
from workflows.client import register_search_attributes
from workflows.events import WORKFLOW_OF
from workflows.helpdesk import PollHelpdesk, SyncTicket
from workflows.maintenance import EraseOldText, Reconcile

EVENTS_AT_ONCE = 200
RETENTION_EVERY = timedelta(hours=1)


async def schedule_reconciler(client: Client, settings: Settings) -> None:
    name = f"{settings.task_queue}-reconciler"
    action = ScheduleActionStartWorkflow(
        Reconcile.run, ReconcilePass(), id=name, task_queue=settings.task_queue
    )
    await _schedule(client, name, action, timedelta(seconds=settings.reconcile_seconds))


async def schedule_retention(client: Client, settings: Settings) -> None:
    name = f"{settings.task_queue}-retention"
    if not settings.retain_days:
        return await _unschedule(client, name)
    action = ScheduleActionStartWorkflow(EraseOldText.run, id=name, task_queue=settings.task_queue)
    return await _schedule(client, name, action, RETENTION_EVERY)


async def schedule_polling(client: Client, settings: Settings) -> None:
    """One schedule polls all the helpdesks, as often as the most frequent one asks."""
    name = f"{settings.task_queue}-helpdesk"
    accounts = helpdesks_in_use(settings).values()
    intervals = [account.poll_seconds for account in accounts if account.poll_seconds]
    if not intervals:
        return await _unschedule(client, name)
    action = ScheduleActionStartWorkflow(PollHelpdesk.run, id=name, task_queue=settings.task_queue)
    return await _schedule(client, name, action, timedelta(seconds=max(1, round(min(intervals)))))


async def post_encryption_notice(client: Client, settings: Settings) -> None:
    """Keep a paused schedule for as long as histories are encrypted. `AgentClient` looks for it."""
    name = notice_id(settings.task_queue)
    if not settings.history_key:
        return await _unschedule(client, name)
    note = "It never runs. It tells a client with no history key not to send text in clear."
    notice = Schedule(
        action=ScheduleActionStartWorkflow(
            Reconcile.run, ReconcilePass(), id=name, task_queue=settings.task_queue
        ),
        spec=ScheduleSpec(),
        state=ScheduleState(note=note, paused=True),
    )
    with suppress(ScheduleAlreadyRunningError):
        await client.create_schedule(name, notice)
    return None


async def restore_schedules(client: Client, settings: Settings) -> None:
    """Create the schedules again if Temporal has lost its data. Without the reconciler's schedule,
    nothing would notice the lost runs."""
    try:
        await client.get_schedule_handle(f"{settings.task_queue}-reconciler").describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        await register_search_attributes(client)
        await post_encryption_notice(client, settings)
        await schedule_retention(client, settings)
        if settings.has_helpdesk and not settings.scratch_only:
            await schedule_polling(client, settings)
        await schedule_reconciler(client, settings)


async def relay_hints(client: Client, ledger: Ledger, settings: Settings) -> None:
    """Start or wake the `SyncTicket` of each ticket that the ledger has a hint for."""
    async with ledger.reading() as db:
        hints = await helpdesk.hints(db, EVENTS_AT_ONCE)
    for hint in hints:
        await client.start_workflow(
            SyncTicket.run,
            TicketSync(thread_id=hint.thread_id),
            id=f"{settings.task_queue}-{hint.thread_id}",
            task_queue=settings.task_queue,
            start_signal="hint",
            start_signal_args=[hint.pushed],
        )
    if hints:
        async with ledger.transaction() as db:
            await helpdesk.remove(db, hints)


async def _unschedule(client: Client, name: str) -> None:
    with suppress(RPCError):  # the schedule may not exist
        await client.get_schedule_handle(name).delete()


async def _schedule(
    client: Client, name: str, action: ScheduleActionStartWorkflow, every: timedelta
) -> None:
    schedule = Schedule(
        action=action,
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
        # Events hold customers' text, so a worker that lacks the current key must not send them.
        if events and await kept_settings.lost_keys(db, settings.history_keys):
            return
    for event in events:
        wanted: dict[Receiver, object] = {
            "webhook": settings.webhook_url,
            "slack": settings.slack_webhook_url and event.type == "approval.needed",
        }
        for receiver in (receiver for receiver in wanted if wanted[receiver]):
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    WORKFLOW_OF[receiver],
                    event,
                    id=_delivery_id(receiver, event),
                    task_queue=settings.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
    if events:
        async with ledger.transaction() as db:
            run_ids = [event.run_id for event in events]
            for account in helpdesks_in_use(settings).values():
                await helpdesk.hint_at_runs(db, run_ids, account.thread_prefix)
            await outbox.remove(db, events)


async def send_again(client: Client, task_queue: str, receiver: Receiver, event: Event) -> None:
    """Deliver an event again, under the same id. A delivery that is backing off starts afresh."""
    await client.start_workflow(
        WORKFLOW_OF[receiver],
        event,
        id=_delivery_id(receiver, event),
        task_queue=task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
    )


def _delivery_id(receiver: Receiver, event: Event) -> str:
    return f"{event.event_id}-{WORKFLOW_OF[receiver]}"
