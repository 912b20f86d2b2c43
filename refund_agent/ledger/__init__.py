"""The ledger: the record in Postgres of everything that runs have done.

Each module in this package holds the SQL and the rules for one subject. To avoid deadlocks, always
lock the run's row before taking the money lock.
"""

import json
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Self

from refund_agent.core.terms import Terms
from refund_agent.ledger.database import Connection, Database
from refund_agent.ledger.schema import migrate

# The audit events that are also sent to the shop, with their public names.
EVENT_TYPES = {
    "refund_awaiting_approval": "approval.needed",
    "question_asked": "question.asked",
    "notice_released": "notice.ready",
    "run_closed": "run.finished",
    "reply_sent": "reply.sent",
    "refund_succeeded": "refund.settled",
    "refund_failed": "refund.failed",
    "action_awaiting_approval": "approval.needed",
    "action_succeeded": "action.settled",
    "action_failed": "action.failed",
    "change_awaiting_approval": "approval.needed",
    "change_succeeded": "change.settled",
    "change_failed": "change.failed",
}


@dataclass(frozen=True)
class Ledger:
    database: Database
    installation: str
    known_terms: dict[str, Terms] = field(default_factory=dict)  # a cache; terms never change

    @classmethod
    async def open(cls, database: Database) -> Self:
        """Bring the schema up to date. Raises `SetupError` if it is newer than this program."""
        async with database.transaction() as db:
            await migrate(db)
            installation = await db.fetchval("select installation_id from ledger.installation")
        return cls(database, str(installation))

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        return self.database.transaction()

    def reading(self) -> AbstractAsyncContextManager[Connection]:
        return self.database.reading()


async def audit(
    db: Connection,
    event: str,
    run_id: str | None = None,
    *,
    announce: bool = True,
    **detail: object,
) -> None:
    """Append to the audit trail.

    An event in `EVENT_TYPES` also goes into the outbox, if the run's events are announced.
    """
    values = (event, run_id, json.dumps(detail, default=str))
    query = "insert into ledger.audit (event, run_id, detail) values ($1, $2, $3)"
    if announce and event in EVENT_TYPES:
        query = f"""with audited as ({query})
            insert into ledger.outbox (event, run_id, detail)
            select $1, $2, $3 from ledger.runs where run_id = $2 and announced"""
    await db.execute(query, *values)
