"""The form of a change that pays no refund. Each of its steps is an action."""

from collections.abc import Callable
from datetime import datetime

from refund_agent.changes import moves as shared_moves
from refund_agent.changes.kind import Form, NewCase
from refund_agent.changes.moves import SENT, CaseKind, Move
from refund_agent.changes.refund.people import approved_on_the_order
from refund_agent.core.actions import ID_PREFIX, Action, Done
from refund_agent.core.approvals import ActionRuling, Approver, above_limit
from refund_agent.core.documents import PendingAction
from refund_agent.core.effects import UNCONFIRMED, State, StepEvent, waiting
from refund_agent.core.errors import ActionRefused, Refused, ToolError
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.ledger import action_store, audit, cases, runs
from refund_agent.ledger.cases import About
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection


class Actions(Form[Action]):
    name = "action"
    id_prefix = ID_PREFIX
    request_type = PendingAction
    unknown_request = "It names no action of this run."

    def __init__(self) -> None:
        self.rulings = {"approve_action": ActionRuling, "reject_action": ActionRuling}

    async def get(self, db: Connection, key: str) -> Action:
        return await action_store.get(db, key)

    async def plan_of(self, db: Connection, step: Action) -> list[Action]:
        return await action_store.of_call(db, step.run_id, step.call_id)

    async def of_call(self, db: Connection, run_id: str, call_id: str) -> list[Action]:
        return await action_store.of_call(db, run_id, call_id)

    async def of_run(self, db: Connection, run_id: str) -> list[Action]:
        return await action_store.of_run(db, run_id)

    async def to_watch(
        self, db: Connection, since: datetime, *, everything: bool, limit: int
    ) -> list[Action]:
        return await action_store.to_watch(db, since, everything=everything, limit=limit)

    async def mark_checked(self, db: Connection, steps: list[Action]) -> None:
        await action_store.mark_checked(db, steps)

    async def insert(self, db: Connection, plan: list[Action]) -> None:
        for action in plan:
            await action_store.insert(db, action)
            await _audit(db, action, None, waiting(plan))

    async def update(self, db: Connection, move: Move[Action], asked_again: list[Action]) -> None:
        await action_store.update(db, move.before, move.after)
        await _audit(db, move.after, move.before.state, asked_again)

    async def note_messages_seen(
        self, db: Connection, plan: list[Action], count: int, repeat_call_id: str | None = None
    ) -> None:
        await action_store.note_messages_seen(db, plan, count, repeat_call_id)

    def cases_for(self, moves: list[Move[Action]]) -> list[NewCase]:
        opened = []
        for action, case in ((move.after, move.case) for move in moves):
            if action.card and case in ("unknown", "contradicted", "failed"):
                detail = f"{action.card.title}. {action.describe()} {action.detail} Check the shop."
                detail += f" Then resolve {action.key}." * (action.state in UNCONFIRMED)
                kind: cases.Kind = "not_done" if case == "failed" else case
                opened.append(NewCase(kind, action.key, detail, About(action.order_id)))
            elif case in ("unknown", "contradicted"):
                advice = "Check the service."
                if action.state in UNCONFIRMED:
                    advice += " Then resolve it."
                opened.append(NewCase(case, action.key, f"{action.describe()} {advice}"))
            elif case == "by_hand" and action.card:
                # A case outlasts an erasure, so it only points to an address.
                what = "See its run." if "address" in action.arguments else action.card.summary
                detail = f"{action.card.title}, to be made in the shop. {what}"
                detail += f" Make it, then resolve {action.key}. Its goods stay reserved."
                opened.append(NewCase(case, action.key, detail, About(action.order_id)))
            elif case and (action.approver or action.resolved_by):  # a person expects it done
                opened.append(NewCase("not_done", action.key, action.describe()))
        return opened

    def listed(self, step: Action) -> Json:
        return step.row()

    def card(self, plan: list[Action]) -> Json:
        """The approver sees and signs only the first step that waits. So in a plan of several
        steps, the first step's arguments must state the terms of them all."""
        return waiting(plan)[0].request()

    def mismatch(self, ruling: ActionRuling, waiting: list[Action]) -> str | None:
        if (ruling.action_id, ruling.digest) != (waiting[0].action_id, waiting[0].digest):
            return "Its digest is not that of the action's arguments. Look at the request again."
        return None

    async def limit_on(
        self, db: Connection, steps: list[Action]
    ) -> Callable[[Approver], str | None]:
        first, run = steps[0], await runs.get(db, steps[0].run_id)
        theirs = await approved_on_the_order(db, first.action_id)

        def beyond_their_right(approver: Approver) -> str | None:
            if approver.name == run.asked_by:
                return f"{approver.name} asked for it, so someone else has to approve it."
            for step in steps:
                if step.is_a_profiles and step.name not in approver.actions:
                    fix = "See `refund-agent approvers add`."
                    return f"{approver.name} may not approve {step.name}. {fix}"
            if not (first.currency and first.value_minor):
                return None
            return above_limit(first.currency, theirs[approver.name] + first.value_minor, approver)

        return beyond_their_right

    async def why_not_unattended(self, db: Connection, run: Run) -> str | None:
        return await why_conversation_is_with_staff(db, run)

    def attempt_for(self, step: Action) -> tuple[str, Json]:
        return "perform_action", {"action_id": step.action_id}

    def answer_row(self, step: Action, answer: object) -> tuple[str, Json]:
        return step.name, {"state": State.SUCCEEDED.value}

    def on_accepted(self, step: Action, answer: Done) -> list[Move[Action]]:
        """What the service reports overrules what a person resolved."""
        if step.result is not None or step.state not in SENT:
            return []
        is_surprise = step.state == State.FAILED or answer.differs
        case: CaseKind | None = "contradicted" if is_surprise else None
        kept = Done(result={}) if step.erased else answer
        detail, shown = (
            answer.differs or "It was carried out.",
            StepEvent.SHOWN_SUCCEEDED,
        )
        return [shared_moves.move(step, shown, detail, case, result=kept.result, facts=kept.facts)]

    def on_failure(
        self, step: Action, answer: Refused | ToolError, sent_at: datetime | None
    ) -> list[Move[Action]]:
        made = super().on_failure(step, answer, sent_at)
        if not made or made[0].after.state != State.FAILED:
            return made
        # A bundled change passed every check of ours, so a person has to see why the shop refused.
        told: Json = {"hands_over": not step.is_a_profiles}
        told |= {"facts": answer.facts} if isinstance(answer, ActionRefused) else {}
        return [made[0]._replace(after=made[0].after.model_copy(update=told))]

    def on_resolve(self, step: Action, made: bool, by: str, reference: str | None) -> Move[Action]:
        return shared_moves.resolved(step, made, by, confirmed=step.result is not None)


ACTIONS = Actions()


def first_state(is_draft: bool, needs_approval: bool) -> State:
    if is_draft:
        return State.DRAFT
    return State.AWAITING_APPROVAL if needs_approval else State.APPROVED


def denied(
    action: Action, refusal: ActionRefused, *, hands_over: bool = False
) -> list[Move[Action]]:
    """Stop an approved action, and keep the facts that tell the customer why."""
    [stop] = shared_moves.halt([action], StepEvent.DENIED, str(refusal))
    told = {"facts": refusal.facts, "hands_over": hands_over}
    return [stop if action.sends else stop._replace(after=stop.after.model_copy(update=told))]


async def _audit(db: Connection, action: Action, was: State | None, asked: list[Action]) -> None:
    """The audit trail cannot be erased, so it gets neither the arguments nor their digest. The
    steps that an approver is `asked` about together go out as one event."""
    shown = action.model_dump(include={"action_id", "name", "state", "approver", "round"})
    announce = was != action.state and action not in asked[1:]
    event = f"{'action' if action.is_a_profiles else 'change'}_{action.state}"
    await audit(db, event, action.run_id, announce=announce, **shown, was=was)
