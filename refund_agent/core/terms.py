"""A run's terms: its prompt, tools, budget and policy, frozen when the run opens."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from refund_agent.core.budget import Budget
from refund_agent.core.days import zone_named
from refund_agent.core.errors import Code
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json, Record, Strict
from refund_agent.core.shop import AgentReason

# How the loop carries out a call: in parallel with other reads, through the gate as a refund, a
# draft, a bundled change or a profile's own action, by waiting for the customer, or as the report.
Route = Literal["read", "refund", "draft", "change", "action", "question", "report"]
THROUGH_THE_GATE: tuple[Route, ...] = ("refund", "draft", "change", "action")
# Whether the model's own words may be in a letter. With "facts" they are only a suggestion.
Replies = Literal["prose", "facts"]
Sentences = dict[str, dict[str, list[str]]]  # each sentence's plural forms, by language and name
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Language = Annotated[str, StringConstraints(pattern="^[a-z]{2,3}$")]
ByLanguage = Words | Annotated[dict[Language, Words], Field(min_length=1)]
Hours = Annotated[float, Field(gt=0, le=24 * 90, strict=True)]


def _known_zone(name: str) -> str:
    zone_named(name)
    return name


TimeZone = Annotated[str, AfterValidator(_known_zone)]


class Limits(Strict):
    without_approval: str
    cap: str
    daily_total: str
    customer_total: str | None = None  # the most for one customer in 30 days without approval
    return_fee: str | None = None  # deducted once for each order
    staff_cap: str | None = None  # for staff and the agent together on one order; defaults to `cap`


class Policy(Strict):
    version: str = Field(min_length=1)
    window_days: int = Field(gt=0, le=3650, strict=True)
    reasons_without_approval: list[AgentReason]
    approval_hours: Hours = 72
    # With "delivery", each reason has a window of its own. See docs/reference/items.md.
    window_from: Literal["payment", "delivery"] = "payment"
    cancels_orders: bool = Field(False, strict=True)
    return_refunds_shipping: bool = Field(False, strict=True)  # when a whole order comes back
    return_instructions: ByLanguage | None = None  # how to send goods back, as the customer is told
    return_days: int = Field(30, gt=0, le=365, strict=True)  # until a started return lapses
    store_credit: bool = Field(False, strict=True)
    price_drop_days: int | None = Field(None, gt=0, le=3650, strict=True)  # from the order
    photo_required: list[AgentReason] = Field(default_factory=list)  # asked for before a claim
    time_zone: TimeZone | None = None  # copied from the profile, so that the gate has it
    limits: dict[str, Limits]

    def return_fee_minor(self, currency: str) -> int:
        limits = self.limits.get(currency)
        return to_minor(limits.return_fee, currency) if limits and limits.return_fee else 0

    def for_approvers(self, verified: bool) -> Self:
        """The policy to apply. If approvers are not verified, anyone can use a staff member's name,
        so `staff_cap` is ignored.
        """
        lowered = {
            c: limit.model_copy(update={"staff_cap": None}) for c, limit in self.limits.items()
        }
        return self if verified else self.model_copy(update={"limits": lowered})

    @model_validator(mode="after")
    def _limits_make_sense(self) -> Self:
        for currency, limits in self.limits.items():
            if not re.fullmatch("[A-Z]{3}", currency):
                raise ValueError(f"limits.{currency}: a currency is three capitals, such as USD")
            try:
                threshold, cap, *_ = [
                    to_minor(limit, currency) for _, limit in limits if limit is not None
                ]
            except ValueError as error:
                raise ValueError(f"limits.{currency}: {error}") from None
            if threshold > cap:
                raise ValueError(f"limits.{currency}: without_approval is above the cap")
            if limits.staff_cap and to_minor(limits.staff_cap, currency) < cap:
                raise ValueError(f"limits.{currency}: staff_cap is below the cap")
        return self


class Voice(Strict):
    """How the shop sounds in its letters."""

    shop_name: Words | None = None
    signature: ByLanguage | None = None  # the last lines of every letter
    tone: Words | None = None  # told to the model
    refund_arrival: ByLanguage | None = None  # how long a refund takes to show: "5 to 10 days"


class ToolSpec(Record):
    name: str
    description: str
    input_schema: Json
    route: Route = "read"
    strict: bool = True  # whether the API is asked to hold the model to the schema
    # The calls that code makes in place of this tool, each with the arguments passed on to it.
    expands_to: dict[str, list[str]] = Field(default_factory=dict)


class Passage(Record):
    passage_id: str
    version: str
    title: str
    text: str


class Terms(Record):
    profile: str
    rung: int | None = None
    decider: str
    model: str | None = None
    review_model: str | None = None  # by default, `model`
    instructions: str
    tools: list[ToolSpec]
    budget: Budget
    policy: Policy | None = None
    passages: list[Passage] = Field(default_factory=list)
    reply_hours: float = 72
    approval_hours: float = 72  # for an action
    context_tokens: int = 30_000
    output_tokens: int = 6_000
    escalate_on: list[Code] = Field(default_factory=list)
    send_replies: bool = False
    acknowledge: bool = False  # with `send_replies`, tell the customer when a person has to act
    verify_approvers: bool = False
    replies: Replies = "prose"
    voice: Voice = Field(default_factory=Voice)
    evidence_first: bool = False
    policy_in_prompt: bool = False
    handles_items: bool = False  # whether its decider deals in items, parcels and returns
    sentences: Sentences = Field(default_factory=dict)  # the profile's own
    translations: dict[str, list[Passage]] = Field(default_factory=dict)  # by language

    @classmethod
    def unopened(cls) -> Self:
        """Placeholder terms, for a run that ended before it was opened."""
        budget = Budget(steps=1, model_calls=1, tool_calls=0, tokens=1, deadline_seconds=1)
        return cls(profile="", decider="", instructions="", tools=[], budget=budget)

    def tool(self, name: str) -> ToolSpec | None:
        return next((tool for tool in self.tools if tool.name == name), None)

    def may_run(self, name: str) -> bool:
        """Whether this tool may run, called either by the decider or by code on its behalf."""
        return any(name in (tool.expands_to or [tool.name]) for tool in self.tools)

    def has_route(self, *routes: Route) -> bool:
        return any(tool.route in routes for tool in self.tools)

    def route_of(self, name: str) -> Route | None:
        return tool.route if (tool := self.tool(name)) else None


# The deciders of the runs that are no ticket. They take fixed steps.
STAFF, FOLLOW_UP = "staff", "follow_up"
