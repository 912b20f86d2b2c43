"""A decider made of rules. It needs no key, and hands over what it does not understand."""

from refund_agent.core.transcript import DeciderResponse, Proposal
from refund_agent.deciders import Context
from refund_agent.deciders.rules import refunds, triage
from refund_agent.deciders.rules.outcomes import hand_over, submit
from refund_agent.deciders.rules.progress import Progress
from refund_agent.deciders.rules.silence import needs_no_reply
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.rendering import ENGLISH

_NEEDS_A_MODEL = "The rules know none of this profile's tools. Set ANTHROPIC_API_KEY, and run `up`."


class RulesDecider:
    """Stateless: every step is worked out afresh from the transcript and the tools on offer."""

    def tokens_to_reserve(self, context: Context) -> int:
        return 0

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        run = Progress(context.terms, CaseFile.of(context.transcript))
        if run.report_was_rejected:
            proposals = submit(run, [hand_over("The reply that the rules drafted was rejected.")])
        elif not context.transcript.turns and needs_no_reply(context.transcript):
            silence = {"status": "no_reply", "language": ENGLISH, "say": []}
            proposals = [Proposal(name="submit_report", arguments=silence)]
        elif run.offers("read_job_status"):
            proposals = triage.next_calls(run)
        elif not any(map(run.offers, refunds.TOOLS)):
            proposals = submit(run, [hand_over(_NEEDS_A_MODEL)])
        else:
            proposals = refunds.next_calls(run)
        step = len(context.transcript.turns) + 1
        return DeciderResponse(
            proposals=[
                proposal.model_copy(update={"provider_id": f"rules_{step}_{place}"})
                for place, proposal in enumerate(proposals, 1)
            ]
        )
