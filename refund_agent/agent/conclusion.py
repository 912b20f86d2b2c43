"""How a run really ends. The decider's status stands only if the ledger bears it out (G8, G9)."""

from typing import NamedTuple

from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import UNCONFIRMED, State
from refund_agent.core.facts import Fact
from refund_agent.core.grants import Leg, describe
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY
from refund_agent.replies.goods_facts import PARCELS, RETURN_TERMS
from refund_agent.replies.reply import (
    answers_something,
    facts_to_tell,
    findings_of,
    in_language,
    left_open,
)

MOST_ISSUES_IN_DETAIL = 5  # a grant may have hundreds of legs
_NO_FACT = OpenIssue("The run found nothing to tell the customer.")
_UNTRANSLATED = OpenIssue("The passage that answers the ticket does not exist in its language.")


class Conclusion(NamedTuple):
    stop: Stop
    open_questions: list[str]  # what is left for a person
    facts: list[Fact]  # those that were picked, and those that code must tell


def conclude(
    stop: Stop,
    terms: Terms,
    case_file: CaseFile,
    picks: list[str],
    language: str,
    *,
    in_own_words: bool = False,
) -> Conclusion:
    """`in_own_words` means that the reply is the model's letter, which can answer what no fact
    does."""
    facts = facts_to_tell(terms, case_file, picks)
    issues = unfinished(
        terms, case_file, about_orders=_is_about_orders(case_file.transcript, picks)
    )
    if not stop.reason.needs_a_person:
        issues = issues or [OpenIssue(one.claim) for one in findings_of(terms, left_open(facts))]
        if not in_own_words:
            worded = in_language(terms, facts, language)
            issues += _done_and_untold(case_file)
            issues += [_UNTRANSLATED] if len(worded) < len(facts) else []
            issues += [] if issues or answers_something(worded) else [_NO_FACT]
    questions = [stop.detail] if stop.reason.needs_a_person and stop.detail else []
    questions = list(dict.fromkeys(questions + [issue.text for issue in issues]))
    stop = _refused_with_its_action(overruled(stop, issues, case_file.legs), case_file)
    if stop.reason.needs_a_person and stop.detail and not questions:
        questions = [stop.detail]
    return Conclusion(stop, questions, facts)


def overruled(stop: Stop, issues: list[OpenIssue], legs: list[Leg]) -> Stop:
    if stop.reason.needs_a_person:
        return stop
    last = legs[-1] if legs and stop.reason == StopReason.COMPLETED else None
    if last and last.state == State.DENIED and not any(leg.state in UNCONFIRMED for leg in legs):
        return Stop(
            reason=StopReason.POLICY_BLOCKED,
            detail=f"{describe(last)} {last.detail or last.verdict}",
        )
    if issues:
        detail = " ".join(issue.text for issue in issues[:MOST_ISSUES_IN_DETAIL])
        return Stop(reason=StopReason.ESCALATED, detail=detail)
    if last and last.state == State.REJECTED:
        return Stop(reason=StopReason.REFUSED, detail=describe(last))
    return stop


def _refused_with_its_action(stop: Stop, case_file: CaseFile) -> Stop:
    """A run whose last change was turned down has not completed."""
    for action, answered in case_file.actions[-1:]:
        since = case_file.answered[case_file.answered.index(answered) :]
        if stop.reason == StopReason.COMPLETED and not any(one.is_made for one in since):
            why = f"{action.describe()} {answered.error.message if answered.error else ''}"
            return Stop(reason=StopReason.REFUSED, detail=why.strip())
    return stop


def _done_and_untold(case_file: CaseFile) -> list[OpenIssue]:
    """Actions that were carried out, and that the reply has no sentence for."""
    return [
        OpenIssue(f"{action.describe()} It has no facts, so the reply cannot say what it did.")
        for action, answered in case_file.actions
        if action.state == State.SUCCEEDED and not answered.observation.facts
    ]


def _is_about_orders(transcript: Transcript, say: list[str]) -> bool:
    """False for a question about parcels or policy, since a doubt about money does not affect its
    answer."""
    sentences = {name.partition(":")[0] for name in say} - set(SYMPATHY)
    of_goods = {*PARCELS, *RETURN_TERMS, "return_would_pay"}
    of_policy = {*QUOTING.values(), "how_to_return", "variant", "no_product_found"}
    if sentences & of_goods and sentences <= of_goods | of_policy:
        return False
    asked_itself = any(call.arguments.get("order_id") for call in transcript.proposed_calls)
    return asked_itself or not sentences or not sentences <= of_policy
