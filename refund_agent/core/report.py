"""How a run ends: its stop reason and report. The ledger overrules the decider."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal

from pydantic import Field

from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.draft import Draft, Finding
from refund_agent.core.intents import ACCEPTED, IN_DOUBT, UNSENT, Intent, State
from refund_agent.core.money import spoken
from refund_agent.core.record import Json, Record
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript

Action = Literal["refund_unknown", "refund_issued", "refund_proposed", "none"]

NO_SUCH_ORDER_REPLY = (
    "We could not find that order on your account. Please check the order number, "
    "and that you are writing from the account that placed it."
)
_HANDED_OVER = "We have passed your message to our support team, who will look into it."
# Denials that do not mean "nothing is owed". None is a refund that passed, and was then stopped.
_OWED_ANYWAY = {None, "over_cap", "disputed", "no_limits", "mixed_currency"}
_IN_WORDS = {
    State.DRAFT: "was drafted and not sent",
    State.AWAITING_APPROVAL: "is waiting for approval and has not been sent",
    State.APPROVED: "is approved and has not been sent",
    State.DISPATCHED: "was sent, and the outcome is not known yet",
    State.UNKNOWN: "was sent, and the outcome is unknown",
    State.PROCESSING: "was accepted by the gateway and is processing",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.DENIED: "was stopped before it was sent",
    State.REJECTED: "was rejected by an approver and not sent",
    State.EXPIRED: "expired and was not sent",
    State.CANCELLED: "was cancelled and not sent",
}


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
    stop: Stop, terms: Terms | None, transcript: Transcript, intents: list[Intent]
) -> Report:
    stop = _overruled(stop, terms, transcript, intents)
    questions = [
        f"Did the gateway make refund {intent.intent_id}? Its amount stays reserved until we know."
        for intent in intents
        if intent.state in IN_DOUBT
    ]
    if stop.reason.needs_a_person and stop.detail:
        questions.insert(0, stop.detail)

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


def action_taken(intents: list[Intent]) -> Action:
    states = {intent.state for intent in intents}
    if states & IN_DOUBT:
        return "refund_unknown"
    if states & ACCEPTED:
        return "refund_issued"
    return "refund_proposed" if states & {State.DRAFT, *UNSENT} else "none"


def statement(transcript: Transcript, intents: list[Intent]) -> str:
    """The money facts, in words that no decider had a hand in."""
    sentences = [describe(intent) for intent in intents]
    if not any(intent.sends for intent in intents):
        sentences.insert(0, "This run sent no refund.")
    ours = {intent.refund_id for intent in intents}
    return " ".join(sentences + [seen.claim for seen in _observed_refunds(transcript, ours)])


def describe(intent: Intent) -> str:
    if intent.denial:  # its amount and payment were only the decider's words
        return f"A refund on order {intent.order_id} was denied by policy and not sent."
    name = f"Refund {intent.refund_id}" if intent.refund_id else "A refund"
    amount = spoken(intent.amount_minor, intent.currency)
    where = f"payment {intent.payment_id} of order {intent.order_id}"
    proof = ""
    if intent.state in ACCEPTED:
        proof = " (verified at the gateway)" if intent.verified_at else " (not verified yet)"
    return f"{name} of {amount} on {where} {_IN_WORDS[intent.state]}{proof}."


def _overruled(
    stop: Stop, terms: Terms | None, transcript: Transcript, intents: list[Intent]
) -> Stop:
    if stop.reason.needs_a_person or not terms:
        return stop
    last = intents[-1] if intents and stop.reason == StopReason.COMPLETED else None
    if last and last.state == State.DENIED and not any(i.state in IN_DOUBT for i in intents):
        return Stop(
            reason=StopReason.POLICY_BLOCKED,
            detail=f"{describe(last)} {last.detail or last.verdict}",
        )
    doubts = [describe(intent) for intent in _left_for_a_person(intents)]
    doubts += [
        f"{call.name} gave {seen.error.code}."
        for call, seen in transcript.observed()
        if seen.error and seen.error.code in terms.escalate_on
    ]
    if transcript.unheard:
        doubts.append("The customer wrote again, and the run did not read that message.")
    if not terms.moves_money:
        doubts += _money_owed(transcript)
    if doubts:
        return Stop(reason=StopReason.ESCALATED, detail=" ".join(doubts))
    if last and last.state == State.REJECTED:
        return Stop(reason=StopReason.REFUSED, detail=describe(last))
    return stop


def _left_for_a_person(intents: list[Intent]) -> Iterator[Intent]:
    """Refunds in doubt, and those that may be owed and that no later one made up for."""
    for place, intent in enumerate(intents):
        too_late = intent.denial == "outside_window" and intent.reason != "customer_request"
        blocked = intent.state == State.DENIED and (too_late or intent.denial in _OWED_ANYWAY)
        unpaid = blocked or intent.state in (State.FAILED, State.EXPIRED, State.DRAFT)
        made_up = any(
            later.state in ACCEPTED
            and later.order_id == intent.order_id
            and later.amount_minor >= min(intent.amount_minor, intent.owed_minor)
            for later in intents[place + 1 :]
        )
        if intent.state in IN_DOUBT or (unpaid and not made_up):
            yield intent


def _refund_reads(transcript: Transcript) -> list[tuple[str, Json]]:
    """The latest good read of each order's refunds, with its call id."""
    latest = {
        seen.data["order_id"]: (call.call_id, seen.data)
        for call, seen in transcript.observed("get_refund_status")
        if seen.ok and seen.data
    }
    return list(latest.values())


def _money_owed(transcript: Transcript) -> list[str]:
    return [
        f"Order {read['order_id']} is owed {spoken(amount, read['currency'])} ({reason}), "
        "and this agent cannot move money."
        for _, read in _refund_reads(transcript)
        for reason, amount in read["owed"].items()
        if reason != "customer_request" and Decimal(amount)
    ]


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


def _gate_findings(transcript: Transcript, intents: list[Intent]) -> list[Finding]:
    seen = [intent for intent in intents if intent.call_id in transcript.observations]
    return [Finding(claim=describe(intent), evidence=[intent.call_id]) for intent in seen]


def _failed_calls(transcript: Transcript) -> list[str]:
    return [
        f"{call.call_id} ({call.name[:64]}) gave {seen.error.code}, so its answer is not known."
        for call, seen in transcript.observed()
        if seen.error and not seen.data and not seen.error.concealed
    ]


def _news_for_customer(intents: list[Intent]) -> list[str]:
    news = []
    for intent in intents:
        refund = f"a refund of {spoken(intent.amount_minor, intent.currency)}"
        refund += f" for order {intent.order_id}"
        if intent.state in ACCEPTED:
            news.append(f"We have issued {refund} (reference {intent.refund_id}).")
        elif intent.state in IN_DOUBT:
            news.append(f"We asked our payment provider for {refund} and cannot confirm it yet.")
    return news


def _saw_no_order(transcript: Transcript) -> bool:
    seen = [seen for call, seen in transcript.observed() if call.name != "submit_report"]
    return bool(seen) and all(one.error and one.error.concealed for one in seen)
