"""The API's JSON. `Run` only describes what `run_view` builds; a test holds the two together."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from refund_agent.core.budget import StopReason
from refund_agent.core.draft import Finding
from refund_agent.core.report import Action
from refund_agent.core.runs import Identifier, RunState, WaitKind, Words
from refund_agent.core.shop import Tender
from refund_agent.ledger.cases import Case
from refund_agent.ledger.signals import Receipt
from refund_agent.money.model import Item, Reason, State

# Many helpdesks number their tickets and customers.
Id = Annotated[Identifier, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
Amount = Annotated[str, Field(description='A decimal in major units, such as "2000.00".')]


def about(description: str) -> Any:
    return Field(description=description)


class Ticket(BaseModel):
    """All that a caller may set. Any other key is refused."""

    model_config = ConfigDict(extra="forbid")

    request_id: Id = about("Your id for the ticket. One id is one run.")
    customer_id: Id = about("Who wrote it, as you verified. The run sees only their records.")
    text: Words = about("The customer's words, up to 20,000 characters. Card numbers are masked.")
    profile: Identifier = Field("refund", description="Which agent. By default, refund.")
    workspace: Id | None = Field(None, description="The customer's workspace, for triage.")
    language: Id | None = Field(None, description="The language to reply in, such as es or pt-BR.")


class NewMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Words = about("The customer's words, up to 20,000 characters.")


class MessageReceipt(BaseModel):
    run_id: str
    counted: bool | None = about("Null while no worker has taken it.")
    reason: str


class Problem(BaseModel):
    detail: str = about("The cause and the fix.")


class Health(BaseModel):
    ok: bool = about("Both servers answer.")
    postgres: bool
    temporal: bool
    worker: bool = about("One polled in the last 75 seconds. Without one, tickets wait.")


class WaitingLeg(BaseModel):
    intent_id: str
    payment_id: str
    amount: Amount
    tender: Tender = about("The gateway pays a card. Staff pay the others by hand.")


class Doubt(BaseModel):
    code: str
    detail: str


class PendingApproval(BaseModel):
    """One ruling that echoes `intent_id`, `payment_id` and `amount` covers all the legs."""

    grant_id: str
    run_id: str
    intent_id: str
    customer_id: str
    order_id: str
    payment_id: str
    amount: Amount
    owed: Amount
    currency: str
    reason: Reason
    items: list[Item]
    legs: list[WaitingLeg]
    doubts: list[Doubt] = about("How the order's records may mislead.")
    verdict: str = about("Why policy asks a person.")
    policy_version: str
    created_at: datetime
    expires_at: datetime


class PendingQuestion(BaseModel):
    text: str = about("Put this to the customer, and post their answer as a message.")
    expires_at: datetime


class Refund(BaseModel):
    intent_id: str = about("Also the idempotency key at the gateway.")
    grant_id: str = about("The decision that it is a leg of.")
    items: list[Item]
    order_id: str
    payment_id: str
    amount: Amount
    currency: str
    reason: Reason
    state: State
    refund_id: str | None = about("The gateway's id.")
    verified: bool = about("A later read of the gateway showed it.")
    needs_approval: bool
    verdict: str = about("Policy's reasons, in words.")
    denial: str | None = about("Policy's reason to deny, as a code.")
    detail: str = about("What last happened to it.")
    approver: str | None
    gateway: str


class Allowance(BaseModel):
    used: int
    limit: int | None = about("Null until a worker opens the run.")


class Budget(BaseModel):
    steps: Allowance
    model_calls: Allowance
    tool_calls: Allowance
    tokens: Allowance
    deadline: datetime | None


class Attempt(BaseModel):
    call_id: str
    kind: Literal["model", "tool", "gate"] = about("A step of either decider has the kind model.")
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


class Run(BaseModel):
    """The same document that `refund-agent show --json` prints."""

    run_id: str = about("Also the Temporal workflow id.")
    request_id: str
    customer_id: str
    workspace: str | None
    ticket: str
    messages: list[str] = about("The customer's later messages.")
    profile: str
    rung: int | None
    dry_run: bool
    decider: str | None = about("claude or rules. Null until a worker opens the run.")
    model: str | None = about("Null for the rule-based decider.")
    state: RunState
    waiting_for: WaitKind | None = about("Why its clock is stopped, if it is.")
    status: StopReason | None = about("Why it stopped. Null until it has finished.")
    detail: str | None = about("More on why, for staff.")
    action_taken: Action = about("From the ledger, never from the decider.")
    statement: str = about("The money facts, worded by code alone.")
    customer_message: str | None = about("A draft reply.")
    ready_to_send: bool = about("Whether the profile lets the reply go out unread.")
    written_by: Literal["decider", "code"] | None
    language: str | None = about("Of a reply that code wrote.")
    suggested_reply: str | None = about("The model's own words, for staff. Never send it unread.")
    objections: list[str] = about("What the claim checker holds against `suggested_reply`.")
    findings: list[Finding]
    hypotheses: list[str] = about("Possible, but not shown.")
    open_questions: list[str]
    pending_approval: PendingApproval | None
    pending_question: PendingQuestion | None
    refunds: list[Refund]
    budget: Budget
    estimated_cost_usd: str | None
    attempts: list[Attempt]
    signals: list[Receipt] = about("Each ruling and message, and whether it counted.")
    cases: list[Case] = about("What a person has to look at.")
    received_at: datetime
    closed_at: datetime | None
    temporal_url: str | None
