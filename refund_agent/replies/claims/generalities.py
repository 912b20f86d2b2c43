"""Tells a general rule, such as "duplicate charges are refunded", from a claim about this case."""

from refund_agent.replies.claims.clauses import Clause
from refund_agent.replies.claims.words import ends, has, phrase, starts


def opens_a_rule(clause: Clause) -> bool:
    """From here on, the plain present tense may describe how things work."""
    return clause.conditional or has("policy", clause.text) or starts("<any_case>", clause.text)


def states_a_fact(clause: Clause) -> bool:
    """As against a rule, a possibility, or sympathy with what the customer reports."""
    unsure = has("<seeming>|<usually>", clause.sentence) or has("<modal>", clause.text)
    return not (unsure or clause.conditional or starts("<any_case>", clause.text))


def is_impersonal(text: str) -> bool:
    """Nothing ties it to this customer or to a time."""
    return not has("<this_case>|<here_and_now>|<anchored>", text.replace("you will see", ""))


def is_rule(before: str, after: str, among_rules: bool) -> bool:
    """`after` starts with the status."""
    if has("<this_case>", before):
        return False
    if has("<policy>|<usually>", before):
        return True
    plural = has("<plural>(?: <word>){0,8} (?:are|will|take|need|require)", before)
    if plural and not has("<particular>", before):
        return True
    return among_rules and _is_timeless(before, after)


def _is_timeless(before: str, after: str) -> bool:
    if has("<here_and_now>", phrase("<other_amount>").sub("", before + after)):
        return False
    passive = ends("(?:is|are|gets?)<adverbs>", before) and starts("<deed>", after)
    adjective = not before.strip() and starts("<word> <plural>", after)
    return passive or adjective or starts("<habit>", after) or ends("<stays>", before)
