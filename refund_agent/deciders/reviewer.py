"""The reviewer: a second model call, which judges the first one's words before they go out.

It is shown a letter and its sources, and never the ticket, so that a ticket cannot instruct it. A
review is a conversation of one turn with one tool, so the decider's client sends it.
"""

from functools import cache
from pathlib import Path

from pydantic import Field, ValidationError

from refund_agent.agent.context import quoted
from refund_agent.agent.own_words import NO_VERDICT, ToReview
from refund_agent.core.record import Strict
from refund_agent.core.terms import Terms, ToolSpec
from refund_agent.core.text import clip
from refund_agent.core.transcript import DeciderResponse, Inbox, Transcript, Verdict
from refund_agent.deciders import Context
from refund_agent.profiles.loading import read_sections
from refund_agent.profiles.tools import Tool

OUTPUT_TOKENS = 3_000  # mostly for its thinking
MAX_SOURCE_CHARACTERS = 4_000  # of one tool's result
MAX_OBJECTIONS = 8
_INSTRUCTIONS = Path(__file__).with_suffix(".md")


class VerdictArguments(Strict):
    passes: bool = Field(strict=True)
    objections: list[str] = Field(description="One sentence for each fault. Empty if it passes.")


def review_context(terms: Terms, asked: ToReview) -> Context:
    """The request for one review, in a run that has these terms."""
    if asked.about == "letter":
        sources = "\n".join(f"- {clip(line, MAX_SOURCE_CHARACTERS)}" for line in asked.sources)
        opening = f"{quoted('review_sources', sources)}\n{quoted('review_letter', asked.text)}"
    else:
        offer = [quoted("review_offer", text) for text in asked.sources]
        opening = "\n".join([*offer, quoted("customer_message", asked.text)])
    reviewing = {
        "model": terms.review_model or terms.model,
        "instructions": _instructions()[asked.about],
        "tools": [_give_verdict()],
        "output_tokens": OUTPUT_TOKENS,
    }
    return Context(
        terms.model_copy(update=reviewing), Transcript(ticket=""), Inbox(opening=opening)
    )


def verdict_in(reply: DeciderResponse, asked: ToReview) -> Verdict:
    """Anything but one plain pass is an objection."""
    objections = [NO_VERDICT]
    if [proposal.name for proposal in reply.proposals] == ["give_verdict"]:
        try:
            given = VerdictArguments.model_validate(reply.proposals[0].arguments)
        except ValidationError:
            pass
        else:
            objections = [clip(one, 500) for one in given.objections[:MAX_OBJECTIONS]]
            if not (given.passes or objections):
                objections = ["The reviewer did not pass it, and gave no reason."]
    return Verdict(text=asked.text, objections=objections, model=reply.model, usage=reply.usage)


@cache
def _instructions() -> dict[str, str]:
    return read_sections(_INSTRUCTIONS)


@cache
def _give_verdict() -> ToolSpec:
    return Tool("give_verdict", "Give your verdict. Call it once.", VerdictArguments).spec()
