"""A run's report: written when it closes, and compared with the ledger whenever it is read."""

from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.core.arguments import FactsReport, Finding, ProseReport
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.core.grants import Leg, describe
from refund_agent.core.money import format_money
from refund_agent.core.report import LOST_SENDS, ActionTaken, Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.claims import check_text
from refund_agent.replies.facts import QUOTING, SYMPATHY
from refund_agent.replies.goods_facts import PARCELS, RETURN_TERMS
from refund_agent.replies.rendering import ENGLISH, bundled
from refund_agent.replies.reply import (
    answers_something,
    facts_to_tell,
    findings_of,
    in_language,
    left_open,
    write_reply,
)

MOST_ISSUES_IN_DETAIL = 5  # a grant may have hundreds of legs
[NO_SUCH_ORDER_REPLY] = bundled(ENGLISH)["order_not_found"]
_NO_FACT = OpenIssue("The run found nothing to tell the customer.")
_UNTRANSLATED = OpenIssue("The passage that answers the ticket does not exist in its language.")


def final_report(stop: Stop, terms: Terms | None, case_file: CaseFile) -> Report:
    """The decider's report, with its status overruled if the run leaves anything for a person."""
    transcript = case_file.transcript
    proposed = _accepted_report(terms, transcript)
    say = proposed.say if isinstance(proposed, FactsReport) else []
    language = transcript.language or (
        proposed.language if isinstance(proposed, FactsReport) else ENGLISH
    )
    reply_terms = terms or Terms.unopened()
    picked = facts_to_tell(reply_terms, case_file, say)
    facts = in_language(reply_terms, picked, language)

    issues = unfinished(terms, case_file, about_orders=_is_about_orders(transcript, say))
    if isinstance(proposed, FactsReport) and not stop.reason.needs_a_person:
        if not issues:
            issues += [
                OpenIssue(found.claim) for found in findings_of(reply_terms, left_open(picked))
            ]
        issues += _done_and_untold(case_file)
        issues += [_UNTRANSLATED] if len(facts) < len(picked) else []
        issues += [] if issues or answers_something(facts) else [_NO_FACT]
    questions = [stop.detail] if stop.reason.needs_a_person and stop.detail else []
    questions = list(dict.fromkeys(questions + [issue.text for issue in issues]))
    stop = _refused_with_its_action(overruled(stop, issues, case_file.legs), case_file)
    if stop.reason.needs_a_person and stop.detail and not questions:
        questions = [stop.detail]

    text = write_reply(reply_terms, facts, language, handed_over=stop.reason.needs_a_person)
    report = Report(
        status=stop.reason,
        detail=stop.detail,
        findings=findings_of(reply_terms, picked),
        hypotheses=proposed.hypotheses if proposed else [],
        open_questions=questions
        + (proposed.open_questions if proposed else _failed_calls(transcript)),
        customer_message=text.words,
        language=text.language,
        ready_to_send=reply_terms.send_replies and not stop.reason.needs_a_person and text.as_asked,
        say=say,
        told=_states(case_file),
    )
    return _with_the_deciders_words(report, proposed, case_file)


def as_it_stands(report: Report, terms: Terms | None, case_file: CaseFile) -> Report:
    """Once a refund or action that a reply tells of has changed, the reply is written afresh, and
    is only a draft. `case_file.other_legs` must have the other runs' legs in `report.told`."""
    states = _states(case_file)
    if report.told:
        changed = {state for key, state in states.items() if report.told.get(key, state) != state}
    else:  # 0.1.0 did not store `told`, but it never completed a run whose refund had failed
        changed = set() if report.status.needs_a_person else {State.FAILED} & {*states.values()}
    if not (changed and terms and case_file.transcript.turns):
        return report
    now = {"ready_to_send": False}
    if report.written_by == "decider" and changed == {State.SUCCEEDED}:
        return report.model_copy(update=now)
    language = report.language or ENGLISH
    facts = in_language(terms, facts_to_tell(terms, case_file, report.say), language)
    has_case = report.status.needs_a_person or State.FAILED in changed
    words = write_reply(terms, facts, language, handed_over=has_case).words
    return report.model_copy(update=now | {"customer_message": words, "written_by": "code"})


def _states(case_file: CaseFile) -> dict[str, State]:
    actions = {action.action_id: action.state for action, _ in case_file.actions}
    return {leg.intent_id: leg.state for leg in case_file.all_legs} | actions


def _refused_with_its_action(stop: Stop, case_file: CaseFile) -> Stop:
    """A run whose last action was turned down has not completed."""
    for action, answered in case_file.actions[-1:]:
        if stop.reason == StopReason.COMPLETED and action.state != State.SUCCEEDED:
            why = f"{action.describe()} {answered.error.message if answered.error else ''}"
            return Stop(reason=StopReason.REFUSED, detail=why.strip())
    return stop


