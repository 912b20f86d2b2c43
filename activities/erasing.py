"""Erases closed runs' text from the ledger and from Temporal, on request or after retention."""

from datetime import datetime, timedelta

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.services import Services
from refund_agent.ledger import Ledger, privacy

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
        return erased


async def delete_histories(client: Client, ledger: Ledger, run_ids: list[str]) -> None:
    """Delete the runs' histories.

    Call this before erasing the ledger's text, so that an interrupted erasure is picked up again.
    """
    async with ledger.reading() as db:
        noted = await privacy.when_notes_went_out(db, run_ids)
    for workflow_id in run_ids + (await _webhooks_of(client, run_ids, *noted) if noted else []):
        await _delete(client, workflow_id)


async def _webhooks_of(
    client: Client, run_ids: list[str], since: datetime, until: datetime
) -> list[str]:
    """The ids of the webhook workflows that hold staff's notes about these runs. 0.1.0 put the note
    of a `resolve` into its event, and did not record the event's id.
    """
    start, end = (since - CLOCK_MARGIN).isoformat(), (until + CLOCK_MARGIN).isoformat()
    found, query = (
        [],
        f"WorkflowType = 'DeliverWebhook' and StartTime between '{start}' and '{end}'",
    )
    async for workflow in client.list_workflows(query):
        try:
            first = await anext(
                client.get_workflow_handle(workflow.id).fetch_history_events(page_size=1)
            )
        except RPCError as error:
            _raise_unless_not_found(error)
            continue
        given = first.workflow_execution_started_event_attributes.input.payloads
        [event] = await client.data_converter.decode(given)
        if isinstance(event, dict) and event["run_id"] in run_ids and "why" in event["detail"]:
            found.append(workflow.id)
    return found


async def _delete(client: Client, workflow_id: str) -> None:
    """Delete every history of a workflow; a run that was reset has several.

    Temporal's listing lags, so the latest history is also deleted by the empty execution id.
    """
    quoted = workflow_id.replace("\\", "\\\\").replace("'", "\\'")
    listed = [
        workflow.run_id async for workflow in client.list_workflows(f"WorkflowId = '{quoted}'")
    ]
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
