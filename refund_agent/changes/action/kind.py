"""A profile's own action: a plan of one step, which calls the profile's code (G10)."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.kind import ActionCode, Kind, Look, ProposedChange, Runtime
from refund_agent.changes.moves import Hold, Move
from refund_agent.core.actions import Action, Done, action_id_of, digest_of, observation_of
from refund_agent.core.effects import UNCONFIRMED, State, StepEvent
from refund_agent.core.errors import ToolError
from refund_agent.core.runs import Run
from refund_agent.core.text import storable
from refund_agent.core.transcript import Observation
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection

# After one of these, the same action with other arguments needs a person. Otherwise it could get
# round a person's no, or repeat what may have been done.
_CALLS_FOR_A_PERSON = {State.REJECTED, State.EXPIRED, *UNCONFIRMED}


class ProfileAction(Kind[Action]):
    name = "action"
    form = ACTIONS
    errors_may_be_logged = False

    async def request(self, runtime: Runtime, proposed: ProposedChange) -> Observation:
        """Freeze what is asked for. The same call again is the same action."""
        run_id, call_id, name = proposed.run.run_id, proposed.slot.call_id, proposed.slot.name
        arguments = storable(proposed.arguments.model_dump(mode="json"))
        digest = digest_of(name, arguments)
        code = await runtime.action_code(run_id, call_id, name, arguments)
        assert code, "the call was validated against this worker's own tool"
        async with runtime.ledger.reading() as db:
            is_repeat = any(one.digest == digest for one in await ACTIONS.of_run(db, run_id))
        # A repeat gets the first call's outcome, which may be why its check would now refuse.
        refusal = None if is_repeat else await code.refusal()
        asks_a_person = code.needs_approval()

        async def plan(run: Run, now: datetime) -> list[Action] | gate.Repeat[Action]:
            earlier = await ACTIONS.of_run(db, run_id)
            if same := [one for one in earlier if one.digest == digest]:
                return gate.Repeat(same)
            with_staff = await why_conversation_is_with_staff(db, run)
            went_wrong = any(a.name == name and a.state in _CALLS_FOR_A_PERSON for a in earlier)
            needs_approval = asks_a_person or went_wrong or bool(with_staff)
            lasts = timedelta(hours=proposed.terms.approval_hours)
            action = Action(
                action_id=action_id_of(runtime.ledger.installation, run_id, call_id),
                run_id=run_id,
                call_id=call_id,
                name=name,
                arguments=arguments,
                digest=digest,
                idempotent=code.idempotent,
                messages_seen=proposed.messages_seen,
                created_at=now,
                state=_first_state(refusal, code.is_trial, needs_approval),
                detail=refusal or "",
                needs_approval=needs_approval,
                verdict=with_staff or "",
                approval_lasts=lasts,
                expires_at=now + lasts,
            )
            return [action]

        async with runtime.ledger.transaction() as db:
            planned = await gate.request(db, ACTIONS, proposed, plan)
        assert isinstance(planned, list)
        return observation_of(planned[0], call_id, datetime.now(UTC), settled=False)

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
            may_call = action.idempotent or not action.sends
            refusal = await code.refusal() if may_call else None
        except ToolError as error:
            return Hold("gateway", f"It could not be checked before the call. {error}")
        return _Checked(plan, now, code.timeout_seconds, runtime, code, refusal)

    async def outcome(self, runtime: Runtime, plan: list[Action], call_id: str) -> Observation:
        return observation_of(plan[0], call_id, datetime.now(UTC))

    async def reconcile(self, runtime: Runtime, steps: list[Action], counts: Counter[str]) -> None:
        [action] = steps
        counts["actions_checked"] += 1
        if (code := await _code_of(runtime, action)) and await _find(runtime, action, code):
            counts["actions_settled"] += 1


@dataclass(frozen=True)
class _Checked(Look[Action]):
    """`find` saw nothing of an earlier call, and `check` has run."""

    runtime: Runtime
    code: ActionCode
    refusal: str | None

    async def judge_again(
        self, db: Connection, run: Run, plan: list[Action], now: datetime
    ) -> list[Move[Action]]:
        [action] = plan
        if action.sends and not action.idempotent:
            return [moves.give_up(action, "It may not be called again.")]
        return moves.halt(plan, StepEvent.DENIED, self.refusal) if self.refusal else []

    def on_clearance(self, step: Action, now: datetime) -> Move[Action]:
        return moves.sent(step, now)

    async def send(self, step: Action) -> Done:
        if not step.idempotent:
            await self.runtime.claim_call(step.action_id)
        return await self.code.perform()


def _first_state(refusal: str | None, is_draft: bool, needs_approval: bool) -> State:
    if refusal:
        return State.DENIED
    if is_draft:
        return State.DRAFT
    return State.AWAITING_APPROVAL if needs_approval else State.APPROVED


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
