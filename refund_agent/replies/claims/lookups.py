"""Judges what a text makes of a look-up that gave no answer, and deeds that no call did."""

import re
from dataclasses import dataclass

from refund_agent.core.errors import Code
from refund_agent.core.transcript import Call, Observation
from refund_agent.replies.claims.evidence import CONCEALED, code_seen
from refund_agent.replies.claims.refunds import RefundRecord
from refund_agent.replies.claims.words import has, phrase

_NO_ANSWER = {Code.TIMEOUT, Code.UNAVAILABLE, Code.TOOL_FAILED}


@dataclass(frozen=True)
class Lookups:
    codes: set[str]  # of the calls that failed, as the decider saw them
    answered: set[str]  # the words in the names of the tools that never failed


def read_lookups(observed: list[tuple[Call, Observation]]) -> Lookups:
    # A repeat of a call takes its place, so a failure that a retry cured is forgotten.
    latest = {(call.name, repr(sorted(call.arguments.items()))): seen for call, seen in observed}
    failed = {name for (name, _), seen in latest.items() if seen.error}
    return Lookups(
        codes={code_seen(seen.error) for seen in latest.values() if seen.error},
        answered=_words(" ".join(name for name, _ in latest)) - _words(" ".join(failed)),
    )


def judge_absence(text: str, lookups: Lookups) -> str | None:
    codes = lookups.codes
    if Code.NOT_FOUND in codes:
        return None
    if CONCEALED in codes:
        overreach = has("<nonexistent>", text) and not has("<in_this_account>", text)
        if overreach or (has("<foreign>", text) and not has("or|may|might", text)):
            return f"goes beyond {CONCEALED}; say only that it was not found on this account"
    elif (
        Code.PERMISSION_DENIED in codes and has("<foreign>", text) and not has("or|may|might", text)
    ):
        return "says whose it is, but the answer was only PERMISSION_DENIED"
    elif has("<nonexistent>|<not_found>", text) and not _words(text) & lookups.answered:
        if Code.PERMISSION_DENIED in codes:
            return "says that something is missing, but the answer was PERMISSION_DENIED"
        if codes & _NO_ANSWER:
            return "says that something is missing, but the look-up failed, so that is not known"
    return None


def judge_deed(text: str, lookups: Lookups) -> str | None:
    """A deed stands if a tool with that verb in its name answered: `reset_password`, "reset"."""
    deed = phrase("<reached_out>").search(text)
    if not deed and not has("<refund>|<paperwork>", text):
        deed = phrase("<our_deed>").search(text)
    if not deed or has("<negation>", text):
        return None
    verb = next(filter(None, deed.groups())).replace("-", "")
    stem = "send" if verb == "sent" else verb[:4]
    if any(word.startswith(stem) for word in lookups.answered):
        return None
    return "says that you did something that no call of this run did"


def judge_read(text: str, sentence: str, lookups: Lookups, record: RefundRecord) -> str | None:
    """To say "I have checked your order" needs an answer about one."""
    read = phrase("<we_read>").search(text)
    if not read or read[1] in lookups.answered or has("but|<negation>", sentence):
        return None
    shown = bool(record.orders_read or record.refunds) if read[1] == "refund" else not record.blank
    return None if shown else f"says that you read the {read[1]}, but no call has shown it"


def _words(text: str) -> set[str]:
    words = {word.removesuffix("s") for word in re.findall("[a-z]+", text)}
    return words | {"payment"} if "charge" in words else words
