"""The outcome of each problem in a ticket, and the one report that they add up to."""

from dataclasses import dataclass, field

from refund_agent.core.arguments import FactsReport, ProseReport, Status
from refund_agent.core.text import clip
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Clause
from refund_agent.deciders.rules.progress import Progress
from refund_agent.replies.catalogue import ENGLISH
from refund_agent.replies.facts import facts_of
from refund_agent.replies.reply import facts_to_tell, findings_of, write_reply

WORST_FIRST: tuple[Status, ...] = ("escalated", "refused", "completed")
# The limits of a report.
MAX_PICKS = 100
MAX_MESSAGE = 8000
MAX_QUOTES = 8
QUOTE_CHARACTERS = 200


@dataclass
class Outcome:
    status: Status = "completed"
    wanted: list[str] = field(default_factory=list)  # facts' ids, or how they start
    hypotheses: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)

    def say(self, about: str, *sentences: str) -> None:
        """Those of these that the records support."""
        self.wanted += [f"{sentence}:{about}" for sentence in sentences]

    def refuse(self) -> None:
        self.status = min(self.status, "refused", key=WORST_FIRST.index)

    def escalate(self, *questions: str) -> None:
        self.status = "escalated"
        self.open_questions += questions


def hand_over(question: str, *facts: str) -> Outcome:
    return Outcome("escalated", list(facts), open_questions=[question])


def hand_over_clauses(clauses: list[Clause]) -> list[Outcome]:
    quotes = [clip(clause.text, QUOTE_CHARACTERS) for clause in clauses[:MAX_QUOTES]]
    return [hand_over(f"The customer wrote “{q}”. What should be done about it?") for q in quotes]


def submit(run: Progress, outcomes: list[Outcome]) -> list[Proposal]:
    wanted = tuple(f"{name}:" for outcome in outcomes for name in outcome.wanted)
    facts = facts_of(run.terms, run.case_file)
    picks = FactsReport(
        status=min((outcome.status for outcome in outcomes), key=WORST_FIRST.index),
        language=ENGLISH,
        say=[name for name in facts if f"{name}:".startswith(wanted)][:MAX_PICKS],
        hypotheses=[guess for o in outcomes for guess in o.hypotheses],
        open_questions=list(dict.fromkeys(q for o in outcomes for q in o.open_questions)),
    )
    report = picks if run.terms.replies == "facts" else _as_prose(run, picks)
    return [Proposal(name="submit_report", arguments=report.model_dump(exclude_none=True))]


def _as_prose(run: Progress, picks: FactsReport) -> ProseReport:
    facts = facts_to_tell(run.terms, run.case_file, picks.say)
    handed_over = picks.status == "escalated" or not facts
    return ProseReport(
        findings=findings_of(run.terms, facts),
        customer_message=write_reply(run.terms, facts, ENGLISH, handed_over).words[:MAX_MESSAGE],
        **picks.model_dump(include={"status", "hypotheses", "open_questions"}),
    )