def _done_and_untold(case_file: CaseFile) -> list[OpenIssue]:
    """Actions that were carried out, and that the reply has no sentence for."""
    return [
        OpenIssue(f"{action.describe()} The reply cannot say so: it has no fact with a sentence.")
        for action, answered in case_file.actions
        if action.state == State.SUCCEEDED and not answered.observation.facts
    ]


def _accepted_report(
    terms: Terms | None, transcript: Transcript
) -> ProseReport | FactsReport | None:
    """The report that the decider submitted, if the run accepted one."""
    accepted = [call for call, seen in transcript.observed("submit_report") if seen.ok]
    if not (accepted and terms):
        return None
    shape: type[ProseReport | FactsReport] = (
        FactsReport if terms.replies == "facts" else ProseReport
    )
    return shape.model_validate(accepted[-1].arguments)


def _is_about_orders(transcript: Transcript, say: list[str]) -> bool:
    """False for a question about parcels or policy, since a doubt about money does not affect its
    answer."""
    sentences = {name.partition(":")[0] for name in say} - set(SYMPATHY)
    of_goods = {*PARCELS, *RETURN_TERMS}
    if sentences & of_goods and sentences <= of_goods | set(QUOTING.values()):
        return False
    asked_itself = any(call.arguments.get("order_id") for call in transcript.proposed_calls)
    return asked_itself or not sentences or not sentences <= set(QUOTING.values())


def _with_the_deciders_words(
    report: Report, proposed: ProseReport | FactsReport | None, case_file: CaseFile
) -> Report:
    transcript = case_file.transcript
    if isinstance(proposed, ProseReport):
        calls = [seen for call, seen in transcript.observed() if call.name != "submit_report"]
        no_order = calls and all(seen.error and seen.error.concealed for seen in calls)
        message = NO_SUCH_ORDER_REPLY if no_order else proposed.customer_message
        prose = {"customer_message": message, "findings": proposed.findings, "language": None}
        return report.model_copy(update=prose | {"written_by": "decider"})
    if not proposed:
        return report.model_copy(update={"findings": _findings_by_code(case_file)})
    if not proposed.suggested_reply:
        return report
    objections = check_text(proposed.suggested_reply, transcript)
    return report.model_copy(
        update={"suggested_reply": proposed.suggested_reply, "objections": objections}
    )


def action_taken(legs: list[Leg], transcript: Transcript | None = None) -> ActionTaken:
    states = {leg.state for leg in legs}
    if states & UNCONFIRMED or (transcript and transcript.lost_send == "money"):
        return "refund_unknown"
    if states & ACCEPTED:
        return "refund_issued"
    return "refund_proposed" if states & {State.DRAFT, State.BY_HAND, *UNSENT} else "none"


def statement(transcript: Transcript, legs: list[Leg]) -> str:
    """What happened to money, for staff. Code writes it from the ledger."""
    sentences = [describe(leg) for leg in legs]
    if transcript.lost_send == "money":
        return LOST_SENDS["money"]
    if not any(leg.sends for leg in legs):
        sentences.insert(0, "This run sent no refund.")
    if transcript.lost_send == "action":
        return " ".join([*sentences, LOST_SENDS["action"]])
    case_file, ours = CaseFile.of(transcript), {leg.refund_id for leg in legs}
    sentences += [action.describe() for action, _ in case_file.actions]
    return " ".join(sentences + [seen.claim for seen in _observed_refunds(case_file, ours)])


def overruled(stop: Stop, issues: list[OpenIssue], legs: list[Leg]) -> Stop:
    """The decider's status stands only if the ledger bears it out."""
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


def _findings_by_code(case_file: CaseFile) -> list[Finding]:
    """The findings of a run whose decider made no report."""
    seen = [leg for leg in case_file.legs if leg.call_id in case_file.transcript.observations]
    of_gate = [Finding(claim=describe(leg), evidence=[leg.call_id]) for leg in seen]
    return _observed_refunds(case_file) + of_gate


def _observed_refunds(case_file: CaseFile, skip: set[str | None] | None = None) -> list[Finding]:
    return [
        Finding(
            claim=f"Refund {row.refund_id} of {format_money(f'{row.amount:f}', row.currency)} "
            f"on order {seen.order_id} had the status {row.status} when it was read.",
            evidence=seen.calls("books"),
        )
        for seen in case_file.orders.values()
        for row in (seen.books.refunds[:20] if seen.books else [])
        if row.refund_id not in (skip or ())
    ]


def _failed_calls(transcript: Transcript) -> list[str]:
    return [
        f"{call.call_id} ({call.name[:64]}) gave {seen.error.code}, so its answer is not known."
        for call, seen in transcript.observed()
        if seen.error and not seen.data and not seen.error.concealed
    ]
