"""The pool of Postgres connections. Every kind of outage is raised as `DatabaseDown`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import TYPE_CHECKING, Self, TypeAlias

import asyncpg
from pydantic import BaseModel

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.ledger.database_url import Target, read_database_url

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

STATEMENT_SECONDS = 30
# How long a successful write check is trusted. Anyone may request /healthz, and each check leaves
# rows to vacuum.
WRITE_CHECK_SECONDS = 5
# A frozen worker must not hold a lock for ever.
_NO_FROZEN_LOCKS = "idle_in_transaction_session_timeout = '15s'"
_OUTAGES = (
    OSError,  # includes TimeoutError
    asyncpg.PostgresConnectionError,
    asyncpg.InvalidAuthorizationSpecificationError,  # a rotated password must not fail runs
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresIOError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.InvalidCachedStatementError,  # after a migration; the retry prepares the query again
)


def columns(model: type[BaseModel], *excluded: str) -> str:
    """A model's fields as a column list. `select *` would break when a migration adds a column."""
    return ", ".join(name for name in model.model_fields if name not in excluded)


class DatabaseDown(SetupError):
    def __init__(self, cause: Exception) -> None:
        fault, fix = (
            "cannot be reached",
            "Check DATABASE_URL, or unset it and run `refund-agent up`",
        )
        if isinstance(cause, asyncpg.ReadOnlySQLTransactionError | asyncpg.DiskFullError):
            fault, fix = (
                "takes no writes",
                "Check its disk, and that DATABASE_URL names the primary",
            )
        super().__init__(f"Postgres {fault} ({str(cause) or type(cause).__name__}). {fix}.")


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", behind_pooler: bool) -> None:
        self._pool = pool
        self._behind_pooler = behind_pooler
        self._known_writable_until = 0.0

    @classmethod
    async def connect(cls, url: str, size: int = 10) -> Self:
        try:
            target = read_database_url(url)
            behind_pooler = await _is_behind_pooler(target)
            pool = await asyncpg.create_pool(
                target.dsn,
                min_size=0,
                max_size=size,
                timeout=target.timeout_seconds,
                command_timeout=STATEMENT_SECONDS,
                # Behind a pooler, each transaction may get another server connection.
                statement_cache_size=0 if behind_pooler else 200,
                init=None if behind_pooler else _set_up_session,
                reset=_keep_session,
            )
        except OSError as error:  # before ValueError, since a certificate error is both
            raise DatabaseDown(error) from None
        except ValueError:  # its message may quote the password
            raise BadInput(
                "DATABASE_URL must look like postgresql://user:pass@host/db, and with "
                "sslmode=verify-full it needs sslrootcert=FILE or sslrootcert=system."
            ) from None
        except asyncpg.UndefinedObjectError as error:
            raise BadInput(
                f"Postgres refuses DATABASE_URL: {error}. Remove that from it."
            ) from None
        except (*_OUTAGES, asyncpg.PostgresError) as error:
            raise DatabaseDown(error) from None
        return cls(pool, behind_pooler)

    async def aclose(self) -> None:
        await self._pool.close()

    async def prove_writable(self) -> None:
        """Raise `DatabaseDown` unless Postgres takes writes.

        A full disk still accepts a row that fits in an existing page, so the check creates a table,
        which needs a new file.
        """
        async with self.transaction() as db:
            if await db.fetchval("show transaction_read_only") == "on":
                raise asyncpg.ReadOnlySQLTransactionError("it is read-only")
            may_create = "select has_database_privilege(current_database(), 'temporary')"
            if monotonic() < self._known_writable_until or not await db.fetchval(may_create):
                return
            try:
                await db.execute("create temporary table probe on commit drop as select 1")
            except asyncpg.PostgresError as error:  # a quota or a read-only mount has other codes
                raise asyncpg.DiskFullError(str(error)) from None
        self._known_writable_until = monotonic() + WRITE_CHECK_SECONDS

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """A transaction. Make no network call while it is open.

        The isolation level is always read committed, whatever the database's default, because a
        read after taking a lock must see what the lock's last holder wrote.
        """
        async with self._connection() as db, db.transaction(isolation="read_committed"):
            if self._behind_pooler:
                await db.execute(f"set local {_NO_FROZEN_LOCKS}")
            yield db

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[Connection]:
        """A connection for reads, or for a write that is a single statement."""
        async with self.transaction() if self._behind_pooler else self._connection() as db:
            yield db

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Connection]:
        """A transaction in which all reads see the same moment."""
        async with self._connection() as db, db.transaction(isolation="repeatable_read"):
            yield db

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        try:
            async with self._pool.acquire(timeout=STATEMENT_SECONDS) as db:
                yield db
        except _OUTAGES as error:
            self._known_writable_until = 0
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # A demoted primary keeps its connections open. New connections reach the new
                # primary.
                await self._pool.expire_connections()
            raise DatabaseDown(error) from None


async def _is_behind_pooler(target: Target) -> bool:
    """Detect PgBouncer and similar poolers, which give a client a made-up backend process id."""
    db = await asyncpg.connect(target.dsn, timeout=target.timeout_seconds, statement_cache_size=0)
    try:
        async with db.transaction():
            return bool(await db.fetchval("select pg_backend_pid()") != db.get_server_pid())
    finally:
        await db.close()


async def _set_up_session(db: "asyncpg.Connection[asyncpg.Record]") -> None:
    await db.execute(
        f"set {_NO_FROZEN_LOCKS}; set default_transaction_isolation = 'read committed'"
    )


async def _keep_session(db: object) -> None:
    """Skip asyncpg's reset of a released connection.

    We never change a session after setting it up, so the round trip is not needed.
    """
