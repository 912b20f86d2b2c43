"""The arguments of the calls that the runtime itself carries out, a report's aside."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from refund_agent.core.record import Strict
from refund_agent.money.model import Reason

Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class RefundArguments(Strict):
    order_id: Id
    payment_id: Id | None = Field(
        None, description="Only with amount, to refund less than is owed."
    )
    amount: str | None = Field(
        None, max_length=40, description='Only with payment_id. In major units, such as "200.00".'
    )
    reason: Reason

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.payment_id is None) != (self.amount is None):
            raise ValueError("give both payment_id and amount, or neither for all that is owed")
        return self


class QuestionArguments(Strict):
    question: Prose


class TypedQuestion(Strict):
    about: Literal["which_order", "other"]
    language: str = Field(max_length=40, description='The code of the ticket\'s, such as "es".')
    question: Prose | None = Field(None, description="Only for `other`. Staff read it first.")

    @model_validator(mode="after")
    def _other_is_spelt_out(self) -> Self:
        if self.about == "other" and not self.question:
            raise ValueError("give the question")
        return self
