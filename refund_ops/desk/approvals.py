"""The requests that wait for a person, and rulings on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.refund import people
from refund_agent.changes.refund.form import GRANTS
from refund_agent.core.actions import Action
from refund_agent.core.approvals import Approver, Ruling, Signal, Signed, approves, ruling_for
from refund_agent.core.documents import Pending, Receipt
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Grant, grants_of
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.ledger import action_store, grant_store, overview, runs, signals
from refund_agent.ledger.overview import QueueFilter, Waiting
from refund_agent.ledger.signals import SentRuling
from refund_ops.desk.temporal import require_history_key, signal_and_wait

if TYPE_CHECKING:
    from refund_ops.desk import Desk


async def waiting_requests(desk: Desk) -> list[Pending]:
    """Every request that waits for a person, the oldest first."""
    async with desk.ledger.reading() as db:
        waiting = grants_of(await grant_store.awaiting_approval(db))
        actions = await action_store.awaiting_approval(db)
    requests: list[Pending] = [
        *(GRANTS.request(grant.legs) for grant in waiting),
        *(ACTIONS.request([action]) for action in actions),
    ]
    return sorted(requests, key=lambda request: request.created_at)


async def approvals(desk: Desk) -> list[Json]:
    """`waiting_requests`, as JSON."""
    return [request.model_dump(mode="json") for request in await desk.waiting_requests()]


async def approval_queue(desk: Desk, limit: int, skip: int, only: QueueFilter) -> list[Waiting]:
    async with desk.ledger.reading() as db:
        return await overview.waiting(db, limit, skip, only)


async def action_queue(desk: Desk, limit: int, skip: int) -> list[tuple[Action, Run]]:
    async with desk.ledger.reading() as db:
        actions = await action_store.awaiting_approval(db, limit, skip)
        return [(action, await runs.get(db, action.run_id)) for action in actions]


async def grants(desk: Desk, run_id: str) -> list[Grant]:
    async with desk.ledger.reading() as db:
        return grants_of(await grant_store.of_run(db, run_id))


async def grant(desk: Desk, run_id: str, intent_id: str) -> Grant:
    for grant in await desk.grants(run_id):
        if any(leg.intent_id == intent_id for leg in grant.legs):
            return grant
    raise BadInput("It names no refund request of this run.")


async def objection_to_approver(
    desk: Desk, grant: Grant, approver: Approver, amount_minor: int
) -> str | None:
    async with desk.ledger.reading() as db:
        approved = await people.approved_on(db, grant.account, grant.customer_id, grant.order_id)
    return people.beyond_their_right(grant, approved, amount_minor, approver)


def ruling_on(
    pending: Json,
    signal: Signal,
    approver: str,
    note: str | None,
    token: str | None,
    messages_seen: int | None = None,
) -> Ruling:
    """A ruling on exactly the request that the approver was shown."""
    _, ruling = ruling_for(pending, approves(signal), approver, note, token, messages_seen)
    assert isinstance(ruling, Ruling), "`ruling_for` takes an action too"
    return ruling


async def rule(desk: Desk, run_id: str, signal: Signal, ruling: Signed) -> Receipt:
    payload = ruling.model_dump(exclude_none=True)
    await require_history_key(desk, has_words=bool(ruling.note or payload.get("tell")))
    return await signal_and_wait(desk, run_id, signal, payload)


async def untaken_rulings(desk: Desk, run_ids: list[str]) -> list[SentRuling]:
    async with desk.ledger.reading() as db:
        return await signals.untaken(db, run_ids)
