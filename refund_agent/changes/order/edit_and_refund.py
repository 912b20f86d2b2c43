"""An edit that lowers the total, and then its refund. One approval covers both, and nothing is paid
until the edit is made."""

import time
from datetime import datetime

from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS, denied
from refund_agent.changes.kind import Runtime
from refund_agent.changes.moves import Hold
from refund_agent.changes.order.kind import action_for, planned_as, refused_for
from refund_agent.changes.order.making import ReadyChange, look_for, make_ready, wait_or_give_up
from refund_agent.changes.order.plan import HandOver
from refund_agent.changes.refund.kind import RefundOrder
from refund_agent.changes.refund.paying import OrderLook
from refund_agent.changes.sending import answer_to
from refund_agent.core.actions import Action, observation_of
from refund_agent.core.effects import UNCONFIRMED, State, to_send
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
        async with runtime.ledger.reading() as db:
            edit = await action_store.find(db, plan[0].edit_id or "")
        try:
            if edit and edit.sends and edit.is_to_send:
                edit = await look_for(runtime, edit)
                return await wait_or_give_up(runtime, edit, now) if edit.is_to_send else None
            if edit and edit.state not in (State.APPROVED, State.SUCCEEDED):
                return await self._stop(runtime, plan, f"{edit.describe()} {edit.detail}")
            look = await super().look(runtime, plan, now)
            if not isinstance(look, OrderLook) or (edit and edit.state == State.SUCCEEDED):
                return look
            return await self._edit(runtime, look)
        except ToolError as error:
            why = f"The edit could not be checked. {error}"
            if not error.transient:
                return await self._stop(runtime, plan, why)
            return Hold("gateway", why, error.retry_after_seconds)

    async def outcome(self, runtime: Runtime, plan: list[Leg], call_id: str) -> Observation:
        seen = await super().outcome(runtime, plan, call_id)
        async with runtime.ledger.reading() as db:
            edit = await action_store.find(db, plan[0].edit_id or "")
        facts = observation_of(edit, call_id, seen.observed_at).facts if edit else []
        if not (edit and edit.state == State.SUCCEEDED):
            is_unknown = edit and edit.state in UNCONFIRMED
            sentence = "change_unconfirmed" if is_unknown else "change_not_made"
            facts = [*facts, Fact.of(sentence).model_copy(update={"always_told": True})]
        return seen.model_copy(update={"facts": facts})

    async def _edit(self, runtime: Runtime, look: OrderLook) -> Hold | None:
        """The edit's send needs all the authority that the refund's would."""
        leg = look.plan[0]
        assert leg.edit_id
        async with runtime.ledger.reading() as db:
            call = (await attempts.transcript_of(db, leg.run_id)).call(leg.call_id)
        ready = await make_ready(runtime, leg.run_id, leg.edit_id, call.arguments)
        if isinstance(ready, Hold):
            return ready
        stale_at = time.time() + look.timeout_seconds
        async with runtime.ledger.transaction() as db:
            reviewed = await gate.authorise(db, self.form, look)
            if not isinstance(reviewed, gate.Review):
                return reviewed
            if not (send := await self._clear(db, ready, reviewed)):
                return None
        answer = await answer_to(ready.send, look.timeout_seconds, stale_at)
        async with runtime.ledger.transaction() as db:
            await gate.record_answer(db, ACTIONS, send, answer)
        if isinstance(answer, ToolError):
            why = f"The edit is not known to be made. {answer}"
            return Hold("gateway", why, answer.retry_after_seconds)
        return None

    async def _clear(
        self, db: Connection, ready: ReadyChange, reviewed: gate.Review[Leg]
    ) -> gate.Send[Action] | None:
        """The edit gets its action only now, with the refund's approval."""
        leg, now = to_send(reviewed.plan)[0], reviewed.now
        run, ids = await runs.get(db, leg.run_id), (ready.change.change_id, f"{leg.call_id}/edit")
        if (known := await action_store.find(db, ids[0])) and known.state != State.APPROVED:
            return None  # another attempt came first
        situation = await ready.reading.situation(db, run, ids, ready.policies[0], now)
        action = known or action_for(ready.reading, situation, leg.messages_seen)
        try:
            [plan, *_] = await ready.plans(db, run, now, reviewed.plan)
            if not ready.sender:
                raise HandOver("The agent may no longer edit orders in this shop.")
        except ActionRefused as refused:
            if known:
                await gate.write(db, ACTIONS, denied(known, refused))
            else:
                await ACTIONS.insert(db, [refused_for(action, refused)])
            await gate.deny(db, self.form, reviewed.plan, f"The edit was not made. {refused}")
            return None
        if not known:
            approval = leg.model_dump(include={"needs_approval", "approver", "decided_at"})
            action = planned_as(action, plan).model_copy(update=approval)
            await ACTIONS.insert(db, [action])
        await gate.write(db, ACTIONS, [cleared := moves.sent(action, now)])
        return await gate.begin_send(db, ACTIONS, cleared.after)

    async def _stop(self, runtime: Runtime, plan: list[Leg], why: str) -> Hold | None:
        async with runtime.ledger.transaction() as db:
            await gate.deny(db, self.form, plan, f"It waited for an edit. {why}")
        return None
