"""Reading an order's records. `Desk.books` has their sums and doubts too."""

from refund_agent.core.shop import OrderRecords
from refund_ops.desk import Desk


async def read_order(desk: Desk, order_id: str, shop_name: str | None = None) -> OrderRecords:
    return (await desk.books(order_id, shop_name)).records
