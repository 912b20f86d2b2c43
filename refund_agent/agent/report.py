"""A run's report: written when it closes, and compared with the ledger whenever it is read."""

from refund_agent.agent.statement import code_findings, failed_calls, overruled
from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.draft import FactsReport, ProseReport
from refund_agent.core.effects import State
from refund_agent.core.grants import Leg
from refund_agent.core.report import Report
from refund_agent.core.results import actions_in
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Transcript
from refund_agent.replies.catalogue import ENGLISH, bundled
from refund_agent.replies.claims import check_text
from refund_agent.replies.facts import QUOTING, SYMPATHY
from refund_agent.replies.goods_facts import PARCELS, RETURN_TERMS
from refund_agent.replies.reply import (
    answers_something,
    facts_to_tell,
    findings_of,
    in_language,
    left_open,
    write_reply,
)
from refund_agent.replies.seen import seen_orders

[NO_SUCH_ORDER_REPLY] = bundled(ENGLISH)["order_not_found"]
_NO_FACT = OpenIssue("The run found nothing to tell the customer.")
_UNTRANSLATED = OpenIssue("The passage that answers the ticket does not exist in its language.")


def intents_seen(transcript: Transcript) -> list[str]:
    """The legs that the run's reads showed. Its reply may tell of them as well as of its own."""
    books = [seen.books for seen in seen_orders(transcript).values() if seen.books]
    ids = [row.intent_id for one in books for row in one.refunds]
    return [*filter(None, ids), *(leg.intent_id for one in books for leg in one.open_requests)]


def final_report(
    stop: Stop,
    terms: RunConfig | None,
    transcript: Transcript,
    intents: list[Leg],
    seen: list[Leg] | None = None,
) -> Report:
    """`intents` are the run's own legs, and `seen` those of `intents_seen`."""
    ledger = [*(seen or []), *intents]
    proposed = _accepted(terms, transcript)
    say = proposed.say if isinstance(proposed, FactsReport) else []
    language = transcript.language or (
        proposed.language if isinstance(proposed, FactsReport) else ENGLISH
    )
    wording = terms or RunConfig.unopened()
    picked = facts_to_tell(wording, transcript, ledger, say)
    facts = in_language(wording, picked, language)

    issues = unfinished(terms, transcript, intents, about_orders=_is_about_orders(transcript, say))
    if isinstance(proposed, FactsReport) and not stop.reason.needs_a_person:
        if not issues:
            issues += [OpenIssue(found.claim) for found in findings_of(wording, left_open(picked))]
        issues += _done_and_untold(transcript)
        issues += [_UNTRANSLATED] if len(facts) < len(picked) else []
        issues += [] if issues or answers_something(facts) else [_NO_FACT]
    questions = [stop.detail] if stop.reason.needs_a_person and stop.detail else []
    questions = list(dict.fromkeys(questions + [issue.text for issue in issues]))
    stop = _refused_with_its_action(overruled(stop, issues, intents), transcript)
    if stop.reason.needs_a_person and stop.detail and not questions:
        questions = [stop.detail]

    text = write_reply(wording, facts, language, handed_over=stop.reason.needs_a_person)
    report = Report(
        status=stop.reason,
        detail=stop.detail,
        findings=findings_of(wording, picked),
        hypotheses=proposed.hypotheses if proposed else [],
        open_questions=questions
        + (proposed.open_questions if proposed else failed_calls(transcript)),
        customer_message=text.words,
        language=text.language,
        ready_to_send=wording.send_replies and not stop.reason.needs_a_person and text.as_asked,
        say=say,
        told=_states(transcript, ledger),
    )
    return _with_the_deciders_words(report, proposed, transcript, intents)


def as_it_stands(
    report: Report, terms: RunConfig | None, transcript: Transcript, ledger: list[Leg]
) -> Report:
    """Once a refund or action in it has changed, a reply is written afresh, and is a draft.

    `ledger` has the run's own legs, and those in `report.told`.
    """
    states = _states(transcript, ledger)
    if report.told:
        changed = {state for key, state in states.items() if report.told.get(key, state) != state}
    else:  # 0.1.0 did not keep what it told, but it finished no run over a failed refund
        changed = set() if report.status.needs_a_person else {State.FAILED} & {*states.values()}
    if not (changed and terms and transcript.turns):
        return report
    now = {"ready_to_send": False}
    if report.written_by == "decider" and changed == {State.SUCCEEDED}:
        return report.model_copy(update=now)
    language = report.language or ENGLISH
    facts = in_language(terms, facts_to_tell(terms, transcript, ledger, report.say), language)
    has_case = report.status.needs_a_person or State.FAILED in changed
    words = write_reply(terms, facts, language, handed_over=has_case).words
    return report.model_copy(update=now | {"customer_message": words, "written_by": "code"})


def _states(transcript: Transcript, ledger: list[Leg]) -> dict[str, State]:
    actions = {action.action_id: action.state for _, action in actions_in(transcript)}
    return {leg.intent_id: leg.state for leg in ledger} | actions


def _refused_with_its_action(stop: Stop, transcript: Transcript) -> Stop:
    """A run whose last action was turned down has not completed."""
    for call_id, action in actions_in(transcript)[-1:]:
        if stop.reason == StopReason.COMPLETED and action.state != State.SUCCEEDED:
            error = transcript.observations[call_id].error
            why = f"{action.describe()} {error.message if error else ''}"
            return Stop(reason=StopReason.REFUSED, detail=why.strip())
    return stop


def _done_and_untold(transcript: Transcript) -> list[OpenIssue]:
    return [
        OpenIssue(f"{action.describe()} The reply cannot say so: it has no fact with a sentence.")
        for call_id, action in actions_in(transcript)
        if action.state == State.SUCCEEDED and not transcript.observations[call_id].facts
    ]


def _accepted(terms: RunConfig | None, transcript: Transcript) -> ProseReport | FactsReport | None:
    accepted = [call for call, seen in transcript.observed("submit_report") if seen.ok]
    if not (accepted and terms):
        return None
    shape: type[ProseReport | FactsReport] = (
        FactsReport if terms.replies == "facts" else ProseReport
    )
    return shape.model_validate(accepted[-1].arguments)


def _is_about_orders(transcript: Transcript, say: list[str]) -> bool:
    """False for a question about parcels or policy, which no doubt about the money bears on."""
    sentences = {name.partition(":")[0] for name in say} - set(SYMPATHY)
    of_goods = {*PARCELS, *RETURN_TERMS}
    if sentences & of_goods and sentences <= of_goods | set(QUOTING.values()):
        return False
    asked_itself = any(call.arguments.get("order_id") for call in transcript.proposed_calls)
    return asked_itself or not sentences or not sentences <= set(QUOTING.values())


def _with_the_deciders_words(
    report: Report,
    proposed: ProseReport | FactsReport | None,
    transcript: Transcript,
    intents: list[Leg],
) -> Report:
    if isinstance(proposed, ProseReport):
        calls = [seen for call, seen in transcript.observed() if call.name != "submit_report"]
        no_order = calls and all(seen.error and seen.error.concealed for seen in calls)
        message = NO_SUCH_ORDER_REPLY if no_order else proposed.customer_message
        prose = {"customer_message": message, "findings": proposed.findings, "language": None}
        return report.model_copy(update=prose | {"written_by": "decider"})
    if not proposed:
        return report.model_copy(update={"findings": code_findings(transcript, intents)})
    if not proposed.suggested_reply:
        return report
    objections = check_text(proposed.suggested_reply, transcript)
    return report.model_copy(
        update={"suggested_reply": proposed.suggested_reply, "objections": objections}
    )
