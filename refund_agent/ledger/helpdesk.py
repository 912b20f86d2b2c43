"""A helpdesk's state in the ledger: the polling cursor, the tickets to read, and the posts made."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from refund_agent.ledger.database import Connection

# Reading a ticket takes two API calls, so a backlog makes 120 calls a minute. That leaves room
# under the helpdesk's rate limit for other work.
POLLED_EVERY = timedelta(seconds=1)
POLLED_AT_ONCE = 20


class Bookmark(NamedTuple):
    since: datetime  # comments from before this time are never answered
    cursor: str | None


class Hint(NamedTuple):
    """A reminder to read one ticket."""

    hint_id: int
    thread_id: str
    pushed: bool


async def bookmark_of(db: Connection, account: str) -> Bookmark:
    await db.execute(
        "insert into ledger.helpdesks (account) values ($1) on conflict do nothing", account
    )
    [row] = await db.fetch("select since, cursor from ledger.helpdesks where account = $1", account)
    return Bookmark(*row)


async def move_bookmark(db: Connection, account: str, cursor: str) -> None:
    await db.execute("update ledger.helpdesks set cursor = $2 where account = $1", account, cursor)


async def hint(db: Connection, thread_ids: Sequence[str], *, pushed: bool) -> None:
    """Note that these tickets should be read.

    If a poll finds a ticket that already has a hint, the hint gets a new id, so that a concurrent
    `remove` cannot lose the later change.
    """
    await db.execute(
        """insert into ledger.helpdesk_hints (thread_id, pushed, polled)
        select unnest($1::text[]), $2, not $2
        on conflict (thread_id) where polled do update set hint_id = default""",
        list(dict.fromkeys(thread_ids)),
        pushed,
    )


async def hint_at_runs(db: Connection, run_ids: Sequence[str], prefix: str) -> None:
    await db.execute(
        """insert into ledger.helpdesk_hints (thread_id, pushed) select distinct thread_id, false
        from ledger.runs where run_id = any($1) and starts_with(thread_id, $2)""",
        run_ids,
        prefix,
    )


async def hints(db: Connection, limit: int) -> list[Hint]:
    """The tickets to read now. Those that a poll found wait their turn, newest first, so that a
    customer who writes after a bulk edit does not wait behind it."""
    rows = await db.fetch(
        """(select hint_id, thread_id, pushed from ledger.helpdesk_hints
            where not polled order by hint_id limit $1)
        union all (select hint_id, thread_id, pushed from ledger.helpdesk_hints
            where polled and not exists (select from ledger.helpdesks where next_read_at > now())
            order by hint_id desc limit $2)""",
        limit,
        POLLED_AT_ONCE,
    )
    return [Hint(*row) for row in rows]


async def remove(db: Connection, taken: Sequence[Hint]) -> None:
    """Delete the hints. Each polled one delays the next polled batch, for every worker."""
    await db.execute(
        """with removed as (
            delete from ledger.helpdesk_hints where hint_id = any($1) returning polled)
        update ledger.helpdesks
        set next_read_at = greatest(next_read_at, now())
            + $2::interval * (select count(*) from removed where polled)
        where exists (select from removed where polled)""",
        [taken_hint.hint_id for taken_hint in taken],
        POLLED_EVERY,
    )


async def posted(db: Connection, thread_id: str) -> dict[str, bool]:
    """For the key of each post made on the thread, whether the post was public."""
    query = "select key, public from ledger.helpdesk_posts where thread_id = $1"
    return {row[0]: row[1] for row in await db.fetch(query, thread_id)}


async def note_posted(db: Connection, thread_id: str, key: str, public: bool) -> None:
    await db.execute(
        """insert into ledger.helpdesk_posts (thread_id, key, public) values ($1, $2, $3)
        on conflict do nothing""",
        thread_id,
        key,
        public,
    )
