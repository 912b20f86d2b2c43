"""What workflows and activities say to each other. Histories hold these, so only add to them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from refund_agent.core.budget import Stop
from refund_agent.core.documents import RunResult
from refund_agent.core.effects import FormName
from refund_agent.core.record import Json, Record
from refund_agent.core.runs import RunRequest
from refund_agent.core.transcript import Call
from refund_agent.ledger.outbox import Event

STOPPED = "Stopped"  # the type of the failure by which an activity ends its run
# Added to the name of the main task queue.
OPEN_QUEUE, MODEL_QUEUE, EVENTS_QUEUE = "-open", "-model", "-events"
HELPDESK_QUEUE, SLACK_QUEUE = "-helpdesk", "-slack"


class Opening(Record):
    run_id: str
    request: RunRequest


class Step(Record):
    run_id: str
    number: int


class ToolCall(Record):
    run_id: str
    call_id: str
    name: str
    arguments: Json
    refusal: str | None = None  # why it may not run


class PlannedCall(Record):
    activity: str
    alone: bool  # reads go side by side; everything else goes one at a time
    call: ToolCall
    is_short: bool = False  # it asks only the ledger, so it is first tried as a local activity

    @classmethod
    def read(cls, run_id: str, call: Call, *, is_short: bool) -> Self:
        made = ToolCall(
            run_id=run_id, call_id=call.call_id, name=call.name, arguments=call.arguments
        )
        return cls(activity=call.name, alone=False, call=made, is_short=is_short)


class Opened(Record):
    profile: str
    decider: str
    heartbeat_seconds: float
    throttled: bool = False  # its model calls go to the queue that has the rate limit
    first_reads: list[PlannedCall] = Field(default_factory=list)


class Decision(Record):
    calls: list[PlannedCall]
    then_stop: Stop | None = None


class Wait(Record):
    """A person has to answer before the call can go on."""

    state: Literal["waiting_for_approval", "waiting_for_reply"]
    seconds_left: float
    expires_at: datetime
    request: Json = Field(default_factory=dict)  # the refund, the action or the question


class ToolResult(Record):
    observation: Json | None = None  # shortened; the ledger has the whole
    wait: Wait | None = None
    reserved: bool = False  # a gate holds this call's refund or action, and has to see it through
    gate: FormName = "money"
    to_review: bool = False  # the model's own words, or the answer to an offer, need `review` next
    again: bool = False  # the call's offer has news, so the call's own activity runs again
    stop: Stop | None = None
    closed: RunResult | None = None  # an accepted report closes its run there and then
    first_reads: list[PlannedCall] = Field(default_factory=list)  # those that follow from this one
    also_read: list[Json] = Field(default_factory=list)  # their observations, if it has made them


@dataclass(frozen=True)
class Undecoded:
    """A payload that the converter refused. Without this, Temporal drops its signal unseen."""

    data: bytes


class Incoming(Record):
    run_id: str
    signal_id: str
    name: str
    args: list[Any]


class CloseRequest(Record):
    run_id: str
    stop: Stop
    unopened: RunRequest | None = None
    began_sending: FormName | None = None


class SlackPost(Record):
    event: Event
    reminder: bool = False


class TicketSync(Record):
    thread_id: str
    pushed: bool = False  # the helpdesk's own webhook has named it


class ReconcilePass(Record):
    everything: bool = False  # also settled refunds that were checked within the last day


class Reconciled(Record):
    runs_closed: int = 0
    runs_started: int = 0
    refunds_checked: int = 0
    refunds_settled: int = 0
    still_unknown: int = 0
    unreadable: int = 0
    over_refunded: int = 0
    actions_checked: int = 0
    actions_settled: int = 0
    returns_checked: int = 0
    open_cases: int = 0
