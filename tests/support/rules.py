"""Plays the rules against a shop in memory, through the real policy and views."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from refund_agent.agent.report import final_report
from refund_agent.agent.turns import (
    HISTORY_READ,
    check_call,
    reads_after_history,
    refusal_of,
)
from refund_agent.books.balance import balance
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.books.views import charges_view, history_row, order_row, whole_view
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.account import Account
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.record import Json
from refund_agent.core.report import Report
from refund_agent.core.results import OneOrder
from refund_agent.core.shop import Order, OrderRecords, Payment, Principal, Refund
from refund_agent.core.terms import Passage, Terms
from refund_agent.core.transcript import (
    Call,
    Failure,
    Observation,
    Transcript,
)
from refund_agent.deciders.rules import RulesDecider
from refund_agent.profiles.calling import data_of
from refund_agent.profiles.loading import load_profiles
from refund_agent.profiles.triage import tools as triage_tools
from refund_agent.replies.case_file import CaseFile
from refund_ops.evals.loop import play

NOW = datetime(2026, 3, 20, tzinfo=UTC)
LOOK_UPS = ["get_order", "get_payments", "get_refund_status"]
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


def terms_of(rung=4, profile="refund") -> Terms:
    """The terms of a profile as it ships."""
    return PROFILES[profile].terms(rung, "rules", None)


def with_no_first_reads(terms: Terms) -> Terms:
    """As a profile of 0.1.0 runs: the decider reads each record itself, and knows no items."""
    return terms.model_copy(update={"evidence_first": False, "handles_items": False})


def search(passages: list[Passage], query: str) -> Json:
    stems = {word[:5] for word in re.findall(r"\w{4,}", query.lower())}
    hits = {p.passage_id: sum(s in f"{p.title} {p.text}".lower() for s in stems) for p in passages}
    found = [p for p in passages if 2 * hits[p.passage_id] >= max(1, len(stems))]
    found.sort(key=lambda p: (-hits[p.passage_id], -sum(s in p.title.lower() for s in stems)))
    return {"passages": [passage.model_dump() for passage in found[:3]]}


TERMS, TRIAGE_TERMS = terms_of(), terms_of(None, "triage")
NO_FIRST_READS = with_no_first_reads(TERMS)


@dataclass
class Desk:
    """One run. `play` fails on a call that is not on offer, over budget, or rejected."""

    orders: list[OrderRecords] = field(default_factory=list)
    terms: Terms = field(default_factory=lambda: TERMS)
    replies: list[str] = field(default_factory=list)
    interruption: str | None = None  # a message that arrives once the order has been read
    approves: bool = True
    gateway_says: State = State.PROCESSING
    broken: str = ""
    legs: list[Leg] = field(default_factory=list)
    transcript: Transcript = field(default_factory=lambda: Transcript(ticket=""))

    @property
    def called(self) -> list[str]:
        """The calls that the rules chose, without those that code made first."""
        calls = self.transcript.proposed_calls
        return [call.name for call in calls if call.name != "submit_report"]

    @property
    def own_legs(self) -> list[Leg]:
        return [leg for leg in self.legs if leg.run_id == "run"]

    @property
    def paid(self) -> dict[str, int]:
        return {leg.payment_id: leg.amount_minor // 100 for leg in self.own_legs if leg.refund_id}

    async def play(self, ticket: str) -> Report:
        """The run's report, with the status that the rules chose, even if closing overrules it."""
        self.transcript = transcript = Transcript(ticket=ticket)
        if self.terms.evidence_first:
            await self.read_first([HISTORY_READ])
            await self.read_first(reads_after_history(self.terms, transcript))
        after_reading = 1 if self.terms.evidence_first else 2
        stop = await play(
            self.terms,
            transcript,
            lambda context: RulesDecider().decide(context, 1),
            self.observe,
            lambda step: [self.interruption] if self.interruption and step == after_reading else [],
        )
        refusals = [refusal_of(self.terms, t, call) for t in transcript.turns for call in t.calls]
        assert not any(refusals) and not stop.detail, (refusals, stop)
        report = final_report(stop, self.terms, CaseFile.of(transcript, self.own_legs))
        return report.model_copy(update={"status": stop.reason})

    async def read_first(self, calls: list[Call]) -> None:
        for call in calls:
            self.transcript.first_reads.append(call)
            self.transcript.observations[call.call_id] = await self.observe(call)

    async def observe(self, call: Call) -> Observation:
        assert len(self.transcript.turns) <= self.terms.budget.steps
        if call.name in ("issue_refund", "propose_refund"):
            return grant_observation(self.gate(call), call.call_id, self.terms.policy, NOW)
        if call.name == "submit_report":
            return check_call(self.terms, CaseFile.of(self.transcript, self.own_legs), call)
        if call.name == "ask_customer":
            check_call(self.terms, CaseFile.of(self.transcript, self.own_legs), call)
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
            answered = bool(self.replies)
            self.transcript.messages.extend(self.replies[:1])
            self.replies = self.replies[1:]
            return {"answered": answered}
        if call.name == "search_policy":
            return search(PASSAGES, call.arguments["query"])
        if call.name == "fetch_order_history":
            theirs = [r.order for r in self.orders if r.order.customer_id == "me"]
            return {"orders": [history_row(order).as_json() for order in theirs]}
        records = self.records(call)
        books = balance(records, self.legs, self.terms.policy)
        return {
            "get_order": OneOrder(order=order_row(records.order)),
            "get_payments": charges_view(records),
            "get_refund_status": whole_view(books, "sandbox"),
        }[call.name].as_json()

    def records(self, call: Call) -> OrderRecords:
        found = [r for r in self.orders if r.order.order_id == call.arguments["order_id"]]
        if not found or found[0].order.customer_id != "me":
            code = Code.PERMISSION_DENIED if found else Code.NOT_FOUND
            raise ToolError(code, "No such order.", concealed=True)
        return found[0]

    def gate(self, call: Call) -> Grant:
        draft, account = call.name == "propose_refund", Account("shop", "sandbox", "test")
        wanted = Request("here", call.call_id, account, call.arguments["reason"], draft=draft)
        inputs = PolicyInputs("run", NOW, self.records(call), self.legs, self.own_legs)
        legs = []
        for leg in decide(wanted, self.terms.policy, inputs, NOW).legs:
            if leg.state == State.AWAITING_APPROVAL and not self.approves:
                leg = leg.model_copy(update={"state": State.REJECTED})
            elif leg.state in (State.AWAITING_APPROVAL, State.APPROVED):
                accepted = self.gateway_says in (State.PROCESSING, State.SUCCEEDED)
                refund_id = f"rf_9{len(self.legs)}" if accepted else None
                leg = leg.model_copy(update={"state": self.gateway_says, "refund_id": refund_id})
            self.legs.append(leg)
            legs.append(leg)
        return Grant.of(legs)


@dataclass
class Triage(Desk):
    terms: Terms = field(default_factory=lambda: TRIAGE_TERMS)
    workspace: str | None = "ws_demo"

    async def answer(self, call: Call) -> Json:
        if call.name == "search_docs":
            return search(TRIAGE_TERMS.passages, call.arguments["query"])
        context = SimpleNamespace(principal=Principal(customer_id="u1", workspace=self.workspace))
        return data_of(await getattr(triage_tools, call.name).function(context, **call.arguments))
