"""Taking a planned change through the gate. It is planned when it is offered, when it is asked for,
and once more just before it is made (`making.py`)."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from refund_agent.books.granting import Requester, ask_for, grant_for
from refund_agent.books.policy import judge
from refund_agent.changes import gate, moves, photos
from refund_agent.changes.action.form import ACTIONS, denied, first_state
from refund_agent.changes.kind import Kind, Look, OfferedChange, OfferMaker, ProposedChange, Runtime
from refund_agent.changes.moves import Hold, Move
from refund_agent.changes.order.invoices import send_invoice_if_due
from refund_agent.changes.order.making import ReadyChange, look_for, make_ready, wait_or_give_up
from refund_agent.changes.order.plan import HandOver, Plan, Situation
from refund_agent.changes.order.planning import Reading
from refund_agent.changes.refund import people
from refund_agent.changes.refund.form import GRANTS
from refund_agent.changes.refund.kind import policy_for, verifies, with_books_now
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.actions import (
    Action,
    Done,
    action_id_of,
    digest_of,
    observation_of,
    repeated,
)
from refund_agent.core.approvals import StaffChange
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import State, StepEvent
from refund_agent.core.errors import ActionRefused, ToolError
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.runs import Run
from refund_agent.core.text import storable
from refund_agent.core.transcript import Observation
from refund_agent.ledger import order_changes, runs
from refund_agent.ledger.database import Connection


class OrderChangeKind(Kind[Action]):
    form = ACTIONS

    def __init__(self, name: str) -> None:
        self.name = name

    async def prepare_offer(self, runtime: Runtime, proposed: ProposedChange) -> OfferMaker:
        call = await _Call.of(self.name, runtime, proposed)

        async def make(
            db: Connection, run: Run, now: datetime, supposed: list[OrderChange]
        ) -> OfferedChange | None:
            if await call.repeats(db):
                return None
            situation = await call.situation(db, run, now, supposed)
            with suppress(ActionRefused):
                if (plan := call.reading.plan(situation)).offer:
                    change = situation.change_of(plan)
                    return OfferedChange(plan.effects.terms, plan.offer, bool(plan.reasons), change)
            return None

        return make

    async def request(self, runtime: Runtime, proposed: ProposedChange) -> Observation:
        call, call_id = await _Call.of(self.name, runtime, proposed), proposed.slot.call_id

        async def plan(run: Run, now: datetime) -> list[Any] | gate.Repeat[Any]:
            if same := await call.repeats(db):
                return gate.Repeat([same])
            return await call.steps(db, run, await call.situation(db, run, now, []))

        async with runtime.ledger.transaction() as db:
            planned = await gate.request(db, ACTIONS, proposed, plan, GRANTS)
        assert isinstance(planned, list) and proposed.terms.policy
        if isinstance(planned[0], Leg):
            grant = Grant.of(planned)
            return grant_observation(grant, call_id, proposed.terms.policy, datetime.now(UTC))
        return observation_of(planned[0], call_id, datetime.now(UTC), settled=False)

    async def look(
        self, runtime: Runtime, plan: list[Action], now: datetime
    ) -> Look[Action] | Hold | None:
        [action] = plan
        try:
            if not (action := await look_for(runtime, action)).is_to_send:
                return None
            if action.sends:
                return await wait_or_give_up(runtime, action, now)
            read = await make_ready(runtime, action.run_id, action.action_id, action.arguments)
        except ToolError as error:
            why = f"It could not be checked before it was made. {error}"
            if error.transient:
                return Hold("gateway", why, error.retry_after_seconds)
            async with runtime.ledger.transaction() as db:
                await gate.deny(db, ACTIONS, plan, why)
            return None
        if isinstance(read, Hold):
            return read
        return _ChangeLook(plan, now, runtime.settings.send_timeout_seconds, read)

    async def outcome(self, runtime: Runtime, plan: list[Action], call_id: str) -> Observation:
        [action] = plan
        seen = observation_of(action, call_id, datetime.now(UTC))
        async with runtime.ledger.reading() as db:
            run = await runs.get(db, action.run_id)
        policy = (await runtime.terms(run.run_id)).policy
        assert run.shop and policy
        if action.order_id:  # so that the letter rests on the order as it is now
            shop = runtime.backends.shop(run.shop)
            with suppress(ToolError):
                records = await shop.records(run.principal, action.order_id)
                await send_invoice_if_due(runtime, shop, records, may_wait=True)
                return await with_books_now(runtime, seen, shop, records, policy)
        return seen

    async def reconcile(self, runtime: Runtime, steps: list[Action], counts: Counter[str]) -> None:
        [action] = steps
        counts["actions_checked"] += 1
        try:
            counts["actions_settled"] += (await look_for(runtime, action)).state != action.state
        except ToolError:
            counts["unreadable"] += 1


@dataclass(frozen=True)
class _Call:
    runtime: Runtime
    proposed: ProposedChange
    reading: Reading

    @classmethod
    async def of(cls, kind: str, runtime: Runtime, proposed: ProposedChange) -> "_Call":
        assert proposed.run.shop
        shop = runtime.backends.shop(proposed.run.shop)
        reading = await Reading.of(kind, proposed.arguments, shop, proposed.run.principal)
        return cls(runtime, proposed, reading)

    async def repeats(self, db: Connection) -> Action | None:
        earlier = await ACTIONS.of_run(db, self.proposed.slot.run_id)
        digest = digest_of(self.reading.kind, _stored_arguments(self.reading))
        return repeated(earlier, digest, is_offered=self.reading.asked.needs_agreement)

    async def situation(
        self, db: Connection, run: Run, now: datetime, supposed: list[OrderChange]
    ) -> Situation:
        call_id = self.proposed.slot.call_id
        ids = action_id_of(self.runtime.ledger.installation, run.run_id, call_id), call_id
        policy = await policy_for(self.runtime, db, self.proposed)
        return await self.reading.situation(db, run, ids, policy, now, supposed=supposed)

    async def steps(self, db: Connection, run: Run, now: Situation) -> list[Action] | list[Leg]:
        """Plan the change, and reserve it. A denied one keeps a step too, which says why."""
        proposed = self.proposed
        action = action_for(self.reading, now, proposed.messages_seen)
        try:
            plan = self.reading.plan(now)
            requester = await self._requester(db, run, now, plan)
        except ActionRefused as refused:
            await order_changes.release_offered(db, run.run_id, action.call_id)
            return [refused_for(action, refused)]
        photos.ask_first_if_wanted(proposed, now.policy, now.inputs)
        if plan.offer:
            await gate.require_agreement(db, proposed, plan.effects.terms)

        change = now.change_of(plan)
        if plan.refund and not plan.effects.removals:  # the refund is all that there is to it
            await order_changes.release_offered(db, run.run_id, action.call_id)
        elif not proposed.is_draft:
            await order_changes.save(db, change)
        if plan.refund:
            return self._legs(now, plan, requester)
        reasons = plan.reasons
        if requester:
            reasons = [requester.needs_another] if requester.needs_another else []
        standing: dict[str, object] = {
            "state": first_state(proposed.is_draft, bool(reasons)),
            "needs_approval": bool(reasons or requester),
            "verdict": " ".join(dict.fromkeys(reasons + plan.doubts)),
        }
        if requester and not reasons:
            standing |= {"approver": requester.name, "decided_at": now.now}
        return [planned_as(action, plan).model_copy(update=standing)]

    async def _requester(
        self, db: Connection, run: Run, now: Situation, plan: Plan
    ) -> Requester | None:
        """The member of staff who asked for it, if any. Raises `ActionRefused`."""
        if not (staff := self.proposed.transcript.staff):
            return None
        assert isinstance(staff, StaffChange)
        requester = Requester(staff.approver, plan.value_minor, now.books.refunded)
        verify = verifies(self.runtime, self.proposed)
        requester = await people.requester_of(
            db, run, staff, requester, now.account, now.inputs, verify
        )
        if requester.objection:
            raise ActionRefused(requester.objection)
        if staff.terms != plan.effects.terms:
            raise ActionRefused("The order has changed since it was shown. Look again.")
        return requester

    def _legs(self, now: Situation, plan: Plan, requester: Requester | None) -> list[Leg]:
        """A grant whose approval also covers the edit."""
        assert plan.refund
        wanted = replace(
            plan.refund,
            installation=self.runtime.ledger.installation,
            draft=self.proposed.is_draft,
            messages_seen=self.proposed.messages_seen,
            requester=requester,
        )
        then = now.after(plan.effects) if plan.effects.removals else now
        ask = ask_for(wanted, now.policy, then.inputs)
        verdict = judge(now.policy, ask)
        if plan.needs_person and not (requester or verdict.denial):
            verdict = replace(verdict, needs_approval=True, why=" ".join(plan.needs_person))
        legs = grant_for(wanted, now.policy, ask, verdict, now.now).legs
        edit = {"edit_id": now.blank.change_id, "edit_summary": plan.card.summary}
        return [leg.model_copy(update=edit) for leg in legs] if plan.effects.removals else legs


@dataclass(frozen=True)
class _ChangeLook(Look[Action]):
    ready: ReadyChange

    async def judge_again(
        self, db: Connection, run: Run, plan: list[Action], now: datetime
    ) -> list[Move[Action]]:
        [action] = plan
        try:
            plans = await self.ready.plans(db, run, now, [])
        except ActionRefused as refused:
            return denied(action, refused, hands_over=isinstance(refused, HandOver))
        for planned in plans:
            is_new = any(doubt not in action.verdict for doubt in planned.doubts)
            if is_new or (planned.reasons and not action.approver):
                return moves.ask_again(plan, " ".join(planned.reasons), now)
        return []

    def on_clearance(self, step: Action, now: datetime) -> Move[Action]:
        if self.ready.sender:
            return moves.sent(step, now)
        return moves.move(step, StepEvent.HANDED_TO_STAFF, "The agent cannot make it.", "by_hand")

    async def send(self, step: Action) -> Done:
        return await self.ready.send()


def action_for(reading: Reading, now: Situation, messages_seen: int) -> Action:
    arguments, lasts = _stored_arguments(reading), timedelta(hours=now.policy.approval_hours)
    return Action(
        **now.blank.model_dump(include={"run_id", "call_id", "kind", "order_id", "created_at"}),
        action_id=now.blank.change_id,
        name=reading.kind,
        arguments=arguments,
        digest=digest_of(reading.kind, arguments),
        idempotent=now.blank.ability in now.can.in_the_ledger,
        messages_seen=messages_seen,
        state=State.APPROVED,
        currency=now.blank.currency,
        approval_lasts=lasts,
        expires_at=now.now + lasts,
    )


def planned_as(action: Action, plan: Plan) -> Action:
    planned = {"card": plan.card, "facts_if_made": plan.done, "value_minor": plan.value_minor}
    return action.model_copy(update=planned)


def refused_for(action: Action, refused: ActionRefused) -> Action:
    told = {"facts": refused.facts, "hands_over": isinstance(refused, HandOver)}
    return action.model_copy(update=told | {"state": State.DENIED, "detail": str(refused)})


def _stored_arguments(reading: Reading) -> dict[str, Any]:
    arguments: dict[str, Any] = storable(reading.asked.model_dump(mode="json"))
    return arguments
