"""Reads an eval case's shop: a shop file whose times, such as "-4d+3s", count back from now."""

import json
import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from refund_agent.backends.goods import with_goods
from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.shop import GOODS
from refund_agent.core.text import clip
from refund_ops.importers.plain import LAYOUTS, record_of, shop_file_rows
from refund_ops.importers.rows import Sheet, Spelling

_AGO = re.compile(r"-(\d{1,5})d(?:\+(\d{1,9})s)?")
_DAY_SECONDS = 86_400


def shop_rows(shop: Json) -> ShopRows:
    """Validate a case's shop, and return its records. Raises `BadInput`."""
    now = datetime.now(UTC).replace(microsecond=0)
    for table, given in shop.items():
        if table not in LAYOUTS or not isinstance(given, list):
            raise BadInput(f"shop.{table}: a shop has the lists {', '.join(LAYOUTS)}")
    dated = {
        table: [_with_absolute_times(row, now) for row in shop.get(table, [])] for table in LAYOUTS
    }
    records: dict[str, dict[str, Any]] = {table: {} for table in LAYOUTS}
    for table, row in shop_file_rows(Sheet("shop", Spelling(zone=UTC)), json.dumps(dated)):
        key, record = record_of(table, row)
        if key in records[table]:
            own_id = key.rpartition("\t")[2]
            raise BadInput(f"shop.{table}: two rows have the {table[:-1]}_id {own_id}")
        records[table][key] = record
        # An import ignores unknown columns. In a case, an unknown key is a typo that changes the
        # test.
        if unknown := row.columns.keys() - LAYOUTS[table].keys:
            raise BadInput(f"shop, {row.place}: {clip(min(unknown), 60)}: unknown key")
    _check_links(records)
    return _with_goods(records)


def undated(row: Json, now: datetime) -> Json:
    """The row with relative times, so that in every eval it is as old as it was at `now`."""
    return {k: _relative_time(v, now) if k.endswith("_at") and v else v for k, v in row.items()}


def _relative_time(moment: str, now: datetime) -> str:
    seconds = math.ceil((now - datetime.fromisoformat(moment)).total_seconds())
    days = max(0, math.ceil(seconds / _DAY_SECONDS))
    rest = days * _DAY_SECONDS - seconds
    return f"-{days}d+{rest}s" if rest else f"-{days}d"


def _with_absolute_times(row: Any, now: datetime) -> Any:
    if not isinstance(row, dict):
        return row
    return row | {
        key: (now - timedelta(days=int(ago[1]), seconds=-int(ago[2] or 0))).isoformat()
        for key, value in row.items()
        if key.endswith("_at") and (ago := _AGO.fullmatch(str(value).strip()))
    }


def _check_links(records: dict[str, dict[str, Any]]) -> None:
    for table in ("payments", "refunds", *GOODS):
        owner = "payment" if table == "refunds" else "order"
        for record in records[table].values():
            if (key := getattr(record, f"{owner}_id")) not in records[f"{owner}s"]:
                raise BadInput(f"shop.{table}: the {owner}_id {key} is not in this case's shop")


def _with_goods(records: dict[str, dict[str, Any]]) -> ShopRows:
    payments = records["payments"]
    rows = ShopRows([], list(payments.values()), list(records["refunds"].values()))
    for order_id, order in records["orders"].items():
        lines, shipments, returns = (
            [record for record in records[table].values() if record.order_id == order_id]
            for table in GOODS
        )
        lines = [line.priced(order.currency) for line in lines]
        refunds = [
            record for record in rows.refunds if payments[record.payment_id].order_id == order_id
        ]
        order, _, strays = with_goods(order, lines, shipments, returns, refunds)
        if strays:
            kind, key, line_id = strays[0]
            raise BadInput(f"shop, {kind} {key}: order {order_id} has no line {line_id}")
        rows.orders.append(order)
    return rows
