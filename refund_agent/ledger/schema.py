"""Numbered SQL migrations, applied once each, in one transaction, under a lock."""

from pathlib import Path

import asyncpg

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.ledger.database import Connection

_FOLDER = Path(__file__).parent / "migrations"
MIGRATIONS = {int(file.name[:3]): file for file in sorted(_FOLDER.glob("*.sql"))}
_LOCK = 0x5245_4641_0001
_TIMEOUT_SECONDS = 3600
_LAST_OF_FIRST_RELEASE = 5


async def migrate(db: Connection) -> None:
    try:
        if not await _pending(db):
            return
        await db.execute("select pg_advisory_xact_lock($1)", _LOCK, timeout=_TIMEOUT_SECONDS)
        await db.execute(
            """create schema if not exists ledger;
            create table if not exists ledger.migrations (
                version integer primary key, applied_at timestamptz not null default now())"""
        )
        for version in await _pending(db):
            await db.execute(MIGRATIONS[version].read_text(), timeout=_TIMEOUT_SECONDS)
            await db.execute("insert into ledger.migrations (version) values ($1)", version)
    except asyncpg.SyntaxOrAccessError as error:
        raise SetupError(
            f"The ledger cannot be set up ({error}). Point DATABASE_URL at a database of its "
            "own, as a user who may create schemas."
        ) from None


async def is_set_up(db: Connection) -> bool:
    return bool(await db.fetchval("select to_regclass('ledger.migrations') is not null"))


async def require_ledger(db: Connection) -> None:
    if not await is_set_up(db):
        name = await db.fetchval("select current_database()")
        raise BadInput(
            f"The database {name} holds no ledger, so nothing was done. Check DATABASE_URL. To set "
            "up a new ledger there, start a worker, or run `refund-agent up --no-worker`."
        )


async def is_up_to_date(db: Connection) -> bool:
    return not await _pending(db)


async def was_last_used_by_first_release(db: Connection) -> bool:
    """Whether 0.1.0 was the last release to use this ledger. Its workers fail after a migration."""
    pending = await _pending(db)
    return bool(pending) and 1 < pending[0] <= _LAST_OF_FIRST_RELEASE + 1


async def _pending(db: Connection) -> list[int]:
    applied = set()
    if await is_set_up(db):
        applied = {row[0] for row in await db.fetch("select version from ledger.migrations")}
    if applied - MIGRATIONS.keys():
        raise SetupError(
            f"The ledger's schema is version {max(applied)}, and this refund-agent knows only up "
            f"to {max(MIGRATIONS)}. Upgrade refund-agent."
        )
    return [version for version in MIGRATIONS if version not in applied]
