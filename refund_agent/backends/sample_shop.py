"""The sample orders that a new installation holds until the first import."""

import tomllib
from datetime import UTC, datetime
from pathlib import Path

from refund_agent.backends.fields import JsonRow
from refund_agent.backends.rows import TABLES, whole_shop, with_real_times
from refund_agent.backends.store import ShopRows


def sample_rows() -> ShopRows:
    now = datetime.now(UTC).replace(microsecond=0)
    shop = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return whole_shop(
        {
            table: [JsonRow(table, with_real_times(row, now)) for row in shop[table]]
            for table in TABLES
        }
    )
