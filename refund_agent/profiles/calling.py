"""Calling a profile's code: its shared resources, and what its functions return or raise."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from pydantic_core import to_jsonable_python

from refund_agent.core.errors import Code, ToolError, without_message
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json, is_nested_too_deeply
from refund_agent.core.terms import Sentences
from refund_agent.core.text import storable
from refund_agent.ledger.database import DatabaseDown
from refund_agent.profiles.profile import Profile
from refund_agent.profiles.tools import Tool
from refund_agent.replies.rendering import english

log = logging.getLogger("refund_agent.tool")


class OpenResources:
    """Each profile's, opened at its first use and kept until `exits` closes."""

    def __init__(self, exits: AsyncExitStack) -> None:
        self._exits = exits
        self._open: dict[str, Any] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def of(self, profile: Profile) -> Any:
        """Raises `ToolError`. The next use tries again."""
        async with self._locks.setdefault(profile.name, asyncio.Lock()):
            if profile.resources and profile.name not in self._open:
                with guarded(f"Opening the resources of {profile.name}"):
                    opening = profile.resources.open()
                    self._open[profile.name] = await self._exits.enter_async_context(opening)
        return self._open.get(profile.name)


@contextmanager
def guarded(what: str, also: type[Exception] = ToolError) -> Iterator[None]:
    """An exception's message could hold a secret of the tool's, so only its type goes on."""
    try:
        yield
    except (ToolError, TimeoutError, DatabaseDown, also):
        raise
    except Exception as error:
        log.error("%s raised %s", what, without_message(error))
        raise ToolError(Code.TOOL_FAILED, f"{what} raised {type(error).__name__}.") from None


def data_of(answer: object) -> Json:
    """Raises `ToolError`."""
    with guarded("The tool"):
        data = storable(to_jsonable_python(storable(answer)))
    if is_nested_too_deeply(data):
        raise ToolError(Code.TOOL_FAILED, "The tool's result is nested too deeply.")
    return data if isinstance(data, dict) else {"result": data}


def facts_from(tool: Tool, answer: object, sentences: Sentences) -> list[Fact]:
    """Raises `ToolError`."""
    with guarded("The tool"):
        offered = tool.facts(answer) if tool.facts else []
        facts = [Fact.model_validate(storable(fact.model_dump())) for fact in offered]
    if unwritable := [fact for fact in facts if not english(sentences).can_write(fact)]:
        why = f"sentences/en.po has no {unwritable[0].sentence} that the tool's fact can fill."
        raise ToolError(Code.TOOL_FAILED, why)
    return facts
