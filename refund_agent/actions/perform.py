"""The only caller of an action's code: its part in `ledger.sending`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from refund_agent.actions import gate
from refund_agent.actions.gate import Look
from refund_agent.actions.model import Action, Done
from refund_agent.core.errors import ActionRefused, Code, Refused, ToolError
from refund_agent.core.moves import Hold
from refund_agent.core.record import Json
from refund_agent.core.text import clip, storable
from refund_agent.database import Connection, DatabaseDown
from refund_agent.ledger import Ledger
from refund_agent.ledger.sending import Review, Send
from refund_agent.profiles.calling import data_of, facts_from, guarded
from refund_agent.profiles.tools import ActionContext, Helper, Tool

log = logging.getLogger("refund_agent.action")

REFUSAL_CHARACTERS = 1_000


@dataclass(frozen=True)
class ActionCode:
    """One action's functions, bound to one call's context and arguments."""

    tool: Tool
    context: ActionContext
    arguments: Json  # as frozen
    timeout_seconds: float

    async def refusal(self) -> str | None:
        """What `check` holds against it. Raises `ToolError` if it could not tell."""
        try:
            self._typed()
            if self.tool.gate.check:
                await self._call("Its check", self.tool.gate.check)
        except ActionRefused as refused:
            return str(refused)
        return None

    def needs_approval(self) -> bool:
        asks = self.tool.gate.needs_approval
        with guarded("Its needs_approval"):
            # Only a plain no counts, so that a forgotten `return` asks a person.
            return (asks if isinstance(asks, bool) else asks(**self._typed())) is not False

    async def find(self) -> Done | None:
        """A look that fails has seen nothing, which releases nothing."""
        with suppress(ToolError, ActionRefused):
            found = (
                await self._call("Its find", self.tool.gate.find) if self.tool.gate.find else None
            )
            return self._done(found) if found else None  # an empty answer shows nothing either
        return None

    async def perform(self) -> Done:
        assert self.tool.function
        try:
            return self._done(await self._call("The action", self.tool.function))
        except ToolError as error:
            # Never a `NotSent`: some other request of the action's may have gone before it.
            raise ToolError(error.code, str(error)) from None

    def _typed(self) -> dict[str, Any]:
        """Exactly what was frozen: no validator may change it, and no new default add to it."""
        with suppress(ValidationError):
            typed = self.tool.arguments.model_validate(self.arguments)
            given = typed.model_dump(mode="json", exclude_unset=True)
            is_whole = given == typed.model_dump(mode="json")
            if is_whole and self.tool.arguments.model_validate(given) == typed:
                return dict(typed)
        raise ActionRefused(
            "The action would not get the arguments that were recorded: its parameters have "
            "changed since, or a validator changes a value each time."
        )

    async def _call(self, what: str, function: Helper) -> Any:
        try:
            with guarded(what, ActionRefused):
                async with asyncio.timeout(self.timeout_seconds):
                    return await function(self.context, **self._typed())
        except (TimeoutError, DatabaseDown):
            raise ToolError(Code.TIMEOUT, f"{what} did not answer in time.") from None
        except ActionRefused as refused:
            why = clip(storable(str(refused)), REFUSAL_CHARACTERS)
            raise ActionRefused(why or "It was refused.") from None

    def _done(self, answer: object) -> Done:
        """It has taken effect, whatever is wrong with its result."""
        data, facts = {}, []
        try:
            data = data_of(answer)
            facts = facts_from(self.tool, answer, self.context.terms.sentences)
        except ToolError as error:
            log.error("The result of %s cannot be told. %s", self.tool.name, error)
        return Done(result=data, facts=facts)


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
