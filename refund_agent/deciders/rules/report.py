"""The outcome of each problem in a ticket, and the one report that they add up to."""

from dataclasses import dataclass, field
from typing import Literal

from refund_agent.core.draft import Draft, Finding
from refund_agent.core.record import Json
from refund_agent.core.transcript import Observation, Proposal

Status = Literal["completed", "refused", "escalated"]

WORST_FIRST: tuple[Status, ...] = ("escalated", "refused", "completed")
THANKS = "Thank you for writing to us."
COLLEAGUE = "A colleague will take it from here and get back to you."
COLLEAGUE_FOR_THE_REST = "A colleague will look at the other points in your message."
# The limits of a draft.
MAX_FINDINGS = 40
MAX_CLAIM = 2000
MAX_MESSAGE = 8000


@dataclass
class Outcome:
    status: Status = "completed"
    sentences: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    hypotheses: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)

    def note(self, claim: str, *evidence: Observation) -> None:
        """Record a fact for the support worker."""
        cited = list(dict.fromkeys(observation.call_id for observation in evidence))
        self.findings.append(Finding(claim=claim[:MAX_CLAIM], evidence=cited))

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def tell(self, claim: str, *evidence: Observation) -> None:
        """Record a fact, and say it to the customer in the same words."""
        self.note(claim, *evidence)
        self.say(claim)

    def refuse(self) -> None:
        self.say("I am sorry about that.")
        self.status = min(self.status, "refused", key=WORST_FIRST.index)

    def escalate(self, *questions: str) -> None:
        self.status = "escalated"
        self.open_questions += questions


def hand_over(question: str, *sentences: str) -> Outcome:
    return Outcome("escalated", list(sentences), open_questions=[question])


def quoted(source: str, passage: Json) -> str:
    return f"{source}, under “{passage['title']}”, says: “{' '.join(passage['text'].split())}”"


def submit(outcomes: list[Outcome]) -> list[Proposal]:
    status = min((outcome.status for outcome in outcomes), key=WORST_FIRST.index)
    paragraphs = list(dict.fromkeys(" ".join(o.sentences) for o in outcomes if o.sentences))
    if status == "escalated":
        untouched = not any(o.sentences for o in outcomes if o.status == "escalated")
        paragraphs.append(COLLEAGUE_FOR_THE_REST if paragraphs and untouched else COLLEAGUE)
    draft = Draft(
        status=status,
        findings=[finding for o in outcomes for finding in o.findings][:MAX_FINDINGS],
        customer_message="\n\n".join([THANKS, *paragraphs])[:MAX_MESSAGE],
        hypotheses=[guess for o in outcomes for guess in o.hypotheses],
        open_questions=list(dict.fromkeys(q for o in outcomes for q in o.open_questions)),
    )
    return [Proposal(name="submit_report", arguments=draft.model_dump(mode="json"))]
