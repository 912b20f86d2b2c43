"""Reads an eval case's shop: a shop file whose times, such as "-4d+3s", count back from now."""

import json
import math
from datetime import UTC, datetime

from refund_agent.backends.rows import TABLES, Table, whole_shop, with_real_times
from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.text import clip
from refund_ops.importers.plain import LAYOUTS, shop_file_rows
from refund_ops.importers.rows import Row, Sheet, Spelling

_DAY_SECONDS = 86_400


def shop_rows(shop: Json) -> ShopRows:
    """Validate a case's shop, and return its records. Raises `BadInput`."""
    now = datetime.now(UTC).replace(microsecond=0)
    for name, listed in shop.items():
        if name not in TABLES or not isinstance(listed, list):
            raise BadInput(f"shop.{name}: a shop has the lists {', '.join(TABLES)}")
    dated = {
        name: [with_real_times(row, now) if isinstance(row, dict) else row for row in listed]
        for name, listed in (dict.fromkeys(TABLES, ()) | shop).items()
    }
    tables: dict[Table, list[Row]] = {table: [] for table in TABLES}
    for table, row in shop_file_rows(Sheet("shop", Spelling(zone=UTC)), json.dumps(dated)):
        # An import ignores an unknown column. In a case, it is a slip that would change the test.
        if unknown := row.columns.keys() - LAYOUTS[table].keys:
            raise BadInput(f"shop, {row.place}: {clip(min(unknown), 60)}: unknown key")
        tables[table].append(row)
    return whole_shop(tables)


def with_relative_times(row: Json, now: datetime) -> Json:
    """The row with relative times, so that in every eval it is as old as it was at `now`."""
    return {k: _relative_time(v, now) if k.endswith("_at") and v else v for k, v in row.items()}


def _relative_time(moment: str, now: datetime) -> str:
    seconds = math.ceil((now - datetime.fromisoformat(moment)).total_seconds())
    days = max(0, math.ceil(seconds / _DAY_SECONDS))
    rest = days * _DAY_SECONDS - seconds
    return f"-{days}d+{rest}s" if rest else f"-{days}d"
