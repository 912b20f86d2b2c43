"""Calling a profile's own code: its shared resources, its tools and its actions."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from refund_agent.core.actions import Done
from refund_agent.core.errors import ActionRefused, Code, ToolError, without_message
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json, is_nested_too_deeply
from refund_agent.core.terms import Sentences
from refund_agent.core.text import clip, storable
from refund_agent.ledger.database import DatabaseDown
from refund_agent.profiles.profile import Profile
from refund_agent.profiles.tools import ActionContext, Helper, Tool
from refund_agent.replies.rendering import english

log = logging.getLogger("refund_agent.tool")
action_log = logging.getLogger("refund_agent.action")
REFUSAL_CHARACTERS = 1_000


class OpenResources:
    """Each profile's `@resources`, opened at their first use and kept until `exits` closes."""

    def __init__(self, exits: AsyncExitStack) -> None:
        self._exits = exits
        self._open: dict[str, Any] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def of(self, profile: Profile) -> Any:
        """Raises `ToolError` if they cannot be opened. The next use tries again."""
        async with self._locks.setdefault(profile.name, asyncio.Lock()):
            if profile.resources and profile.name not in self._open:
                with guarded(f"Opening the resources of {profile.name}"):
                    opening = profile.resources.open()
                    self._open[profile.name] = await self._exits.enter_async_context(opening)
        return self._open.get(profile.name)


@contextmanager
def guarded(what: str, also: type[Exception] = ToolError) -> Iterator[None]:
    """Turn an unexpected exception into a `ToolError`. Only its type is passed on, because its
    message could hold one of the tool's secrets."""
    try:
        yield
    except (ToolError, TimeoutError, DatabaseDown, also):
        raise
    except Exception as error:
        log.error("%s raised %s", what, without_message(error))
        raise ToolError(Code.TOOL_FAILED, f"{what} raised {type(error).__name__}.") from None


def data_of(answer: object) -> Json:
    """What a function returned, as JSON that can be stored. Raises `ToolError`."""
    with guarded("The tool"):
        data = storable(to_jsonable_python(storable(answer)))
    if is_nested_too_deeply(data):
        raise ToolError(Code.TOOL_FAILED, "The tool's result is nested too deeply.")
    return data if isinstance(data, dict) else {"result": data}


def facts_from(tool: Tool, answer: object, sentences: Sentences) -> list[Fact]:
    """The facts that a tool's `facts` function finds in its result. Raises `ToolError`."""
    with guarded("The tool"):
        offered = tool.facts(answer) if tool.facts else []
        facts = [Fact.model_validate(storable(fact.model_dump())) for fact in offered]
    if unwritable := [fact for fact in facts if not english(sentences).can_write(fact)]:
        why = f"sentences/en.po has no {unwritable[0].sentence} that the tool's fact can fill."
        raise ToolError(Code.TOOL_FAILED, why)
    return facts


@dataclass(frozen=True)
class ActionCode:
    """One action's functions, bound to one call's context and arguments."""

    tool: Tool
    context: ActionContext
    arguments: Json  # as they were recorded when the action was asked for
    timeout_seconds: float
    is_trial: bool = False  # the run must not reach the real service

    @property
    def idempotent(self) -> bool:
        return self.tool.gate.idempotent

    async def refusal(self) -> str | None:
        """Why `check` refuses the action, or None. Raises `ToolError` if `check` itself failed."""
        try:
            self._typed_arguments()
            if self.tool.gate.check:
                await self._call("Its check", self.tool.gate.check)
        except ActionRefused as refused:
            return str(refused)
        return None

    def needs_approval(self) -> bool:
        asks = self.tool.gate.needs_approval
        with guarded("Its needs_approval"):
            # Only `False` skips approval, so that a forgotten `return` asks a person.
            return (
                asks if isinstance(asks, bool) else asks(**self._typed_arguments())
            ) is not False

    async def find(self) -> Done | None:
        """The result of an earlier call, if `find` sees one. None proves nothing: `find` may have
        failed."""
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
            # Never raise `NotSent` here: an earlier request of the same action may have gone out.
            raise ToolError(error.code, str(error)) from None

    def _typed_arguments(self) -> dict[str, Any]:
        """The arguments exactly as they were recorded. Refuses the action if a validator would
        change them, or a new default would add to them."""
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
                    return await function(self.context, **self._typed_arguments())
        except (TimeoutError, DatabaseDown):
            raise ToolError(Code.TIMEOUT, f"{what} did not answer in time.") from None
        except ActionRefused as refused:
            why = clip(storable(str(refused)), REFUSAL_CHARACTERS)
            raise ActionRefused(why or "It was refused.") from None

    def _done(self, answer: object) -> Done:
        """The action has taken effect, so a result that cannot be stored or told is only logged."""
        data, facts = {}, []
        try:
            data = data_of(answer)
            facts = facts_from(self.tool, answer, self.context.terms.sentences)
        except ToolError as error:
            action_log.error("The result of %s cannot be told. %s", self.tool.name, error)
        return Done(result=data, facts=facts)
