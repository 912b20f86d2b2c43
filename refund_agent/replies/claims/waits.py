"""Judges the periods that a text gives: when money will arrive, and how long there is to ask."""

from refund_agent.replies.claims.amounts import number_value
from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.words import has, phrase

_DAYS_IN = {"week": 7, "fortnight": 14, "month": 30}


def judge_wait(clause: Clause, known: set[str], windows: set[str], has_policy: bool) -> str | None:
    """A remark on what banks usually take is no promise, but must not stand in for the policy."""
    text = clause.text
    window = phrase("<window>").search(text)
    if window and not periods_in(window[0]) <= (windows or known):
        return "gives a time limit that no result shows"
    as_policy = has("policy|<id> (?:says|gives|allows|states)", clause.sentence)
    if as_policy and not periods_in(text) <= known:
        return "gives a period that no policy passage gives"
    wait = phrase("<wait>").search(text)
    if not wait or not has("<foretold>|<arriving>|(?:is|are) refunded", text):
        return None
    if has("<in_touch>|<negation>", text.replace(wait[0], "")):
        return None
    if has("<bank_decides>", clause.sentence) and not has_policy:
        return None
    if periods_in(wait[0]) & (known - windows if has("<arriving>", text) else known):
        return None
    return "promises a time that no policy passage gives; leave it out"


def windows_in(text: str) -> set[str]:
    """The periods that limit how long there is to ask."""
    return periods_in(" , ".join(phrase("<window>").findall(text)))


def periods_in(text: str) -> set[str]:
    """Each by its longest reading: "5-7 business days" and "a week" are both "7 day"."""
    found = set()
    for span in phrase("<span>").findall(text):
        count = number_value(phrase("<count>").findall(span)[-1]) or 1
        unit = span.replace("-", " ").split()[-1].removesuffix("s")
        found.add(f"{count * _DAYS_IN[unit]} day" if unit in _DAYS_IN else f"{count} {unit}")
    return found
