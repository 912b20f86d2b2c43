"""How a typed async function becomes a tool or an action."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, get_type_hints, overload

from pydantic import BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import WithDefaultSchema

from refund_agent.backends.shop import CheckedShop
from refund_agent.core.arguments import ChangeArguments
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json, Strict
from refund_agent.core.shop import Principal
from refund_agent.core.terms import Route, Terms, ToolSpec
from refund_agent.ledger import Ledger

ToolFunction = Callable[..., Awaitable[Json | BaseModel]]
FactsFunction = Callable[[Any], list[Fact]]
Helper = Callable[..., Awaitable[Any]]  # with the action's own parameters
LONGEST_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ToolContext:
    """What the runtime hands a tool. None of it comes from the model."""

    principal: Principal
    terms: Terms
    shop: CheckedShop
    ledger: Ledger
    run_id: str = ""
    call_id: str = ""
    resources: Any = None  # what the profile's `@resources` yielded


@dataclass(frozen=True)
class ActionContext(ToolContext):
    idempotency_key: str = ""  # the action's id: the same in `check`, `find` and every call


@dataclass(frozen=True)
class Gate:
    """What stands around an action."""

    needs_approval: bool | Callable[..., bool] = True
    idempotent: bool = False
    check: Helper | None = None
    find: Helper | None = None
    offer: Helper | None = None
    value: Helper | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[BaseModel]
    function: ToolFunction | None = None  # None where the runtime itself carries out the call
    route: Route = "read"
    kind: str = ""  # the kind of change that it asks for, if it changes anything
    expands_to: dict[str, list[str]] = field(default_factory=dict)
    facts: FactsFunction | None = None
    timeout_seconds: float | None = None
    gate: Gate = field(default_factory=Gate)
    returns: Any = Any
    plays_back: bool = False  # an eval's stand-in, which reaches nothing

    def needs_agreement(self, arguments: BaseModel) -> bool:
        """Whether a call with these arguments may have to be offered to the customer first."""
        if isinstance(arguments, ChangeArguments):
            return arguments.needs_agreement and self.route != "draft"
        return bool(self.gate.offer)

    def spec(self, *, strict: bool = True) -> ToolSpec:
        return ToolSpec(
            name=self.name,
            description=self.description,
            input_schema=_schema_of(self.arguments),
            route=self.route,
            strict=strict,
            expands_to=self.expands_to,
        )


class _Brief(GenerateJsonSchema):
    """Every request carries the schemas, so they leave out what tells a model nothing."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: WithDefaultSchema) -> Json:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


@cache
def _schema_of(arguments: type[BaseModel]) -> Json:
    from anthropic import transform_schema  # slow to import, and only a worker gets here

    return transform_schema(arguments.model_json_schema(schema_generator=_Brief))


@dataclass(frozen=True)
class Resources:
    open: Callable[[], AbstractAsyncContextManager[Any]]


@overload
def tool(function: ToolFunction) -> Tool: ...
@overload
def tool(
    *, facts: FactsFunction | None = None, timeout_seconds: float | None = None
) -> Callable[[ToolFunction], Tool]: ...
def tool(
    function: ToolFunction | None = None,
    *,
    facts: FactsFunction | None = None,
    timeout_seconds: float | None = None,
) -> Tool | Callable[[ToolFunction], Tool]:
    """Make a read-only tool of `async def name(context: ToolContext, argument: type, ...)`.

    The model sees the docstring and the typed arguments. The function may run more than once.
    `facts` turns its result into what a reply may tell.
    """

    def make(function: ToolFunction) -> Tool:
        return _tool(function, ToolContext, facts, timeout_seconds)

    return make(function) if function else make


