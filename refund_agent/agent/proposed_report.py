"""A decider's call of `submit_report`, held against what the run really did."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from refund_agent.agent.conclusion import Conclusion, conclude
from refund_agent.agent.own_words import OwnLetter, ToReview, objections_of_reviewer
from refund_agent.agent.unfinished import unfinished
from refund_agent.core.arguments import ReportArguments
from refund_agent.core.budget import Stop
from refund_agent.core.effects import ACCEPTED
from refund_agent.core.results import GateAnswer, OrderBooks
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call
from refund_agent.replies.case_file import AnsweredCall, CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY, facts_of
from refund_agent.replies.letter import OUTCOME, facts_named_in, models_letter, tidied
from refund_agent.replies.paragraphs import paragraphs_of
from refund_agent.replies.reply import in_language

_IN_ITS_OWN_WORDS = (*SYMPATHY, *QUOTING.values(), "how_to_return")


@dataclass(frozen=True)
class ProposedReport:
    terms: Terms
    case_file: CaseFile
    call: Call
    arguments: ReportArguments

    @classmethod
    def of(cls, terms: Terms, case_file: CaseFile, call: Call) -> Self:
        return cls(terms, case_file, call, ReportArguments.model_validate(call.arguments))

    @property
    def language(self) -> str:
        return self.case_file.transcript.language or self.arguments.language

    @property
    def words(self) -> str:
        return "" if self.is_silent else tidied(self.arguments.customer_message or "")

    @property
    def picks(self) -> list[str]:
        """The facts that the decider wants told, in its list or in its words."""
        return list(dict.fromkeys(self.arguments.say + facts_named_in(self.words)))

    @cached_property
    def conclusion_in_own_words(self) -> Conclusion:
        stop = Stop(reason=self.arguments.stop_reason)
        return conclude(
            stop, self.terms, self.case_file, self.picks, self.language, in_own_words=True
        )

    @cached_property
    def own_letter(self) -> OwnLetter | None:
        """The letter in the model's words, whether or not it may go out."""
        if not self.words.replace(OUTCOME, "").strip():
            return None
        terms, concluded = self.terms, self.conclusion_in_own_words
        # The model words its own sympathy, and the passages that it picked. It may word its other
        # picks too, by leaving the placeholder out.
        outcome = [
            fact
            for fact in concluded.facts
            if fact.always_told
            or (OUTCOME in self.words and fact.sentence not in _IN_ITS_OWN_WORDS)
        ]
        handed_over = concluded.stop.reason.needs_a_person
        paragraphs = paragraphs_of(
            terms, outcome, self.language, handed_over=handed_over, in_own_words=True
        )
        known = in_language(terms, list(facts_of(terms, self.case_file).values()), self.language)
        letter = models_letter(
            terms, self.words, {fact.id: fact for fact in known}, paragraphs, self.language
        )
        return OwnLetter(self.call, self.words, letter, terms, self.case_file)

    def other_outcome(self) -> str | None:
        """How the run's outcome differs from the one that the model wrote for."""
        if any(_went_otherwise(one) for one in self.case_file.last_turn if one.call != self.call):
            return "A call in the report's own turn did not go as asked."
        stop = self.conclusion_in_own_words.stop
        if stop.reason.needs_a_person and self.arguments.status != "escalated":
            return f"The ticket goes to a person, so its status is escalated. {stop.detail}"
        return None

    def may_have_own_words(self) -> bool:
        return self.terms.replies == "prose" and bool(self.terms.model) and not self.other_outcome()

    @property
    def is_silent(self) -> bool:
        return self.arguments.status == "no_reply"

    def objection_to_silence(self) -> str | None:
        """What code holds against sending no reply."""
        case_file = self.case_file
        if case_file.legs or case_file.actions or case_file.transcript.offers:
            return "The run asked for a change, and the customer has to hear what came of it."
        if case_file.transcript.unheard:
            return "The customer wrote again, and the run did not read that message."
        return " ".join(one.text for one in unfinished(self.terms, case_file) if one.money) or None

    def silence_to_review(self) -> ToReview | None:
        """The rule-based decider is code, and is not reviewed."""
        text = "\n\n".join(self.case_file.transcript.texts)
        return ToReview(about="silence", text=text) if self.terms.model else None

    def objections_to_silence(self) -> list[str]:
        """Code's, or else the reviewer's."""
        if objection := self.objection_to_silence():
            return [objection]
        if not (asked := self.silence_to_review()):
            return []
        return objections_of_reviewer(self.case_file.transcript, self.call, asked.text)


def _went_otherwise(answered: AnsweredCall) -> bool:
    result = answered.result
    was_lowered = isinstance(result, GateAnswer) and result.lowered_by_approver
    was_made_by_another = isinstance(result, OrderBooks)
    is_made = answered.ok and set(answered.states) <= ACCEPTED
    return was_lowered or was_made_by_another or not is_made
