"""A real Postgres, a real Temporal server and a worker, run on this machine."""

from refund_ops.stack.local import LocalStack
from refund_ops.stack.worker import spawn_worker, stop_worker

__all__ = ["LocalStack", "spawn_worker", "stop_worker"]