@overload
def action(function: ToolFunction) -> Tool: ...
@overload
def action(
    *,
    needs_approval: bool | Callable[..., bool] = True,
    idempotent: bool = False,
    check: Helper | None = None,
    find: Helper | None = None,
    offer: Helper | None = None,
    value: Helper | None = None,
    facts: FactsFunction | None = None,
    timeout_seconds: float | None = None,
) -> Callable[[ToolFunction], Tool]: ...
def action(
    function: ToolFunction | None = None,
    *,
    needs_approval: bool | Callable[..., bool] = True,
    idempotent: bool = False,
    check: Helper | None = None,
    find: Helper | None = None,
    offer: Helper | None = None,
    value: Helper | None = None,
    facts: FactsFunction | None = None,
    timeout_seconds: float | None = None,
) -> Tool | Callable[[ToolFunction], Tool]:
    """Make an action of `async def name(context: ActionContext, argument: type, ...)`.

    It is called once, and again only if it is `idempotent`. `needs_approval` may be a function of
    the arguments. `check` refuses it by raising `ActionRefused`. `find` returns the result of a
    call that gave no answer, or None. `offer` returns the facts that the customer must agree to
    first, and `value` the `amount` that the action moves.
    """

    def make(function: ToolFunction) -> Tool:
        made = _tool(function, ActionContext, facts, timeout_seconds)
        gate = Gate(needs_approval, idempotent, check, find, offer, value)
        _check_gate(made, gate)
        return replace(made, route="action", kind="action", gate=gate)

    return make(function) if function else make


def resources(function: Callable[[], AsyncIterator[Any]]) -> Resources:
    """Mark an async generator that yields what the profile's tools share, once for each worker."""
    if not inspect.isasyncgenfunction(function) or inspect.signature(function).parameters:
        raise TypeError(f"{function.__name__} must be an `async def` with no argument, that yields")
    return Resources(asynccontextmanager(function))


def _tool(
    function: ToolFunction,
    context: type[ToolContext],
    facts: FactsFunction | None,
    timeout_seconds: float | None,
) -> Tool:
    name, description = function.__name__, inspect.getdoc(function)
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())
    if not inspect.iscoroutinefunction(function) or not description:
        raise TypeError(f"the tool {name} must be an `async def` with a docstring")
    if not parameters or hints.get(parameters[0].name) not in (context, ToolContext):
        raise TypeError(f"the first argument of {name} must be `context: {context.__name__}`")
    if untyped := [p.name for p in parameters if p.name not in hints]:
        raise TypeError(f"the argument `{untyped[0]}` of the tool {name} needs a type")
    if timeout_seconds is not None and not 0 < timeout_seconds <= LONGEST_TIMEOUT_SECONDS:
        raise ValueError(f"give {name} a timeout of at most {LONGEST_TIMEOUT_SECONDS} seconds")
    fields: dict[str, Any] = {
        p.name: (hints[p.name], ... if p.default is p.empty else p.default) for p in parameters[1:]
    }
    return Tool(
        name,
        description,
        create_model(name, __base__=Strict, **fields),
        function,
        facts=facts,
        timeout_seconds=timeout_seconds,
        returns=hints.get("return", Any),
    )


def _check_gate(made: Tool, gate: Gate) -> None:
    """Check the helpers' signatures at import, rather than when a call has just gone unanswered."""
    names = dict.fromkeys(made.arguments.model_fields)
    for role in ("check", "find", "offer", "value"):
        helper = getattr(gate, role)
        if helper and not (inspect.iscoroutinefunction(helper) and _takes(helper, None, **names)):
            wanted = f"an `async def` that takes ({', '.join(['context', *names])})"
            raise TypeError(f"the `{role}` of the action {made.name} must be {wanted}")
    asks = gate.needs_approval
    if not isinstance(asks, bool) and (
        not callable(asks) or inspect.iscoroutinefunction(asks) or not _takes(asks, **names)
    ):
        wanted = f"True, False, or a plain function that takes ({', '.join(names)})"
        raise TypeError(f"`needs_approval` of the action {made.name} must be {wanted}")


def _takes(function: Callable[..., Any], /, *args: object, **names: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **names)
    except TypeError:
        return False
    return True
