"""Compares the ledger's runs with Temporal's, and repairs whichever side has lost something."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from pydantic import ValidationError
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.history import History, legs_from_history, read_history
from activities.notebook import Notebook
from activities.run import close_in_ledger
from activities.services import Services
from activities.starting import start_workflow, workflow_place
from refund_agent.changes import gate
from refund_agent.changes.kinds import form_of
from refund_agent.changes.refund.form import recall
from refund_agent.changes.refund.machine import LOST_NAME
from refund_agent.changes.refund.paying import read_back
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Grant
from refund_agent.core.history_keys import VARIABLE
from refund_agent.core.report import LOST_SENDS
from refund_agent.core.runs import RunRequest
from refund_agent.core.text import clip
from refund_agent.ledger import cases, grant_store, mails, notes, privacy, recovery, restores, runs
from refund_agent.ledger.database import Connection, DatabaseDown
from refund_agent.ledger.notes import Change, Erased, Resolved
from refund_agent.ledger.recovery import OpenRun

log = logging.getLogger("refund_agent.activity")

# Temporal's listing lags, and its clock may differ from Postgres's.
LISTING_MARGIN = timedelta(minutes=2)
PAGE_SIZE = 500
CONCURRENT_JOBS = 8
_ENDED_AS = {
    WorkflowExecutionStatus.TERMINATED: StopReason.CANCELLED,
    WorkflowExecutionStatus.CANCELED: StopReason.CANCELLED,
    WorkflowExecutionStatus.TIMED_OUT: StopReason.TIMED_OUT,
}
_NOT_STOPPED_BY_A_PERSON = (
    WorkflowExecutionStatus.RUNNING,
    WorkflowExecutionStatus.COMPLETED,
    WorkflowExecutionStatus.FAILED,
)
_NO_WORKFLOW = "Temporal has no workflow for this run."
_RESTORED = "The ledger has lost part of this run, as it does when it is restored from a backup."


class Recovery:
    def __init__(self, services: Services, client: Client, counts: Counter[str]) -> None:
        self._services = services
        self._ledger = services.ledger
        self._client = client
        self._counts = counts
        self._place = workflow_place(services.settings)

    async def recover_what_was_lost(self) -> None:
        """Recover everything that Temporal knows and the ledger does not.

        Raises `RPCError` if Temporal cannot be reached.
        """
        await self._recover(self._check_for_loss)

    async def reconcile_runs(self) -> None:
        """Recover what the ledger has lost, and also close or start the runs that Temporal has
        lost.
        """
        await self._recover(self._check)

    async def _recover(self, check: Callable[[OpenRun], Awaitable[None]]) -> None:
        await Notebook(self._client, self._ledger, self._place.task_queue).exchange()
        async with self._ledger.reading() as db:
            began, since = await db.fetchval("select now()"), await recovery.reconciled_at(db)
            lost_notes = await notes.pending(db)
        # Close erased runs first, so that none of them is run again.
        for note in lost_notes:
            if isinstance(note.change, Erased):
                await self._close_erased(note.change)
        failures = await run_concurrently(iter([self._adopt_unknown_runs(began, since)]))
        async with self._ledger.reading() as db:
            open_runs = await recovery.open_runs(db)
        failures += await run_concurrently(map(check, open_runs))
        _raise_if_temporal_failed(failures)
        # Apply the notes last: a resolution is about a leg that its run's history has to bring
        # back.
        for note in lost_notes:
            async with self._ledger.transaction() as db:
                if await notes.mark_applied(db, note):
                    await _apply(db, note.change)

    async def _adopt_unknown_runs(self, began: datetime, since: datetime) -> None:
        """Adopt this queue's workflows that have no run in the ledger: those that are open, and
        those that closed after `since`.
        """
        query = (
            f"WorkflowType = 'AgentRun' and TaskQueue = {json.dumps(self._place.task_queue)} and "
            f"(ExecutionStatus = 'Running' or CloseTime > '{(since - LISTING_MARGIN).isoformat()}')"
        )
        pages, failures = self._client.list_workflows(query, page_size=PAGE_SIZE), []
        while pages.current_page is None or pages.next_page_token:
            await pages.fetch_next_page()
            listed = [workflow.id for workflow in pages.current_page or []]
            async with self._ledger.reading() as db:
                unknown = await recovery.unknown_among(db, listed)
            failures += await run_concurrently(map(self._adopt, sorted(unknown)))
        _raise_if_temporal_failed(failures)
        if not failures:
            async with self._ledger.reading() as db:
                await recovery.mark_reconciled(db, began)

    async def _adopt(self, run_id: str) -> None:
        """Admit a workflow's run to the ledger, so that it gets checked.

        A workflow that no worker has opened yet will admit its own run.
        """
        described = await self._describe(run_id)
        if not described:
            return
        history = await read_history(self._client, run_id, described.run_id)
        if history.unknown_key_id:
            await self._report_unreadable(run_id, history.unknown_key_id)
        elif history.started_at and (history.is_opened or described.close_time):
            with suppress(ValidationError, BadInput):  # the workflow already failed on this input
                async with self._ledger.transaction() as db:
                    await runs.admit(db, run_id, _request_in(history), self._place)
                    await recovery.backdate(db, run_id, history.started_at)

    async def _check(self, run: OpenRun) -> None:
        described = await self._describe(run.run_id)
        if not described:
            await self._without_a_workflow(run)
        elif not await self._recover_if_lost(run, described) and described.close_time:
            assert described.status
            detail = f"Its workflow ended as {described.status.name.lower()} in Temporal."
            await self._close(run.run_id, detail, _ENDED_AS.get(described.status))

    async def _check_for_loss(self, run: OpenRun) -> None:
        if described := await self._describe(run.run_id):
            await self._recover_if_lost(run, described)

    async def _recover_if_lost(self, run: OpenRun, described: WorkflowExecutionDescription) -> bool:
        """Recover the run if the ledger has lost any of it, and return whether it had."""
        if described.history_length == run.history_checked:
            return False
        history = await read_history(self._client, run.run_id, described.run_id)
        async with self._ledger.transaction() as db:
            if not history.is_ahead_of(await recovery.recorded(db, run.run_id)):
                await recovery.mark_checked(db, run.run_id, history.length, self._place)
                return False
            await restores.pause(db)
        if self._may_run_again(described, history):
            await self._run_again(described, history)
        else:
            await self._close_restored(described)
        return True

    def _may_run_again(self, described: WorkflowExecutionDescription, history: History) -> bool:
        """A run may be repeated only if that repeats no refund, action or reply, and undoes no
        person's decision.
        """
        has_replied = history.result.get("ready_to_send") and self._services.settings.has_receivers
        return described.status in _NOT_STOPPED_BY_A_PERSON and not (
            history.sends or has_replied or history.is_overruled
        )

    async def _run_again(self, described: WorkflowExecutionDescription, history: History) -> None:
        """Reset the workflow to its start.

        That keeps the run's id, and delivers the customer's later messages again. Steps that the
        ledger still has are not repeated.
        """
        await self._client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=self._client.namespace,
                workflow_execution=WorkflowExecution(
                    workflow_id=described.id, run_id=described.run_id
                ),
                workflow_task_finish_event_id=history.first_task_event_id,
                reason=_RESTORED,
                request_id=described.run_id,  # so that two workers make one reset
            )
        )
        async with self._ledger.transaction() as db:
            await recovery.mark_run_again(db, described.id)
        self._counts["runs_started"] += 1

    async def _without_a_workflow(self, run: OpenRun) -> None:
        # A worker on the wrong namespace would find no workflow either. So unless the run is known
        # to belong to this namespace, wait until it is overdue.
        is_here = run.temporal == self._place.temporal
        if not (run.is_overdue or (is_here and (run.is_opened or run.is_stopping))):
            return None
        if run.is_stopping:
            return await self._close(run.run_id, _NO_WORKFLOW, StopReason.CANCELLED)
        is_ours = is_here and run.task_queue == self._place.task_queue
        if is_ours and not run.is_opened and await self._start(run.run_id):
            return None
        return await self._close(run.run_id, _NO_WORKFLOW)

    async def _start(self, run_id: str) -> bool:
        """Start the workflow of a run that was admitted but never opened. Return `False` if that is
        unsafe.

        Usually the starter died between the ledger and Temporal, or Temporal lost the queued
        workflow. But the run may have finished and been lost by both, so only a run that is safe to
        repeat is started.
        """
        async with self._ledger.reading() as db:
            request = await recovery.request_of(db, run_id)
        if not request:  # a worker has just opened or closed the run
            return True
        profile = self._services.profiles.get(request.profile)
        if request.staff or not profile or any(t.route == "action" for t in profile.tools.values()):
            return False
        with suppress(WorkflowAlreadyStartedError):
            await start_workflow(self._client, self._place.task_queue, run_id, request)
        self._counts["runs_started"] += 1
        return True

    async def _report_unreadable(self, run_id: str, key_id: str) -> None:
        detail = (
            f"The workflow {run_id} was started with a history key that the workers lack (its id "
            f"is {key_id}), so its ticket waits. Add that key to {VARIABLE}, or terminate the "
            "workflow and start the ticket again with the right key."
        )
        async with self._ledger.transaction() as db:
            if not await cases.was_raised(db, run_id):
                await cases.raise_case(db, "credential", None, run_id, detail)

    async def _close_restored(self, described: WorkflowExecutionDescription) -> None:
        run_id = described.id
        if not described.close_time:
            await self._client.get_workflow_handle(run_id).terminate(reason=_RESTORED)
        history = await read_history(self._client, run_id, described.run_id)
        await self._recall_refunds(run_id, history)
        async with self._ledger.transaction() as db:
            if lost := history.lost_send(await recovery.recorded(db, run_id)):
                await recovery.mark_lost_send(db, run_id, lost)
            if not _request_in(history).dry_run:
                await restores.doubt_orders(db, [(run_id, order) for order in history.orders])
        words = [_RESTORED, LOST_SENDS[lost] if lost else ""]
        if history.orders:
            words.append(f"The run was about order {clip(', '.join(history.orders), 500)}.")
        if statement := history.result.get("statement"):
            words.append(f"The run had ended with this statement: {clip(statement, 1_500)}")
        await self._close(run_id, " ".join(filter(None, words)))
        if len(history.orders) == 1:
            async with self._ledger.reading() as db:
                await recovery.name_order_in_case(db, run_id, history.orders[0])

    async def _recall_refunds(self, run_id: str, history: History) -> None:
        """Put back the legs that the run sent, so that the books and every limit count them."""
        request, backends = _request_in(history), self._services.backends
        if request.scratch_shop:
            return
        account = backends.shop(await backends.shop_name()).account
        async with self._ledger.transaction() as db:
            for call_id, send in history.sends.items():
                if legs := legs_from_history(run_id, request, account, call_id, send):
                    await recall(db, Grant.of(legs))
            sent = [leg for leg in await grant_store.of_run(db, run_id) if leg.sends]
        for leg in sent:
            await read_back(self._services, leg)

    async def _close_erased(self, erased: Erased) -> None:
        """Close the erased runs that the backup still shows as open. Their histories are gone."""
        async with self._ledger.reading() as db:
            closed = await privacy.closed_among(db, erased.run_ids)
        for run_id in set(erased.run_ids) - set(closed):
            await self._close(run_id, _RESTORED)

    async def _close(self, run_id: str, detail: str, reason: StopReason | None = None) -> None:
        stop = Stop(reason=reason or StopReason.FAILED, detail=detail)
        closure = await close_in_ledger(self._services, run_id, stop)
        self._counts["runs_closed"] += closure.is_new

    async def _describe(self, run_id: str) -> WorkflowExecutionDescription | None:
        try:
            return await self._client.get_workflow_handle(run_id).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise


def _request_in(history: History) -> RunRequest:
    return RunRequest.model_validate_json(json.dumps(history.request))


async def _apply(db: Connection, change: Change) -> None:
    """Apply the parts of a lost note that `restores.recover_note` left until the
    runs were recovered.
    """
    if isinstance(change, Erased):
        await privacy.erase_on_request(db, change.run_ids, change.orders)
        if change.sender:
            await mails.erase_sender(db, change.sender)
    elif isinstance(change, Resolved):
        note = "Applied again after a restore."
        try:
            await gate.resolve(db, form_of(change.key), change.key, change.made, LOST_NAME, note)
        except BadInput:  # the other side has settled it since, or its run's history is gone
            if change.order_id:
                await restores.doubt_orders(db, [(change.run_id, change.order_id)])


def _raise_if_temporal_failed(failures: list[BaseException]) -> None:
    for failure in failures:
        if isinstance(failure, RPCError):
            raise failure


async def run_concurrently(jobs: Iterator[Awaitable[None]]) -> list[BaseException]:
    """Run the jobs a few at a time, and return their failures.

    One run or refund that fails must not block the others.
    """
    failures = []
    while batch := list(islice(jobs, CONCURRENT_JOBS)):
        for result in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(result, DatabaseDown):
                raise result
            if result:
                log.error("The reconciler skipped an item.", exc_info=result)
                failures.append(result)
    return failures
