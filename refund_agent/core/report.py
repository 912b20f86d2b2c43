"""The report with which a run ends. Where the decider and the ledger disagree, the ledger wins."""

from typing import Literal

from pydantic import Field

from refund_agent.core.arguments import Finding
from refund_agent.core.budget import StopReason
from refund_agent.core.effects import State
from refund_agent.core.record import Record

ActionTaken = Literal["refund_unknown", "refund_issued", "refund_proposed", "none"]

LOST_SENDS = {
    "money": "This run may have sent a refund that the ledger has lost. Look at the gateway.",
    "action": "It may have carried out an action that the ledger has lost. Look at the service.",
}


class Report(Record):
    status: StopReason
    detail: str = ""  # why the run ended this way, for staff
    findings: list[Finding] = Field(default_factory=list)
    hypotheses: list[str] = Field(default_factory=list)
    open_questions: list[str] = Field(default_factory=list)
    customer_message: str
    written_by: Literal["decider", "code"] = "code"
    ready_to_send: bool = False
    language: str | None = None  # set if code wrote the reply
    suggested_reply: str | None = None  # the decider's own words, for staff
    objections: list[str] = Field(default_factory=list)  # the claim checker's, to `suggested_reply`
    say: list[str] = Field(default_factory=list)  # the facts that the decider picked
    # The state of each leg and action when the reply was written.
    told: dict[str, State] = Field(default_factory=dict)


SHIPMENT_TO_STOP = "A shipment to stop"
