"""A kind of change that the product does not have gets the whole gate by being listed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from refund_agent.changes import gate, moves
from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.kind import Kind, Look
from refund_agent.changes.kinds import KINDS
from refund_agent.core.actions import Action, Done, action_id_of, digest_of, observation_of
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.facts import Fact
from tests.support.fakes.claude import calls, picks, use
from tests.support.letters import gist
from tests.support.trials import action_states
from tests.support.world import open_cases

STEPS = ("wrap", "add_card")
TOOLS = """
from refund_agent.core.record import Strict
from refund_agent.profiles.tools import Tool

class Nothing(Strict): ...

gift_wrap = Tool("gift_wrap", "Wrap the order.", Nothing, route="action", kind="gift_wrap")
"""
PROFILE = """description = "Wraps gifts."
replies = "facts"
tools = ["gift_wrap", "submit_report"]
budget = { steps = 3, model_calls = 3, tool_calls = 3, tokens = 90_000, deadline_seconds = 90 }
"""


@dataclass(frozen=True)
class AtTheWarehouse(Look):
    kind: "GiftWrap"

    async def judge_again(self, db, run, plan, now):
        return [
            moves.give_up(step, "No answer.") for step in plan if step.is_to_send and step.sends
        ]

    def on_clearance(self, step, now):
        return moves.sent(step, now)

    async def send(self, step):
        self.kind.done.append(step.arguments["step"])
        if step.arguments["step"] == self.kind.loses_the_answer_to:
            raise ToolError(Code.TIMEOUT, "No answer.")
        return Done(result={}, facts=[Fact.of("wrapped")])


class GiftWrap(Kind):
    name, form = "gift_wrap", ACTIONS

    def __init__(self):
        self.done, self.loses_the_answer_to = [], None

    async def request(self, runtime, proposed):
        call_id = proposed.slot.call_id

        async def plan(run, now):
            return [
                Action(
                    action_id=action_id_of(runtime.ledger.installation, run.run_id, call_id + step),
                    run_id=run.run_id,
                    call_id=call_id,
                    kind=self.name,
                    position=position,
                    name=self.name,
                    arguments={"step": step},
                    digest=digest_of(self.name, {"step": step}),
                    idempotent=False,
                    state=State.AWAITING_APPROVAL,
                    needs_approval=True,
                    created_at=now,
                    expires_at=now + timedelta(hours=1),
                )
                for position, step in enumerate(STEPS)
            ]

        async with runtime.ledger.transaction() as db:
            steps = await gate.request(db, self.form, proposed, plan)
        return observation_of(steps[0], call_id, datetime.now(UTC), settled=False)

    async def look(self, runtime, plan, now):
        return AtTheWarehouse(plan, now, 5, self)

    async def outcome(self, runtime, plan, call_id):
        return observation_of(plan[-1], call_id, datetime.now(UTC))

    async def reconcile(self, runtime, steps, counts):
        counts["actions_checked"] += len(steps)


@pytest.fixture
async def kind(world, monkeypatch):
    folder = world.folder / "profiles" / "gifts"
    (folder / "sentences").mkdir(parents=True)
    (folder / "tools.py").write_text(TOOLS)
    (folder / "profile.toml").write_text(PROFILE)
    (folder / "instructions.md").write_text("## Tool: gift_wrap\nx\n## Tool: submit_report\nx\n")
    (folder / "sentences/en.po").write_text('msgid "wrapped"\nmsgstr "It is wrapped."\n')
    world.set(profiles=folder.parent)
    await world.use_model(calls(use("gift_wrap"), picks()), calls(picks()))
    monkeypatch.setitem(KINDS, "gift_wrap", GiftWrap())
    return KINDS["gift_wrap"]


async def test_one_approval_covers_its_steps_which_are_made_in_order(world, kind):
    waiting = await world.run("Please wrap it.", profile="gifts")
    assert (waiting["state"], kind.done) == ("waiting_for_approval", [])
    run = await world.approve(waiting)
    assert (kind.done, action_states(run)) == (list(STEPS), ["succeeded"] * 2)
    assert (run["status"], gist(run["customer_message"])) == ("completed", "It is wrapped.")


async def test_a_step_with_no_answer_gets_a_case_and_is_reconciled_and_resolved(world, kind):
    kind.loses_the_answer_to = "add_card"
    run = await world.approve(await world.run("Please wrap it.", profile="gifts"))
    assert (kind.done, action_states(run)) == (list(STEPS), ["succeeded", "unknown"])
    assert "unknown" in open_cases(run)
    assert (await world.desk.reconcile()).actions_checked == 1
    resolved = await world.desk.resolve(run["actions"][1]["action_id"], True, "asha", "It was.")
    assert resolved.state == State.SUCCEEDED
