"""Forecasts how the ticket of a dry run would have ended in a real run."""

import re
from typing import Literal

from refund_agent.agent.conclusion import overruled
from refund_agent.agent.unfinished import unfinished
from refund_agent.core.actions import Action
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import State
from refund_agent.core.grants import Leg
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, Transcript
from refund_agent.replies.case_file import CaseFile

Forecast = Literal["finish_alone", "finish_with_approval", "ask_customer", "hand_over"]
_ABOUT_THE_DRAFT = re.compile(r"(?i)\bdraft|\bdry.run")


def forecast_of(
    status: StopReason | None,
    terms: Terms | None,
    transcript: Transcript,
    legs: list[Leg],
    actions: list[Action],
) -> Forecast:
    """The forecast assumes that every approval is given, and every refund and action succeeds."""
    if any(seen.ok for _, seen in transcript.observed("ask_customer")):
        return "ask_customer"  # nobody answered, so the rest of the run proves nothing
    drafts = [effect for effect in (*legs, *actions) if effect.state == State.DRAFT]
    if not drafts or status != StopReason.ESCALATED or not terms:
        return "hand_over" if not status or status.needs_a_person else "finish_alone"
    drafted = {draft.call_id for draft in drafts}
    if _decider_hands_over(transcript, drafted) or _leaves_work(terms, transcript, legs, actions):
        return "hand_over"
    needs_approval = any(draft.needs_approval for draft in drafts)
    return "finish_with_approval" if needs_approval else "finish_alone"


def _decider_hands_over(transcript: Transcript, drafted: set[str]) -> bool:
    """Whether the decider would hand over in a real run too.

    A decider that has seen its draft may escalate only because of the draft, and then all its open
    questions are about the draft.
    """
    if not (reports := [call for call, seen in transcript.observed("submit_report") if seen.ok]):
        return True
    report = reports[-1].arguments
    if report["status"].lower() != StopReason.ESCALATED:
        return False
    reported_before_seeing_draft = any(
        call.call_id in drafted for call in transcript.turns[-1].calls
    )
    questions = report.get("open_questions") or []
    return reported_before_seeing_draft or not all(map(_ABOUT_THE_DRAFT.search, questions))


def _leaves_work(
    terms: Terms, transcript: Transcript, legs: list[Leg], actions: list[Action]
) -> bool:
    """Whether closing would find work for a person, had the drafts been carried out."""
    calls = {call.call_id: call for call in transcript.calls}
    as_made = [_as_made(terms, leg, calls[leg.call_id]) for leg in legs]
    done = {action.action_id for action in actions if action.state == State.DRAFT}
    issues = unfinished(terms, CaseFile.of(_without_stale_reads(transcript, legs), as_made))
    left = [issue for issue in issues if not issue.subjects & done]
    return overruled(Stop(reason=StopReason.COMPLETED), left, as_made).reason.needs_a_person


def _as_made(terms: Terms, leg: Leg, call: Call) -> Leg:
    """The leg as a real run would have left it. A tool that only proposes still leaves a draft."""
    tool = terms.tool(call.name)
    if leg.state != State.DRAFT or not tool or tool.route != "refund":
        return leg
    by_hand = leg.tender != "card"
    return leg.model_copy(update={"state": State.BY_HAND if by_hand else State.PROCESSING})


def _without_stale_reads(transcript: Transcript, legs: list[Leg]) -> Transcript:
    """Drop the reads of an order that came after its draft.

    A draft reserves nothing, so those reads show the money as still owed.
    """
    order_of = {leg.call_id: leg.order_id for leg in legs if leg.state == State.DRAFT}
    drafted, kept = set(), {}
    for call, seen in transcript.observed():
        if call.call_id in order_of:
            drafted.add(order_of[call.call_id])
        elif (seen.data or {}).get("order_id") in drafted:
            continue
        kept[call.call_id] = seen
    return transcript.model_copy(update={"observations": kept})
