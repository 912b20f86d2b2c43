"""Keeping a helpdesk's tickets and the ledger in step. Histories hold only a ticket's id."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

with workflow.unsafe.imports_passed_through():
    from activities.messages import HELPDESK_QUEUE, TicketSync


@workflow.defn
class SyncTicket:
    """Only one runs for a ticket at a time, so that two hints cannot post the same reply."""

    def __init__(self) -> None:
        self._hints: list[bool] = []  # for each hint not yet acted on, whether a webhook gave it

    @workflow.run
    async def run(self, sync: TicketSync) -> None:
        pushed = sync.pushed or any(self._hints)
        self._hints.clear()
        await _until_done("sync_ticket", TicketSync(thread_id=sync.thread_id, pushed=pushed))
        if self._hints:
            workflow.continue_as_new(TicketSync(thread_id=sync.thread_id, pushed=any(self._hints)))

    @workflow.signal
    def hint(self, pushed: bool) -> None:
        self._hints.append(pushed)


@workflow.defn
class PollHelpdesk:
    @workflow.run
    async def run(self) -> None:
        await _until_done("poll_helpdesk")


async def _until_done(name: str, *args: object) -> None:
    await workflow.execute_activity(
        name,
        args=args,
        task_queue=workflow.info().task_queue + HELPDESK_QUEUE,
        start_to_close_timeout=timedelta(minutes=10),
        heartbeat_timeout=timedelta(seconds=10),
        retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
    )
