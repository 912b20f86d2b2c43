"""How a run ends: its stop reason and report. The ledger overrules the decider."""

from typing import Literal

from pydantic import Field

from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.draft import Draft, Finding
from refund_agent.core.money import spoken
from refund_agent.core.record import Json, Record
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.core.unfinished import Point, unfinished
from refund_agent.money.model import (
    ACCEPTED,
    UNCONFIRMED,
    UNSENT,
    Leg,
    State,
    grants_of,
    total_minor,
)
from refund_agent.money.model import describe as describe  # where 0.1.0 had it

Action = Literal["refund_unknown", "refund_issued", "refund_proposed", "none"]

NO_SUCH_ORDER_REPLY = (
    "We could not find that order on your account. Please check the order number, "
    "and that you are writing from the account that placed it."
)
_HANDED_OVER = "We have passed your message to our support team, who will look into it."
MOST_TOLD = 5  # a grant may have hundreds of legs


class Report(Record):
    status: StopReason
    detail: str = ""  # why, for staff
    findings: list[Finding] = Field(default_factory=list)
    hypotheses: list[str] = Field(default_factory=list)
    open_questions: list[str] = Field(default_factory=list)
    customer_message: str
    written_by: Literal["decider", "code"] = "code"
    ready_to_send: bool = False


def final_report(
    stop: Stop, terms: Terms | None, transcript: Transcript, intents: list[Leg]
) -> Report:
    points = unfinished(terms, transcript, intents)
    questions = [stop.detail] if stop.reason.needs_a_person and stop.detail else []
    questions = list(dict.fromkeys(questions + [point.text for point in points]))
    stop = _overruled(stop, points, intents)
    if stop.reason.needs_a_person and stop.detail and not questions:
        questions = [stop.detail]

    accepted = [call for call, seen in transcript.observed("submit_report") if seen.ok]
    if not accepted:
        return Report(
            status=stop.reason,
            detail=stop.detail,
            findings=_observed_refunds(transcript) + _gate_findings(transcript, intents),
            open_questions=questions + _failed_calls(transcript),
            customer_message=" ".join([*_news_for_customer(intents), _HANDED_OVER]),
        )
    draft = Draft.model_validate(accepted[-1].arguments)
    may_send = bool(terms and terms.send_replies)
    return Report(
        status=stop.reason,
        detail=stop.detail,
        findings=draft.findings,
        hypotheses=draft.hypotheses,
        open_questions=questions + draft.open_questions,
        customer_message=NO_SUCH_ORDER_REPLY
        if _saw_no_order(transcript)
        else draft.customer_message,
        written_by="decider",
        ready_to_send=may_send and not stop.reason.needs_a_person,
    )


def action_taken(intents: list[Leg]) -> Action:
    states = {intent.state for intent in intents}
    if states & UNCONFIRMED:
        return "refund_unknown"
    if states & ACCEPTED:
        return "refund_issued"
    return "refund_proposed" if states & {State.DRAFT, State.BY_HAND, *UNSENT} else "none"


def statement(transcript: Transcript, intents: list[Leg]) -> str:
    """The money facts, in words that no decider had a hand in."""
    sentences = [describe(intent) for intent in intents]
    if not any(intent.sends for intent in intents):
        sentences.insert(0, "This run sent no refund.")
    ours = {intent.refund_id for intent in intents}
    return " ".join(sentences + [seen.claim for seen in _observed_refunds(transcript, ours)])


def _overruled(stop: Stop, points: list[Point], intents: list[Leg]) -> Stop:
    if stop.reason.needs_a_person:
        return stop
    last = intents[-1] if intents and stop.reason == StopReason.COMPLETED else None
    if last and last.state == State.DENIED and not any(i.state in UNCONFIRMED for i in intents):
        return Stop(
            reason=StopReason.POLICY_BLOCKED,
            detail=f"{describe(last)} {last.detail or last.verdict}",
        )
    if points:
        detail = " ".join(point.text for point in points[:MOST_TOLD])
        return Stop(reason=StopReason.ESCALATED, detail=detail)
    if last and last.state == State.REJECTED:
        return Stop(reason=StopReason.REFUSED, detail=describe(last))
    return stop


def _refund_reads(transcript: Transcript) -> list[tuple[str, Json]]:
    """The latest good read of each order's refunds, with its call id."""
    latest = {
        seen.data["order_id"]: (call.call_id, seen.data)
        for call, seen in transcript.observed("get_refund_status")
        if seen.ok and seen.data
    }
    return list(latest.values())


def _observed_refunds(transcript: Transcript, skip: set[str | None] | None = None) -> list[Finding]:
    return [
        Finding(
            claim=f"Refund {row['refund_id']} of {spoken(row['amount'], row['currency'])} on order "
            f"{read['order_id']} had the status {row['status']} when it was read.",
            evidence=[call_id],
        )
        for call_id, read in _refund_reads(transcript)
        for row in read["refunds"][:20]
        if row["refund_id"] not in (skip or ())
    ]


def _gate_findings(transcript: Transcript, intents: list[Leg]) -> list[Finding]:
    seen = [intent for intent in intents if intent.call_id in transcript.observations]
    return [Finding(claim=describe(intent), evidence=[intent.call_id]) for intent in seen]


def _failed_calls(transcript: Transcript) -> list[str]:
    return [
        f"{call.call_id} ({call.name[:64]}) gave {seen.error.code}, so its answer is not known."
        for call, seen in transcript.observed()
        if seen.error and not seen.data and not seen.error.concealed
    ]


def _news_for_customer(intents: list[Leg]) -> list[str]:
    news = []
    for grant in grants_of(intents):
        order = f"for order {grant.order_id}"
        if issued := [leg for leg in grant.legs if leg.state in ACCEPTED]:
            amount = spoken(total_minor(issued), grant.currency)
            reference = f" (reference {issued[0].refund_id})" if len(issued) == 1 else ""
            news.append(f"We have issued a refund of {amount} {order}{reference}.")
        if unconfirmed := [leg for leg in grant.legs if leg.state in UNCONFIRMED]:
            refund = f"a refund of {spoken(total_minor(unconfirmed), grant.currency)} {order}"
            news.append(f"We asked our payment provider for {refund} and cannot confirm it yet.")
    return news


def _saw_no_order(transcript: Transcript) -> bool:
    seen = [seen for call, seen in transcript.observed() if call.name != "submit_report"]
    return bool(seen) and all(one.error and one.error.concealed for one in seen)
