"""What a run shows to programs: parts of its JSON, and its workflow's result and queries.

Histories hold these, so only add to them, and give each new field a default.
"""

import json
from abc import abstractmethod
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from refund_agent.core.effects import State
from refund_agent.core.goods import Item, PaidTo
from refund_agent.core.money import format_money
from refund_agent.core.record import Json, Record
from refund_agent.core.runs import RunState
from refund_agent.core.shop import Reason, Tender

# The names of a run's queries.
STATUS, RECEIPT, SIGNALS_WAITING = "status", "receipt", "signals_waiting"

Amount = Annotated[str, Field(description='A decimal in major units, such as "2000.00".')]
Round = Annotated[
    int, Field(description="Copy it into a ruling. It rises each time that an approval is voided.")
]


def about(description: str) -> Any:
    return Field(description=description)


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class WaitingRequest(Part):
    """A change that waits for a person. The JSON has two forms of it: `Approval` for a change that
    pays a refund, and `PendingAction` for any other. Use these methods instead of testing which."""

    @property
    def can_be_lowered(self) -> bool:
        return False

    @property
    @abstractmethod
    def step_id(self) -> str:
        """The id that a ruling names."""

    @property
    @abstractmethod
    def ruling_fields(self) -> Json:
        """What a ruling must repeat, so that it counts for this request and round alone."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """A few words that can follow "You approved"."""

    @property
    @abstractmethod
    def headline(self) -> str:
        """A title for a notification."""

    @property
    @abstractmethod
    def explanation(self) -> str:
        """What an approver should know, to go under the headline."""

    @property
    @abstractmethod
    def paragraphs(self) -> list[str]:
        """The whole request, for a note that has no title."""

    @property
    @abstractmethod
    def question(self) -> str:
        """What an approver is asked to confirm."""


class WaitingLeg(Part):
    intent_id: str
    payment_id: str
    amount: Amount
    tender: Tender = about("The gateway pays a card. Staff pay the others by hand.")


class Doubt(Part):
    code: str
    detail: str


class Approval(WaitingRequest):
    """A refund that waits for a person."""

    intent_id: str
    order_id: str
    payment_id: str
    amount: Amount
    owed: Amount
    currency: str
    reason: Reason
    round: Round = 1
    verdict: str = ""
    items: list[Item] = Field(default_factory=list)
    legs: list[WaitingLeg] = Field(default_factory=list)
    doubts: list[Doubt] = Field(default_factory=list, description="How the records may mislead.")
    cancels_order: bool = Field(False, description="Whether approving also cancels the order.")
    to_stop: list[Item] = Field(default_factory=list, description="Units that have not shipped.")
    stop_by_hand: bool = Field(False, description="Whether staff must stop the goods themselves.")
    asked_by: str | None = Field(None, description="A member of staff, or null for the agent.")
    paid_to: PaidTo = "original"
    edit_summary: str = Field("", description="The edit of the order that comes first, if any.")

    @property
    def can_be_lowered(self) -> bool:
        """The customer agreed to the exact terms of an edit, and of store credit."""
        return not self.edit_summary and self.paid_to == "original"

    @property
    def step_id(self) -> str:
        return self.intent_id

    @property
    def ruling_fields(self) -> Json:
        return self.model_dump(include={"intent_id", "payment_id", "amount", "round"})

    @property
    def subject(self) -> str:
        return format_money(self.amount, self.currency)

    @property
    def headline(self) -> str:
        return f"A refund of {self.subject} needs approval"

    @property
    def explanation(self) -> str:
        doubts = [doubt.detail for doubt in self.doubts]
        return " ".join([f"Order {self.order_id}.", *self.terms, self.verdict, *doubts])

    @property
    def terms(self) -> list[str]:
        """What the customer has agreed to, besides the amount."""
        credit = ["It is paid in store credit."] if self.paid_to == "store_credit" else []
        return credit + ([self.edit_summary] if self.edit_summary else [])

    @property
    def paragraphs(self) -> list[str]:
        refund = f"{self.subject} on order {self.order_id} ({self.reason.replace('_', ' ')})"
        doubts = [doubt.detail for doubt in self.doubts]
        return [f"A refund of {refund} needs approval. {self.verdict}", *self.terms, *doubts]

    @property
    def question(self) -> str:
        return f"Refund {self.subject}?"


class PendingApproval(Approval):
    """One ruling that echoes `intent_id`, `payment_id` and `amount` covers all the legs."""

    grant_id: str
    run_id: str
    customer_id: str
    verdict: str = about("Why policy asks a person.")
    policy_version: str
    created_at: datetime
    expires_at: datetime

    @property
    def change_id(self) -> str:
        return self.grant_id


class Card(Part):
    """A change to an order or an account, as staff read it."""

    title: str
    before: list[str]
    after: list[str]

    @property
    def summary(self) -> str:
        return f"Before: {'; '.join(self.before)}. After: {'; '.join(self.after)}."


class PendingAction(WaitingRequest):
    """A ruling echoes `action_id`, `digest` and `round`."""

    run_id: str
    action_id: str
    name: str
    arguments: Json
    digest: str = about("Of the name and the arguments.")
    verdict: str = ""  # why it waits, if not because its profile requires approval
    round: Round = 1
    created_at: datetime
    expires_at: datetime
    order_id: str | None = None
    amount: str | None = Field(
        None, description="What an approver's limit must cover, if anything."
    )
    currency: str | None = None
    card: Card | None = Field(None, description="Null for a profile's own action.")

    @property
    def change_id(self) -> str:
        return self.action_id

    @property
    def step_id(self) -> str:
        return self.action_id

    @property
    def ruling_fields(self) -> Json:
        return self.model_dump(include={"action_id", "digest", "round"})

    @property
    def subject(self) -> str:
        return f"the {self.card.title.lower()}" if self.card else self.name

    @property
    def headline(self) -> str:
        what = self.subject.capitalize() if self.card else f"The action {self.name}"
        worth = f" ({self.worth})" if self.worth else ""
        return f"{what}{worth} needs approval"

    @property
    def explanation(self) -> str:
        if not self.card:
            return f"Its arguments are {self.arguments_text}."
        order = f"Order {self.order_id}. " if self.order_id else ""
        return f"{order}{self.card.summary} {self.verdict}"

    @property
    def paragraphs(self) -> list[str]:
        return [f"{self.headline}. {self.explanation if self.card else self.verdict}".strip()]

    @property
    def question(self) -> str:
        return f"Carry out {self.subject}?"

    @property
    def worth(self) -> str | None:
        return format_money(self.amount, self.currency) if self.amount and self.currency else None

    @property
    def arguments_text(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)


# A waiting request as the ledger gives it, with its run, its change's id and its times.
Pending = PendingApproval | PendingAction


class ActionRow(Part):
    action_id: str = about("Also its idempotency key.")
    name: str
    arguments: Json
    state: State
    detail: str = about("What last happened to it.")
    needs_approval: bool
    approver: str | None
    card: Card | None = Field(None, description="Null for a profile's own action.")


class ChangeRow(Part):
    change_id: str
    kind: str = about("`refund`, `cancel`, `action`, or the name of a bundled tool.")
    order_id: str | None
    state: State


class PendingQuestion(Part):
    text: str = about("Put this to the customer, and post their answer as a message.")
    expires_at: datetime
    ready_to_send: bool = Field(False, description="Whether the profile lets it go out unread.")
    offer_id: str | None = Field(None, description="Set if it is an offer, which a yes agrees to.")


class Refund(Part):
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
    asked_by: str | None = Field(None, description="A member of staff, or null for the agent.")
    supersedes: str | None = Field(None, description="The grant that was lowered to this one.")
    to: PaidTo = "original"
    reference: str | None = Field(None, description="Of a payment that staff made by hand.")


class Receipt(Record):
    """Whether a signal counted, and why not."""

    name: str
    counted: bool
    reason: str
    sender: str | None = None
    text: str | None = None
    tell: str | None = None  # an approver's words for the customer
    received_at: datetime | None = None


class RunResult(Record):
    """As it stood when the run closed."""

    status: str
    detail: str
    action_taken: str
    statement: str
    customer_message: str
    open_questions: list[str]
    run_id: str = ""
    ready_to_send: bool = False
    language: str | None = None
    suggested_reply: str | None = None
    refunds: list[Refund] = Field(default_factory=list)
    actions: list[ActionRow] = Field(default_factory=list)


class RunStatus(Record):
    state: RunState
    pending_approval: Approval | None = None
    pending_action: PendingAction | None = None
    pending_question: PendingQuestion | None = None
    messages: list[str] = Field(default_factory=list)  # the customer's later messages
    result: RunResult | None = None

    @property
    def waiting(self) -> Approval | PendingAction | None:
        return self.pending_approval or self.pending_action
