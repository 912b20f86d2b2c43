"""The lock under which money is reserved, approved and cleared, and the switch to pause sends."""

from datetime import datetime

from refund_agent.core.runs import Run
from refund_agent.ledger import audit, cases, notes
from refund_agent.ledger.database import Connection
from refund_agent.ledger.runs import COUNT_MESSAGES

RESTORE_CASE = "restore"  # the subject of the case that says why the ledger paused itself
_MONEY_LOCK = 0x5245_4641_0002
_HOLDS_SENDS = """select paused or (checked_life <> ledger.life() and $1 not like 'scratch:%')
    from ledger.installation"""


async def lock_money(db: Connection) -> datetime:
    """Take the money lock, and return the time at which it was acquired.

    All orders share one lock, because the daily total spans them.
    """
    query = "select clock_timestamp() from pg_advisory_xact_lock($1)"
    now: datetime = await db.fetchval(query, _MONEY_LOCK)
    return now


async def is_paused(db: Connection) -> bool:
    return bool(await db.fetchval("select paused from ledger.installation"))


async def holds_sends(db: Connection, shop: str | None) -> bool:
    """Whether sends are held: staff paused them, or no worker has yet checked the ledger against
    Temporal for lost writes. The demo and evals make no such check, and their scratch shops need
    none.
    """
    return bool(await db.fetchval(_HOLDS_SENDS, shop or ""))


async def pause_and_messages(db: Connection, run: Run) -> tuple[bool, int]:
    """`holds_sends` and `runs.count_messages`, in one trip, since every send asks both."""
    query = f"select ({_HOLDS_SENDS}), ({COUNT_MESSAGES.format(run='$2')})"
    [(paused, messages)] = await db.fetch(query, run.shop or "", run.run_id)
    return bool(paused), messages


async def set_paused(db: Connection, paused: bool, by: str, note: str | None) -> None:
    await lock_money(db)  # so that no send is cleared after this commits
    await db.execute("update ledger.installation set paused = $1", paused)
    await audit(db, "paused" if paused else "resumed", by=by, note=note)
    if paused:
        await notes.write(db, notes.Paused())
    else:
        await cases.close_about(db, RESTORE_CASE, by, note or "Resumed.")
