"""The arguments of the tools that the runtime itself carries out: changes, questions and reports.
A class has no docstring, since that would be sent to the model.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from refund_agent.core.budget import StopReason
from refund_agent.core.goods import MAX_QUANTITY, PaidTo
from refund_agent.core.grants import ITEM_REASONS
from refund_agent.core.record import Json, Strict
from refund_agent.core.shop import AgentReason

_AS_PLAIN_TEXT = WithJsonSchema({"type": "string"})  # a model need not read the limits of an id
Id = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), _AS_PLAIN_TEXT
]
Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
Language = Annotated[
    str, Field(max_length=40, description='The code of the ticket\'s, such as "es" or "en-GB".')
]
MAX_ITEMS = 250


class ItemArguments(Strict):
    line_id: Id
    quantity: int = Field(gt=0, le=MAX_QUANTITY, strict=True)


class ChangeArguments(Strict):
    @property
    def needs_agreement(self) -> bool:
        """Whether a call like this may have to be offered to the customer first (G11)."""
        return False


class RefundArguments(ChangeArguments):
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
    to: PaidTo = "original"

    @property
    def needs_agreement(self) -> bool:
        return self.to == "store_credit"

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.payment_id is None) != (self.amount is None):
            raise ValueError("give both payment_id and amount, or neither for all that is owed")
        if self.items and self.amount is not None:
            raise ValueError("with items, code works out the amount: give no payment_id or amount")
        if self.items and self.reason not in (*ITEM_REASONS, "customer_request", "price_drop"):
            raise ValueError(f"{self.reason} is about the whole order: give no items")
        return self

    @model_validator(mode="after")
    def _within_a_line(self) -> Self:
        if sum(item.quantity for item in self.items or []) > MAX_QUANTITY:
            raise ValueError("no order has that many units")
        return self


class ReturnedItem(ItemArguments):
    exchange_for: Id | None = Field(None, description="A variant of the same product.")


class ReturnArguments(ChangeArguments):
    order_id: Id
    items: list[ReturnedItem] = Field(min_length=1, max_length=MAX_ITEMS)
    to: PaidTo = "original"

    @property
    def needs_agreement(self) -> bool:
        return self.to == "store_credit" or any(item.exchange_for for item in self.items)

    @property
    def variants_wanted(self) -> list[tuple[ItemArguments, str | None]]:
        return [(item, item.exchange_for) for item in self.items]


class ExchangeArguments(ChangeArguments):
    order_id: Id
    change_id: Id


class ReplacementArguments(ChangeArguments):
    order_id: Id
    reason: Literal["damaged", "missing", "wrong_item", "not_received", "lost"]
    items: list[ItemArguments] = Field(min_length=1, max_length=MAX_ITEMS)


class EditedItem(ItemArguments):
    swap_for: Id | None = Field(None, description="A variant of the same product.")


class EditArguments(ChangeArguments):
    order_id: Id
    items: list[EditedItem] = Field(min_length=1, max_length=MAX_ITEMS)

    @property
    def variants_wanted(self) -> list[tuple[ItemArguments, str | None]]:
        return [(item, item.swap_for) for item in self.items]

    @property
    def needs_agreement(self) -> bool:
        return True


# Code judges an address, so that the customer is told what is wrong with it.
AddressLine = Annotated[str | None, Field(None, max_length=1000), _AS_PLAIN_TEXT]


class GivenAddress(Strict):
    line1: AddressLine
    line2: AddressLine
    city: AddressLine
    region: AddressLine
    postal_code: AddressLine
    country: AddressLine


class AddressArguments(ChangeArguments):
    order_id: Id | None = Field(None, description="Leave it out for the account's address.")
    address: GivenAddress

    @property
    def needs_agreement(self) -> bool:
        return True


class QuestionArguments(Strict):
    about: Literal["which_order", "which_item", "other"]
    language: Language
    order_id: Id | None = Field(None, description="Only for `which_item`.")
    question: Prose | None = Field(None, description="Only for `other`: your letter.")

    @model_validator(mode="before")
    @classmethod
    def _read_a_released_call(cls, given: object) -> object:
        """A run that 0.1.0 or 0.2.0 opened may have been given a tool with `question` alone."""
        if isinstance(given, dict) and given.keys() == {"question"}:
            return given | {"about": "other", "language": "en"}
        return given

    @model_validator(mode="after")
    def _other_is_spelt_out(self) -> Self:
        if self.about == "other" and not self.question:
            raise ValueError("give the question")
        return self


# Anthropic's strict tools do not guarantee the case of an enum's value.
Status = Annotated[
    Literal["completed", "refused", "escalated", "no_reply"],
    BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given),
]


class ReportArguments(Strict):
    status: Status
    language: Language
    say: list[str] = Field(max_length=100, description="The ids of the facts to tell.")
    customer_message: str | None = Field(None, max_length=8000, description="Your letter.")
    urgent: bool = False
    hypotheses: list[str] = Field(default_factory=list, description="Possible, but not shown.")
    open_questions: list[str] = Field(default_factory=list, description="For a person to settle.")

    @model_validator(mode="before")
    @classmethod
    def _read_a_released_call(cls, given: object) -> object:
        """A run that 0.1.0 or 0.2.0 opened reports with `findings`, or with `suggested_reply`."""
        if not isinstance(given, dict):
            return given
        defaults: Json = {"language": "en", "say": []} if "findings" in given else {}
        defaults["customer_message"] = given.get("suggested_reply")
        return defaults | {
            k: v for k, v in given.items() if k not in ("findings", "suggested_reply")
        }

    @property
    def stop_reason(self) -> StopReason:
        return StopReason.COMPLETED if self.status == "no_reply" else StopReason(self.status)
