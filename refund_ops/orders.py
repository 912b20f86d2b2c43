"""Reading an order for a member of staff, who may see any customer's."""

import asyncio
from contextlib import AsyncExitStack

from refund_agent.backends.wiring import Backends
from refund_agent.core.errors import BadInput, SetupError, ToolError
from refund_agent.core.shop import OrderRecords, Principal
from refund_agent.core.text import storable
from refund_ops.desk import Desk

_STAFF = Principal(customer_id="")


async def read_order(desk: Desk, order_id: str, shop_name: str | None = None) -> OrderRecords:
    async with AsyncExitStack() as exits:
        backends = await Backends.open(desk.settings, desk.ledger.database, exits)
        shop = backends.shop(shop_name or await backends.shop_name())
        try:
            async with asyncio.timeout(desk.settings.tool_timeout_seconds):
                if not (found := await shop.orders.order(_STAFF, storable(order_id))):
                    raise BadInput(
                        f"There is no order {order_id}. `refund-agent import` loads orders."
                    )
                return await shop.records(Principal(customer_id=found[0].customer_id), order_id)
        except (ToolError, TimeoutError) as error:
            raise SetupError(f"Order {order_id} cannot be read. {error or 'No answer.'}") from None
