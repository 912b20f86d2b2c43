"""One pass of the reconciler. It never moves money or calls an action."""

from collections import Counter
from datetime import datetime

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from activities.action import ActionActivities
from activities.messages import Reconciled, ReconcilePass
from activities.recovery import Recovery, side_by_side
from activities.services import Services
from refund_agent.books.balance import balance, over_refunded
from refund_agent.changes.action import gate as action_gate
from refund_agent.changes.refund import paid_by_hand
from refund_agent.core.actions import Action
from refund_agent.core.effects import UNCONFIRMED
from refund_agent.core.errors import ToolError
from refund_agent.core.grants import Leg, grants_of
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger import action_store, cases, grant_store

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
        except RPCError as error:  # refunds are still checked
            activity.logger.warning("Temporal's runs cannot be read: %s", error.message)
        # Each is marked once it has had its look, so a pass that is cut short skips none.
        while actions := await self._actions_due(began, request.everything):
            await side_by_side(self._find(action, counts) for action in actions)
            async with self._ledger.reading() as db:
                await action_store.mark_checked(db, actions)
        while legs := await self._legs_due(began, request.everything):
            await side_by_side(self._check(grant.legs, counts) for grant in grants_of(legs))
            async with self._ledger.reading() as db:
                await grant_store.mark_checked(db, legs)
        await self._record_refunds_paid_by_hand()
        async with self._ledger.reading() as db:
            return Reconciled(**counts, open_cases=await cases.count_open(db))

    async def _record_refunds_paid_by_hand(self) -> None:
        async with self._ledger.reading() as db:
            legs = await paid_by_hand.unrecorded(db)
        timeout_seconds = self._services.settings.tool_timeout_seconds
        recorder = paid_by_hand.Recorder(self._ledger, self._services.backends, timeout_seconds)
        await side_by_side(map(recorder.record, legs))

    async def _actions_due(self, began: datetime, everything: bool) -> list[Action]:
        async with self._ledger.reading() as db:
            return await action_store.to_watch(db, began, everything=everything, limit=BATCH)

    async def _legs_due(self, began: datetime, everything: bool) -> list[Leg]:
        async with self._ledger.reading() as db:
            return await grant_store.to_watch(db, began, everything=everything, limit=BATCH)

    async def _find(self, action: Action, counts: Counter[str]) -> None:
        counts["actions_checked"] += 1
        code = await ActionActivities(self._services).code_of(action)
        if code and (found := await code.find()):
            async with self._ledger.transaction() as db:
                await action_gate.record_found(db, action, found)
            counts["actions_settled"] += 1

    async def _check(self, legs: list[Leg], counts: Counter[str]) -> None:
        """Some legs of one grant, which share one read of their order."""
        for was in legs:
            leg = await self._services.sender.read_back(was)
            counts["refunds_checked"] += 1
            counts["refunds_settled"] += leg.state != was.state and leg.state not in UNCONFIRMED
            counts["still_unknown"] += leg.state in UNCONFIRMED
        if not (records := await self._reread(legs[0])):
            counts["unreadable"] += len(legs)
        elif await self._flag_excess(legs[0], records):
            counts["over_refunded"] += 1

    async def _reread(self, leg: Leg) -> OrderRecords | None:
        shop = self._services.backends.shop_as_it_was(*leg.account)
        timeout_seconds = self._services.settings.tool_timeout_seconds
        try:
            return await shop.reread(timeout_seconds, leg) if shop else None
        except ToolError as error:
            activity.logger.warning("Cannot check %s: %s", leg.intent_id, error)
            return None

    async def _flag_excess(self, leg: Leg, records: OrderRecords) -> bool:
        async with self._ledger.transaction() as db:
            books = balance(records, await grant_store.bearing_on(db, leg.account, records))
            excess = over_refunded(books)
            subject = f"order {leg.order_id} of {leg.shop}, by {excess}"
            if not excess or await cases.was_raised(db, subject):
                return False
            detail = (
                f"Order {leg.order_id} has been refunded {books.format(excess)} "
                "more than the agent found it to be owed. Check its other refunds."
            )
            about = cases.About(leg.order_id)
            return await cases.raise_case(db, "over_refunded", leg.run_id, subject, detail, about)
