"""The sandbox gateway, behind the fake gateways' set-up interface."""

import itertools
from datetime import UTC, datetime
from types import SimpleNamespace

from refund_agent.backends import store
from refund_agent.backends.sandbox.gateway import Sandbox
from refund_agent.core.shop import Payment


class SandboxServer:
    name = "sandbox"

    def __init__(self, world):
        self._world = world
        self._numbers = itertools.count(1)

    def gateway(self):
        return Sandbox(self._world.desk.ledger.database, store.MAIN_SHOP)

    async def add_payment(
        self, order_id, amount_minor, currency, status="captured", disputed=False
    ):
        payment = Payment(
            payment_id=f"pay_{next(self._numbers)}",
            order_id=order_id,
            amount_minor=amount_minor,
            currency=currency,
            status=status,
            captured_at=datetime.now(UTC) if status == "captured" else None,
            disputed=disputed,
        )
        await self._world.save(store.ShopRows(payments=[payment]))
        return payment.payment_id

    @property
    async def refunds(self):
        rows = await self._world.sql("select *, amount_minor as amount from sandbox.refunds")
        return [SimpleNamespace(**row) for row in rows]

    async def add_refund(self, payment_id, amount_minor):
        refund_id = f"rf_{next(self._numbers)}"
        await self._world.add_refund(refund_id, payment_id, f"{amount_minor / 100:.2f}")
        return refund_id

    async def set_refund_status(self, refund_id, status):
        query = "update sandbox.refunds set status = $2, settles_at = null where refund_id = $1"
        await self._world.sql(query, refund_id, status)
