"""A run's report: written when it closes. `drafts` brings it up to date whenever it is read."""

from refund_agent.agent.conclusion import Conclusion, conclude
from refund_agent.agent.own_words import OwnLetter
from refund_agent.agent.proposed_report import ProposedReport
from refund_agent.agent.questions import question_of
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.core.errors import Code
from refund_agent.core.facts import Fact
from refund_agent.core.grants import Leg, describe
from refund_agent.core.money import format_money
from refund_agent.core.report import LOST_SENDS, ActionTaken, Finding, Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.letter import Letter, codes_letter
from refund_agent.replies.paragraphs import paragraphs_of
from refund_agent.replies.rendering import ENGLISH
from refund_agent.replies.reply import findings_of, in_language

_ONLY_ITS_WORDS = (Code.UNSUPPORTED_FIGURE, Code.OTHER_OUTCOME)
_RAN_OUT = (StopReason.BUDGET_EXHAUSTED, StopReason.TIMED_OUT, StopReason.FAILED)


def final_report(stop: Stop, terms: Terms | None, case_file: CaseFile) -> Report:
    """The decider's report, with its status overruled if the run leaves anything for a person.

    The reply is in the model's words only if nothing is held against them (G7).
    """
    terms = terms or Terms.unopened()
    stop, proposed = _last_report(stop, terms, case_file)
    if not proposed:
        return _without_a_report(stop, terms, case_file)
    own, objections = proposed.own_letter, []
    if stop.reason != proposed.arguments.stop_reason:  # cancelled, or failed, during the review
        objections = ["The run ended before the review did."]
    elif proposed.is_silent:
        if not (against := proposed.objections_to_silence()):
            return Report(status=stop.reason, customer_message="", language=proposed.language)
        detail = f"The decider wanted to send no reply. {' '.join(against)}"
        stop = Stop(reason=StopReason.ESCALATED, detail=detail)
    elif own and terms.replies == "facts":
        objections = own.faults()
    elif own:
        objections = [why] if (why := proposed.other_outcome()) else own.objections()
        if not objections:
            report = _report(terms, case_file, proposed.conclusion_in_own_words, own.letter)
            return _with_the_deciders_notes(report, proposed, written_by="decider")

    concluded = conclude(stop, terms, case_file, proposed.picks, proposed.language)
    handed_over = concluded.stop.reason.needs_a_person
    letter = codes_reply(terms, case_file, concluded.facts, proposed.language, handed_over)
    report = _with_a_suggestion(_report(terms, case_file, concluded, letter), own, objections)
    return _with_the_deciders_notes(report, proposed, written_by="code")


def _last_report(
    stop: Stop, terms: Terms, case_file: CaseFile
) -> tuple[Stop, ProposedReport | None]:
    """The report that the run accepted. One that went back only for its words also counts, with its
    own status, if the decider then had no turn left in which to write again."""
    for answered in case_file.calls_to("submit_report")[-1:]:
        is_last_call = answered.call == case_file.transcript.calls[-1]
        if answered.ok:
            return stop, ProposedReport.of(terms, case_file, answered.call)
        if answered.error and answered.error.code in _ONLY_ITS_WORDS and is_last_call:
            proposed = ProposedReport.of(terms, case_file, answered.call)
            if stop.reason in _RAN_OUT:
                return Stop(reason=proposed.arguments.stop_reason), proposed
    return stop, None


def _without_a_report(stop: Stop, terms: Terms, case_file: CaseFile) -> Report:
    transcript = case_file.transcript
    language = transcript.known_language or ENGLISH
    concluded = conclude(stop, terms, case_file, [], language)
    handed_over = concluded.stop.reason.needs_a_person
    letter = codes_reply(terms, case_file, concluded.facts, language, handed_over)
    by_code = {
        "findings": _findings_by_code(case_file),
        "urgent": transcript.is_urgent,
        "open_questions": concluded.open_questions + _failed_calls(transcript),
    }
    report = _report(terms, case_file, concluded, letter).model_copy(update=by_code)
    for answered in case_file.answered[-1:]:  # the run may have ended on a question that failed
        if answered.observation.source == "ask_customer" and answered.ok:
            own = question_of(terms, case_file, answered.call).own
            if own and (objections := own.objections()):
                return _with_a_suggestion(report, own, objections)
    return report


def codes_reply(
    terms: Terms, case_file: CaseFile, facts: list[Fact], language: str, handed_over: bool
) -> Letter:
    worded = in_language(terms, facts, language)
    paragraphs = paragraphs_of(terms, worded, language, handed_over=handed_over)
    if not handed_over:
        paragraphs[-1].append(Fact.of("more_help").optional())
    return codes_letter(terms, paragraphs, language, case_file.customer_name)


def _report(terms: Terms, case_file: CaseFile, concluded: Conclusion, letter: Letter) -> Report:
    stop = concluded.stop
    return Report(
        status=stop.reason,
        detail=stop.detail,
        findings=findings_of(terms, concluded.facts),
        open_questions=concluded.open_questions,
        customer_message=letter.text,
        language=letter.language,
        lacks_sentences=not letter.as_asked,
        play_money=letter.play_money,
        ready_to_send=terms.send_replies and not stop.reason.needs_a_person and letter.as_asked,
        told=states_of(case_file),
    )


def _with_a_suggestion(report: Report, own: OwnLetter | None, objections: list[str]) -> Report:
    if not own:
        return report
    return report.model_copy(update={"suggested_reply": own.letter.text, "objections": objections})


def _with_the_deciders_notes(report: Report, proposed: ProposedReport, written_by: str) -> Report:
    given = proposed.arguments
    notes = {
        "written_by": written_by,
        "say": proposed.picks,
        "urgent": given.urgent,
        "hypotheses": given.hypotheses,
        "open_questions": report.open_questions + given.open_questions,
    }
    return report.model_copy(update=notes)


def states_of(case_file: CaseFile) -> dict[str, State]:
    actions = {action.action_id: action.state for action, _ in case_file.actions}
    return {leg.intent_id: leg.state for leg in case_file.all_legs} | actions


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
        if seen.error.code != Code.NOT_AGREED
    ]
