"""Detects that the ledger may have been restored, and takes the first safety steps."""

from collections.abc import Iterable
from typing import NamedTuple

from refund_agent.ledger import approvers, cases, money_lock, notes, privacy
from refund_agent.ledger.database import Connection
from refund_agent.ledger.notes import DailyLimitSet, Erased, Note, Revoked

_RESTORE_CASE_DETAIL = (
    "The ledger was restored from a backup, or lost writes in a failover, so refunds and actions "
    "are paused. A worker will reapply the revocations, erasures and resolutions made since the "
    "backup, and rerun each lost ticket that had sent nothing. Every other lost run gets a case. "
    "Repeat any imports, and add again any approvers who were added since the backup. Then run "
    "`refund-agent resume`, which closes this case."
)


class Life(NamedTuple):
    """A "life" identifies one database and one start of its server, so it changes whenever writes
    may have been lost. See `ledger.life()` in the migrations.
    """

    current: str
    checked: str | None  # None until a worker has first compared the ledger with Temporal

    @property
    def may_have_lost_writes(self) -> bool:
        return self.checked not in (None, self.current)

    @property
    def is_a_copy(self) -> bool:
        return self.checked is not None and self.checked.split()[0] != self.current.split()[0]


async def life(db: Connection) -> Life:
    [row] = await db.fetch("select ledger.life(), checked_life from ledger.installation")
    return Life(*row)


async def mark_checked(db: Connection, checked: str) -> None:
    await db.execute("update ledger.installation set checked_life = $1", checked)


async def pause_if_a_copy(db: Connection) -> None:
    """Pause once after each restore, even if Temporal knows of nothing that the restore lost."""
    await money_lock.lock_money(db)
    if (now := await life(db)).is_a_copy:
        await pause(db)
        await mark_checked(db, f"{now.current.split()[0]} unchecked")


async def pause(db: Connection) -> None:
    await money_lock.lock_money(db)
    if not await money_lock.is_paused(db):
        await money_lock.set_paused(db, True, "the ledger", "It was restored from a backup.")
    await cases.raise_case(db, "restored", None, money_lock.RESTORE_CASE, _RESTORE_CASE_DETAIL)


async def recover_note(db: Connection, number: int, note: Note) -> None:
    """Record a note that Temporal has.

    If the ledger had lost the note, apply every part of it that needs no worker, and pause.
    """
    if not await notes.record_number(db, number, note):
        return
    match change := note.change:
        case Revoked() | DailyLimitSet():
            await _take_away_rights(db, change)
        case Erased():
            await _erase_again(db, change)
    await pause(db)


async def doubt_orders(db: Connection, runs_and_orders: Iterable[tuple[str, str]]) -> None:
    """From now on a refund on one of these orders needs a person."""
    query = "insert into ledger.lost_runs (run_id, order_id) values ($1, $2) on conflict do nothing"
    await db.executemany(query, list(runs_and_orders))


async def _take_away_rights(db: Connection, change: Revoked | DailyLimitSet) -> None:
    """Reapply a revocation or a lowered limit.

    A note never raises a limit, so someone who can write to Temporal gains no rights by forging a
    note.
    """
    for approver in await approvers.everyone(db):
        if approver.public_key != change.public_key or approver.revoked_at:
            continue
        if isinstance(change, Revoked):
            await approvers.revoke(db, approver.name)
        else:
            lower = {
                currency: min(limit, change.daily_minor[currency])
                for currency, limit in approver.daily_minor.items()
                if currency in change.daily_minor
            }
            await approvers.allow_refunds(db, approver.name, lower)


async def _erase_again(db: Connection, change: Erased) -> None:
    closed = await privacy.closed_among(db, change.run_ids)
    await doubt_orders(db, [pair for pair in change.refunded if pair[0] not in closed])
    await privacy.insert_placeholders_for_lost(db, change.run_ids)
    await privacy.erase_on_request(
        db, await privacy.closed_among(db, change.run_ids), change.orders
    )
