"""Reading profile folders, and refusing one that is wrong."""

import re
import tomllib
import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from refund_agent.core.errors import BadInput
from refund_agent.core.record import explain
from refund_agent.core.text import clip
from refund_agent.files import read_text
from refund_agent.profiles.code import BUNDLED, bundled_tools, load_own_code
from refund_agent.profiles.documents import read_documents
from refund_agent.profiles.profile import Profile, ProfileFile, Rule, Rung
from refund_agent.replies.rendering import read_own
from refund_agent.settings import Settings

NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}")
PAYMENT_DOCUMENTS = "documents.payment"
MAX_TOOLS = 100
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
_PLACE = re.compile(r"at line (\d+), column (\d+)")
_SYNTAX_HINTS = {
    r"^\s*```": "Remove the Markdown fence, and any text outside it",
    r"=\s*\d[\d_.]*,\d": "Write a number with a decimal point and no separators",
    r"=\s*\d[\d_.]*\s*[^\s\d_.#,}\]]": "Write the number alone, with no unit",
    r"=\s*(?!true|false)[^\W\d]": 'Put text in "quotes"; yes and no are true and false',
    r"^\s*(//|;)": "A comment starts with #",
    r"^[^=\[]*$": "A line is `key = value` or a [table]; start any other with #",
}


def load_profiles(own: Path | None) -> dict[str, Profile]:
    """The bundled profiles, and those under `own`, which replace any of the same name."""
    return {name: load_profile(folder) for name, folder in profile_folders(own).items()}


def profile_folders(own: Path | None) -> dict[str, Path]:
    if own and not own.is_dir():
        raise BadInput(
            f"REFUND_AGENT_PROFILES is {own}, which is not a folder. Create or unset it."
        )
    if own and (own / "profile.toml").exists():
        raise BadInput(
            f"REFUND_AGENT_PROFILES is one profile. Set it to the folder above, {own.parent}."
        )
    files = [
        file for root in (BUNDLED, own) if root for file in sorted(root.glob("*/profile.toml"))
    ]
    return {file.parent.name: file.parent for file in files}


def replaced_profiles(own: Path | None) -> list[str]:
    """The bundled profiles that `own` has a version of."""
    folders = profile_folders(own)
    return [name for name, bundled in profile_folders(None).items() if folders[name] != bundled]


def load_profile(folder: Path) -> Profile:
    return _load_bundled(folder) if folder.parent == BUNDLED else _load(folder)


@cache
def _load_bundled(folder: Path) -> Profile:
    return _load(folder)


def _load(folder: Path) -> Profile:
    source = folder / "profile.toml"
    file = read_profile_file(source)
    if file.based_on and file.based_on not in profile_folders(None):
        raise BadInput(f"{source}: based_on must be one of {', '.join(profile_folders(None))}.")

    documents = read_documents(_inherited_documents(file), folder / "documents")
    own, resources = load_own_code(folder)
    profile = Profile(
        name=folder.name,
        folder=folder,
        file=file,
        blocks=inherited_blocks(file) | read_sections(folder / "instructions.md"),
        documents=documents,
        sentences=read_own(folder),
        tools=bundled_tools() | own,
        own_tools=frozenset(own),
        resources=resources,
    )
    try:
        _check(profile)
    except BadInput as error:
        raise BadInput(f"The profile in {folder}: {str(error).rstrip('.')}.") from None
    return profile


def inherited_blocks(file: ProfileFile) -> dict[str, str]:
    """The base profile's instructions."""
    return read_sections(BUNDLED / file.based_on / "instructions.md") if file.based_on else {}


def _inherited_documents(file: ProfileFile) -> list[Path]:
    """The base profile's folders of documents that match this profile's refund window."""
    if not file.based_on:
        return []
    base = BUNDLED / file.based_on
    folders = [base / "documents"]
    if not file.policy or file.policy.window_from == "payment":
        folders.append(base / PAYMENT_DOCUMENTS)
    return folders


def with_instructions(profile: Profile, path: Path) -> Profile:
    """The profile with other instructions. A file with `## ` blocks replaces its instructions.md,
    and any other file becomes the whole prompt."""
    if not (text := read_text(path).strip()):
        raise BadInput(f"{path} is empty. Start from a copy of the profile's instructions.md.")
    blocks = read_sections(path)
    return replace(
        profile, blocks=inherited_blocks(profile.file) | blocks if blocks else {"": text}
    )


