"""What a closing run leaves for a person, as its case will say it."""

from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.core.budget import StopReason
from refund_agent.core.report import Report
from refund_agent.core.terms import Terms
from refund_agent.core.text import clip
from refund_agent.core.transcript import Transcript
from refund_agent.intake.order_ids import orders_named
from refund_agent.ledger import cases
from refund_agent.ledger.follow_ups import HandOver
from refund_agent.replies.case_file import CaseFile

CASE_CHARACTERS = 4_000
_TO_TRANSLATE = (
    "The reply was not sent, as code has no sentences for it in the customer's language. "
    "Translate the draft and send it."
)
_CAUSES = {
    StopReason.ESCALATED: "A matter that the agent left to a person",
    StopReason.POLICY_BLOCKED: "A refund that policy denied",
    StopReason.BUDGET_EXHAUSTED: "Out of budget",
    StopReason.TIMED_OUT: "Out of time",
    StopReason.CANCELLED: "Cancelled by a person",
    StopReason.FAILED: "A fault or a wrong setting",
}


def left_for_a_person(
    terms: Terms | None, case_file: CaseFile, report: Report, subjects_with_a_case: set[str]
) -> HandOver | None:
    """None if the run is finished, or every open issue already has a case of its own."""
    if not report.status.needs_a_person:
        if not (report.lacks_sentences and terms and terms.send_replies):
            return None
        issue = OpenIssue("", cause="A reply to translate")
        return HandOver(_TO_TRANSLATE, _about(report, case_file, [issue]))
    issues = unfinished(terms, case_file)
    has_case = {issue.text for issue in issues if issue.subjects & subjects_with_a_case}
    left = [text for text in report.open_questions if text not in has_case]
    if has_case and not left:
        return None
    detail = clip(" ".join(left), CASE_CHARACTERS) or f"The run ended as {report.status}."
    return HandOver(detail, _about(report, case_file, [one for one in issues if one.text in left]))


def _about(report: Report, case_file: CaseFile, issues: list[OpenIssue]) -> cases.About:
    """A case is about the first issue with money, or else the order that the customer meant."""
    meant = _orders_meant(case_file)
    concerned = {*meant, *(leg.order_id for leg in case_file.legs)}
    first = min(
        issues,
        key=lambda issue: (not issue.money, issue.order_id not in {*concerned, None}),
        default=OpenIssue(""),
    )
    amount, currency = first.money if first.money and first.money[0] else (None, None)
    cause = _CAUSES.get(report.status, first.cause)
    if report.status == StopReason.ESCALATED:
        cause = first.cause or cause
    order_id = first.order_id
    if meant and not amount and order_id not in concerned:
        order_id = meant[0]
    others = {key for key in case_file.orders if case_file.customer_names(key)}
    others |= {issue.order_id for issue in issues if issue.order_id}
    return cases.About(order_id, amount, currency, cause, tuple(sorted(others - {order_id})))


def _orders_meant(case_file: CaseFile) -> list[str]:
    """The orders that the customer most likely means, or none if nothing tells them apart.

    The customer's latest words count most. Each later clue only narrows what they left open.
    """
    transcript, seen = case_file.transcript, case_file.orders
    named = [orders_named(text, seen) for text in reversed(transcript.texts)]
    read = [order_id for order_id, order in seen.items() if order.books]
    since_answer = _calls_since_the_last_answer(transcript)
    clues = [
        named[0],
        [one for one in read if seen[one].shown_by["books"] in since_answer],
        *named[1:],
        [
            order_id for order_id, order in seen.items() if order.gate_answers
        ],  # a refund was asked for
        read,
    ]
    meant: list[str] = []
    for clue in clues:
        meant = [one for one in meant if one in clue] or meant or clue
    return meant if len(meant) == 1 or any(named) else []


def _calls_since_the_last_answer(transcript: Transcript) -> set[str]:
    heard = max((turn.inbox.messages_heard for turn in transcript.turns), default=0)
    turns = [turn for turn in transcript.turns if heard and turn.inbox.messages_heard == heard]
    return {call.call_id for turn in turns for call in turn.calls}
