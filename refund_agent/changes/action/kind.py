"""A profile's own action: a plan of one step, which calls the profile's code (G10)."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from refund_agent.books.balance import balance
from refund_agent.books.limits import given_by_the_agent, past_any_limit
from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS, denied, first_state
from refund_agent.changes.kind import (
    ActionCode,
    Kind,
    Look,
    OfferedChange,
    OfferMaker,
    ProposedChange,
    Runtime,
)
from refund_agent.changes.moves import Hold, Move
from refund_agent.core.account import Account
from refund_agent.core.actions import (
    OF_A_PROFILE,
    TERMS_CHANGED,
    Action,
    Done,
    action_id_of,
    digest_of,
    observation_of,
    repeated,
)
from refund_agent.core.changes import Effects, OrderChange
from refund_agent.core.customers import Customer
from refund_agent.core.effects import UNCONFIRMED, State
from refund_agent.core.errors import ActionRefused, ToolError
from refund_agent.core.facts import Fact
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords
from refund_agent.core.text import storable
from refund_agent.core.transcript import Observation
from refund_agent.ledger import order_changes
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import policy_inputs_of

# After one of these, the same action with other arguments needs a person. Otherwise it could get
# round a person's no, or repeat what may have been done.
_CALLS_FOR_A_PERSON = {State.REJECTED, State.EXPIRED, *UNCONFIRMED}


class ProfileAction(Kind[Action]):
    name = OF_A_PROFILE
    form = ACTIONS
    errors_may_be_logged = False

    async def prepare_offer(self, runtime: Runtime, proposed: ProposedChange) -> OfferMaker | None:
        asked = await _Asked.of(runtime, proposed)
        if asked.code.is_trial or asked.checked.refusal or not asked.checked.offer:
            return None

        async def make(
            db: Connection, run: Run, now: datetime, supposed: list[OrderChange]
        ) -> OfferedChange | None:
            action = await asked.action(db, run, now)
            if action.state == State.DENIED:
                return None
            return OfferedChange(action.terms, asked.checked.offer, action.needs_approval)

        return make

    async def request(self, runtime: Runtime, proposed: ProposedChange) -> Observation:
        """Freeze what is asked for. The same call twice in a row is the same action."""
        asked = await _Asked.of(runtime, proposed)

        async def plan(run: Run, now: datetime) -> list[Action] | gate.Repeat[Action]:
            if same := await asked.repeats(db):
                return gate.Repeat([same])
            action = await asked.action(db, run, now)
            if action.is_reserved and asked.checked.offer:
                await gate.require_agreement(db, proposed, action.terms)
            if action.is_reserved and action.value_minor:
                await order_changes.save(db, _as_a_change(action, run, asked.account))
            return [action]

        async with runtime.ledger.transaction() as db:
            planned = await gate.request(db, ACTIONS, proposed, plan)
        assert isinstance(planned, list)
        return observation_of(planned[0], proposed.slot.call_id, datetime.now(UTC), settled=False)

    async def look(
        self, runtime: Runtime, plan: list[Action], now: datetime
    ) -> Look[Action] | Hold | None:
        """Before each call, `find` looks for an earlier result and `check` validates it again."""
        [action] = plan
        try:
            if not (code := await _code_of(runtime, action)):
                return Hold("worker", f"This worker lacks the action {action.name}.")
            if action.sends and await _find(runtime, action, code):
                return None
            refusal = None
            if action.sends:  # the first call may itself have changed the terms
                refusal = await code.refusal() if action.idempotent else None
            elif not (refusal := (checked := await _Checked.by(code)).refusal):
                has_changed = action.terms and checked.terms(action.digest) != action.terms
                refusal = ActionRefused(TERMS_CHANGED) if has_changed else None
        except ToolError as error:
            return Hold("gateway", f"It could not be checked before the call. {error}")
        return _ActionLook(plan, now, code.timeout_seconds, runtime, code, refusal)

    async def outcome(self, runtime: Runtime, plan: list[Action], call_id: str) -> Observation:
        return observation_of(plan[0], call_id, datetime.now(UTC))

    async def reconcile(self, runtime: Runtime, steps: list[Action], counts: Counter[str]) -> None:
        [action] = steps
        counts["actions_checked"] += 1
        if (code := await _code_of(runtime, action)) and await _find(runtime, action, code):
            counts["actions_settled"] += 1


@dataclass(frozen=True)
class _Checked:
    """What the action's `check`, `offer` and `value` say of one call."""

    refusal: ActionRefused | None = None
    offer: list[Fact] = field(default_factory=list)
    value: tuple[int, str] | None = None  # in minor units, with its currency

    @classmethod
    async def by(cls, code: ActionCode) -> Self:
        try:
            if refusal := await code.refusal():
                return cls(refusal)
            return cls(None, await code.offer(), await code.value())
        except ActionRefused as refused:
            return cls(refused)

    def terms(self, digest: str) -> str:
        facts = [fact.model_dump(mode="json") for fact in self.offer]
        return digest_of(digest, [facts, self.value]) if facts or self.value else ""


