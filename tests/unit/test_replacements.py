"""Which of a customer's later orders may be a replacement."""

import pytest

from refund_agent.backends.shop import unpaid_orders
from refund_agent.backends.store import ShopRows
from refund_agent.core.shop import Principal
from tests.support.money import payment, shop


class Source:
    def __init__(self, rows):
        self.rows = rows

    async def placed_between(self, principal, start, end, with_payments=False):
        return self.rows


@pytest.mark.parametrize("origin, unpaid", [("export", ["later"]), ("stand_in", [])])
async def test_a_stand_in_is_no_payment_beside_the_gateways_own_records(origin, unpaid):
    records = shop(paid=[payment(0, 1000, origin=origin)], status="cancelled")
    later = records.order.model_copy(update={"order_id": "later", "status": "delivered"})
    vouched_for = payment(1, 1000, order_id="later", origin="stand_in")
    source = Source(ShopRows([records.order, later], [vouched_for]))
    found = await unpaid_orders(source, Principal(customer_id="c"), records)
    assert [order.order_id for order in found] == unpaid
