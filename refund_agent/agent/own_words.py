"""What stands between the model's own words and the customer (G7).

The figure check is code, and sends a letter back to the model once. The review is a second model
call. Both fail closed: the words go out only if `objections` finds nothing against them.
"""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from refund_agent.core.record import Record
from refund_agent.core.terms import Terms
from refund_agent.core.text import clip
from refund_agent.core.transcript import Call, Transcript
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import facts_of
from refund_agent.replies.figures import without_a_source
from refund_agent.replies.letter import Letter, facts_named_in, own_words_in
from refund_agent.replies.sources import Sources

MAX_NAMED = 8  # figures or placeholders in one objection
NO_VERDICT = "The review gave no verdict on this. The trace says why."
_MARKUP = re.compile(r"<[A-Za-z!/]")


class ToReview(Record):
    """One question for the reviewer. This is all that it is shown."""

    about: Literal["letter", "silence", "agreement"]
    text: str  # the finished letter, the message that is to get no reply, or the answer to an offer
    sources: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class OwnLetter:
    """A letter that holds the words of one call of the model."""

    call: Call
    words: str
    letter: Letter
    terms: Terms
    case_file: CaseFile

    @property
    def sources(self) -> Sources:
        return Sources.of(self.terms, self.case_file, self.letter.facts)

    def faults(self) -> list[str]:
        """What the figure check finds. The model and staff both read these."""
        own, faults = own_words_in(self.words), []
        language = self.call.arguments.get("language") or self.letter.language
        if figures := without_a_source(own, self.sources.values(), language):
            faults.append(
                f"No fact or passage has {_listed(figures)}. The ticket is no source. Leave out "
                "what the records do not give."
            )
        known = facts_at_the_time(self.terms, self.case_file)
        if unknown := [f"{{{name}}}" for name in facts_named_in(self.words) if name not in known]:
            faults.append(f"There is no fact {_listed(unknown)}.")
        if "{" in own or "}" in own or _MARKUP.search(own):
            faults.append("It has markup or a stray brace. Write plain text.")
        return faults

    @property
    def needs_review(self) -> bool:
        """Placeholders alone are no words of the model's."""
        return bool(own_words_in(self.words).strip())

    def to_review(self) -> ToReview:
        return ToReview(about="letter", text=self.letter.body, sources=self.sources.lines())

    def objections(self) -> list[str]:
        """Why this letter may not go out. With no objection, it has passed both checks."""
        if (faults := self.faults()) or not self.needs_review:
            return faults
        return objections_of_reviewer(self.case_file.transcript, self.call, self.letter.body)


def objections_of_reviewer(transcript: Transcript, call: Call, text: str) -> list[str]:
    """A verdict counts only for the exact text that was reviewed."""
    if not (verdict := transcript.verdicts.get(call.call_id)):
        return [NO_VERDICT]
    if verdict.text != text:
        return ["A refund, an action or the conversation changed after the review."]
    return verdict.objections


def facts_at_the_time(terms: Terms, case_file: CaseFile) -> list[str]:
    """The ids that the decider's last turn could name: today's, and those that the same turn's
    changes have outdated."""
    ids = [name for name, fact in facts_of(terms, case_file).items() if not fact.part_of]
    turns = case_file.transcript.turns
    if len(turns[-1].calls) == 1:
        return ids
    before = CaseFile.of(case_file.transcript.model_copy(update={"turns": turns[:-1]}))
    return list(dict.fromkeys([*facts_of(terms, before), *ids]))


def _listed(names: list[str]) -> str:
    return ", ".join(f"“{clip(name, 80)}”" for name in names[:MAX_NAMED])
