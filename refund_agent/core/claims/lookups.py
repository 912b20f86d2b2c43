"""Judges what a text makes of a look-up that gave no answer, and of when money will arrive."""

from collections.abc import Iterator

from refund_agent.core.claims.amounts import number_value
from refund_agent.core.claims.clauses import Clause
from refund_agent.core.claims.evidence import CONCEALED, Evidence
from refund_agent.core.claims.words import has, phrase
from refund_agent.core.errors import Code

_NO_ANSWER = {Code.TIMEOUT, Code.UNAVAILABLE, Code.TOOL_FAILED}


def judge_absence(clause: Clause, codes: set[str]) -> str | None:
    """`codes` are those of the failed calls, as the decider saw them."""
    text = clause.text
    if CONCEALED in codes and Code.NOT_FOUND not in codes:
        overreach = has("<nonexistent>", text) and not has("<in_this_account>", text)
        if overreach or (has("<foreign>", text) and not has("or|may|might", text)):
            return f"goes beyond {CONCEALED}; say only that it was not found on this account"
    elif has("<nonexistent>|<not_found>", text) and Code.NOT_FOUND not in codes:
        if Code.PERMISSION_DENIED in codes:
            return "says that something is missing, but the answer was PERMISSION_DENIED"
        if codes & _NO_ANSWER:
            return "says that something is missing, but the look-up failed, so that is not known"
    return None


def invented_waits(clause: Clause, evidence: Evidence) -> Iterator[str]:
    """A remark on what banks usually take is no promise, and needs no passage."""
    if has("<bank_decides>", clause.sentence):
        return
    for wait in phrase("<wait>").findall(clause.text):
        quoted = (w for text in evidence.passages for w in phrase("<span>").findall(text))
        if not any(_longest(wait) == _longest(span) for span in quoted):
            yield f"promises a time ('{wait}') that no policy passage gives; leave it out"


def _longest(wait: str) -> tuple[object, str]:
    counts = phrase("<count>").findall(wait)
    return counts and number_value(counts[-1]), wait.split()[-1].removesuffix("s")
