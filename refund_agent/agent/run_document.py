"""A run as screens, pages and programs see it. `run_view` builds it from the ledger.

These classes are the public JSON, and the API's reference shows their names and docstrings.
"""

from datetime import datetime
from typing import Any, Literal, Self

from refund_agent.core.attachments import Attachment
from refund_agent.core.budget import StopReason
from refund_agent.core.documents import (
    ActionRow,
    ChangeRow,
    Part,
    Pending,
    PendingAction,
    PendingApproval,
    PendingQuestion,
    Receipt,
    Refund,
    about,
)
from refund_agent.core.record import Json
from refund_agent.core.report import ActionTaken, Finding
from refund_agent.core.runs import RunState, WaitKind
from refund_agent.ledger.cases import Case
from refund_agent.ledger.letters import NOT_SENT, Delivery, Kind, SentLetter, StaffReply
from refund_agent.ledger.questions import Question
from refund_agent.ledger.signals import SentRuling


class Allowance(Part):
    used: int
    limit: int | None = about("Null until a worker opens the run.")


class Budget(Part):
    steps: Allowance
    model_calls: Allowance
    tool_calls: Allowance
    tokens: Allowance
    deadline: str | None = about("An ISO 8601 time.")

    def allowances(self, *, has_model: bool) -> dict[str, Allowance]:
        """The allowances that are worth showing to staff, by name."""
        if not has_model:
            return {"steps": self.steps, "tool_calls": self.tool_calls}
        return {name: value for name, value in self if isinstance(value, Allowance)}


class Attempt(Part):
    call_id: str
    kind: Literal["model", "tool", "gate"] = about(
        "A decider's step and a review have the kind model."
    )
    name: str
    attempt: int
    outcome: Literal["dispatched", "ok", "error", "unknown"]
    arguments: dict[str, Any]
    observation: dict[str, Any] | None
    debited: bool
    tokens: int
    cost_microusd: int | None
    started_at: datetime
    finished_at: datetime | None


class Letter(Part):
    """A letter that the agent released, or that staff sent. It never changes."""

    text: str
    by: str = about("`agent`, or the name of a member of staff.")
    at: datetime
    kind: Kind
    key: str = about("Tells a run's letters of one kind apart.")
    delivery: Delivery = about("What became of it. See docs/reference/letters.md.")

    @classmethod
    def of(cls, sent: SentLetter) -> Self:
        return cls(**dict(sent), by=sent.sent_by or "agent", at=sent.sent_at)


class Run(Part):
    """The same document that `refund-agent show --json` prints."""

    run_id: str = about("Also the Temporal workflow id.")
    request_id: str
    customer_id: str
    workspace: str | None
    thread_id: str | None = about("The conversation that it is part of.")
    ticket: str
    messages: list[str] = about("The customer's later messages.")
    attachments: list[Attachment] = about("The files that came with the ticket and its messages.")
    profile: str
    rung: int | None
    dry_run: bool
    decider: str | None = about(
        "claude, rules, staff or follow_up. Null until a worker opens the run."
    )
    model: str | None = about("Null for the rule-based decider.")
    state: RunState
    waiting_for: WaitKind | None = about("Why its clock is stopped, if it is.")
    status: StopReason | None = about("Why it stopped. Null until it has finished.")
    detail: str | None = about("More on why, for staff.")
    action_taken: ActionTaken = about("From the ledger, never from the decider.")
    statement: str = about("The money facts, worded by code alone.")
    customer_message: str | None = about("The reply. Empty if the ticket needs none.")
    ready_to_send: bool = about("Whether the profile lets the reply go out unread.")
    play_money: bool = about("Whether the reply tells of what only a sandbox did.")
    urgent: bool = about("Whether the decider asks staff to see to it first.")
    written_by: Literal["decider", "code"] | None
    language: str | None = about("Of the reply.")
    suggested_reply: str | None = about(
        "The model's letter, if that is not the reply. Never send it unread."
    )
    objections: list[str] = about("What the checks hold against `suggested_reply`.")
    findings: list[Finding]
    hypotheses: list[str] = about("Possible, but not shown.")
    open_questions: list[str]
    pending_approval: PendingApproval | None
    pending_action: PendingAction | None
    pending_question: PendingQuestion | None
    refunds: list[Refund]
    actions: list[ActionRow]
    changes: list[ChangeRow] = about("Every refund and every other change, in the order asked for.")
    follows: str | None = about("The order whose return it sees through. Null for a ticket.")
    budget: Budget
    estimated_cost_usd: str | None
    attempts: list[Attempt]
    signals: list[Receipt] = about("Each ruling and message, and whether it counted.")
    untaken_rulings: list[SentRuling] = about("Those that still wait for a worker.")
    questions: list[Question] = about("All that the run put to the customer.")
    letters: list[Letter] = about("All that was released or sent to the customer.")
    staff_replies: list[StaffReply] = about("What staff wrote to the customer.")
    asked_by: str | None = about("The member of staff whose refund it is. Null for a ticket.")
    cases: list[Case] = about("What a person has to look at.")
    received_at: datetime
    closed_at: datetime | None
    temporal_url: str | None = None

    @property
    def waiting(self) -> Pending | None:
        """The request that waits for a person, whichever form it has."""
        return self.pending_approval or self.pending_action

    def has_sent(self, text: str) -> bool:
        """Whether these very words have been released to the customer."""
        return any(one.text == text and one.delivery not in NOT_SENT for one in self.letters)

    def as_json(self) -> Json:
        return self.model_dump(mode="json")


# Code uses this name, to tell the document from the ledger's `Run`.
RunDocument = Run
