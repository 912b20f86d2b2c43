"""A whole shop of your own. Dictionaries stand in for your database or your API.

REFUND_AGENT_GATEWAY=little_shop:open_shop
"""

from datetime import UTC, datetime

from refund_agent.backends import Abilities
from refund_agent.backends.whole import WholeShop
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.errors import RefundRefused, Refused
from refund_agent.core.shop import Order, OrderRecords, Payment, Principal, Refund, RefundRequest


class LittleShop(WholeShop):
    name = "little_shop"  # stored with each change, so never change it
    mode = "test"  # without this it is live, and needs verified approvers
    can = Abilities(changes=frozenset({"change_address", "replace_items"}))

    def __init__(self) -> None:
        self.orders: dict[str, Order] = {}
        self.payments_taken: dict[str, Payment] = {}  # one for each order, by the order's id
        self.refunds_made: dict[str, Refund] = {}  # by the agent's key
        self.changes_made: dict[str, OrderChange] = {}  # the warehouse packs the replacements

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        if order_id not in self.orders:
            return None
        payment = self.payments_taken[order_id]
        refunds = self._refunds_of(payment.payment_id)
        return OrderRecords(order=self.orders[order_id], payments=[payment], refunds=refunds)

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        theirs = [order for order in self.orders.values() if principal.owns(order)]
        return sorted(theirs, key=lambda order: order.placed_at, reverse=True)[:limit]

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        if request.intent_id not in self.refunds_made:
            paid = next(
                p for p in self.payments_taken.values() if p.payment_id == request.payment_id
            )
            refunded = sum(refund.amount_minor for refund in self._refunds_of(paid.payment_id))
            if refunded + request.amount_minor > paid.amount_minor:
                raise RefundRefused("That is more than is left of the payment.")
            self.refunds_made[request.intent_id] = Refund(
                **request.model_dump(),
                refund_id=f"refund_{len(self.refunds_made) + 1}",
                status="succeeded",
                created_at=datetime.now(UTC),
            )
        return self.refunds_made[request.intent_id]

    async def find_change(self, change: OrderChange) -> Made | None:
        return Made() if change.change_id in self.changes_made else None

    async def make_change(self, change: OrderChange) -> Made:
        """Store the change's id in the same transaction as its effect."""
        order = self.orders[change.order_id or ""]
        if address := change.effects.address:
            if order.has_shipped:
                raise Refused("The parcel has left.")
            self.orders[order.order_id] = order.model_copy(update={"address": address})
        self.changes_made[change.change_id] = change
        return Made()

    def _refunds_of(self, payment_id: str) -> list[Refund]:
        return [one for one in self.refunds_made.values() if one.payment_id == payment_id]


def open_shop() -> LittleShop:
    return LittleShop()