def _check(profile: Profile) -> None:
    file = profile.file
    if not NAME.fullmatch(profile.name):
        raise BadInput("name its folder with letters, digits, - and _, starting with a letter")
    if bool(file.rungs) != (file.default_rung is not None) or bool(file.rungs) == bool(file.tools):
        raise BadInput("give either `tools`, or `rungs` with a `default_rung`")
    check_rules(profile, file.rules)
    for number in [*file.rungs, None]:
        _, rung = profile.rung(number)
        _check_tools(profile, rung)
        profile.instructions(rung)
        profile.translated(rung)
        if rung.budget and rung.budget.tokens <= file.output_tokens:
            raise BadInput("budget.tokens must be above output_tokens, or no request can be made")


def check_rules(profile: Profile, rules: list[Rule]) -> None:
    for rule in rules:
        if unknown := {rule.tool, rule.after} - {None, *profile.tools}:
            raise BadInput(f"the rule {rule.name} names {unknown.pop()}, which is no tool")
        if [one.name for one in rules].count(rule.name) > 1:
            raise BadInput(f"two rules are called {rule.name}. Rename one")


def _check_tools(profile: Profile, rung: Rung) -> None:
    for name in rung.tools:
        if name not in profile.tools:
            raise BadInput(f"there is no tool {name}. There are: {', '.join(profile.tools)}")
        if profile.tools[name].route in ("refund", "draft", "change") and not profile.file.policy:
            raise BadInput(f"{name} needs a [policy] table")
    if lacking := [name for name in rung.tools if not profile.blocks.get(f"Tool: {name}")]:
        blocks = ", ".join(f"`## Tool: {name}`" for name in lacking)
        names, have = ", ".join(lacking), "have" if len(lacking) > 1 else "has"
        raise BadInput(f"{names} {have} no doctrine. Add to instructions.md: {blocks}")
    if rung.evidence_first and not {"fetch_order_history", "get_refund_status"} <= {*rung.tools}:
        raise BadInput("evidence_first needs the tools fetch_order_history and get_refund_status")
    if "submit_report" not in rung.tools:
        raise BadInput("every list of tools needs submit_report")
    if len(set(rung.tools)) < len(rung.tools) or len(rung.tools) > MAX_TOOLS:
        raise BadInput(f"list at most {MAX_TOOLS} tools, each once")


def read_sections(path: Path) -> dict[str, str]:
    """A Markdown file's text, by `## ` heading. Text before the first heading is ignored."""
    _, *parts = re.split(r"(?m)^## +(.+?)\s*$", read_text(path).replace("\r\n", "\n"))
    headings = parts[::2]
    if twice := [heading for heading in headings if headings.count(heading) > 1]:
        raise BadInput(f"{path} has two blocks `## {twice[0]}`. Merge or rename them.")
    return {heading: text.strip() for heading, text in zip(headings, parts[1::2], strict=True)}


def require_retention_to_outlast_refunds(settings: Settings, profiles: dict[str, Profile]) -> None:
    """While an order can be refunded, an approver needs to read its earlier tickets."""
    windows = [
        (one.file.policy.window_days, name) for name, one in profiles.items() if one.file.policy
    ]
    days, name = max(windows, default=(0, ""))
    if settings.retain_days and settings.retain_days < days:
        raise BadInput(
            f"REFUND_AGENT_RETAIN_DAYS is {settings.retain_days}, and the profile {name} refunds "
            f"for {days} days. Set it to {days} or more, or shorten that profile's window_days."
        )


def read_profile_file(path: Path) -> ProfileFile:
    text = re.sub(r"\r\n?", "\n", read_text(path))
    if fenced := _FENCED.fullmatch(text):  # its lines keep their numbers
        text = fenced[1] + fenced[2]
    try:
        return ProfileFile.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.{_syntax_hint(text, error)}") from None
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}.{_quoting_hint(error)}") from None


def _syntax_hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """A hint at the mistake behind a TOML syntax error, with the line that has it."""
    if not (place := _PLACE.search(str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    shown = f" The line is: {clip(line.strip(), 80)}"
    found = line[int(place[2]) - 1 :][:1]
    if not found.isascii() and not found.isalpha():
        name = unicodedata.name(found, "special character").lower()
        return f" There is a {name} (U+{ord(found):04X}); remove it, or retype it plainly.{shown}"
    causes = (f" {cause}." for pattern, cause in _SYNTAX_HINTS.items() if re.search(pattern, line))
    return next(causes, "") + shown


def _quoting_hint(error: ValidationError) -> str:
    """A hint for a value that has quotes and should not, or the reverse."""
    for fault in error.errors():
        key, is_text = fault["loc"][-1:], isinstance(fault["input"], str)
        if key and is_text and fault["type"] in ("int_type", "float_type", "bool_type"):
            return f" Write {key[0]} without quotes."
        if key and fault["type"] == "string_type" and isinstance(fault["input"], int | float):
            return f" Write {key[0]} in quotes."
    return ""
