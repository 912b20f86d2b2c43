"""Plays the rules against a shop in memory, through the real policy and views."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from refund_agent.agent.turns import refusal_of
from refund_agent.books.balance import balance
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.books.views import books_view, charges_view
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.arguments import ProseReport
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.grants import Account, Grant, Leg
from refund_agent.core.record import Json
from refund_agent.core.shop import Order, OrderRecords, Payment, Principal, Refund
from refund_agent.core.terms import Limits, Passage, Policy, RunConfig
from refund_agent.core.transcript import (
    Call,
    Failure,
    Observation,
    Transcript,
    observed,
)
from refund_agent.deciders.rules import RulesDecider
from refund_agent.profiles.calling import data_of
from refund_agent.profiles.loading import load_profiles
from refund_agent.profiles.triage import tools as triage_tools
from refund_agent.replies.claims import check_draft
from refund_ops.evals.loop import play

NOW = datetime(2026, 3, 20, tzinfo=UTC)
LOOK_UPS = ["get_order", "get_payments", "get_refund_status"]
POLICY = Policy(
    version="POL-1",
    window_days=30,
    reasons_without_approval=["duplicate", "cancelled"],
    limits={"INR": Limits(without_approval="1000.00", cap="5000.00", daily_total="100000.00")},
)
PROFILES = load_profiles(None)
PASSAGES = PROFILES["refund"].terms(4, "rules", None).passages


def order(
    order_id: str,
    *payments: str,
    total: int = 800,
    status: Any = "paid",
    days: int = 4,
    refund: Any = None,
    customer: str = "me",
) -> OrderRecords:
    """An order, with a payment of its total for each status given; by default one capture."""
    at = NOW - timedelta(days=days)
    money: Json = {"amount_minor": total * 100, "currency": "INR"}
    paid = [
        Payment.model_validate(
            money
            | {"payment_id": f"pay_{order_id}{place}", "order_id": order_id, "status": each}
            | {"captured_at": at + timedelta(seconds=place) if each == "captured" else None}
        )
        for place, each in enumerate(payments or ["captured"])
    ]
    last = paid[-1].payment_id
    return OrderRecords(
        order=Order(
            order_id=order_id,
            customer_id=customer,
            status=status,
            total_minor=total * 100,
            currency="INR",
            placed_at=at,
        ),
        payments=paid,
        refunds=[Refund(refund_id="rf_1", payment_id=last, status=refund, created_at=at, **money)]
        if refund
        else [],
    )


def doubled(order_id: str, **details: Any) -> OrderRecords:
    return order(order_id, "captured", "captured", **details)


def terms_of(rung=4, profile="refund") -> RunConfig:
    """In prose mode, so that the claim checker reads each draft."""
    terms = PROFILES[profile].terms(rung, "rules", None)
    return terms.model_copy(
        update={"replies": "prose", "evidence_first": False, "handles_items": False}
    )


def search(passages: list[Passage], query: str) -> Json:
    stems = {word[:5] for word in re.findall(r"\w{4,}", query.lower())}
    hits = {p.passage_id: sum(s in f"{p.title} {p.text}".lower() for s in stems) for p in passages}
    found = [p for p in passages if 2 * hits[p.passage_id] >= max(1, len(stems))]
    found.sort(key=lambda p: (-hits[p.passage_id], -sum(s in p.title.lower() for s in stems)))
    return {"passages": [passage.model_dump() for passage in found[:3]]}


TERMS, TRIAGE_TERMS = terms_of(), terms_of(None, "triage")


@dataclass
class Desk:
    """One run. `play` fails on a call that is not on offer, over budget, or rejected."""

    orders: list[OrderRecords] = field(default_factory=list)
    terms: RunConfig = field(default_factory=lambda: TERMS)
    replies: list[str] = field(default_factory=list)
    interruption: str | None = None
    approves: bool = True
    gateway_says: State = State.PROCESSING
    broken: str = ""
    intents: list[Leg] = field(default_factory=list)
    transcript: Transcript = field(default_factory=lambda: Transcript(ticket=""))

    @property
    def called(self) -> list[str]:
        return [call.name for call in self.transcript.calls if call.name != "submit_report"]

    @property
    def paid(self) -> dict[str, int]:
        made = [i for i in self.intents if i.refund_id and i.run_id == "run"]
        return {intent.payment_id: intent.amount_minor // 100 for intent in made}

    async def play(self, ticket: str) -> ProseReport:
        self.transcript = transcript = Transcript(ticket=ticket)
        stop = await play(
            self.terms,
            transcript,
            lambda context: RulesDecider().decide(context, 1),
            self.observe,
            lambda step: [self.interruption] if self.interruption and step == 2 else [],
        )
        refusals = [refusal_of(self.terms, t, call) for t in transcript.turns for call in t.calls]
        assert not any(refusals) and not stop.detail, (refusals, stop)
        return ProseReport.model_validate(transcript.calls[-1].arguments)

    async def observe(self, call: Call) -> Observation:
        assert len(self.transcript.turns) <= self.terms.budget.steps
        if call.name in ("issue_refund", "propose_refund"):
            return grant_observation(self.gate(call), call.call_id, POLICY, NOW)
        if call.name == "submit_report":
            assert not check_draft(ProseReport.model_validate(call.arguments), self.transcript), (
                call
            )
            return observed(call.call_id, call.name, {})
        seen: Json = {"call_id": call.call_id, "source": call.name, "observed_at": NOW}
        try:
            if call.name == self.broken:
                raise ToolError(Code.UNAVAILABLE, "It is down.")
            return Observation(ok=True, data=await self.answer(call), **seen)
        except ToolError as error:
            failure = Failure(code=error.code, message=str(error), concealed=error.concealed)
            return Observation(ok=False, error=failure, **seen)

    async def answer(self, call: Call) -> Json:
        if call.name == "ask_customer":
            draft = ProseReport(
                status="escalated", findings=[], customer_message=call.arguments["question"]
            )
            assert not check_draft(draft, self.transcript)
            answered = bool(self.replies)
            self.transcript.messages.extend(self.replies[:1])
            self.replies = self.replies[1:]
            return {"answered": answered}
        if call.name == "search_policy":
            return search(PASSAGES, call.arguments["query"])
        if call.name == "fetch_order_history":
            return {"orders": [r.order.row() for r in self.orders if r.order.customer_id == "me"]}
        records = self.records(call)
        return {
            "get_order": {"order": records.order.row()},
            "get_payments": charges_view(records).as_json(),
            "get_refund_status": books_view(balance(records, self.intents, None)).as_json(),
        }[call.name]

    def records(self, call: Call) -> OrderRecords:
        found = [r for r in self.orders if r.order.order_id == call.arguments["order_id"]]
        if not found or found[0].order.customer_id != "me":
            code = Code.PERMISSION_DENIED if found else Code.NOT_FOUND
            raise ToolError(code, "No such order.", concealed=True)
        return found[0]

    def gate(self, call: Call) -> Grant:
        draft, account = call.name == "propose_refund", Account("shop", "sandbox", "test")
        wanted = Request("here", call.call_id, account, call.arguments["reason"], draft=draft)
        of_run = [leg for leg in self.intents if leg.run_id == "run"]
        inputs = PolicyInputs("run", NOW, self.records(call), self.intents, of_run)
        legs = []
        for leg in decide(wanted, POLICY, inputs, NOW).legs:
            if leg.state == State.AWAITING_APPROVAL and not self.approves:
                leg = leg.model_copy(update={"state": State.REJECTED})
            elif leg.state in (State.AWAITING_APPROVAL, State.APPROVED):
                accepted = self.gateway_says in (State.PROCESSING, State.SUCCEEDED)
                refund_id = f"rf_9{len(self.intents)}" if accepted else None
                leg = leg.model_copy(update={"state": self.gateway_says, "refund_id": refund_id})
            self.intents.append(leg)
            legs.append(leg)
        return Grant.of(legs)


@dataclass
class Triage(Desk):
    terms: RunConfig = field(default_factory=lambda: TRIAGE_TERMS)
    workspace: str | None = "ws_demo"

    async def answer(self, call: Call) -> Json:
        if call.name == "search_docs":
            return search(TRIAGE_TERMS.passages, call.arguments["query"])
        context = SimpleNamespace(principal=Principal(customer_id="u1", workspace=self.workspace))
        return data_of(await getattr(triage_tools, call.name).function(context, **call.arguments))
