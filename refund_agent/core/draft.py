"""A report as a decider proposes it: the arguments of `submit_report`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from refund_agent.core.record import Strict

# Anthropic's strict tools do not hold a model to an enum's capitals.
Status = Annotated[
    Literal["completed", "refused", "escalated"],
    BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given),
]


class Finding(Strict):
    claim: str = Field(min_length=1, max_length=2000, description="One fact, in one sentence.")
    evidence: list[str] = Field(description='The calls that show it, such as "call_2".')


# The decider writes the reply itself. A docstring or the title goes to the model, in the schema.
class ProseReport(Strict):
    model_config = ConfigDict(title="Draft")

    status: Status
    findings: list[Finding] = Field(max_length=40)
    customer_message: str = Field(min_length=1, max_length=8000, description="The draft reply.")
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")


# The decider picks facts, and code writes the reply.
class FactsReport(Strict):
    model_config = ConfigDict(title="Picks")

    status: Status
    language: str = Field(max_length=40, description='The code of the ticket\'s, such as "es".')
    say: list[str] = Field(max_length=100, description="The ids of the facts to tell.")
    suggested_reply: str | None = Field(None, max_length=8000, description="For staff only.")
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")
