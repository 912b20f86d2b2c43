"""The door checks whose order it is for any shop, even one that checks nothing itself."""

import pytest

from refund_agent.backends import Abilities
from refund_agent.backends.sample_shop import sample_rows
from refund_agent.backends.shop import CheckedShop
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.shop import Principal

STRANGER = Principal(customer_id="a stranger")


class Found:
    """It has no way to read money, so a door that tried would fail with another error."""

    order = sample_rows().orders[0]


class CarelessShop:
    can = Abilities(cancel=True)

    async def order(self, principal, order_id):
        return Found.order

    async def find(self, principal, order_id):
        return Found()

    async def history(self, principal, limit):
        return [Found.order]


DOOR = CheckedShop("main", CarelessShop())


@pytest.mark.parametrize("read", [DOOR.order, DOOR.payments, DOOR.charges, DOOR.records])
async def test_a_strangers_order_is_concealed_before_its_money_is_read(read):
    with pytest.raises(ToolError) as raised:
        await read(STRANGER, "8472")
    assert (raised.value.code, raised.value.concealed) == (Code.PERMISSION_DENIED, True)


async def test_a_history_holds_only_the_customers_own_orders():
    assert await DOOR.history(STRANGER, 5) == []
    assert await DOOR.history(Principal(customer_id=Found.order.customer_id), 5) == [Found.order]


async def test_a_tool_can_neither_pay_nor_cancel_nor_read_as_staff():
    assert await DOOR.order_for_staff("8472") == Found.order
    tools = DOOR.read_only()
    for call in (
        lambda: tools.prepare_refund(1, None),
        lambda: tools.prepare_change(1, None, None),
        lambda: tools.send_invoice(1, None),
        lambda: tools.cancel(1, None),
        lambda: tools.order_for_staff("8472"),
    ):
        with pytest.raises(ToolError) as raised:
            await call()
        assert raised.value.code == Code.PERMISSION_DENIED
