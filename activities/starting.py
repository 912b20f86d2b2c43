"""Starting a run's workflow, as a command and the reconciler both do."""

from temporalio.client import Client
from temporalio.common import (
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
    WorkflowIDReusePolicy,
)

from refund_agent.core.runs import RunRequest, WorkflowPlace
from refund_agent.settings import Settings
from refund_agent.temporal.config import namespace, server_name

PROFILE = SearchAttributeKey.for_keyword("AgentProfile")
STATE = SearchAttributeKey.for_keyword("AgentState")


def workflow_place(settings: Settings) -> WorkflowPlace:
    address = settings.temporal_address
    return WorkflowPlace(f"{server_name(address)}/{namespace(address)}", settings.task_queue)


async def start_workflow(client: Client, task_queue: str, run_id: str, request: RunRequest) -> None:
    """Does nothing if it is running. Raises `WorkflowAlreadyStartedError` if it has closed."""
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
