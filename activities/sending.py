"""What sending a refund or an action needs of Temporal."""

from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from activities.boundary import TryAgain, back_off
from refund_agent.changes.moves import Hold
from refund_agent.changes.sending import Interruptions
from refund_agent.core.documents import SIGNALS_WAITING

QUERY_TIMEOUT = timedelta(seconds=30)


def retry_after(hold: Hold | None, *, may_be_logged: bool = True) -> None:
    """Have Temporal repeat a send, unless the next move is the run's."""
    if hold and hold.waits_for != "run":
        again = (TryAgain if hold.brief else back_off)(hold.why, hold.seconds)
        again.may_be_logged = may_be_logged or hold.waits_for != "gateway"
        raise again


def interruptions_of(run_id: str) -> Interruptions:
    return Interruptions(partial(has_new_signal, run_id), activity.is_worker_shutdown)


async def has_new_signal(run_id: str) -> bool:
    """A retry needs no workflow task, so it can overtake a signal. A query cannot."""
    workflow = activity.client().get_workflow_handle(run_id)
    try:
        return bool(await workflow.query(SIGNALS_WAITING, rpc_timeout=QUERY_TIMEOUT))
    except (RPCError, WorkflowQueryFailedError):
        raise back_off("The run did not say whether it has a new signal.") from None
