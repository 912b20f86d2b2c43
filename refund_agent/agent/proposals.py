"""Whether a decider's report, or its question to the customer, may stand."""

from dataclasses import dataclass

from refund_agent.agent.context import inbox_for as inbox_for
from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Transcript
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.claims import check_draft, check_text
from refund_agent.replies.facts import facts_of
from refund_agent.replies.reply import Text, which_item, which_order

MOST_LISTED = 60
_UNREAD = "The customer has written again. Read their message, then report."
_UNFORESEEN = "A call in this turn did not go as asked. Read its result, then report again."
# The reply can tell these outcomes without the decider's help.
_FORESEEN = (Code.NOT_APPROVED, Code.OUTCOME_UNKNOWN)


@dataclass(frozen=True)
class Question:
    text: str
    may_go_unread: bool  # whether it can be sent without staff, if the profile sends replies


def check_report(
    terms: RunConfig, transcript: Transcript, report: ProseReport | FactsReport
) -> None:
    """Raises `ToolError` if the decider has to report again."""
    if transcript.unheard:
        faults = [_UNREAD]
    elif isinstance(report, ProseReport):
        faults = check_draft(report, transcript)
    else:
        case_file = CaseFile.of(transcript)
        faults = (
            [_UNFORESEEN] if _is_unforeseen(case_file) else _unknown_facts(terms, case_file, report)
        )
    if faults:
        raise ToolError(Code.REPORT_REJECTED, " ".join(faults))


def question_of(
    terms: RunConfig, transcript: Transcript, asked: QuestionArguments | TypedQuestion
) -> Question:
    """Raises `ToolError` if it may not be asked."""
    if isinstance(asked, TypedQuestion) and asked.about != "other":
        case_file, language = CaseFile.of(transcript), transcript.language or asked.language
        text: Text | None = which_order(terms, case_file, language)
        if asked.about == "which_item":
            text = which_item(terms, case_file, asked.order_id or "", language)
        if not text:
            raise ToolError(Code.INVALID_ARGUMENT, "Give an order_id whose lines you were shown.")
        return Question(text.words, may_go_unread=text.as_asked)
    assert asked.question
    if isinstance(asked, TypedQuestion):
        return Question(asked.question, may_go_unread=False)
    if faults := check_text(asked.question, transcript):
        raise ToolError(Code.INVALID_ARGUMENT, " ".join(faults))
    return Question(asked.question, may_go_unread=True)


def _is_unforeseen(case_file: CaseFile) -> bool:
    """Whether a call in the report's own turn had an outcome that the decider has to read."""
    for answered in case_file.last_turn:
        if answered.error and answered.error.code not in _FORESEEN:
            return True
        if case_file.transcript.unheard_notes and State.REJECTED in answered.states:
            return True
    return False


def _unknown_facts(terms: RunConfig, case_file: CaseFile, picks: FactsReport) -> list[str]:
    """A fact that this turn's own refund has outdated is dropped later, and is no fault."""
    valid, turns = facts_of(terms, case_file), case_file.transcript.turns
    unknown = [name for name in picks.say if name not in valid]
    if unknown and len(turns[-1].calls) > 1:
        before_this_turn = CaseFile.of(
            case_file.transcript.model_copy(update={"turns": turns[:-1]})
        )
        valid_before = facts_of(terms, before_this_turn)
        unknown = [name for name in unknown if name not in valid_before]
    if not unknown:
        return []
    ids = [name for name, fact in valid.items() if not fact.part_of]
    named, listed = ", ".join(unknown[:5]), ", ".join(ids[-MOST_LISTED:])
    return [f"These are not facts, or no longer: {named}. The valid ids are: {listed}."]
