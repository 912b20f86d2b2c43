"""A report as a decider proposes it: the arguments of `submit_report`."""

from typing import Literal

from pydantic import Field

from refund_agent.core.record import Strict


class Finding(Strict):
    claim: str = Field(min_length=1, max_length=2000, description="One fact, in one sentence.")
    evidence: list[str] = Field(description='The calls that show it, such as "call_2".')


class Draft(Strict):
    status: Literal["completed", "refused", "escalated"]
    findings: list[Finding] = Field(max_length=40)
    customer_message: str = Field(min_length=1, max_length=8000, description="The draft reply.")
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")
