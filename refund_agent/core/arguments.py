"""The arguments of the tools that the runtime itself carries out: refunds,
questions and reports.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator
from pydantic.json_schema import SkipJsonSchema

from refund_agent.core.goods import MAX_QUANTITY
from refund_agent.core.grants import ITEM_REASONS
from refund_agent.core.record import Strict
from refund_agent.core.shop import AgentReason

Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
MAX_ITEMS = 250


class ItemArguments(Strict):
    line_id: Id
    quantity: int = Field(gt=0, le=MAX_QUANTITY, strict=True)


class RefundArguments(Strict):
    order_id: Id
    payment_id: Id | None = Field(
        None, description="Only with amount, to refund less than is owed."
    )
    amount: str | None = Field(
        None, max_length=40, description='Only with payment_id. In major units, such as "200.00".'
    )
    reason: AgentReason | SkipJsonSchema[Literal["goodwill"]]
    items: list[ItemArguments] | None = Field(
        None, max_length=MAX_ITEMS, description="The units to refund, where the order has lines."
    )

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.payment_id is None) != (self.amount is None):
            raise ValueError("give both payment_id and amount, or neither for all that is owed")
        if self.items and self.amount is not None:
            raise ValueError("with items, code works out the amount: give no payment_id or amount")
        if self.items and self.reason not in (*ITEM_REASONS, "customer_request"):
            raise ValueError(f"{self.reason} is about the whole order: give no items")
        return self

    @model_validator(mode="after")
    def _within_a_line(self) -> Self:
        if sum(item.quantity for item in self.items or []) > MAX_QUANTITY:
            raise ValueError("no order has that many units")
        return self


class QuestionArguments(Strict):
    question: Prose


class TypedQuestion(Strict):
    about: Literal["which_order", "which_item", "other"]
    language: str = Field(max_length=40, description='The code of the ticket\'s, such as "es".')
    order_id: Id | None = Field(None, description="Only for `which_item`.")
    question: Prose | None = Field(None, description="Only for `other`. Staff read it first.")

    @model_validator(mode="after")
    def _other_is_spelt_out(self) -> Self:
        if self.about == "other" and not self.question:
            raise ValueError("give the question")
        return self


# Anthropic's strict tools do not guarantee the case of an enum's value.
Status = Annotated[
    Literal["completed", "refused", "escalated"],
    BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given),
]


class Finding(Strict):
    claim: str = Field(min_length=1, max_length=2000, description="One fact, in one sentence.")
    evidence: list[str] = Field(description='The calls that show it, such as "call_2".')


# A report whose reply the decider writes itself. This is a comment because a docstring, like the
# title, would be sent to the model as part of the schema.
class ProseReport(Strict):
    model_config = ConfigDict(title="Draft")

    status: Status
    findings: list[Finding] = Field(max_length=40)
    customer_message: str = Field(min_length=1, max_length=8000, description="The draft reply.")
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")


# A report in which the decider picks facts, and code writes the reply from them.
class FactsReport(Strict):
    model_config = ConfigDict(title="Picks")

    status: Status
    language: str = Field(max_length=40, description='The code of the ticket\'s, such as "es".')
    say: list[str] = Field(max_length=100, description="The ids of the facts to tell.")
    suggested_reply: str | None = Field(None, max_length=8000, description="For staff only.")
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")
