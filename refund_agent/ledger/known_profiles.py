"""The profiles that workers have loaded, each with its rungs."""

from refund_agent.ledger.database import Connection


async def publish(db: Connection, rungs: dict[str, list[int]]) -> None:
    await db.executemany(
        """insert into ledger.profiles (name, rungs) values ($1, $2)
        on conflict (name) do update set rungs = excluded.rungs""",
        sorted(rungs.items()),
    )


async def published(db: Connection) -> dict[str, list[int]]:
    return {
        row["name"]: row["rungs"]
        for row in await db.fetch("select name, rungs from ledger.profiles")
    }
