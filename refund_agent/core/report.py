"""How a run ends: its stop reason and report. The ledger overrules the decider."""

from typing import Literal

from pydantic import Field

from refund_agent.core.arguments import Finding
from refund_agent.core.budget import StopReason
from refund_agent.core.effects import State
from refund_agent.core.record import Record

Action = Literal["refund_unknown", "refund_issued", "refund_proposed", "none"]

LOST_SENDS = {
    "money": "This run may have sent a refund that the ledger has lost. Look at the gateway.",
    "action": "It may have carried out an action that the ledger has lost. Look at the service.",
}


class Report(Record):
    status: StopReason
    detail: str = ""  # why, for staff
    findings: list[Finding] = Field(default_factory=list)
    hypotheses: list[str] = Field(default_factory=list)
    open_questions: list[str] = Field(default_factory=list)
    customer_message: str
    written_by: Literal["decider", "code"] = "code"
    ready_to_send: bool = False
    language: str | None = None  # of a reply that code wrote
    suggested_reply: str | None = None  # the decider's own words, for staff
    objections: list[str] = Field(default_factory=list)  # the claim checker's, to those words
    say: list[str] = Field(default_factory=list)  # the facts that the decider picked
    told: dict[str, State] = Field(default_factory=dict)  # by leg and action, when it was written


SHIPMENT_TO_STOP = "A shipment to stop"
