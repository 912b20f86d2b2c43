"""An edit that lowers the total, and then its refund. One approval covers both, and nothing is paid
until the edit is made."""

from datetime import datetime

from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.kind import Runtime
from refund_agent.changes.moves import Hold
from refund_agent.changes.order.kind import (
    MADE,
    FreshReading,
    action_for,
    planned_as,
    read_again,
    refused_for,
)
from refund_agent.changes.refund.kind import RefundOrder
from refund_agent.changes.refund.paying import OrderLook
from refund_agent.core.actions import observation_of
from refund_agent.core.effects import State, to_send
from refund_agent.core.errors import ActionRefused, ToolError
from refund_agent.core.facts import Fact
from refund_agent.core.grants import Leg
from refund_agent.core.transcript import Observation
from refund_agent.ledger import action_store, attempts, runs
from refund_agent.ledger.database import Connection


class EditAndRefund(RefundOrder):
    """It is asked for as an edit. The refund turns the plan into this kind."""

    name = "edit_and_refund"
    changes_the_order = True

    async def look(
        self, runtime: Runtime, plan: list[Leg], now: datetime
    ) -> OrderLook | Hold | None:
        look, leg = await super().look(runtime, plan, now), plan[0]
        assert leg.edit_id
        async with runtime.ledger.reading() as db:
            # The edit's action is recorded together with its outcome, and a refusal stops the legs.
            if not isinstance(look, OrderLook) or await action_store.find(db, leg.edit_id):
                return look
            call = (await attempts.transcript_of(db, leg.run_id)).call(leg.call_id)
        try:
            fresh = await read_again(runtime, leg.run_id, leg.edit_id, call.arguments)
        except ToolError as error:
            return Hold("gateway", f"The edit could not be checked. {error}")
        if isinstance(fresh, Hold):
            return fresh
        async with runtime.ledger.transaction() as db:
            reviewed = await gate.authorise(db, self.form, look)
            if not isinstance(reviewed, gate.Review):
                return reviewed
            if not await action_store.find(db, leg.edit_id):
                await self._edit(db, fresh, reviewed)
        return None

    async def outcome(self, runtime: Runtime, plan: list[Leg], call_id: str) -> Observation:
        seen = await super().outcome(runtime, plan, call_id)
        async with runtime.ledger.reading() as db:
            edit = await action_store.find(db, plan[0].edit_id or "")
        facts = observation_of(edit, call_id, seen.observed_at).facts if edit else []
        if not (edit and edit.state == State.SUCCEEDED):
            facts = [*facts, Fact.of("change_not_made").model_copy(update={"always_told": True})]
        return seen.model_copy(update={"facts": facts})

    async def _edit(self, db: Connection, fresh: FreshReading, reviewed: gate.Review[Leg]) -> None:
        leg, now = to_send(reviewed.plan)[0], reviewed.now
        run, ids = await runs.get(db, leg.run_id), (fresh.change.change_id, f"{leg.call_id}/edit")
        situation = await fresh.reading.situation(db, run, ids, fresh.policies[0], now)
        action = action_for(fresh.reading, situation, leg.messages_seen)
        try:
            [plan, *_] = await fresh.plans(db, run, now, reviewed.plan)
        except ActionRefused as refused:
            await ACTIONS.insert(db, [refused_for(action, refused)])
            await gate.deny(db, self.form, reviewed.plan, f"The edit was not made. {refused}")
            return
        approval = leg.model_dump(include={"needs_approval", "approver", "decided_at"})
        await ACTIONS.insert(db, [action := planned_as(action, plan).model_copy(update=approval)])
        cleared = moves.sent(action, now)
        await gate.write(db, ACTIONS, [cleared, *ACTIONS.on_accepted(cleared.after, MADE)])
