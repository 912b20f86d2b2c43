"""A question to the customer is a letter too, and passes the same checks."""

from dataclasses import dataclass

from refund_agent.agent.own_words import OwnLetter
from refund_agent.core.arguments import QuestionArguments
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.facts import Fact
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import facts_of
from refund_agent.replies.letter import OUTCOME, Letter, codes_letter, models_letter
from refund_agent.replies.paragraphs import paragraphs_of
from refund_agent.replies.rendering import ENGLISH
from refund_agent.replies.reply import facts_to_tell, which_item, which_order


@dataclass(frozen=True)
class Question:
    letter: Letter
    own: OwnLetter | None  # None if code worded the question
    may_go_unread: bool  # whether it can be sent without staff, if the profile sends replies


def question_of(terms: Terms, case_file: CaseFile, call: Call) -> Question:
    """Raises `ToolError` if code cannot word it."""
    asked = QuestionArguments.model_validate(call.arguments)
    language = case_file.transcript.language or asked.language
    # Until the run has changed something, what it will have to tell is not settled.
    has_news = case_file.legs or case_file.actions or OUTCOME in (asked.question or "")
    told = facts_to_tell(terms, case_file, []) if has_news else []
    news = paragraphs_of(terms, told, language, in_own_words=asked.about == "other")
    if asked.about != "other":
        paragraphs = news + _worded_by_code(terms, case_file, asked)
        letter = codes_letter(terms, paragraphs, language, case_file.customer_name)
        return Question(letter, None, may_go_unread=letter.as_asked)

    assert asked.question
    letter = models_letter(terms, asked.question, facts_of(terms, case_file), news, language)
    own = OwnLetter(call, asked.question, letter, terms, case_file)
    may_go = letter.as_asked and terms.replies == "prose"
    return Question(letter, own, may_go_unread=may_go)


def photo_question(terms: Terms, case_file: CaseFile) -> Question:
    language = case_file.transcript.known_language or ENGLISH
    told = facts_to_tell(terms, case_file, []) if case_file.legs or case_file.actions else []
    paragraphs = [*paragraphs_of(terms, told, language), [Fact.of("photo_wanted")]]
    letter = codes_letter(terms, paragraphs, language, case_file.customer_name)
    return Question(letter, None, may_go_unread=letter.as_asked)


def stop_for_unsent(question: Question) -> Stop | None:
    """Code cannot word the model's question itself, so one that fails a check ends the run."""
    if not (objections := question.own.objections() if question.own else []):
        return None
    detail = f"The model's question to the customer was not sent. {' '.join(objections)}"
    return Stop(reason=StopReason.ESCALATED, detail=detail)


def _worded_by_code(
    terms: Terms, case_file: CaseFile, asked: QuestionArguments
) -> list[list[Fact]]:
    if asked.about == "which_order":
        return which_order(terms, case_file)
    if not (paragraphs := which_item(case_file, asked.order_id or "")):
        raise ToolError(Code.INVALID_ARGUMENT, "Give an order_id whose lines you were shown.")
    return paragraphs
