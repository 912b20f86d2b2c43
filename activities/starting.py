"""Starting and signalling a run's workflow, for commands, helpdesks and the reconciler alike."""

from contextlib import suppress

from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.common import (
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
    WorkflowIDReusePolicy,
)
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from refund_agent.agent import threads
from refund_agent.core.errors import SetupError
from refund_agent.core.record import Json
from refund_agent.core.runs import Run, RunRequest, WorkflowPlace
from refund_agent.ledger import Ledger, runs
from refund_agent.settings import Settings
from refund_agent.temporal.config import namespace, server_name

PROFILE = SearchAttributeKey.for_keyword("AgentProfile")
STATE = SearchAttributeKey.for_keyword("AgentState")


def workflow_place(settings: Settings) -> WorkflowPlace:
    address = settings.temporal_address
    return WorkflowPlace(f"{server_name(address)}/{namespace(address)}", settings.task_queue)


async def start_workflow(client: Client, task_queue: str, run_id: str, request: RunRequest) -> None:
    """Does nothing if the workflow is running.

    Raises `WorkflowAlreadyStartedError` if it has closed.
    """
    await client.start_workflow(
        "AgentRun",
        request,
        id=run_id,
        task_queue=task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        search_attributes=TypedSearchAttributes(
            [SearchAttributePair(PROFILE, request.profile), SearchAttributePair(STATE, "running")]
        ),
        static_summary=f"A ticket for the `{request.profile}` agent",
    )


async def start_admitted(
    client: Client, ledger: Ledger, settings: Settings, run: Run, request: RunRequest
) -> None:
    """Start the workflow of a run that the ledger has admitted, unless a worker has opened it."""
    if run.terms_id or run.status:
        return
    try:
        with suppress(WorkflowAlreadyStartedError):
            await start_workflow(client, settings.task_queue, run.run_id, request)
    except RPCError as error:
        async with ledger.transaction() as db:
            await runs.withdraw(db, run.run_id)
        raise SetupError(f"Temporal did not start the run ({error.message}). Try again.") from None


async def start_follow_up(
    client: Client, settings: Settings, run_id: str, request: RunRequest
) -> None:
    """The ledger keeps the run if this fails, and the reconciler then starts it."""
    with suppress(WorkflowAlreadyStartedError, RPCError):
        await start_workflow(client, settings.task_queue, run_id, request)


async def add_to_thread(
    client: Client, ledger: Ledger, settings: Settings, messages: list[RunRequest]
) -> list[str]:
    """Give each message to its thread's open run, or start a run for it. Returns the runs' ids.

    One transaction records all the messages, so that no run acts on the first before it has the
    rest. Safe to repeat.
    """
    place = workflow_place(settings)
    async with ledger.transaction() as db:
        all_placed = [await threads.place(ledger, db, message, place) for message in messages]
    for placed in all_placed:
        if not placed.signal_id:
            await start_admitted(client, ledger, settings, placed.run, placed.request)
        elif placed.is_to_signal:  # the ledger has the message already, and this wakes the run
            payload = placed.request.as_a_message.payload() | {"signal_id": placed.signal_id}
            await send_signal(client, ledger, placed.run.run_id, "customer_message", payload)
    return [placed.run.run_id for placed in all_placed]


async def send_signal(
    client: Client, ledger: Ledger, run_id: str, name: str, payload: Json
) -> bool:
    """Returns whether a workflow was there to take the signal.

    Temporal drops an exact repeat by its request id, so retries do not swell the run's history.
    That id is stored in clear, so it is salted: a short text could be guessed from its hash.
    """
    request = SignalWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run_id),
        signal_name=name,
        input=Payloads(payloads=await client.data_converter.encode([payload])),
        identity=client.identity,
        request_id=runs.digest_of([ledger.installation, name, payload]),
    )
    try:
        await client.workflow_service.signal_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True
