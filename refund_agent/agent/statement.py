"""What a run did to money, and how the ledger overrules the decider's stop reason."""

from refund_agent.agent.unfinished import OpenIssue
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.draft import Finding
from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, UNSENT, State
from refund_agent.core.grants import Leg, describe
from refund_agent.core.money import format_money
from refund_agent.core.report import LOST_SENDS, Action
from refund_agent.core.results import actions_in
from refund_agent.core.transcript import Transcript
from refund_agent.replies.seen import seen_orders

MOST_TOLD = 5  # a grant may have hundreds of legs


def action_taken(intents: list[Leg], transcript: Transcript | None = None) -> Action:
    states = {intent.state for intent in intents}
    if states & UNCONFIRMED or (transcript and transcript.lost_send == "money"):
        return "refund_unknown"
    if states & ACCEPTED:
        return "refund_issued"
    return "refund_proposed" if states & {State.DRAFT, State.BY_HAND, *UNSENT} else "none"


def statement(transcript: Transcript, intents: list[Leg]) -> str:
    """The money facts, in words that no decider had a hand in."""
    sentences = [describe(intent) for intent in intents]
    if transcript.lost_send == "money":
        return LOST_SENDS["money"]
    if not any(intent.sends for intent in intents):
        sentences.insert(0, "This run sent no refund.")
    if transcript.lost_send == "action":
        return " ".join([*sentences, LOST_SENDS["action"]])
    ours = {intent.refund_id for intent in intents}
    sentences += [action.describe() for _, action in actions_in(transcript)]
    return " ".join(sentences + [seen.claim for seen in _observed_refunds(transcript, ours)])


def overruled(stop: Stop, points: list[OpenIssue], intents: list[Leg]) -> Stop:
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


def code_findings(transcript: Transcript, intents: list[Leg]) -> list[Finding]:
    """For a run that made no report."""
    seen = [intent for intent in intents if intent.call_id in transcript.observations]
    of_gate = [Finding(claim=describe(intent), evidence=[intent.call_id]) for intent in seen]
    return _observed_refunds(transcript) + of_gate


def _observed_refunds(transcript: Transcript, skip: set[str | None] | None = None) -> list[Finding]:
    return [
        Finding(
            claim=f"Refund {row.refund_id} of {format_money(f'{row.amount:f}', row.currency)} "
            f"on order {seen.order_id} had the status {row.status} when it was read.",
            evidence=seen.calls("books"),
        )
        for seen in seen_orders(transcript).values()
        for row in (seen.books.refunds[:20] if seen.books else [])
        if row.refund_id not in (skip or ())
    ]


def failed_calls(transcript: Transcript) -> list[str]:
    return [
        f"{call.call_id} ({call.name[:64]}) gave {seen.error.code}, so its answer is not known."
        for call, seen in transcript.observed()
        if seen.error and not seen.data and not seen.error.concealed
    ]
