"""The only caller of an action's code: its part in `ledger.sending`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from refund_agent.changes.action import gate
from refund_agent.changes.action.gate import Look
from refund_agent.changes.moves import Hold
from refund_agent.changes.sending import Review, Send
from refund_agent.core.actions import Action, Done
from refund_agent.core.errors import Refused, ToolError
from refund_agent.ledger import Ledger
from refund_agent.ledger.database import Connection


class ActionCode(Protocol):
    """One action's functions, bound to one call. A profile supplies them."""

    async def refusal(self) -> str | None: ...
    async def find(self) -> Done | None: ...
    async def perform(self) -> Done: ...


@dataclass
class SendableAction:
    ledger: Ledger
    action: Action
    timeout_seconds: float
    # None on a worker that lacks the action. Raises `ToolError` if its resources do not open.
    code: Callable[[], Awaitable[ActionCode | None]]
    # Takes an action's id, and raises `ToolError` if the action must not be called.
    claim_call: Callable[[str], Awaitable[None]]
    _code: ActionCode | None = None

    @property
    def run_id(self) -> str:
        return self.action.run_id

    async def review(self, db: Connection) -> Review[Action]:
        return await gate.review(db, self.action)

    async def look(self, review: Review[Action]) -> Look | Hold | None:
        [action] = review.effects
        try:
            if not (code := await self.code()):
                return Hold("worker", f"This worker lacks the action {action.name}.")
            self._code = code
            if action.sends and (found := await code.find()):
                async with self.ledger.transaction() as db:
                    await gate.record_found(db, action, found)
                return None
            may_call = action.idempotent or not action.sends
            return Look(action, review.now, await code.refusal() if may_call else None)
        except ToolError as error:
            return Hold("gateway", f"It could not be checked before the call. {error}")

    async def clear(self, db: Connection, look: Look) -> Send[Action] | Hold | None:
        return await gate.clear(db, look, timedelta(seconds=self.timeout_seconds))

    async def send(self, effect: Action) -> Done:
        assert self._code, "a look comes first"
        if not effect.idempotent:
            await self.claim_call(effect.action_id)
        return await self._code.perform()

    async def record(
        self, db: Connection, send: Send[Action], answer: Done | Refused | ToolError
    ) -> Action:
        return await gate.record_answer(db, send, answer)
