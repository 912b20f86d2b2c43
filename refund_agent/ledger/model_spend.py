"""The day's estimated model cost, shared by all workers.

A request reserves its highest possible cost first, and gives back what it did not use.
"""

from datetime import date

from refund_agent.ledger.database import Connection


async def reserve(db: Connection, microusd: int, ceiling_microusd: int) -> date | None:
    """Reserve a cost. Return the UTC day charged, or `None` if the ceiling would be exceeded."""
    day: date | None = await db.fetchval(
        """insert into ledger.model_spend as spent
        select (now() at time zone 'utc')::date, $1::bigint where $1::bigint <= $2::bigint
        on conflict (day) do update set microusd = spent.microusd + $1
        where spent.microusd + $1 <= $2 returning day""",
        microusd,
        ceiling_microusd,
    )
    return day


async def give_back(db: Connection, day: date, microusd: int) -> None:
    query = "update ledger.model_spend set microusd = microusd - $2 where day = $1"
    await db.execute(query, day, microusd)
