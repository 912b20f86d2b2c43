"""One pass of the reconciler, started by a Temporal Schedule or by `refund-agent reconcile`."""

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
