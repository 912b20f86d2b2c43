"""The next step on a ticket about a failed job."""

from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.progress import Progress
from refund_agent.deciders.rules.report import hand_over, submit


def next_calls(run: Progress) -> list[Proposal]:
    return submit([hand_over("What does the customer need?")])
