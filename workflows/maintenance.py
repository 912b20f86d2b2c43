"""The reconciler and retention. A Temporal Schedule starts each pass, and `refund-agent reconcile`
starts an extra one."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

with workflow.unsafe.imports_passed_through():
    from activities.messages import Reconciled, ReconcilePass


@workflow.defn
class Reconcile:
    @workflow.run
    async def run(self, request: ReconcilePass) -> Reconciled:
        summary: Reconciled = await workflow.execute_activity(
            "reconcile",
            request,
            result_type=Reconciled,
            summary="Close abandoned runs, and check sent refunds at the gateway",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_attempts=5),  # the next pass takes up what is left
        )
        return summary


@workflow.defn
class EraseOldText:
    @workflow.run
    async def run(self) -> int:
        erased: int = await workflow.execute_activity(
            "erase_old_text",
            result_type=int,
            summary="Erase the text of runs that closed before REFUND_AGENT_RETAIN_DAYS",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_attempts=5),  # the next pass takes up what is left
        )
        return erased
