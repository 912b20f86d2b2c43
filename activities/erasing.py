"""Erases closed runs' text from the ledger and from Temporal, on request or after retention."""

from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.client import WorkflowExecution as ListedWorkflow
from temporalio.service import RPCError, RPCStatusCode

from activities.services import Services
from refund_agent.core.record import Json
from refund_agent.core.shop import customer_key
from refund_agent.ledger import Ledger, mails, privacy, runs

RUNS_PER_TRANSACTION = 100
MAX_RUNS_PER_PASS = 20_000  # so that a pass ends well within its hour
CLOCK_MARGIN = timedelta(minutes=2)


class RetentionActivities:
    def __init__(self, services: Services, client: Client) -> None:
        self._services = services
        self._client = client

    @activity.defn
    async def erase_old_text(self) -> int:
        """Erase the runs that are past retention.

        The period comes from this worker's settings, so a schedule left over from earlier settings
        erases nothing.
        """
        ledger, days, erased = self._services.ledger, self._services.settings.retain_days, 0
        while days and erased < MAX_RUNS_PER_PASS and not activity.is_worker_shutdown():
            async with ledger.reading() as db:
                old = await privacy.past_retention(db, timedelta(days=days), RUNS_PER_TRANSACTION)
            if not old:
                break
            await delete_histories(self._client, ledger, old)
            async with ledger.transaction() as db:
                await privacy.erase(db, old)
            erased += len(old)
        if days:
            async with ledger.transaction() as db:
                await mails.erase_without_a_run(db, timedelta(days=days))
            queue = self._services.settings.task_queue
            await delete_refused_older_than(self._client, ledger, queue, timedelta(days=days))
        return erased


async def delete_histories(client: Client, ledger: Ledger, run_ids: list[str]) -> None:
    """Delete the runs' histories.

    Call this before erasing the ledger's text, so that an interrupted erasure is picked up again.
    """
    async with ledger.reading() as db:
        noted = await privacy.period_of_notes_in_webhooks(db, run_ids)
    for workflow_id in run_ids + (await _webhooks_of(client, run_ids, *noted) if noted else []):
        await _delete(client, workflow_id)


async def _webhooks_of(
    client: Client, run_ids: list[str], since: datetime, until: datetime
) -> list[str]:
    """The ids of the webhook workflows that hold staff's notes about these runs. 0.1.0 put the note
    of a `resolve` into its event, and did not record the event's id.
    """
    start, end = (since - CLOCK_MARGIN).isoformat(), (until + CLOCK_MARGIN).isoformat()
    query = f"WorkflowType = 'DeliverWebhook' and StartTime between '{start}' and '{end}'"
    found = []
    async for workflow in client.list_workflows(query):
        event = await _input_of(client, workflow.id)
        if event.get("run_id") in run_ids and "why" in event["detail"]:
            found.append(workflow.id)
    return found


async def delete_refused_of_customer(
    client: Client, ledger: Ledger, task_queue: str, customer_id: str
) -> None:
    for workflow in await _refused_workflows(client, ledger, task_queue):
        sender = (await _input_of(client, workflow.id)).get("customer_id")
        if sender and customer_key(str(sender)) == customer_key(customer_id):
            await _delete(client, workflow.id)


async def delete_refused_older_than(
    client: Client, ledger: Ledger, task_queue: str, age: timedelta
) -> None:
    for workflow in await _refused_workflows(client, ledger, task_queue):
        if workflow.close_time and workflow.close_time < datetime.now(UTC) - age:
            await _delete(client, workflow.id)


async def _refused_workflows(
    client: Client, ledger: Ledger, task_queue: str
) -> list[ListedWorkflow]:
    """The workflows that failed without becoming a run, such as one that repeated a request id.

    Their histories hold a ticket's text, and only Temporal knows of them.
    """
    query = (
        "WorkflowType = 'AgentRun' and ExecutionStatus = 'Failed' "
        f"and TaskQueue = {_quoted(task_queue)}"
    )
    failed = [workflow async for workflow in client.list_workflows(query)]
    async with ledger.reading() as db:
        return [workflow for workflow in failed if not await runs.find(db, workflow.id)]


async def _input_of(client: Client, workflow_id: str) -> Json:
    """Empty if the history is gone, or its input is not an object."""
    try:
        events = client.get_workflow_handle(workflow_id).fetch_history_events(page_size=1)
        started = (await anext(events)).workflow_execution_started_event_attributes
    except RPCError as error:
        _raise_unless_not_found(error)
        return {}
    arguments = await client.data_converter.decode(started.input.payloads)
    return arguments[0] if arguments and isinstance(arguments[0], dict) else {}


def _quoted(text: str) -> str:
    """A string for a query of Temporal's listing."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


async def _delete(client: Client, workflow_id: str) -> None:
    """Delete every history of a workflow; a run that was reset has several.

    Temporal's listing lags, so the latest history is also deleted by the empty execution id.
    """
    query = f"WorkflowId = {_quoted(workflow_id)}"
    listed = [workflow.run_id async for workflow in client.list_workflows(query)]
    for execution_id in ["", *listed]:
        execution = WorkflowExecution(workflow_id=workflow_id, run_id=execution_id)
        request = DeleteWorkflowExecutionRequest(
            namespace=client.namespace, workflow_execution=execution
        )
        try:
            await client.workflow_service.delete_workflow_execution(request)
        except RPCError as error:
            _raise_unless_not_found(error)


def _raise_unless_not_found(error: RPCError) -> None:
    if error.status != RPCStatusCode.NOT_FOUND:
        raise error