@dataclass(frozen=True)
class _Asked:
    proposed: ProposedChange
    action_id: str
    arguments: Json
    account: Account
    code: ActionCode
    checked: _Checked

    @classmethod
    async def of(cls, runtime: Runtime, proposed: ProposedChange) -> Self:
        slot, arguments = proposed.slot, storable(proposed.arguments.model_dump(mode="json"))
        code = await runtime.action_code(slot.run_id, slot.call_id, slot.name, arguments)
        assert code and proposed.run.shop, "the call was validated against this worker's own tool"
        action_id = action_id_of(runtime.ledger.installation, slot.run_id, slot.call_id)
        account = runtime.backends.shop(proposed.run.shop).account
        unchecked = cls(proposed, action_id, arguments, account, code, _Checked())
        async with runtime.ledger.reading() as db:
            # A repeat gets the first call's outcome, which may be why its check would now refuse.
            if await unchecked.repeats(db):
                return unchecked
        return cls(proposed, action_id, arguments, account, code, await _Checked.by(code))

    @property
    def digest(self) -> str:
        return digest_of(self.proposed.slot.name, self.arguments)

    async def repeats(self, db: Connection) -> Action | None:
        earlier = await ACTIONS.of_run(db, self.proposed.slot.run_id)
        return repeated(earlier, self.digest, is_offered=self.code.is_offered)

    async def action(self, db: Connection, run: Run, now: datetime) -> Action:
        slot, refusal = self.proposed.slot, self.checked.refusal
        value_minor, currency = self.checked.value or (0, None)
        reasons = [why] if (why := await why_conversation_is_with_staff(db, run)) else []
        if currency and value_minor:
            try:
                reasons += await self._past_the_limits(db, run, now, value_minor, currency)
            except ActionRefused as over_the_cap:
                refusal = over_the_cap
        earlier = [one for one in await ACTIONS.of_run(db, run.run_id) if one.name == slot.name]
        went_wrong = any(one.state in _CALLS_FOR_A_PERSON for one in earlier)
        needs_approval = self.code.needs_approval() or went_wrong or bool(reasons)
        lasts = timedelta(hours=self.proposed.terms.approval_hours)
        return Action(
            action_id=self.action_id,
            run_id=run.run_id,
            call_id=slot.call_id,
            name=slot.name,
            arguments=self.arguments,
            digest=self.digest,
            terms=self.checked.terms(self.digest),
            idempotent=self.code.idempotent,
            messages_seen=self.proposed.messages_seen,
            created_at=now,
            state=State.DENIED if refusal else first_state(self.code.is_trial, needs_approval),
            detail=str(refusal or ""),
            facts=refusal.facts if refusal else [],
            hands_over=bool(refusal and not self.checked.refusal),
            value_minor=value_minor,
            currency=currency,
            needs_approval=needs_approval,
            verdict=" ".join(reasons),
            approval_lasts=lasts,
            expires_at=now + lasts,
        )

    async def _past_the_limits(
        self, db: Connection, run: Run, now: datetime, value_minor: int, currency: str
    ) -> list[str]:
        """Why this value needs a person. Raises `ActionRefused` above the cap."""
        policy = self.proposed.terms.policy
        if not (policy and currency in policy.limits):
            return [f"Policy sets no limits for {currency}."]
        records = OrderRecords.of_account(Customer(customer_id=run.customer_id), currency)
        inputs = await policy_inputs_of(db, self.account, records, now, run)
        books, cap = balance(inputs.records, [], policy), policy.limits[currency].cap
        if given_by_the_agent(books, inputs) + value_minor > to_minor(cap, currency):
            raise ActionRefused(f"The run would pass the cap of {format_money(cap, currency)}.")
        return past_any_limit(policy, books, inputs, value_minor)


@dataclass(frozen=True)
class _ActionLook(Look[Action]):
    """`find` saw nothing of an earlier call, and `check` has run."""

    runtime: Runtime
    code: ActionCode
    refusal: ActionRefused | None

    async def judge_again(
        self, db: Connection, run: Run, plan: list[Action], now: datetime
    ) -> list[Move[Action]]:
        [action] = plan
        if action.sends and not action.idempotent:
            return [moves.give_up(action, "It may not be called again.")]
        return denied(action, self.refusal) if self.refusal else []

    def on_clearance(self, step: Action, now: datetime) -> Move[Action]:
        return moves.sent(step, now)

    async def send(self, step: Action) -> Done:
        if not step.idempotent:
            await self.runtime.claim_call(step.action_id)
        return await self.code.perform()


def _as_a_change(action: Action, run: Run, account: Account) -> OrderChange:
    """So that its value counts toward the limits of every later change."""
    return OrderChange(
        **action.model_dump(include={"run_id", "call_id", "kind", "currency", "created_at"}),
        **account._asdict(),
        change_id=action.action_id,
        customer_id=run.customer_id,
        order_id=None,
        value_minor=action.value_minor,
        given_minor=action.value_minor,
        effects=Effects(),
    )


async def _code_of(runtime: Runtime, action: Action) -> ActionCode | None:
    """None also in a trial run, which must never reach the real service."""
    code = await runtime.action_code(action.run_id, action.call_id, action.name, action.arguments)
    return None if not code or code.is_trial else code


async def _find(runtime: Runtime, action: Action, code: ActionCode) -> bool:
    """Record the result of an earlier call, if the action's `find` sees one."""
    if found := await code.find():
        async with runtime.ledger.transaction() as db:
            await gate.record_read(
                db, ACTIONS, action, lambda step, _: ACTIONS.on_accepted(step, found)
            )
    return bool(found)
