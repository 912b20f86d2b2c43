"""Profiles as data, and the guide to making one."""

import re
import shutil
from pathlib import Path

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.profiles import load_profile, load_profiles
from refund_agent.profiles.code import BUNDLED
from refund_ops.screens.profile import permissions
from tests.support.fakes.claude import calls, picks, use
from tests.support.letters import gist
from tests.support.world import error_codes, outcomes

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "your-own-agent.md").read_text()
FLAKY = '''
from refund_agent.core.errors import Code, ToolError

@tool
async def flaky(context: ToolContext, how: str) -> dict:
    """Fails."""
    raise ToolError(Code.UNAVAILABLE, "Down.") if how == "down" else KeyError("a secret")
'''


def block(language):
    section = GUIDE.partition("## A tool for the refund agent")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


async def test_the_guide_gives_a_tool_with_budgets_retries_and_a_record(world):
    folder = world.folder / "profiles" / "parcels"
    world.set(profiles=folder.parent)
    await world.cli_json("profile", "new", "parcels", "--from", "refund")
    (folder / "tools.py").write_text(block("python") + FLAKY)
    (folder / "sentences").mkdir()
    (folder / "sentences" / "en.po").write_text(block("po"))
    toml = (folder / "profile.toml").read_text()
    (folder / "profile.toml").write_text(
        toml.replace('"issue_refund",', '"track_parcel", "flaky",')
    )
    assert "no doctrine" in (await world.cli("profile", "check", "parcels")).stderr
    with (folder / "instructions.md").open("a") as file:
        file.write(f"\n{block('markdown')}\n## Tool: flaky\nCall it.")
    assert await world.cli_json("profile", "check", "parcels") == {"ok": ["parcels"]}

    track, fail = [use("track_parcel", order_id=n) for n in ("8476", "8472", 1)], ["down", "bug"]
    script = (calls(*track), *(calls(use("flaky", how=how)) for how in fail))
    await world.use_model(*script, calls(picks("parcel:8476")))
    await world.start_worker()
    world.set(profiles=None)  # a starter needs no copy of the folder
    run = await world.run("Where is order 8476?", customer="cus_208", profile="parcels")

    assert sorted(outcomes(run, "track_parcel")) == ["error", "error", "ok"]
    assert sorted(error_codes(run, "track_parcel")) == ["INVALID_ARGUMENT", "PERMISSION_DENIED"]
    assert error_codes(run, "flaky") == [*["UNAVAILABLE"] * 3, "TOOL_FAILED"]
    assert (run["budget"]["tool_calls"]["used"], "a secret" in str(run)) == (2 + 7, False)
    assert gist(run["customer_message"]) == "The carrier lists your parcel as “in_transit”."


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(
        BUNDLED / "refund", tmp_path / "mine", ignore=shutil.ignore_patterns("*.py")
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("profile.toml", "steps = 10", "steps = 0", "budget.steps"),
        ("profile.toml", "steps = 10", "steps = true", "budget.steps"),
        ("profile.toml", "steps = 10", "steps = 10\nstep = 1", "step: unknown key"),
        ("profile.toml", "steps = 10", "steps = ", "line"),
        ("profile.toml", 'cap = "5000.00"', 'cap = "500.00"', "above the cap"),
        ("profile.toml", 'cap = "5000.00"', 'cap = "5,000"', "limits.INR"),
        ("profile.toml", 'cap = "5000.00"', "cap = 5000.0", "cap"),
        ("profile.toml", '"issue_refund"', '"wire_money"', "no tool wire_money"),
        ("profile.toml", "default_rung = 4", "default_rung = 5", "no rung 5"),
        ("instructions.md", "## Tool: issue_refund", "## Refunds", "issue_refund has no doctrine"),
        ("instructions.md", "{{cap}}", "{{ceiling}}", "not a placeholder"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_cause(folder, file, old, new, named):
    (folder / file).write_text((folder / file).read_text().replace(old, new, 1))
    with pytest.raises(BadInput, match=named):
        load_profile(folder)


def test_a_tool_that_does_not_load_is_named_with_its_line(folder):
    (folder / "tools.py").write_text("from refund_agent.profiles import tool\n@tool\ndef f(): ...")
    with pytest.raises(BadInput, match=r"line 2.*async def"):
        load_profile(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_saved_on_windows_gives_the_same_terms(folder, encoding):
    clean = load_profile(folder).terms(None, "rules", None)
    for file in [*folder.rglob("*.md"), folder / "profile.toml"]:
        file.write_text(file.read_text(), encoding=encoding, newline="\r\n")

    assert load_profile(folder).terms(None, "rules", None) == clean


def test_only_rung_4_and_billing_can_move_money():
    profiles = load_profiles(None)
    assert [permissions(profiles["refund"], n)["moves_money"] for n in (1, 2, 3, 4)] == [
        False
    ] * 3 + [True]
    assert permissions(profiles["billing"], None)["policy"]["limits"]["USD"]["cap"] == "500.00"
    assert permissions(profiles["triage"], None)["writes"] == ["submit_report"]


def test_the_loop_knows_no_profile_by_name():
    root = Path(__file__).parents[2]
    loop = "".join(file.read_text() for file in (root / "workflows").glob("*.py"))
    assert not re.search(r'"(refund|billing|triage)"', loop)
