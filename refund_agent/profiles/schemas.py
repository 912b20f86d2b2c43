"""What would fail only in a run: a schema that strict mode refuses, a fact with no sentence."""

import ast
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from pydantic import PydanticUserError

from refund_agent.core.record import Json
from refund_agent.profiles.profile import Profile
from refund_agent.profiles.tools import Tool
from refund_agent.replies.rendering import ENGLISH, forms_of, placeholders

_TYPED = {"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"}


def flaws_of(profile: Profile) -> list[str]:
    """The profile's flaws, each with its fix. A profile with flaws still loads, because 0.1.0
    loaded such profiles."""
    flaws = [*profile.documents.flaws, *_facts_with_no_sentence(profile)]
    for number in [*profile.file.rungs, None]:
        for tool in (profile.tools[name] for name in profile.rung(number)[1].tools):
            try:
                flaws += _flaws_in(tool, tool.arguments.model_json_schema())
            except PydanticUserError:
                flaws.append(f"{tool.name} has an argument that JSON cannot hold. Use plain types.")
    return [f"The profile {profile.name}: {flaw}" for flaw in dict.fromkeys(flaws)]


def _facts_with_no_sentence(profile: Profile) -> Iterator[str]:
    """Check each `Fact.of("name", …)` in the source of tools.py."""
    source = (profile.folder / "tools.py").read_bytes() if profile.own_tools else b""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("Fact"), "of"), [ast.Constant(str(name)), *_], keywords
            ):
                forms = forms_of(name, ENGLISH, profile.sentences)
                given = {keyword.arg for keyword in keywords}  # None stands for `**values`
                where = f"tools.py, line {node.lineno},"
                if not forms:
                    yield f"{where} makes the fact {name}. Add that msgid to sentences/en.po."
                elif None not in given and (lacking := placeholders(forms) - given):
                    yield f"{where} gives the sentence {name} no value for {{{min(lacking)}}}."


def _flaws_in(tool: Tool, schema: Json) -> Iterator[str]:
    for name, part in _parts(tool.name, schema):
        where = f"`{name}` of the tool {tool.name}"
        if not part.keys() & _TYPED:
            yield f"{where} can be anything, which strict mode refuses. Give it a type."
        elif part.get("type") == "object" and "properties" not in part:
            yield f"{where} is a dict, which strict mode empties. Use a model, or a list of models."
        elif "prefixItems" in part:
            yield f"{where} is a tuple, which strict mode cannot describe. Use a model or a list."
    uses = {
        name: {part["$ref"].rpartition("/")[2] for _, part in _parts(name, model) if "$ref" in part}
        for name, model in schema.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        model = error.args[1][0]
        yield f"{model} in {tool.name} is recursive, which strict mode refuses. Flatten it."


def _parts(name: str, schema: Json) -> Iterator[tuple[str, Json]]:
    """The schema and every schema inside it, each with the nearest name."""
    yield name, schema
    for key in ("properties", "$defs"):
        for its_name, part in schema.get(key, {}).items():
            yield from _parts(its_name, part)
    unnamed = [*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])]
    for part in unnamed + [schema[key] for key in ("items",) if key in schema]:
        yield from _parts(name, part)
