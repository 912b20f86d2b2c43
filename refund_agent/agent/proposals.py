"""What a decider is shown of the facts, and whether its report or its question may stand."""

from dataclasses import dataclass

from refund_agent.agent.context import next_inbox
from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Json
from refund_agent.core.results import ActionAnswer, legs_in, parsed
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Inbox, Transcript
from refund_agent.replies.claims import check_draft, check_text
from refund_agent.replies.facts import QUOTING, facts_of
from refund_agent.replies.rendering import english
from refund_agent.replies.reply import Text, which_item, which_order

MOST_LISTED = 60
_UNREAD = "The customer has written again. Read their message, then report."
_UNFORESEEN = "A call in this turn did not go as asked. Read its result, then report again."
# The reply can tell these without the decider's help.
_FORESEEN = (Code.NOT_APPROVED, Code.OUTCOME_UNKNOWN)


@dataclass(frozen=True)
class Question:
    text: str
    may_go_unread: bool  # where the profile sends replies at all


def inbox_for(terms: RunConfig, transcript: Transcript) -> Inbox:
    """Each fact stands beside the last result that it rests on."""
    if terms.replies == "prose":
        return next_inbox(terms, transcript)
    writer, places = english(terms.sentences), [call.call_id for call in transcript.calls]
    beside: dict[str, list[Json]] = {}
    shown: dict[str, Json] = {}
    for fact in facts_of(terms, transcript, []).values():
        if fact.part_of:
            shown[fact.part_of]["says"] += f" {writer.write(fact)}"
        elif fact.evidence:
            is_quote = fact.sentence in QUOTING.values()  # its words are in the result already
            says = fact.values["title"].text if is_quote else writer.write(fact)
            shown[fact.id] = {"id": fact.id, "says": says}
            beside.setdefault(max(fact.evidence, key=places.index), []).append(shown[fact.id])
    return next_inbox(terms, transcript, beside)


def check_report(
    terms: RunConfig, transcript: Transcript, report: ProseReport | FactsReport
) -> None:
    """Raises `ToolError` if the decider has to report again."""
    if transcript.unheard:
        faults = [_UNREAD]
    elif isinstance(report, ProseReport):
        faults = check_draft(report, transcript)
    else:
        faults = (
            [_UNFORESEEN] if _is_unforeseen(transcript) else _unknown(terms, transcript, report)
        )
    if faults:
        raise ToolError(Code.REPORT_REJECTED, " ".join(faults))


def question_of(
    terms: RunConfig, transcript: Transcript, asked: QuestionArguments | TypedQuestion
) -> Question:
    """Raises `ToolError` if it may not be asked."""
    if isinstance(asked, TypedQuestion) and asked.about != "other":
        language = transcript.language or asked.language
        text: Text | None = which_order(terms, transcript, language)
        if asked.about == "which_item":
            text = which_item(terms, transcript, asked.order_id or "", language)
        if not text:
            raise ToolError(Code.INVALID_ARGUMENT, "Give an order_id whose lines you were shown.")
        return Question(text.words, may_go_unread=text.as_asked)
    assert asked.question
    if isinstance(asked, TypedQuestion):
        return Question(asked.question, may_go_unread=False)
    if faults := check_text(asked.question, transcript):
        raise ToolError(Code.INVALID_ARGUMENT, " ".join(faults))
    return Question(asked.question, may_go_unread=True)


def _is_unforeseen(transcript: Transcript) -> bool:
    beside = [transcript.observations.get(call.call_id) for call in transcript.turns[-1].calls]
    for seen in filter(None, beside):
        if seen.error and seen.error.code not in _FORESEEN:
            return True
        effects = filter(None, [*legs_in(seen), parsed(ActionAnswer, seen)])
        if transcript.unheard_notes and any(one.state == State.REJECTED for one in effects):
            return True
    return False


def _unknown(terms: RunConfig, transcript: Transcript, picks: FactsReport) -> list[str]:
    """A fact that this turn's own refund has outdated is dropped later, and is no fault."""
    valid = facts_of(terms, transcript, [])
    unknown = [name for name in picks.say if name not in valid]
    if unknown and len(transcript.turns[-1].calls) > 1:
        before = facts_of(terms, transcript.model_copy(update={"turns": transcript.turns[:-1]}), [])
        unknown = [name for name in unknown if name not in before]
    if not unknown:
        return []
    ids = [name for name, fact in valid.items() if not fact.part_of]
    named, listed = ", ".join(unknown[:5]), ", ".join(ids[-MOST_LISTED:])
    return [f"These are not facts, or no longer: {named}. The valid ids are: {listed}."]
