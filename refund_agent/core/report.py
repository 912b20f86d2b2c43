"""The report with which a run ends. Where the decider and the ledger disagree, the ledger wins."""

from typing import Literal

from pydantic import Field

from refund_agent.core.budget import StopReason
from refund_agent.core.effects import State
from refund_agent.core.record import Record

ActionTaken = Literal["refund_unknown", "refund_issued", "refund_proposed", "none"]

LOST_SENDS = {
    "money": "This run may have sent a refund that the ledger has lost. Look at the gateway.",
    "action": "It may have carried out an action that the ledger has lost. Look at the service.",
}


class Finding(Record):
    claim: str = Field(description="One fact, in one sentence.")
    evidence: list[str] = Field(description='The calls that show it, such as "call_2".')


class Report(Record):
    status: StopReason
    detail: str = ""  # why the run ended this way, for staff
    findings: list[Finding] = Field(default_factory=list)
    hypotheses: list[str] = Field(default_factory=list)
    open_questions: list[str] = Field(default_factory=list)
    customer_message: str  # empty if the ticket needs no reply
    written_by: Literal["decider", "code"] = "code"
    ready_to_send: bool = False
    language: str | None = None
    lacks_sentences: bool = False  # in the customer's language, so that the reply is in English
    urgent: bool = False
    play_money: bool = False  # the reply tells of a refund that moved no real money
    suggested_reply: str | None = None  # the model's letter, if that is not the reply
    objections: list[str] = Field(default_factory=list)  # what the checks hold against that letter
    say: list[str] = Field(default_factory=list)  # the facts that the decider picked
    # The state of each leg and action when the reply was written.
    told: dict[str, State] = Field(default_factory=dict)


SHIPMENT_TO_STOP = "A shipment to stop"
