"""What the gate puts in an observation, and what an approver is asked."""

from datetime import datetime

from refund_agent.books.views import doubt_rows
from refund_agent.core.effects import ACCEPTED, UNCONFIRMED, State
from refund_agent.core.errors import Code
from refund_agent.core.grants import Doubt, Grant, Leg, total_minor
from refund_agent.core.money import to_major
from refund_agent.core.record import Json
from refund_agent.core.terms import Policy
from refund_agent.core.transcript import Failure, Observation

HELD_BACK = (
    "It is approved and not sent, because the customer has written again. Read their message. "
    "To send it, ask for the same refund again; otherwise it is cancelled."
)
_CODES = {State.DENIED: Code.POLICY_DENIED, State.FAILED: Code.REFUND_FAILED}


def grant_observation(
    grant: Grant, call_id: str, policy: Policy, now: datetime, *, settled: bool = False
) -> Observation:
    """Once the gate has `settled` what it could, an approved leg is one that was held back."""
    first, failure = grant.legs[0], _failure(grant.legs, settled)
    data: Json = first.row() | {"needs_approval": first.needs_approval}
    if grant.denial:
        # A denied amount and payment may be only the decider's words, and must not be evidence.
        data = {key: data[key] for key in ("intent_id", "order_id", "currency", "state")}
        data |= {"denial": grant.denial, "owed": to_major(grant.owed_minor, grant.currency)}
    elif len(grant.legs) > 1:
        data = {key: data[key] for key in ("order_id", "currency", "reason")}
        data["amount"] = to_major(total_minor(grant.legs), grant.currency)
        data["legs"] = [leg.row() | {"needs_approval": leg.needs_approval} for leg in grant.legs]
    if grant.items and not grant.denial:
        data["items"] = [item.model_dump() for item in grant.items]
    if grant.supersedes:
        data["lowered_by_approver"] = True
    data["limits"] = {"policy_version": policy.version, "window_days": policy.window_days}
    if limits := policy.limits.get(grant.currency):
        data["limits"] |= {"without_approval": limits.without_approval, "cap": limits.cap}
    return Observation(
        call_id=call_id,
        ok=not failure,
        source="refund gate",
        observed_at=now,
        data=data | _doubts(grant.doubts),
        error=failure,
    )


def refund_view(leg: Leg) -> Json:
    facts = {"needs_approval", "verdict", "denial", "detail", "approver", "gateway"}
    return leg.row() | leg.model_dump(
        include=facts | {"grant_id", "items", "asked_by", "supersedes", "reference"}
    )


def approval_view(grant: Grant, legs: list[Leg]) -> Json:
    """A ruling that echoes `intent_id`, `payment_id`, `amount` and `round` covers all `legs`."""
    of_grant = {"grant_id", "run_id", "customer_id", "order_id", "currency", "reason", "items"}
    of_leg = {"intent_id", "payment_id", "verdict", "policy_version", "created_at", "expires_at"}
    return legs[0].model_dump(mode="json", include=of_grant | of_leg) | {
        "amount": to_major(total_minor(legs), grant.currency),
        "round": legs[0].round,
        "owed": to_major(grant.owed_minor, grant.currency),
        "legs": [
            {key: getattr(leg, key) for key in ("intent_id", "payment_id", "amount", "tender")}
            for leg in legs
        ],
        "doubts": [doubt.row() for doubt in grant.doubts],
        "cancels_order": grant.cancels_order,
        "to_stop": [item.model_dump() for item in grant.to_stop],
        "stop_by_hand": grant.stop_by_hand,
        "asked_by": grant.asked_by,
        "paid_to": grant.paid_to,
        "edit_summary": grant.edit_summary,
    }


def _doubts(doubts: list[Doubt]) -> Json:
    rows = [row.as_json() for row in doubt_rows(doubts)]
    return {"doubts": rows} if rows else {}


def _failure(legs: list[Leg], settled: bool) -> Failure | None:
    if settled and any(leg.state == State.APPROVED for leg in legs):
        return Failure(code=Code.UNREAD_MESSAGE, message=HELD_BACK)
    if any(leg.state in UNCONFIRMED for leg in legs):
        message = "The refund was sent, and whether the gateway made it is not known."
        return Failure(code=Code.OUTCOME_UNKNOWN, message=message)
    standing = ACCEPTED | {State.DRAFT, State.AWAITING_APPROVAL, State.APPROVED, State.BY_HAND}
    if stopped := next((leg for leg in legs if leg.state not in standing), None):
        code = _CODES.get(stopped.state, Code.NOT_APPROVED)
        return Failure(code=code, message=stopped.detail or stopped.verdict)
    return None
