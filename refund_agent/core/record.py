"""The base classes of every model that is stored or crosses a process boundary."""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from refund_agent.core.errors import BadInput

Json = dict[str, Any]
T = TypeVar("T")
# A value that is stored as JSON in one column of its owner's row.
Stored = Annotated[T, BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]


class Record(BaseModel):
    """Immutable. Give each new field a default, so that stored records keep loading."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)


class Strict(BaseModel):
    """Input written by a person or a model, in which an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


def is_nested_too_deeply(value: Any, levels: int = 32) -> bool:
    """Whether a value is nested too deeply to store.

    Near 200 levels, pydantic writes JSON that it cannot read back.
    """
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 0 or any(is_nested_too_deeply(item, levels - 1) for item in items)


def explain(error: ValidationError) -> str:
    """One line that names each bad field. It leaves the values out: they may be secrets."""
    faults = []
    for fault in error.errors()[:5]:
        where = ".".join(map(str, fault["loc"]))[:80]
        why = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        why = why.removeprefix("Value error, ")
        faults.append(f"{where}: {why}" if where else why)
    return "; ".join(faults)


def checked(model: Callable[..., T], **fields: Any) -> T:
    """Build a record from a person's input. Raises `BadInput`."""
    try:
        return model(**fields)
    except ValidationError as error:
        raise BadInput(f"That cannot be used. {explain(error)}.") from None
