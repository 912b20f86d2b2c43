"""Erasing a customer's text from the ledger, and their closed histories from Temporal."""

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from refund_agent.core.record import Json
from refund_agent.ledger import privacy
from refund_ops.desk import Desk


async def erase_customer(desk: Desk, customer_id: str) -> Json:
    """Safe to repeat, so one that was cut short can be finished. An open run is left alone."""
    client = await desk.client()
    async with desk.ledger.transaction() as db:
        closed, still_open = await privacy.runs_of(db, customer_id)
        if closed:
            await privacy.erase(db, closed)
    for run_id in closed:
        await _delete_histories(client, run_id)
    return {"customer_id": customer_id, "erased_runs": closed, "open_runs": still_open}


async def _delete_histories(client: Client, run_id: str) -> None:
    """A run that was reset has several. The listing lags, so the latest is named as well."""
    quoted = run_id.replace("\\", "\\\\").replace("'", "\\'")
    listed = [one.run_id async for one in client.list_workflows(f"WorkflowId = '{quoted}'")]
    for execution_id in ["", *listed]:
        execution = WorkflowExecution(workflow_id=run_id, run_id=execution_id)
        try:
            await client.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(
                    namespace=client.namespace, workflow_execution=execution
                )
            )
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
