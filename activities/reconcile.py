"""One pass of the reconciler. It only reads gateways, so it can never move money."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator
from itertools import islice

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from activities.messages import Reconciled, ReconcilePass
from activities.services import Services
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.errors import ToolError
from refund_agent.core.intents import IN_DOUBT, UNSENT, Intent
from refund_agent.core.money import spoken
from refund_agent.core.policy import over_refunded
from refund_agent.core.shop import OrderRecords
from refund_agent.database import DatabaseDown
from refund_agent.ledger import cases, closing, intents, runs

AT_ONCE = 8
_ENDED_AS = {
    WorkflowExecutionStatus.TERMINATED: StopReason.CANCELLED,
    WorkflowExecutionStatus.CANCELED: StopReason.CANCELLED,
    WorkflowExecutionStatus.TIMED_OUT: StopReason.TIMED_OUT,
}


class ReconcileActivities:
    def __init__(self, services: Services, client: Client) -> None:
        self._services = services
        self._ledger = services.ledger
        self._client = client

    @activity.defn
    async def reconcile(self, request: ReconcilePass) -> Reconciled:
        counts: Counter[str] = Counter()
        async with self._ledger.reading() as db:
            began = await db.fetchval("select now()")
            unfinished = await runs.unfinished(db)
        await _side_by_side(self._close(*run, counts) for run in unfinished)
        while True:
            async with self._ledger.transaction() as db:
                due = await intents.to_watch(db, began, everything=request.everything, limit=200)
                if not due:
                    return Reconciled(**counts, open_cases=await cases.count_open(db))
                await intents.mark_checked(db, due)
            await _side_by_side(self._check(intent, counts) for intent in due)

    async def _close(self, run_id: str, overdue: bool, counts: Counter[str]) -> None:
        """Close a run whose workflow ended without doing so."""
        try:
            status = (await self._client.get_workflow_handle(run_id).describe()).status
        except RPCError as error:
            # A worker on the wrong namespace finds no workflow either, so only once it is overdue.
            if error.status != RPCStatusCode.NOT_FOUND or not overdue:
                return
            stop = Stop(reason=StopReason.FAILED, detail="Temporal has no workflow for this run.")
        else:
            if not status or status == WorkflowExecutionStatus.RUNNING:
                return
            detail = f"Its workflow ended as {status.name.lower()} in Temporal."
            stop = Stop(reason=_ENDED_AS.get(status, StopReason.FAILED), detail=detail)
        async with self._ledger.reading() as db:
            unsent = [one for one in await intents.of_run(db, run_id) if one.state in UNSENT]
        for intent in unsent:  # a ledger restored from a backup may not know that it was sent
            await self._check(intent, Counter())
        closure = await closing.close_run(self._ledger, run_id, stop)
        await self._services.telemetry.run_closed(closure)
        counts["runs_closed"] += closure.is_new

    async def _check(self, was: Intent, counts: Counter[str]) -> None:
        shop = self._services.backends.shop_as_it_was(was.shop, was.gateway)
        timeout_seconds = self._services.settings.tool_timeout_seconds
        refund = records = None
        try:
            if shop:
                refund = await shop.find_refund(timeout_seconds, was)
                records = await shop.reread(timeout_seconds, was)
        except ToolError as error:
            activity.logger.warning("Cannot check %s: %s", was.intent_id, error)

        async with self._ledger.transaction() as db:
            if refund:
                await intents.record_sighting(db, was.intent_id, refund, read=True)
            intent = await intents.get(db, was.intent_id)
        counts["refunds_checked"] += 1
        counts["refunds_settled"] += intent.state != was.state
        counts["still_unknown"] += intent.state in IN_DOUBT
        counts["unreadable"] += not records
        if records and await self._flag_excess(intent, records):
            counts["over_refunded"] += 1

    async def _flag_excess(self, intent: Intent, records: OrderRecords) -> bool:
        async with self._ledger.transaction() as db:
            ours = await intents.on_order(db, intent.shop, intent.gateway, intent.order_id)
            if not (excess := over_refunded(records, ours)):
                return False
            detail = (
                f"Order {intent.order_id} has been refunded {spoken(excess, intent.currency)} "
                "more than the agent found it to be owed. Check its other refunds."
            )
            subject = f"order {intent.order_id} of {intent.shop}, by {excess}"
            return await cases.raise_case(db, "over_refunded", intent.run_id, subject, detail)


async def _side_by_side(jobs: Iterator[Awaitable[None]]) -> None:
    """One run or refund that cannot be handled must not keep the rest from being."""
    while some := list(islice(jobs, AT_ONCE)):
        for result in await asyncio.gather(*some, return_exceptions=True):
            if isinstance(result, DatabaseDown):
                raise result
            if result:
                activity.logger.error("The reconciler skipped an item.", exc_info=result)
