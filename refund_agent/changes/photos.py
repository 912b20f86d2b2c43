"""For the reasons in `photo_required`, the customer is asked for a photo before anyone is asked for
money or goods. A claim that policy would deny anyway is answered without one."""

from refund_agent.books.granting import PolicyInputs
from refund_agent.books.policy import lacks_a_photo
from refund_agent.changes.kind import ProposedChange
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.terms import Policy

_ASKED = (
    "Policy wants a photo for this reason, so code asked the customer for one. Read their answer. "
    "If they still want it, make the same call again, with or without a photo."
)


def ask_first_if_wanted(proposed: ProposedChange, policy: Policy, inputs: PolicyInputs) -> None:
    """Raises `ToolError`, once in a run. After that a claim with no photo goes to a person."""
    reason = getattr(proposed.arguments, "reason", None)
    errors = [seen.error.code for seen in proposed.transcript.observations.values() if seen.error]
    may_ask = proposed.run.is_a_ticket and not proposed.is_draft and Code.PHOTO_WANTED not in errors
    if may_ask and lacks_a_photo(policy, inputs, reason):
        raise ToolError(Code.PHOTO_WANTED, _ASKED)
