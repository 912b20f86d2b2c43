"""A case's shop: the shop file, with times such as "-4d+3s" that count back from now."""

import json
import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.text import clip
from refund_ops.importers.plain import LAYOUTS, record_of, shop_file_rows
from refund_ops.importers.rows import Sheet, Spelling

_TABLES = ("orders", "payments", "refunds")
_AGO = re.compile(r"-(\d{1,5})d(?:\+(\d{1,9})s)?")
_DAY_SECONDS = 86_400


def shop_rows(shop: Json) -> ShopRows:
    """Raises `BadInput`."""
    now, rows = datetime.now(UTC).replace(microsecond=0), ShopRows()
    for table, listed in shop.items():
        if table not in _TABLES or not isinstance(listed, list):
            raise BadInput(f"shop.{table}: a shop has the lists {', '.join(_TABLES)}")
    dated = {table: [_dated(row, now) for row in shop.get(table, [])] for table in _TABLES}
    for table, row in shop_file_rows(Sheet("shop", Spelling(zone=UTC)), json.dumps(dated)):
        getattr(rows, table).append(record_of(table, row)[1])
        # An export has columns that we ignore. In a case, such a key is a slip that changes it.
        if unknown := row.columns.keys() - LAYOUTS[table].keys:
            raise BadInput(f"shop, {row.place}: {clip(min(unknown), 60)}: unknown key")
    _check_ids(rows)
    return rows


def undated(row: Json, now: datetime) -> Json:
    """The row with relative times, so that it stays as old as it was at `now`."""
    return {k: _ago(v, now) if k.endswith("_at") and v else v for k, v in row.items()}


def _ago(moment: str, now: datetime) -> str:
    seconds = math.ceil((now - datetime.fromisoformat(moment)).total_seconds())
    days = max(0, math.ceil(seconds / _DAY_SECONDS))
    rest = days * _DAY_SECONDS - seconds
    return f"-{days}d+{rest}s" if rest else f"-{days}d"


def _dated(row: Any, now: datetime) -> Any:
    if not isinstance(row, dict):
        return row
    return row | {
        key: (now - timedelta(days=int(ago[1]), seconds=-int(ago[2] or 0))).isoformat()
        for key, value in row.items()
        if key.endswith("_at") and (ago := _AGO.fullmatch(str(value).strip()))
    }


def _check_ids(rows: ShopRows) -> None:
    ids = {
        "order_id": [order.order_id for order in rows.orders],
        "payment_id": [payment.payment_id for payment in rows.payments],
        "refund_id": [refund.refund_id for refund in rows.refunds],
    }
    for table, (key, listed) in zip(_TABLES, ids.items(), strict=True):
        if twice := [one for one in listed if listed.count(one) > 1]:
            raise BadInput(f"shop.{table}: two rows have the {key} {twice[0]}")
    links = [("payments", "order_id", payment.order_id) for payment in rows.payments]
    links += [("refunds", "payment_id", refund.payment_id) for refund in rows.refunds]
    for table, key, value in links:
        if value not in ids[key]:
            raise BadInput(f"shop.{table}: the {key} {value} is not in this case's shop")
