"""A worker's log: one JSON object a line, or plain lines on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from temporalio import activity, workflow

from refund_agent.core.errors import without_message
from refund_agent.core.text import printable


class _LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "run_id": _run_id(record),
            "message": record.getMessage(),
            "exception": without_message(error) if error else None,
        }
        known = {key: value for key, value in entry.items() if value}
        return printable(" ".join(known.values())) if sys.stderr.isatty() else json.dumps(known)


def _run_id(record: logging.LogRecord) -> str | None:
    if activity.in_activity() and not hasattr(record, "run_id"):
        return activity.info().workflow_id
    from_workflow = getattr(record, "temporal_workflow", {}).get("workflow_id")
    return getattr(record, "run_id", from_workflow)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("refund_agent").setLevel(logging.INFO)
    activity.logger.activity_info_on_message = False
    workflow.logger.workflow_info_on_message = False
