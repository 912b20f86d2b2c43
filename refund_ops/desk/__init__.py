"""Every action and query of staff, once. The commands, the console and the API call a `Desk`.

Each module adds one layer to it: ledger, orders, history, refunds, temporal, signals,
restores, runs.
"""

from refund_agent.core.record import checked
from refund_ops.desk.runs import Desk, open_desk
from refund_ops.desk.signals import ruling_on
from refund_ops.desk.temporal import NO_WORKER, PATIENCE_SECONDS, POLL_SECONDS

__all__ = [
    "NO_WORKER", "PATIENCE_SECONDS", "POLL_SECONDS", "Desk", "checked", "open_desk", "ruling_on",
]  # fmt: skip
