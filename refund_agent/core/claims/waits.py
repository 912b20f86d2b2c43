"""Judges the periods that a text gives: when money will arrive, and how long there is to ask."""

from refund_agent.core.claims.amounts import number_value
from refund_agent.core.claims.clauses import Clause
from refund_agent.core.claims.words import has, phrase

_DAYS_IN = {"week": 7, "fortnight": 14, "month": 30}


def judge_wait(clause: Clause, known: set[str]) -> str | None:
    """A remark on what banks usually take is no promise, and needs no passage."""
    window = phrase("<window>").search(clause.text)
    if window and not periods_in(window[0]) <= known:
        return "gives a time limit that no result shows"
    wait = phrase("<wait>").search(clause.text)
    if not wait or not has("<foretold>", clause.text):
        return None
    if has("<in_touch>|<negation>", clause.text) or has("<bank_decides>", clause.sentence):
        return None
    if periods_in(wait[0]) & known:
        return None
    return "promises a time that no policy passage gives; leave it out"


def periods_in(text: str) -> set[str]:
    """Each by its longest reading: "5-7 business days" and "a week" are both "7 day"."""
    found = set()
    for span in phrase("<span>").findall(text):
        count = number_value(phrase("<count>").findall(span)[-1]) or 1
        unit = span.replace("-", " ").split()[-1].removesuffix("s")
        found.add(f"{count * _DAYS_IN[unit]} day" if unit in _DAYS_IN else f"{count} {unit}")
    return found
