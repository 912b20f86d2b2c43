"""Plain statements about any other record with a status: "job J-42 completed"."""

from collections.abc import Iterator

from refund_agent.core.claims.clauses import Clause
from refund_agent.core.claims.mentions import Marked
from refund_agent.core.claims.words import TABLES, phrase

_NAMED = "(?:(?:the|your) )?(<word>)(?: <id>)?"
_IS = "(?: (?:is|was|has|been|now|already|successfully)){0,4}"


def wrong_states(
    clause: Clause, marked: Marked, statuses: dict[tuple[str, str], str]
) -> Iterator[str]:
    """`statuses` is keyed by a record's kind and id. Only a clause's own subject is judged."""
    for words, ruled_out_by in TABLES["ruled_out_by"].items():
        said = phrase(f"(?:<joiner> |<contrast> )?{_NAMED}{_IS} (?:{words})").match(clause.text)
        if not said:
            continue
        ids = {mention.text.casefold() for mention in marked.within(said[0])}
        found = {
            status
            for (kind, own_id), status in statuses.items()
            if (own_id in ids if ids else kind == said[1])
        }
        if found and found <= set(ruled_out_by.split()):
            yield f"disagrees with the record, where the status is '{min(found)}'"
