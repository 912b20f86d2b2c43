"""A profile's own code, with no server."""

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Transcript, Turn, observed
from refund_agent.profiles import load_profile, load_profiles
from refund_agent.profiles.profile import Rule
from refund_agent.profiles.schemas import flaws_of
from refund_ops.testing import call_tool
from tests.support.trials import write_profile
from tests.support.trials import write_profile as write_trials

HEAD = """
from typing import Any
from pydantic import BaseModel
from refund_agent.profiles import *
class Node(BaseModel):
    children: list["Node"]
@action
async def extend_trial(context: ActionContext, days: int) -> dict:
    "Extend."
"""


def with_tools(folder, source, **beside):
    write_profile(folder, "")
    for name, text in {"tools": HEAD + source, **beside}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def trial(parameters="", body="return {}", decorator="@tool"):
    head = f"{decorator}\nasync def trial(context: ToolContext{parameters}) -> dict:"
    return f'{head}\n    "Read."\n    {body}\n'


@pytest.mark.parametrize(
    "hint, flaw",
    [
        ("dict[str, str]", "`value` of the tool trial is a dict"),
        ("list[dict[str, int] | None]", "is a dict"),
        ("Node", "Node in trial is recursive"),
        ("Any", "can be anything"),
        ("tuple[int, str]", "is a tuple"),
    ],
)
def test_a_schema_that_strict_mode_cannot_take_is_named(tmp_path, hint, flaw):
    [found] = flaws_of(load_profile(with_tools(tmp_path / "mine", trial(f", value: {hint}"))))
    assert flaw in found


def test_the_bundled_profiles_have_no_flaw():
    assert [flaw for one in load_profiles(None).values() for flaw in flaws_of(one)] == []


@pytest.mark.parametrize(
    "source, fault",
    [
        (trial(", value"), "`value` of the tool trial needs a type"),
        (
            trial(", n: int", decorator="@action(find=extend_trial.function)"),
            r"takes \(context, n\)",
        ),
        (trial(decorator="@action(check=lambda context: None)"), "`check` .* `async def`"),
        (trial(decorator="@action(needs_approval=lambda days: 1)"), "`needs_approval`"),
        (trial(decorator="@tool(timeout_seconds=0)"), "timeout"),
        (trial() + trial().replace("trial", "decide"), "runtime uses that name"),
        (trial() + trial().replace("trial", "get_order"), "bundled tool called get_order"),
    ],
)
def test_a_tool_that_cannot_work_is_named(tmp_path, source, fault):
    with pytest.raises(BadInput, match=fault):
        load_profile(with_tools(tmp_path / "mine", source))


@pytest.mark.parametrize("statement", ["import helper", "from . import helper"])
async def test_each_profile_imports_its_own_file(tmp_path, statement):
    for name in ("one", "two"):
        source = f"{statement}\n" + trial(body="return {'of': helper.NAME}")
        folder = with_tools(tmp_path / name, source, helper=f"NAME = {name!r}")
        assert (await call_tool(folder, "trial")).result == {"of": name}


async def test_a_tool_reads_the_shop_that_a_test_gives_it(tmp_path):
    body = "return (await context.shop.order(context.principal, 'A')).row()"
    order = {"order_id": "A", "customer_id": "me", "status": "paid", "placed_at": "-1d"}
    shop = {"orders": [order | {"total": "5.00", "currency": "INR"}]}
    folder = with_tools(tmp_path / "mine", trial(body=body))
    assert (await call_tool(folder, "trial", customer_id="me", shop=shop)).result["total"] == "5.00"


@pytest.mark.parametrize(
    "rule, kept, broken",
    [
        ({"after": "read"}, "read|write", "read write"),
        ({"after_answer": True}, "ask|write", "read|ask write"),
        ({"at_most": 1}, "write|read", "write|write"),
        ({"never": True}, "read", "read|write"),
    ],
)
def test_a_rule_judges_a_transcript(rule, kept, broken):
    def transcript(turns):
        made = Transcript(ticket="")
        for turn in turns.split("|"):
            first = len(made.calls)
            asked = [
                Call(call_id=f"c{n}", name=name, arguments={})
                for n, name in enumerate(turn.split(), first)
            ]
            made.turns.append(Turn(inbox=Inbox(), reply=DeciderResponse(), calls=asked))
            for call in asked:
                source = "customer" if call.name == "ask" else call.name
                made.observations[call.call_id] = observed(call.call_id, source, {})
        return made

    rule = Rule(name="mine", tool="write", **rule)
    assert (rule.holds(transcript(kept)), rule.holds(transcript(broken))) == (True, False)


@pytest.mark.parametrize(
    "old, new, flaw", [("extended", "other", "Add that msgid"), ("{count}", "{days}", "for {days}")]
)
def test_a_fact_that_no_sentence_fits_is_named(tmp_path, old, new, flaw):
    write_trials(folder := tmp_path / "trials", "http://127.0.0.1:1")
    assert flaws_of(load_profile(folder)) == []
    file = folder / "sentences" / "en.po"
    file.write_text(file.read_text().replace(old, new))
    assert flaw in " ".join(flaws_of(load_profile(folder)))
