"""A profile's own action with an offer, a value, and facts for its refusal."""

import json

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.profiles import load_profile
from refund_ops.screens.profile import permissions
from tests.support.boutique import (
    answer,
    ask_for,
    nothing_looks_restored,  # noqa: F401
    offer_of,
)
from tests.support.fakes.claude import use, verdict

TOOLS = '''
import pathlib
from refund_agent.profiles import ActionContext, ActionRefused, Fact, action, amount, identifier

CALLS, PRICE = (pathlib.Path(__file__).with_name(name) for name in ("calls", "price"))

async def worth(context: ActionContext, plan: str):
    return amount(PRICE.read_text(), "USD")

async def terms(context: ActionContext, plan: str):
    if plan == "gone":
        raise ActionRefused("No such plan.", facts=[Fact.of("no_plan")])
    return [Fact.of("would_switch", plan=identifier(plan), amount=await worth(context, plan))]

@action(
    needs_approval=False,
    offer=terms,
    value=worth,
    facts=lambda done: [Fact.of("switched", "account", plan=identifier(done["plan"]))],
)
async def change_address(context: ActionContext, plan: str) -> dict:
    """Switch plans. It has the name of a bundled tool, as a released profile's may."""
    with CALLS.open("a") as calls:
        calls.write(plan)
    return {"plan": plan}
'''
PROFILE = """description = "Switches plans."
tools = ["change_address", "submit_report"]
replies = "facts"
budget = { steps = 6, model_calls = 14, tool_calls = 6, tokens = 200_000, deadline_seconds = 120 }
[policy]
version = "1"
window_days = 30
reasons_without_approval = []
limits.USD = { without_approval = "60", cap = "3000", daily_total = "1000" }
"""
SENTENCES = {
    "would_switch": "We can switch you to {plan}, and credit {amount}.",
    "switched": "You are on {plan}.",
    "no_plan": "We no longer have that plan.",
}


@pytest.fixture
def folder(world):
    folder = world.folder / "profiles" / "plans"
    (folder / "sentences").mkdir(parents=True)
    catalogue = "".join(f'msgid "{key}"\nmsgstr "{text}"\n\n' for key, text in SENTENCES.items())
    doctrine = "## Tool: change_address\nUse it.\n## Tool: submit_report\nEnd with it.\n"
    files = {"tools.py": TOOLS, "profile.toml": PROFILE, "sentences/en.po": catalogue}
    for name, text in (
        files | {"instructions.md": doctrine, "calls": "", "price": "16.63"}
    ).items():
        (folder / name).write_text(text)
    world.set(profiles=folder.parent)
    return folder


async def switch(world, *plans):
    return await ask_for(
        world, *(use("change_address", plan=one) for one in plans), profile="plans"
    )


async def test_it_is_not_called_after_a_no_and_the_run_closes_plainly(world, folder):
    await world.use_model(None, reviewer=verdict("It is a no."))
    run = await switch(world, "A")
    assert "We can switch you to A, and credit $16.63." in offer_of(run)
    run = await answer(world, run, "No, I will keep it")
    assert (run["status"], run["cases"], (folder / "calls").read_text()) == ("completed", [], "")
    assert [tool.get("strict") for tool in world.model.requests[0]["tools"]] == [None, True]


async def test_a_b_and_a_again_ends_as_a_and_is_told_once(world, folder):
    run = await switch(world, "A", "B", "A", "A")
    for _ in range(3):
        run = await answer(world, run)
    assert (folder / "calls").read_text() == "ABA"
    assert run["customer_message"].count("You are on") == 1 and "on A" in run["customer_message"]


async def test_a_refusal_tells_why_and_opens_no_case(world, folder):
    run = await switch(world, "gone")
    assert (run["status"], run["cases"], run["questions"]) == ("refused", [], [])
    assert "no longer have that plan" in run["customer_message"]
    assert "has not been made" not in run["customer_message"]


async def test_its_value_is_shown_limited_and_checked_again(world, folder):
    assert permissions(load_profile(folder), None)["moves_money"]
    (folder / "price").write_text("2772")
    run = await answer(world, await switch(world, "A"))
    assert (run["pending_action"]["amount"], run["pending_action"]["currency"]) == (
        "2772.00",
        "USD",
    )
    assert (
        "USD 2,772.00"
        in (await world.cli("approve", run["run_id"], "--approver", "a", input="n")).stdout
    )
    token = await world.desk.add_approver("lena", {"USD": 100_000}, ["change_address"])
    assert "limit" in (await world.rule(run, "approve_action", "lena", token)).reason

    (folder / "price").write_text("2999")
    run = await world.approve(run, signal="approve_action")
    (folder / "price").write_text("3001")
    over_the_cap = await switch(world, "A")
    assert [one["actions"][0]["state"] for one in (run, over_the_cap)] == ["denied"] * 2
    assert "cap" in over_the_cap["cases"][0]["detail"] and not (folder / "calls").read_text()


def test_a_large_profile_loads_and_every_missing_block_is_named(folder):
    names = [f"tool_{number}" for number in range(30)]
    tools = "".join(
        f'@tool\nasync def {n}(context: ToolContext) -> dict:\n    "Reads."\n' for n in names
    )
    (folder / "tools.py").write_text(
        "from refund_agent.profiles import ToolContext, tool\n" + tools
    )
    (folder / "profile.toml").write_text(
        PROFILE.replace('"change_address"', json.dumps(names)[1:-1])
    )
    with pytest.raises(BadInput, match=r"Tool: tool_0.*Tool: tool_29"):
        load_profile(folder)
    (folder / "instructions.md").write_text(
        "".join(f"## Tool: {n}\nOK\n" for n in [*names, "submit_report"])
    )
    assert sum(tool.strict for tool in load_profile(folder).terms(None, "claude", "m").tools) == 1

    (folder / "tools.py").write_text(
        (folder / "tools.py").read_text().replace("tool_0", "erase_old_text")
    )
    with pytest.raises(BadInput, match="cannot be called erase_old_text"):
        load_profile(folder)
