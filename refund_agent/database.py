"""A pool of Postgres connections whose outages are one kind of error."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self, TypeAlias

import asyncpg
from pydantic import BaseModel

from refund_agent.core.errors import BadInput, SetupError

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
# A frozen worker must not hold a lock for ever.
_NO_FROZEN_LOCKS = "idle_in_transaction_session_timeout = '15s'"
_OUTAGES = (
    OSError,  # TimeoutError is one
    asyncpg.PostgresConnectionError,
    asyncpg.InvalidAuthorizationSpecificationError,  # a rotated password must not fail runs
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.InvalidCachedStatementError,  # a migration has changed a table; the retry prepares anew
)


def columns(model: type[BaseModel], *but: str) -> str:
    """A model's fields, for a query. With `*`, a migration's new column would fail it."""
    return ", ".join(name for name in model.model_fields if name not in but)


class DatabaseDown(SetupError):
    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"Postgres cannot be reached ({str(cause) or type(cause).__name__}). "
            "Check DATABASE_URL, or unset it and run `refund-agent up`."
        )


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", behind_pooler: bool) -> None:
        self._pool = pool
        self._behind_pooler = behind_pooler

    @classmethod
    async def connect(cls, url: str, size: int = 10) -> Self:
        try:
            behind_pooler = await _is_behind_pooler(url)
            pool = await asyncpg.create_pool(
                url,
                min_size=0,
                max_size=size,
                timeout=CONNECT_SECONDS,
                command_timeout=STATEMENT_SECONDS,
                # Behind a pooler, each transaction may get another server connection.
                statement_cache_size=0 if behind_pooler else 200,
                init=None if behind_pooler else _set_up_session,
                reset=_keep_session,
            )
        except OSError as error:  # first, as a bad certificate is a ValueError too
            raise DatabaseDown(error) from None
        except ValueError:  # its message may quote the password
            raise BadInput(
                "DATABASE_URL must look like postgresql://user:pass@host/db, and with "
                "sslmode=verify-full it needs sslrootcert=FILE."
            ) from None
        except (*_OUTAGES, asyncpg.PostgresError) as error:
            raise DatabaseDown(error) from None
        return cls(pool, behind_pooler)

    async def aclose(self) -> None:
        await self._pool.close()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """Make no network call in here. A read after a lock must see what the lock waited for,
        so the isolation is never left to the database's default."""
        async with self._connection() as db, db.transaction(isolation="read_committed"):
            if self._behind_pooler:
                await db.execute(f"set local {_NO_FROZEN_LOCKS}")
            yield db

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[Connection]:
        """For reads, or for a write that is one statement."""
        async with self.transaction() if self._behind_pooler else self._connection() as db:
            yield db

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Connection]:
        """Several reads that all see one moment."""
        async with self._connection() as db, db.transaction(isolation="repeatable_read"):
            yield db

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        try:
            async with self._pool.acquire(timeout=STATEMENT_SECONDS) as db:
                yield db
        except _OUTAGES as error:
            raise DatabaseDown(error) from None


async def _is_behind_pooler(url: str) -> bool:
    """PgBouncer and its like make up the process id that they greet a client with."""
    db = await asyncpg.connect(url, timeout=CONNECT_SECONDS, statement_cache_size=0)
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
    """Nothing else changes a session, so a released connection needs no round trip."""
