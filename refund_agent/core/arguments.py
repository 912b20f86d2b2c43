"""The arguments of the calls that the runtime itself carries out, a report's aside."""

from typing import Annotated

from pydantic import Field, StringConstraints

from refund_agent.core.intents import Reason
from refund_agent.core.record import Strict

Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class RefundArguments(Strict):
    order_id: Id
    payment_id: Id
    amount: str = Field(max_length=40, description='In major units, such as "2000.00".')
    reason: Reason


class QuestionArguments(Strict):
    question: Prose
