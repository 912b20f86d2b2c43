"""Full-text search over the passages of the shop's documents that are stored in a run's terms."""

from refund_agent.core.terms import Passage
from refund_agent.ledger import Ledger

MAX_PASSAGES = 3
# One shared word, such as "refund", does not make a passage an answer.
MIN_SHARE_OF_WORDS = 0.5


async def search(ledger: Ledger, passages: list[Passage], query: str) -> list[Passage]:
    """The best passages first, ranked by the share of the query's words that each contains, and
    then by the share in its title.
    """
    async with ledger.reading() as db:
        rows = await db.fetch(
            """with words as (select unnest(tsvector_to_array(to_tsvector('english', $1))) as word)
            select place
            from unnest($2::text[], $3::text[]) with ordinality as p(title, text, place),
                lateral (select tsvector_to_array(to_tsvector('english', title)) as in_title,
                    tsvector_to_array(to_tsvector('english', title || ' ' || text)) as in_all
                ) as has,
                lateral (select avg((word = any(in_all))::int) as share,
                    avg((word = any(in_title))::int) as title_share from words) as score
            where share >= $4
            order by share desc, title_share desc, place limit $5""",
            query,
            [p.title for p in passages],
            [p.text for p in passages],
            MIN_SHARE_OF_WORDS,
            MAX_PASSAGES,
        )
    return [passages[row["place"] - 1] for row in rows]
