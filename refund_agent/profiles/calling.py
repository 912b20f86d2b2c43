"""Calling a profile's own code: its shared resources, its tools and its actions."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from refund_agent.core.actions import Done
from refund_agent.core.errors import ActionRefused, Code, ToolError, without_message
from refund_agent.core.facts import Fact, Value
from refund_agent.core.money import to_minor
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
    return _writable(offered, sentences)


def _writable(offered: Iterable[Fact], sentences: Sentences) -> list[Fact]:
    with guarded("The tool"):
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

    @property
    def is_offered(self) -> bool:
        return bool(self.tool.gate.offer)

    async def refusal(self) -> ActionRefused | None:
        """Why `check` refuses the action, or None. Raises `ToolError` if `check` itself failed."""
        try:
            self._typed_arguments()
            if self.tool.gate.check:
                await self._call("Its check", self.tool.gate.check)
        except ActionRefused as refused:
            return refused
        return None

    async def offer(self) -> list[Fact]:
        """What the customer has to agree to. Raises `ActionRefused` or `ToolError`."""
        if not self.tool.gate.offer:
            return []
        offered = await self._call("Its offer", self.tool.gate.offer)
        if not (facts := _writable(offered or [], self.context.terms.sentences)):
            raise ToolError(Code.TOOL_FAILED, "Its offer gave no facts to agree to.")
        return facts

    async def value(self) -> tuple[int, str] | None:
        """In minor units, with the currency. Raises `ActionRefused` or `ToolError`."""
        if not self.tool.gate.value:
            return None
        given = await self._call("Its value", self.tool.gate.value)
        if isinstance(given, Value) and given.kind == "amount" and given.currency:
            with suppress(ValueError):
                return to_minor(given.text, given.currency), given.currency
        raise ToolError(Code.TOOL_FAILED, 'Its value must be like amount("16.63", "USD").')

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
            facts = []
            try:
                facts = _writable(refused.facts, self.context.terms.sentences)
            except ToolError as error:  # the refusal stands, even if it cannot be told
                action_log.error("The refusal of %s cannot be told. %s", self.tool.name, error)
            raise ActionRefused(why or "It was refused.", facts=facts) from None

    def _done(self, answer: object) -> Done:
        """The action has taken effect, so a result that cannot be stored or told is only logged."""
        data, facts = {}, []
        try:
            data = data_of(answer)
            facts = facts_from(self.tool, answer, self.context.terms.sentences)
        except ToolError as error:
            action_log.error("The result of %s cannot be told. %s", self.tool.name, error)
        return Done(result=data, facts=facts)
