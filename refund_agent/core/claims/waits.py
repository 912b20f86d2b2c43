"""Judges what a text says of when money will arrive."""

from decimal import Decimal

from refund_agent.core.claims.amounts import number_value
from refund_agent.core.claims.clauses import Clause
from refund_agent.core.claims.words import has, phrase


def judge_wait(clause: Clause, passages: list[str]) -> str | None:
    """A remark on what banks usually take is no promise, and needs no passage."""
    wait = phrase("<wait>").search(clause.text)
    if not wait or not has("<will>|takes|allow|expect", clause.text):
        return None
    if has("<in_touch>", clause.text) or has("<bank_decides>", clause.sentence):
        return None
    quoted = (span for text in passages for span in phrase("<span>").findall(text))
    if _longest(wait[0]) in map(_longest, quoted):
        return None
    return "promises a time that no policy passage gives; say that it depends on the bank"


def _longest(wait: str) -> tuple[Decimal | None, str]:
    """Read "within 5-7 days" as (7, "day")."""
    counts = phrase("<count>").findall(wait)
    return number_value(counts[-1]) if counts else None, wait.split()[-1].removesuffix("s")
