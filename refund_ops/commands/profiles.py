"""Looking at, making and checking profiles."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refund_agent.core.errors import BadInput
from refund_ops.commands.common import AsJson, answer

if TYPE_CHECKING:
    from refund_agent.profiles import Profile

app = typer.Typer()
profile = typer.Typer(help="Look at, make and check agents.", no_args_is_help=True)
app.add_typer(profile, name="profile", rich_help_panel="Agents")

Name = Annotated[str, typer.Argument(help="A profile's name, or the path of its folder.")]


@profile.command()
def show(
    name: Name,
    rung: Annotated[int | None, typer.Option(help="By default, the profile's own.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print what a profile may read, write and spend, and how it stops."""
    from refund_ops.screens import print_json
    from refund_ops.screens.profile import permissions, show_permissions

    (print_json if as_json else show_permissions)(permissions(_find(name), rung))


@profile.command()
def check(
    name: Annotated[str | None, typer.Argument(help="A name or a folder. By default, all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a bad limit, an unknown key, or a tool or action that cannot work."""
    from refund_agent.profiles import load_profiles
    from refund_agent.profiles.schemas import flaws_of
    from refund_agent.settings import load_settings

    found = [_find(name)] if name else list(load_profiles(load_settings().profiles).values())
    if flaws := [flaw for one in found for flaw in flaws_of(one)]:
        raise BadInput("\n".join(flaws))
    names = [one.name for one in found]
    answer(as_json, {"ok": names}, "\n".join(f"{name}: ok" for name in names))


@profile.command()
def sentences(
    name: Name,
    language: Annotated[str, typer.Option(help="A code, such as es.")] = "en",
    as_json: AsJson = False,
) -> None:
    """Print every sentence that code can write to a customer, with sample values."""
    from refund_agent.replies.rendering import languages, samples

    own = _find(name).sentences
    if not any((found := samples(language, own)).values()):
        known = ", ".join(languages(own))
        raise BadInput(f"{name} has no sentences in {language}. Choose from {known}.")
    missing = "(missing: a reply that needs it is an English draft)"
    answer(
        as_json, dict(found), "\n".join(f"{k}: {words or missing}" for k, words in found.items())
    )


@profile.command()
def new(
    name: Annotated[str, typer.Argument(help="Letters, digits, - and _.")],
    source: Annotated[str, typer.Option("--from", help="The profile to copy.")] = "refund",
    as_json: AsJson = False,
) -> None:
    """Write a new profile's folder under REFUND_AGENT_PROFILES, or else under ./profiles."""
    from refund_agent.profiles.code import BUNDLED
    from refund_agent.profiles.loading import NAME
    from refund_agent.settings import load_settings

    if not NAME.fullmatch(name):
        raise BadInput("Name a profile with letters, digits, - and _, starting with a letter.")
    configured = load_settings().profiles
    root = configured or Path("profiles").absolute()
    if (folder := root / name).exists():
        raise BadInput(f"{folder} already exists. Choose another name.")
    root.mkdir(parents=True, exist_ok=True)
    original = _find(source)
    left_out = ["__pycache__"]
    if original.folder.parent == BUNDLED:  # its code and sample data stay with the package
        left_out += ["*.py", "*.json", "sample*", "*.payment"]
    shutil.copytree(original.folder, folder, ignore=shutil.ignore_patterns(*left_out))
    setting = "" if configured else f"set REFUND_AGENT_PROFILES={root}, "
    words = f"Wrote {folder}.\nEdit it, {setting}then run `profile check {name}` and `up`."
    answer(as_json, {"name": name, "folder": str(folder)}, words)


def _find(name: str) -> "Profile":
    from refund_agent.profiles.loading import load_profile, profile_folders
    from refund_agent.settings import load_settings

    folders = profile_folders(load_settings().profiles)
    for folder in (folders.get(name), Path(name), Path("profiles", name)):
        if folder and (folder / "profile.toml").is_file():
            return load_profile(folder.absolute())
    raise BadInput(f"There is no profile {name}. Choose from {', '.join(folders)}.")
