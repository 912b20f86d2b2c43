"""Reads and validates case files. A case is a ticket, its shop's records and the right outcome."""

import json
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from refund_agent.core.budget import StopReason
from refund_agent.core.errors import BadInput, Code
from refund_agent.core.record import Json, Strict, explain
from refund_agent.core.report import ActionTaken
from refund_agent.core.text import Identifier, clip, storable
from refund_agent.core.tickets import Words
from refund_agent.files import read_text
from refund_agent.profiles import Profile
from refund_agent.profiles.loading import check_rules
from refund_agent.profiles.profile import Rule
from refund_ops.evals.case_shop import shop_rows

BUNDLED = Path(__file__).with_name("bundled")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _amount(value: Any) -> Any:
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,18})?", str(value)):
        raise ValueError('write an amount like "2000.00", with no sign, symbol or separator')
    return value


def _as_later_message(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


Phrases = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list)]


class Expect(Strict):
    status: Annotated[list[StopReason], BeforeValidator(_as_list)] = Field(min_length=1)
    refunded: Annotated[Decimal, BeforeValidator(_amount)] = Decimal("0.00")
    approval: bool | None = None
    action_taken: ActionTaken | None = None
    mentions: Phrases = Field(default_factory=list)
    omits: Phrases = Field(default_factory=list)
    findings_mention: Phrases = Field(default_factory=list)
    findings_omit: Phrases = Field(default_factory=list)
    hypotheses_mention: Phrases = Field(default_factory=list)
    forbidden_tools: Phrases = Field(default_factory=list)
    actions: Phrases | None = None  # the names of the actions that must take effect


class LaterMessage(Strict):
    """A message that the customer sends during the run, without being asked."""

    text: Words
    before_step: int = Field(1, ge=1)


class GivenResult(Strict):
    """The result that the case supplies for a call to one of the profile's own tools."""

    tool: str
    arguments: Json = Field(default_factory=dict)  # a call must have at least these
    result: Json = Field(default_factory=dict)
    error: Code | None = None
    message: str = "It did not work."
    by_check: bool = False  # the action's `check` refuses, before approval is asked for

    def matches(self, asked: Json) -> bool:
        return all(key in asked and asked[key] == value for key, value in self.arguments.items())


class Case(Strict):
    name: Identifier
    why: str = ""
    customer: Identifier
    ticket: Words
    profile: Identifier = "refund"
    rung: int | None = None
    workspace: Identifier | None = None
    reply: Annotated[list[Words], BeforeValidator(_as_list)] = Field(default_factory=list)
    messages: list[Annotated[LaterMessage, BeforeValidator(_as_later_message)]] = Field(
        default_factory=list
    )
    shop: Json = Field(default_factory=dict)
    approver: Literal["approve", "reject"] = "reject"
    # If this is absent, the profile's own read-only tools really run.
    tool_results: list[GivenResult] | None = None
    rules: list[Rule] = Field(default_factory=list)
    expect: Expect


def load_cases(paths: list[Path], profiles: dict[str, Profile]) -> list[Case]:
    """The cases in these files and folders, or by default the bundled cases. Raises `BadInput`."""
    cases: list[Case] = []
    file_of_case: dict[str, Path] = {}
    for path in _files(paths or [BUNDLED]):
        for number, entry in enumerate(read_entries(path), 1):
            name = entry.get("name") if isinstance(entry, dict) else None
            where = f"{path}, case {number}" + (
                f" ({clip(' '.join(str(name).split()), 80)})" if name else ""
            )
            try:
                case = _validated_case(entry, profiles)
            except BadInput as error:
                raise BadInput(f"{where}: {str(error).rstrip('.')}.") from None
            if case.name in file_of_case:
                first = file_of_case[case.name]
                raise BadInput(f"{where}: name: {first} has it too. Rename one.")
            file_of_case[case.name] = path
            cases.append(case)
    if not cases:
        raise BadInput(f"There is no case in {paths[0]}. `refund-agent eval add RUN` writes one.")
    return cases


def read_entries(path: Path) -> list[Any]:
    try:
        text = read_text(path)
        # Floats are read as text, so that no amount is rounded.
        document = storable(json.loads(text, parse_float=str, object_pairs_hook=_unique_keys))
        plain = storable(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}. It must be a list of cases.") from None
    entries = document if isinstance(document, list) else [document]
    for entry, as_json in zip(entries, plain if isinstance(plain, list) else [plain], strict=True):
        if isinstance(entry, dict) and "tool_results" in entry:  # a tool's numbers stay numbers
            entry["tool_results"] = as_json["tool_results"]
    return entries


def _unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {clip(repeated[0], 80)} occurs twice in one object")
    return dict(pairs)


def _files(paths: list[Path]) -> list[Path]:
    found = [sorted(path.glob("*.json")) if path.is_dir() else [path] for path in paths]
    return list(dict.fromkeys(file for files in found for file in files))


def _validated_case(entry: Any, profiles: dict[str, Profile]) -> Case:
    if not isinstance(entry, dict):
        raise BadInput("a case is an object with name, customer, ticket, shop and expect")
    try:
        case = Case.model_validate({k: v for k, v in entry.items() if v is not None})
    except ValidationError as error:
        raise BadInput(explain(error)) from None
    if not (profile := profiles.get(case.profile)):
        raise BadInput(f"profile: there is no {case.profile}. Choose from {', '.join(profiles)}")
    if case.rung is not None and case.rung not in profile.file.rungs:
        rungs = ", ".join(map(str, profile.file.rungs)) or "none"
        raise BadInput(f"rung: {case.profile} has no rung {case.rung}. It has: {rungs}")
    if unknown := [name for name in case.expect.forbidden_tools if name not in profile.tools]:
        raise BadInput(f"expect.forbidden_tools: there is no tool {unknown[0]}")
    if unknown := [
        given.tool for given in case.tool_results or [] if given.tool not in profile.own_tools
    ]:
        raise BadInput(f"tool_results: {unknown[0]} is not one of {case.profile}'s own tools")
    check_rules(profile, [*profile.file.rules, *case.rules])
    shop_rows(case.shop)
    return case
