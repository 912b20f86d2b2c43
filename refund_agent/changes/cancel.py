"""Cancelling an order that has not shipped, and then refunding it.

Nothing is paid until a later look shows the order as cancelled. So a lost answer needs no
idempotency key: the request to cancel is repeated only while the order still stands.
"""

from datetime import datetime

from refund_agent.changes import gate
from refund_agent.changes.kind import Runtime
from refund_agent.changes.moves import Hold
from refund_agent.changes.refund.kind import RefundOrder
from refund_agent.changes.refund.paying import OrderLook
from refund_agent.core.effects import to_send
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.grants import Leg
from refund_agent.core.record import Json
from refund_agent.ledger import attempts, audit, runs
from refund_agent.ledger.attempts import CallSlot

ATTEMPT_NAME = "cancel_order"
# A shop refuses to cancel while it is still cancelling. This many tries outlast that by minutes.
CANCELS_IN_DOUBT = 10


class CancelOrder(RefundOrder):
    """It is asked for as a refund. Policy turns the plan into this kind."""

    name = "cancel"
    changes_the_order = True

    async def look(
        self, runtime: Runtime, plan: list[Leg], now: datetime
    ) -> OrderLook | Hold | None:
        look = await super().look(runtime, plan, now)
        if isinstance(look, OrderLook) and look.records.order.status != "cancelled":
            return await self._cancel(runtime, look)
        return look

    async def _cancel(self, runtime: Runtime, look: OrderLook) -> Hold | None:
        """The request to cancel needs all the authority that a send needs."""
        grant = look.grant
        asked: Json = {"grant_id": grant.grant_id, "order_id": grant.order_id}
        async with runtime.ledger.transaction() as db:
            reviewed = await gate.authorise(db, self.form, look)
            if not isinstance(reviewed, gate.Review):
                return reviewed
            approver = to_send(reviewed.plan)[0].approver
            await audit(db, "order_cancel_sent", grant.run_id, **asked, approver=approver)
            slot = CallSlot(grant.run_id, grant.call_id, "gate", ATTEMPT_NAME)
            attempt = await attempts.begin_send(db, slot, asked)

        failure = None
        try:
            await look.shop.cancel(look.timeout_seconds, grant)
        except (Refused, ToolError) as error:
            failure = error
        if isinstance(failure, Refused) and 1 < attempt.attempt <= CANCELS_IN_DOUBT:
            failure = ToolError(Code.UNAVAILABLE, f"An earlier request may yet do it. {failure}")

        async with runtime.ledger.transaction() as db:
            await runs.lock(db, grant.run_id)
            await attempts.finish_send(db, attempt, grant.shop, failure or {"status": "cancelled"})
            if isinstance(failure, Refused):  # an order that the shop will not stop is not refunded
                why = f"The order could not be cancelled. {failure}"
                await gate.deny(db, self.form, look.plan, why)
        if isinstance(failure, ToolError):
            why = f"The order is not known to be cancelled. {failure}"
            return Hold("gateway", why, failure.retry_after_seconds)
        return None
