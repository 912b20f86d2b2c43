"""The base of everything that is stored or crosses a process boundary."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

Json = dict[str, Any]


class Record(BaseModel):
    """Immutable. Give each new field a default, so that stored records keep loading."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Strict(BaseModel):
    """Written by a person or a model, so an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


def explain(error: ValidationError) -> str:
    """One line that names each bad field. It leaves the values out: they may be secrets."""
    faults = []
    for fault in error.errors()[:5]:
        where = ".".join(map(str, fault["loc"]))[:80]
        why = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(f"{where}: " * bool(where) + why.removeprefix("Value error, "))
    return "; ".join(faults)
