"""How a typed async function becomes a tool."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_type_hints, overload

from pydantic import BaseModel, create_model

from refund_agent.backends.shop import Shop
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json, Strict
from refund_agent.core.shop import Principal
from refund_agent.core.terms import Replies, Route, Terms, ToolSpec
from refund_agent.ledger import Ledger

ToolFunction = Callable[..., Awaitable[Json | BaseModel]]
FactsFunction = Callable[[Any], list[Fact]]


@dataclass(frozen=True)
class ToolContext:
    """What the runtime hands a tool. None of it comes from the model."""

    principal: Principal
    terms: Terms
    shop: Shop
    ledger: Ledger


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[BaseModel]
    function: ToolFunction | None = None  # None where the runtime itself carries out the call
    route: Route = "read"
    expands_to: dict[str, list[str]] = field(default_factory=dict)
    facts: FactsFunction | None = None
    with_facts: "Tool | None" = None  # what stands in for it when replies are written from facts

    def for_mode(self, replies: Replies) -> "Tool":
        return self.with_facts or self if replies == "facts" else self

    def spec(self) -> ToolSpec:
        from anthropic import transform_schema  # slow to import, and only a worker gets here

        return ToolSpec(
            name=self.name,
            description=self.description,
            input_schema=transform_schema(self.arguments),
            route=self.route,
            expands_to=self.expands_to,
        )


@overload
def tool(function: ToolFunction) -> Tool: ...
@overload
def tool(*, facts: FactsFunction) -> Callable[[ToolFunction], Tool]: ...
def tool(
    function: ToolFunction | None = None, *, facts: FactsFunction | None = None
) -> Tool | Callable[[ToolFunction], Tool]:
    """Make a read-only tool of `async def name(context: ToolContext, argument: type, ...)`.

    The model sees the docstring and the typed arguments. The function may run more than once.
    `facts` turns its result into what a reply may tell.
    """
    return _tool(function, facts) if function else partial(_tool, facts=facts)


def _tool(function: ToolFunction, facts: FactsFunction | None) -> Tool:
    name, description = function.__name__, inspect.getdoc(function)
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())
    if not inspect.iscoroutinefunction(function) or not description:
        raise TypeError(f"the tool {name} must be an `async def` with a docstring")
    if not parameters or hints.get(parameters[0].name) is not ToolContext:
        raise TypeError(f"the first argument of the tool {name} must be `context: ToolContext`")
    if untyped := [p.name for p in parameters if p.name not in hints]:
        raise TypeError(f"the argument `{untyped[0]}` of the tool {name} needs a type")
    fields: dict[str, Any] = {
        p.name: (hints[p.name], ... if p.default is p.empty else p.default) for p in parameters[1:]
    }
    return Tool(
        name, description, create_model(name, __base__=Strict, **fields), function, facts=facts
    )
