"""Judges details that only a result can supply: a cause, a destination, a fee, a percentage."""

import re
from collections.abc import Iterator

from refund_agent.core.effects import State
from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.refunds import RefundRecord
from refund_agent.replies.claims.words import FACTS, has, phrase

_PERCENTAGE = re.compile(r"(?<![\w.])([\w.]{1,12}) ?(?:%|per ?cent\b)")
_UNEXPLAINED = {State.FAILED, State.REJECTED}


def unbacked_details(clause: Clause, in_fields: set[str], in_passages: set[str]) -> Iterator[str]:
    """A passage can back what is on offer, but only a field can back what happened in this case."""
    tables = [(FACTS["terms"], in_passages)]
    if not clause.conditional and not has("<speculation>", clause.text):
        tables.append((FACTS["events"], set()))
    for table, also in tables:
        for words, backing in table.items():
            said = phrase(words).search(clause.text)
            if not said or has("<negation>", clause.text[: said.start()]):
                continue
            needed = backing.split() or re.findall("[a-z]+", said[0])[:1]
            if in_fields.isdisjoint(needed) and also.isdisjoint(needed):
                yield "gives a detail or a cause that no result shows; leave it out"


def judge_percentage(text: str, passages: list[str], in_fields: set[str]) -> str | None:
    said = set(_PERCENTAGE.findall(text)) - {"100"}
    if not said or "percent" in in_fields:
        return None
    known = {number for passage in passages for number in _PERCENTAGE.findall(passage.lower())}
    return None if said <= known else "gives a percentage that no result shows"


def judge_cause(clause: Clause, record: RefundRecord, in_fields: set[str]) -> str | None:
    """The gate names the cause of a denial. Nothing names that of a failure or a rejection."""
    said = has("<stopped_because>", clause.text) or (
        has("^because", clause.text) and has("<stopped_because>", clause.sentence)
    )
    if not said or not record.refunds or {r.state for r in record.refunds} - _UNEXPLAINED:
        return None
    if has("<speculation>|<no_cause>", clause.sentence) or has("<only_the_outcome>", clause.text):
        return None
    if "failure" in in_fields:
        return None
    return "gives a cause, but the record does not say why the refund was stopped"
