"""Making a reserved change at its shop, once: look for it, plan it again, and send it.

A shop takes no idempotency key for these. So a change is sent a second time only if its first
request certainly never left, and Postgres refuses any other resend.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from refund_agent.backends.shop import CheckedShop, within
from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.kind import Runtime
from refund_agent.changes.moves import Hold, Move
from refund_agent.changes.order.plan import HandOver, Plan
from refund_agent.changes.order.planning import PLANNERS, Reading
from refund_agent.core.actions import TERMS_CHANGED, Action, Done
from refund_agent.core.changes import Made, OrderChange
from refund_agent.core.effects import UNCONFIRMED, State
from refund_agent.core.errors import ActionRefused, Code, Refused, ToolError
from refund_agent.core.facts import Fact
from refund_agent.core.grants import Leg
from refund_agent.core.runs import Run
from refund_agent.core.terms import Policy
from refund_agent.ledger import order_changes, runs
from refund_agent.ledger.database import Connection

if TYPE_CHECKING:
    from refund_agent.backends import ChangeSender


@dataclass(frozen=True)
class ReadyChange:
    """A reserved change, with a fresh read of its order."""

    reading: Reading
    change: OrderChange
    policies: list[Policy]  # the one that the run froze, and today's: it must pass both
    sender: "ChangeSender | Refused | None"  # None if staff have to make it by hand

    async def plans(
        self, db: Connection, run: Run, now: datetime, own_legs: list[Leg]
    ) -> list[Plan]:
        """The plan under each policy. Raises `ActionRefused` unless it can be made as agreed."""
        ids, found = (self.change.change_id, self.change.call_id), []
        for policy in self.policies:
            situation = await self.reading.situation(db, run, ids, policy, now, own_legs=own_legs)
            found.append(self.reading.plan(situation))
        if found[0].effects.terms != self.change.effects.terms:
            fact = Fact.of("terms_changed").model_copy(update={"always_told": True})
            raise ActionRefused(TERMS_CHANGED, facts=[fact])
        if isinstance(self.sender, Refused):
            raise HandOver(f"The shop would not make that change. {self.sender}")
        if found[0].effects != self.change.effects:  # a lost answer is checked against these
            await order_changes.note_effects(db, self.change.change_id, found[0].effects)
        return found

    async def send(self) -> Done:
        assert callable(self.sender), "the change was cleared to be sent"
        return Done(result={}, differs=(await self.sender()).differs)


async def make_ready(
    runtime: Runtime, run_id: str, change_id: str, arguments: dict[str, Any]
) -> ReadyChange | Hold:
    """Raises `ToolError`."""
    terms, seconds = await runtime.terms(run_id), runtime.settings.tool_timeout_seconds
    if not (terms.policy and (todays_policy := runtime.todays_policy(terms.profile))):
        return Hold("worker", "This worker lacks the run's profile, and so its limits.")
    async with runtime.ledger.reading() as db:
        run = await runs.get(db, run_id)
    shop, change = await _shop_and_change(runtime, change_id)
    asked = PLANNERS[change.kind][0].model_validate(arguments)
    reading = await within(seconds, Reading.of(change.kind, asked, shop, run.principal))
    policies = [terms.policy] if todays_policy == terms.policy else [terms.policy, todays_policy]
    return ReadyChange(reading, change, policies, await _sender(reading, change, seconds))


async def look_for(runtime: Runtime, action: Action) -> Action:
    """Record the change as made, if it is. Raises `ToolError`."""
    if action.idempotent:  # the ledger holds it, so one that was cleared lacks only its record
        made = Made() if action.sends else None
    else:
        shop, change = await _shop_and_change(runtime, action.action_id)
        if not action.sends and (await shop.abilities()).is_by_hand(change.ability):
            return action
        made = await shop.find_change(runtime.settings.tool_timeout_seconds, change)
    if not made:
        return action

    def on_read(step: Action, now: datetime) -> list[Move[Action]]:
        # Staff made the very same change meanwhile, or a restore has lost its send.
        unsent = [moves.sent(step, now)] if step.state == State.APPROVED else []
        done = Done(result={}, differs=made.differs)
        return unsent + ACTIONS.on_accepted(unsent[0].after if unsent else step, done)

    async with runtime.ledger.transaction() as db:
        return await gate.record_read(db, ACTIONS, action, on_read)


async def wait_or_give_up(runtime: Runtime, action: Action, now: datetime) -> Hold | None:
    """For a change that was sent, and that the shop does not show."""
    assert action.last_sent_at
    # The request may still be on its way, and a platform's search lags behind its writes.
    patience = timedelta(seconds=2 * runtime.settings.send_timeout_seconds)
    if now < action.last_sent_at + patience:
        return Hold("gateway", "It was sent, and the shop does not show it yet.", 1, brief=True)

    def on_read(step: Action, now: datetime) -> list[Move[Action]]:
        why = "No answer came, and the shop does not show it. It is not sent again."
        return [moves.give_up(step, why)] if step.state in UNCONFIRMED else []

    async with runtime.ledger.transaction() as db:
        await gate.record_read(db, ACTIONS, action, on_read)
    return None


async def _shop_and_change(runtime: Runtime, change_id: str) -> tuple[CheckedShop, OrderChange]:
    async with runtime.ledger.reading() as db:
        change = await order_changes.find(db, change_id)
    assert change
    shop = runtime.backends.shop(change.shop)
    if not shop.is_at(change.account):
        raise ToolError(Code.NOT_FOUND, f"The gateway is no longer {change.gateway}.")
    return shop, change


async def _sender(
    reading: Reading, change: OrderChange, seconds: float
) -> "ChangeSender | Refused | None":
    if change.ability in reading.can.in_the_ledger:
        return _held_by_the_ledger
    if change.ability not in reading.can.changes:
        return None
    if isinstance(reading.quote, Refused):
        return reading.quote
    before = {"balance_before_minor": reading.records.shown_balance_minor}
    effects = change.effects.model_copy(update=before)
    try:
        ready = change.model_copy(update={"effects": effects})
        return await reading.shop.prepare_change(seconds, ready, reading.records)
    except Refused as refused:
        return refused


async def _held_by_the_ledger() -> Made:
    """Recording this answer is what makes the change."""
    return Made()
