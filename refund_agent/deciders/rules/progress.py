"""What a run has seen so far, and what it can still afford."""

from dataclasses import dataclass

from refund_agent.core.errors import Code
from refund_agent.core.results import QuestionOutcome
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Proposal, Transcript
from refund_agent.replies.case_file import CaseFile

FREE_TOOLS = ("ask_customer", "submit_report")
MAX_QUESTIONS = 2


def call(name: str, **arguments: object) -> Proposal:
    return Proposal(name=name, arguments=arguments)


@dataclass(frozen=True)
class Progress:
    terms: Terms
    case_file: CaseFile

    @property
    def transcript(self) -> Transcript:
        return self.case_file.transcript

    def offers(self, name: str) -> bool:
        return self.terms.tool(name) is not None

    def untried(self, *proposals: Proposal) -> list[Proposal]:
        """The calls that are on offer and not yet made. The runtime does any retrying."""
        made = [(made.name, made.arguments) for made in self.transcript.calls]
        return [p for p in proposals if self.offers(p.name) and (p.name, p.arguments) not in made]

    @property
    def steps_left(self) -> int:
        """The last step is kept for the report, and is not counted."""
        return self.terms.budget.steps - len(self.transcript.turns) - 1

    @property
    def attempts_left(self) -> int:
        if self.steps_left <= 0:
            return 0
        made = sum(made.name not in FREE_TOOLS for made in self.transcript.calls)
        return max(0, self.terms.budget.tool_calls - made)

    @property
    def may_ask(self) -> bool:
        asked = [question.result for question in self.case_file.calls_to("ask_customer")]
        heard = all(isinstance(one, QuestionOutcome) and one.answered for one in asked)
        worth_it = self.steps_left > 1 and self.attempts_left > 1
        return self.offers("ask_customer") and len(asked) < MAX_QUESTIONS and heard and worth_it

    @property
    def report_was_rejected(self) -> bool:
        errors = [report.error for report in self.case_file.calls_to("submit_report")]
        return any(e and e.code in (Code.REPORT_REJECTED, Code.INVALID_ARGUMENT) for e in errors)
