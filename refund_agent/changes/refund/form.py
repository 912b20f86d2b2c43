"""The form of a change that pays a refund: a grant, whose steps are its legs."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from refund_agent.books.granting import lowered
from refund_agent.changes import gate
from refund_agent.changes.kind import Form, Lowered, NewCase
from refund_agent.changes.moves import Move
from refund_agent.changes.refund import machine, people
from refund_agent.changes.refund.views import approval_view, refund_view
from refund_agent.core.approvals import Approver, Lowering, Ruling
from refund_agent.core.documents import PendingApproval
from refund_agent.core.effects import State, waiting
from refund_agent.core.grants import Grant, Leg, total_minor
from refund_agent.core.money import format_money, to_major
from refund_agent.core.record import Json
from refund_agent.core.shop import Refund
from refund_agent.ledger import audit, grant_store, runs
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money


class Grants(Form[Leg]):
    name = "money"
    id_prefix = "ri_"
    request_type = PendingApproval
    unknown_request = "It names no refund request of this run."

    def __init__(self) -> None:
        self.rulings = {
            "approve_refund": Ruling,
            "reject_refund": Ruling,
            "approve_less": Lowering,
            "take_over": Ruling,
        }

    async def get(self, db: Connection, key: str) -> Leg:
        return await grant_store.get_leg(db, key)

    async def plan_of(self, db: Connection, step: Leg) -> list[Leg]:
        return (await grant_store.get_grant(db, step.grant_id)).legs

    async def of_call(self, db: Connection, run_id: str, call_id: str) -> list[Leg]:
        grant = await grant_store.grant_of_call(db, run_id, call_id)
        return grant.legs if grant else []

    async def of_run(self, db: Connection, run_id: str) -> list[Leg]:
        return await grant_store.of_run(db, run_id)

    async def to_watch(
        self, db: Connection, since: datetime, *, everything: bool, limit: int
    ) -> list[Leg]:
        return await grant_store.to_watch(db, since, everything=everything, limit=limit)

    async def mark_checked(self, db: Connection, steps: list[Leg]) -> None:
        await grant_store.mark_checked(db, steps)

    async def insert(self, db: Connection, plan: list[Leg]) -> None:
        grant = Grant.of(plan)
        await grant_store.insert(db, grant)
        origin = {"asked_by": grant.asked_by, "supersedes": grant.supersedes}
        more = {key: value for key, value in origin.items() if value} | {"denial": grant.denial}
        for leg in plan:
            await _audit(db, f"refund_{leg.state}", leg, waiting(plan), **more)

    async def update(self, db: Connection, move: Move[Leg], asked_again: list[Leg]) -> None:
        await grant_store.update(db, move.before, move.after)
        await _audit(db, machine.audited_as(move), move.after, asked_again, was=move.before.state)

    async def note_messages_seen(
        self, db: Connection, plan: list[Leg], count: int, repeat_call_id: str | None = None
    ) -> None:
        await grant_store.note_messages_seen(db, plan[0].grant_id, count, repeat_call_id)

    def cases_for(self, moves: list[Move[Leg]]) -> list[NewCase]:
        return machine.cases_for(moves)

    def listed(self, step: Leg) -> Json:
        return refund_view(step)

    def card(self, plan: list[Leg]) -> Json:
        legs = waiting(plan)
        return approval_view(Grant.of(plan), legs) | {"why": legs[0].verdict, "payments": len(legs)}

    def mismatch(self, ruling: Ruling, waiting: list[Leg]) -> str | None:
        first, amount_minor = waiting[0], total_minor(waiting)
        if (ruling.intent_id, ruling.payment_id) != (first.intent_id, first.payment_id):
            return f"The request is {first.intent_id}, for payment {first.payment_id}."
        if not ruling.is_for(amount_minor, first.currency):
            amount = to_major(amount_minor, first.currency)
            return f'The request is for the amount "{amount}", in {first.currency}.'
        return None

    def replaced(self, step: Leg, of_run: list[Leg]) -> str | None:
        if not (instead := [leg for leg in of_run if leg.supersedes == step.grant_id]):
            return None
        amount = format_money(total_minor(instead), step.currency)
        return f"That request is no longer waiting: {step.approver} lowered it to {amount}."

    def lowered(self, ruling: Ruling, plan: list[Leg], now: datetime) -> Lowered[Leg] | None:
        if not isinstance(ruling, Lowering):
            return None
        grant = Grant.of(plan)
        less = lowered(grant, ruling.lower_to, ruling.items, ruling.approver, now)
        amount_minor = total_minor(less.legs)
        if (amount_minor, less.items) == (total_minor(plan), grant.items):
            return None
        amount = format_money(amount_minor, grant.currency)
        return Lowered(less.legs, f"An approver lowered it to {amount}.")

    async def limit_on(self, db: Connection, steps: list[Leg]) -> Callable[[Approver], str | None]:
        grant = Grant.of(steps)
        approved = await people.approved_on(db, grant.account, grant.customer_id, grant.order_id)
        return partial(people.beyond_their_right, grant, approved, total_minor(steps))

    def attempt_for(self, step: Leg) -> tuple[str, Json]:
        return "issue_refund", step.row()

    def answer_row(self, step: Leg, answer: object) -> tuple[str, Json]:
        return step.gateway, answer.row() if isinstance(answer, Refund) else {}

    def on_accepted(self, step: Leg, answer: Refund) -> list[Move[Leg]]:
        return machine.on_accepted(step, answer)

    def on_resolve(self, step: Leg, made: bool, by: str, reference: str | None) -> Move[Leg]:
        return machine.on_resolve(step, made, by, reference)


GRANTS = Grants()


async def recall(db: Connection, shown: Grant) -> None:
    """Record the sends that a restore lost. `shown` is the grant as its run's history has it."""
    await runs.lock(db, shown.run_id)
    await lock_money(db)
    if known := await grant_store.find_leg(db, shown.legs[0].intent_id):
        if shown.call_id != known.call_id:  # the run asked for the same refund again
            await GRANTS.note_messages_seen(db, [known], 0, shown.call_id)
    else:
        lowered_from = await grant_store.grant_of_call(db, shown.run_id, shown.call_id)
        await GRANTS.insert(db, machine.before_its_sends(shown, lowered_from).legs)
    for leg in shown.legs:
        if stored := await grant_store.find_leg(db, leg.intent_id):
            await gate.write(db, GRANTS, machine.on_lost_send(stored, leg))


async def _audit(db: Connection, event: str, leg: Leg, asked: list[Leg], **more: object) -> None:
    """The legs that an approver is `asked` about together go out as one event."""
    facts = leg.row() | {"grant_id": leg.grant_id, "gateway": leg.gateway, "why": leg.detail}
    is_first = not asked or leg is asked[0]
    if asked and is_first:
        facts |= {"asked": [one.intent_id for one in asked], "round": leg.round}
    announce = is_first or leg.state != State.AWAITING_APPROVAL
    await audit(db, event, leg.run_id, announce=announce, **facts, **more)
