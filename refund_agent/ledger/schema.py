"""Numbered SQL migrations, applied once each, in one transaction, under a lock."""

from pathlib import Path

import asyncpg

from refund_agent.core.errors import SetupError
from refund_agent.database import Connection

MIGRATIONS = {
    int(file.name[:3]): file for file in (Path(__file__).parent / "migrations").glob("*.sql")
}
_MIGRATION_LOCK = 0x5245_4641_0001
_MIGRATION_SECONDS = 3600


async def migrate(db: Connection) -> None:
    if await _version(db) == max(MIGRATIONS):
        return
    await db.execute(
        "select pg_advisory_xact_lock($1)", _MIGRATION_LOCK, timeout=_MIGRATION_SECONDS
    )
    try:
        await db.execute(
            """create schema if not exists ledger;
            create table if not exists ledger.migrations (
                version integer primary key, applied_at timestamptz not null default now())"""
        )
        for version in range(await _version(db) + 1, max(MIGRATIONS) + 1):
            await db.execute(MIGRATIONS[version].read_text(), timeout=_MIGRATION_SECONDS)
            await db.execute("insert into ledger.migrations (version) values ($1)", version)
    except asyncpg.SyntaxOrAccessError as error:
        raise SetupError(
            f"The ledger cannot be set up ({error}). Point DATABASE_URL at a database of its "
            "own, as a user who may create schemas."
        ) from None


async def _version(db: Connection) -> int:
    if not await db.fetchval("select to_regclass('ledger.migrations') is not null"):
        return 0
    version: int = await db.fetchval("select coalesce(max(version), 0) from ledger.migrations")
    if version > max(MIGRATIONS):
        raise SetupError(
            f"The ledger's schema is version {version}, and this refund-agent knows only up to "
            f"{max(MIGRATIONS)}. Upgrade refund-agent."
        )
    return version
