"""A run: the request that starts it, and its row in the ledger."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, Field

from refund_agent.core.approvals import ByStaff
from refund_agent.core.attachments import FileIds
from refund_agent.core.budget import Spend, StopReason
from refund_agent.core.record import Json, Record
from refund_agent.core.shop import Principal
from refund_agent.core.text import Identifier
from refund_agent.core.tickets import Mail, Note, Words

MAX_MESSAGES = 500
# Temporal terminates a workflow whose history grows too large, so only this many messages are
# signalled with their text. Later messages are kept only in the ledger.
MAX_SIGNALLED = 60

TOO_MANY_MESSAGES = (
    f"The run has had {MAX_MESSAGES} messages. It takes no more, and sends no refund or action, "
    "since the customer can no longer stop one. A person has to take the ticket over."
)


def is_full(messages: int) -> bool:
    return messages >= MAX_MESSAGES


RunState = Literal["running", "waiting_for_approval", "waiting_for_reply", "finished"]
# What a run can wait for: an approver, the customer, the end of a pause, a gateway that is down or
# throttling, or a worker that has the run's profile.
WaitKind = Literal["approval", "reply", "pause", "gateway", "worker"]
# Part of the error with which a workflow fails if its ticket already has a run. The client reads
# that run's id from the error.
BELONGS_TO = " belongs to the run "
IS_OPENED = "is_opened"  # the query that says whether a workflow has got past that check


class RunRequest(Mail):
    """The workflow's input. It names a profile, and can never supply limits."""

    customer_id: Identifier
    request_id: Identifier | None = None
    workspace: Identifier | None = None
    language: Identifier | None = None  # to reply in, such as "es" or "pt-BR"
    profile: Identifier = "refund"
    rung: int | None = None
    decider: Literal["claude", "rules"] | None = None
    dry_run: bool = False  # record what policy would do; reserve and send nothing
    as_of: AwareDatetime | None = None  # when an old ticket arrived; used only in a dry run
    scratch_shop: Identifier | None = None  # a throwaway sandbox shop, for the demo and evals
    thread_id: Identifier | None = None  # the conversation that this ticket is a message in
    staff: ByStaff | None = None  # set for a refund or a change by staff, which uses no model
    follows: Identifier | None = None  # the order whose return it sees through, with no model
    attachments: FileIds = Field(default_factory=list)  # the ledger has the files already

    @property
    def as_a_message(self) -> "Message":
        """For a thread's open run."""
        return Message.model_construct(text=self.ticket, attachments=self.attachments)


class WorkflowPlace(NamedTuple):
    """Where a run's workflow was started. Only if it is missing from there has Temporal lost it."""

    temporal: str  # the server and the namespace
    task_queue: str


class Message(Record):
    """The payload of `customer_message`."""

    text: Words
    attachments: FileIds = Field(default_factory=list)

    def payload(self) -> Json:
        return self.model_dump(include={"text", "attachments"})


class Run(Record):
    run_id: str
    request_id: str
    ticket: str
    customer_id: str
    workspace: str | None
    profile: str
    rung: int | None
    dry_run: bool
    received_at: datetime
    as_of: datetime | None
    shop: str | None  # `shop` and `terms_id` are set when a worker opens the run
    terms_id: str | None
    state: RunState
    status: StopReason | None
    stopping: bool
    deadline: datetime | None
    clock_stopped_at: datetime | None
    steps: int
    model_calls: int
    tool_calls: int
    tokens: int
    report: str | None
    closed_at: datetime | None
    waiting_for: WaitKind | None = None
    thread_id: str | None = None
    asked_by: str | None = None  # the member of staff who asked for this change
    follows: str | None = None  # the order whose return it sees through
    now: datetime  # by Postgres's clock, when this row was read

    @property
    def is_a_ticket(self) -> bool:
        return not (self.asked_by or self.follows)

    @property
    def principal(self) -> Principal:
        return Principal(customer_id=self.customer_id, workspace=self.workspace)

    @property
    def used(self) -> Spend:
        return Spend.model_validate(self, from_attributes=True)

    @property
    def seconds_left(self) -> float:
        if not self.deadline:
            return 0
        return (self.deadline - (self.clock_stopped_at or self.now)).total_seconds()


class Person(Record):
    """The member of staff who takes an action, and their note."""

    name: Identifier
    note: Note | None = None
