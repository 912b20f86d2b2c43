"""One pass of the reconciler. It never moves money or calls an action, though it may start the run
that pays for a parcel that has arrived."""

from collections import Counter
from datetime import datetime

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from activities.messages import Reconciled, ReconcilePass
from activities.recovery import Recovery, run_concurrently
from activities.services import Services
from activities.starting import start_follow_up, workflow_place
from refund_agent.backends.shop import within
from refund_agent.changes.kind import Form
from refund_agent.changes.kinds import FORMS, KINDS
from refund_agent.changes.order.follow_up import OpenOrder
from refund_agent.changes.order.invoices import send_invoice_if_due
from refund_agent.changes.refund import paid_by_hand
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import E, plans_of
from refund_agent.core.errors import ToolError
from refund_agent.core.shop import Principal
from refund_agent.ledger import attachments, cases, order_changes

BATCH = 200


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
        try:
            await Recovery(self._services, self._client, counts).reconcile_runs()
        except RPCError as error:  # changes are still checked
            activity.logger.warning("Temporal's runs cannot be read: %s", error.message)
        for form in FORMS:
            await self._check_sent_steps(form, began, request.everything, counts)
        await self._record_refunds_paid_by_hand()
        await self._check_open_changes(began, request.everything, counts)
        async with self._ledger.reading() as db:
            await attachments.forget_unattached(db)
            return Reconciled(**counts, open_cases=await cases.count_open(db))

    async def _check_sent_steps(
        self, form: Form[E], began: datetime, everything: bool, counts: Counter[str]
    ) -> None:
        """Steps are marked only after their check, so a pass that is cut short skips none."""
        while True:
            async with self._ledger.reading() as db:
                due = await form.to_watch(db, began, everything=everything, limit=BATCH)
            if not due:
                return
            await run_concurrently(
                KINDS[steps[0].kind_name].reconcile(self._services, steps, counts)
                for steps in plans_of(due)
            )
            async with self._ledger.reading() as db:
                await form.mark_checked(db, due)

    async def _check_open_changes(
        self, began: datetime, everything: bool, counts: Counter[str]
    ) -> None:
        while True:
            async with self._ledger.reading() as db:
                due = await order_changes.to_watch(db, began, everything=everything, limit=BATCH)
            if not due:
                return
            by_order = {(one.account, one.order_id): one for one in due if one.stage == "made"}
            await run_concurrently(self._see_through(one, counts) for one in by_order.values())
            async with self._ledger.reading() as db:
                await order_changes.mark_checked(db, due)

    async def _see_through(self, change: OrderChange, counts: Counter[str]) -> None:
        settings, shop = self._services.settings, self._services.backends.shop(change.shop)
        if not (change.order_id and shop.is_at(change.account)):
            return  # a run could not pay it through the gateway that it was started on
        try:
            read = shop.records(Principal(customer_id=change.customer_id), change.order_id)
            records = await within(settings.tool_timeout_seconds, read)
        except ToolError:
            counts["unreadable"] += 1
            return
        counts["returns_checked"] += 1
        async with self._ledger.transaction() as db:
            order = await OpenOrder.locked(db, shop.account, records)
            admitted = await order.move_on(self._ledger, workflow_place(settings))
        await send_invoice_if_due(self._services, shop, records)
        if admitted:
            counts["runs_started"] += 1
            await start_follow_up(self._client, settings, *admitted)

    async def _record_refunds_paid_by_hand(self) -> None:
        async with self._ledger.reading() as db:
            legs = await paid_by_hand.unrecorded(db, self._services.backends.recording_gateways)
        timeout_seconds = self._services.settings.tool_timeout_seconds
        recorder = paid_by_hand.Recorder(self._ledger, self._services.backends, timeout_seconds)
        await run_concurrently(map(recorder.record, legs))
