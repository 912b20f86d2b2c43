"""Opens the ledger, but migrates it only once no 0.1.0 worker is left: its runs would fail."""

import asyncio
from collections.abc import Callable

from refund_agent.core.errors import SetupError
from refund_agent.ledger import Ledger, schema
from refund_agent.ledger.database import Database
from refund_agent.settings import Settings
from workflows.client import IDENTITY_PREFIX, connect, pollers

WAITING = "Waiting to upgrade the ledger"
LOOK_AGAIN_SECONDS = 2


async def open_ledger(
    settings: Settings, database: Database, while_waiting: Callable[[str], None] | None = None
) -> Ledger:
    """While an old worker polls, tell `while_waiting` and wait. Without it, raise `SetupError`."""
    client, said = None, ""
    while await _is_of_first_release(database):
        client = client or await connect(settings)
        polling = await pollers(client, settings.task_queue)
        if not (old := sorted(name for name in polling if not name.startswith(IDENTITY_PREFIX))):
            break
        why = (
            f"a worker of 0.1.0 may still be running ({', '.join(old)}). Stop it; "
            "`refund-agent up` does that for the local one. Temporal lists a stopped worker for "
            "about a minute more. Runs wait safely meanwhile."
        )
        if not while_waiting:
            raise SetupError(f"The ledger cannot be upgraded yet: {why}")
        if why != said:
            while_waiting(f"{WAITING}: {why}")
        said = why
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
    return await Ledger.open(database)


async def _is_of_first_release(database: Database) -> bool:
    async with database.reading() as db:
        return await schema.was_last_used_by_first_release(db)
