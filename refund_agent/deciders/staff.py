"""The fixed steps of a change that a person starts: read the order, ask the gate, and report."""

from refund_agent.core.approvals import StaffChange
from refund_agent.core.transcript import DeciderResponse, Proposal, Transcript
from refund_agent.deciders import Context


class StaffDecider:
    def tokens_to_reserve(self, context: Context) -> int:
        return 0

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        return DeciderResponse(proposals=[_next_call(context.transcript)])


def _next_call(transcript: Transcript) -> Proposal:
    asked = transcript.staff
    assert asked, "only a person's own change has this decider"
    steps = [Proposal(name="get_refund_status", arguments={"order_id": asked.order_id})]
    if isinstance(asked, StaffChange):
        steps = [
            *steps[: bool(asked.order_id)],
            Proposal(name=asked.tool, arguments=asked.arguments),
        ]
    else:  # the gate takes the rest from the signed request itself
        arguments = {"order_id": asked.order_id, "reason": asked.reason}
        steps.append(Proposal(name="issue_refund", arguments=arguments))
    if len(transcript.turns) < len(steps):
        return steps[len(transcript.turns)]
    what = "change" if isinstance(asked, StaffChange) else "refund"
    left = [
        f"The {what} that {asked.approver} asked for was not made. {seen.error.message}"
        for _, seen in transcript.observed(steps[-1].name)
        if seen.error and not seen.data
    ]
    if transcript.messages:
        left.append("The customer wrote to this run.")
    status = "escalated" if left else "completed"
    report = {"status": status, "language": "en", "say": [], "open_questions": left}
    return Proposal(name="submit_report", arguments=report)
