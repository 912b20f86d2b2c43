"""A run's report: written when it closes, and compared with the ledger whenever it is read."""

from refund_agent.agent.unfinished import OpenIssue, unfinished
from refund_agent.core.arguments import FactsReport, Finding, ProseReport
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.core.grants import Leg, describe
from refund_agent.core.money import format_money
from refund_agent.core.report import LOST_SENDS, Action, Report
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


MOST_TOLD = 5  # a grant may have hundreds of legs


def action_taken(intents: list[Leg], transcript: Transcript | None = None) -> Action:
    states = {intent.state for intent in intents}
    if states & UNCONFIRMED or (transcript and transcript.lost_send == "money"):
        return "refund_unknown"
    if states & ACCEPTED:
        return "refund_issued"
    return "refund_proposed" if states & {State.DRAFT, State.BY_HAND, *UNSENT} else "none"


def statement(transcript: Transcript, intents: list[Leg]) -> str:
    """The money facts, in words that no decider had a hand in."""
    sentences = [describe(intent) for intent in intents]
    if transcript.lost_send == "money":
        return LOST_SENDS["money"]
    if not any(intent.sends for intent in intents):
        sentences.insert(0, "This run sent no refund.")
    if transcript.lost_send == "action":
        return " ".join([*sentences, LOST_SENDS["action"]])
    ours = {intent.refund_id for intent in intents}
    sentences += [action.describe() for _, action in actions_in(transcript)]
    return " ".join(sentences + [seen.claim for seen in _observed_refunds(transcript, ours)])


def overruled(stop: Stop, points: list[OpenIssue], intents: list[Leg]) -> Stop:
    if stop.reason.needs_a_person:
        return stop
    last = intents[-1] if intents and stop.reason == StopReason.COMPLETED else None
    if last and last.state == State.DENIED and not any(i.state in UNCONFIRMED for i in intents):
        return Stop(
            reason=StopReason.POLICY_BLOCKED,
            detail=f"{describe(last)} {last.detail or last.verdict}",
        )
    if points:
        detail = " ".join(point.text for point in points[:MOST_TOLD])
        return Stop(reason=StopReason.ESCALATED, detail=detail)
    if last and last.state == State.REJECTED:
        return Stop(reason=StopReason.REFUSED, detail=describe(last))
    return stop


def code_findings(transcript: Transcript, intents: list[Leg]) -> list[Finding]:
    """For a run that made no report."""
    seen = [intent for intent in intents if intent.call_id in transcript.observations]
    of_gate = [Finding(claim=describe(intent), evidence=[intent.call_id]) for intent in seen]
    return _observed_refunds(transcript) + of_gate


def _observed_refunds(transcript: Transcript, skip: set[str | None] | None = None) -> list[Finding]:
    return [
        Finding(
            claim=f"Refund {row.refund_id} of {format_money(f'{row.amount:f}', row.currency)} "
            f"on order {seen.order_id} had the status {row.status} when it was read.",
            evidence=seen.calls("books"),
        )
        for seen in seen_orders(transcript).values()
        for row in (seen.books.refunds[:20] if seen.books else [])
        if row.refund_id not in (skip or ())
    ]


def failed_calls(transcript: Transcript) -> list[str]:
    return [
        f"{call.call_id} ({call.name[:64]}) gave {seen.error.code}, so its answer is not known."
        for call, seen in transcript.observed()
        if seen.error and not seen.data and not seen.error.concealed
    ]
