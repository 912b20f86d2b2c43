"""How a dry run's ticket would have ended in a real run."""

import re
from typing import Literal

from refund_agent.agent.report import overruled
from refund_agent.agent.unfinished import unfinished
from refund_agent.core.actions import Action
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import State
from refund_agent.core.grants import Leg
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Call, Transcript

Forecast = Literal["finish_alone", "finish_with_approval", "ask_customer", "hand_over"]
_ABOUT_THE_DRAFT = re.compile(r"(?i)\bdraft|\bdry.run")


def forecast_of(
    status: StopReason | None,
    terms: RunConfig | None,
    transcript: Transcript,
    legs: list[Leg],
    actions: list[Action],
) -> Forecast:
    """It takes each approval as given, and each refund and action as made."""
    if any(seen.ok for _, seen in transcript.observed("ask_customer")):
        return "ask_customer"  # nobody answered, so what followed says nothing
    drafts = [effect for effect in (*legs, *actions) if effect.state == State.DRAFT]
    if not drafts or status != StopReason.ESCALATED or not terms:
        return "hand_over" if not status or status.needs_a_person else "finish_alone"
    drafted = {draft.call_id for draft in drafts}
    if _decider_hands_over(transcript, drafted) or _leaves_work(terms, transcript, legs, actions):
        return "hand_over"
    needs_approval = any(draft.needs_approval for draft in drafts)
    return "finish_with_approval" if needs_approval else "finish_alone"


def _decider_hands_over(transcript: Transcript, drafted: set[str]) -> bool:
    """One that has seen its draft may escalate for that alone, and then asks nothing else."""
    if not (reports := [call for call, seen in transcript.observed("submit_report") if seen.ok]):
        return True
    report = reports[-1].arguments
    if report["status"].lower() != StopReason.ESCALATED:
        return False
    had_not_seen_it = any(call.call_id in drafted for call in transcript.turns[-1].calls)
    questions = report.get("open_questions") or []
    return had_not_seen_it or not all(map(_ABOUT_THE_DRAFT.search, questions))


def _leaves_work(
    terms: RunConfig, transcript: Transcript, legs: list[Leg], actions: list[Action]
) -> bool:
    """As the run's closing would judge it."""
    calls = {call.call_id: call for call in transcript.calls}
    as_made = [_as_made(terms, leg, calls[leg.call_id]) for leg in legs]
    done = {action.action_id for action in actions if action.state == State.DRAFT}
    issues = unfinished(terms, _without_stale_reads(transcript, legs), as_made)
    left = [issue for issue in issues if not issue.subjects & done]
    return overruled(Stop(reason=StopReason.COMPLETED), left, as_made).reason.needs_a_person


def _as_made(terms: RunConfig, leg: Leg, call: Call) -> Leg:
    """A tool that only proposes leaves a draft in a real run too."""
    tool = terms.tool(call.name)
    if leg.state != State.DRAFT or not tool or tool.route != "refund":
        return leg
    by_hand = leg.tender != "card"
    return leg.model_copy(update={"state": State.BY_HAND if by_hand else State.PROCESSING})


def _without_stale_reads(transcript: Transcript, legs: list[Leg]) -> Transcript:
    """A draft reserves nothing, so a later read of its order shows the money as still owed."""
    order_of = {leg.call_id: leg.order_id for leg in legs if leg.state == State.DRAFT}
    drafted, kept = set(), {}
    for call, seen in transcript.observed():
        if call.call_id in order_of:
            drafted.add(order_of[call.call_id])
        elif (seen.data or {}).get("order_id") in drafted:
            continue
        kept[call.call_id] = seen
    return transcript.model_copy(update={"observations": kept})
