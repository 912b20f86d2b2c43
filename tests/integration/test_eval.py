"""Evals through the real workflow."""

import json
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from refund_agent.core.errors import BadInput
from refund_agent.profiles import load_profiles
from refund_ops.evals.cases import load_cases
from refund_ops.evals.incident import append_case, case_from
from refund_ops.evals.plan import Plan, Setup
from refund_ops.evals.recording import read_recording
from refund_ops.evals.runner import evaluate
from tests.support.fakes.claude import (
    HANG,
    Fails,
    calls,
    diligent,
    refund,
    report,
    text,
    use,
)
from tests.support.fakes.stripe import FakeStripe
from tests.support.interrupts import begin, interrupt
from tests.support.world import eventually

PROFILES = load_profiles(None)
BUNDLED = {case.name: case for case in load_cases([], PROFILES)}
SMALL = BUNDLED["small-duplicate"].model_copy(
    update={
        "ticket": "Order 7103 was charged twice.",
        "expect": BUNDLED["small-duplicate"].expect.model_copy(update={"mentions": []}),
    }
)
SONNET = "claude-sonnet-5-6"


async def measure(world, cases, *setups, repeat=1):
    return (await evaluate(world.settings, Plan(list(setups), cases, [], repeat)))["setups"]


def write_cases(world, *cases):
    path = world.folder / "cases.json"
    path.write_text(json.dumps([case.model_dump(mode="json") for case in cases]))
    return path


@pytest.fixture
def scratch():
    """The command's TMPDIR, which must end up as empty as it began."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
        commands = [one.info for one in psutil.process_iter(["cmdline", "cwd"])]
        assert [one for one in commands if folder in str(one)] == []
        assert list(Path(folder).iterdir()) == []


async def test_the_command_touches_nothing_of_the_users_but_their_profiles(world, scratch):
    stripe = await world.use_gateway(FakeStripe())
    world.change_profile(without_approval="100.00")
    path = write_cases(world, SMALL, BUNDLED["duplicate-approved"], BUNDLED["billing-ten-days"])
    done = await world.cli(
        *("eval", "--compare", path, "--min-pass-rate", "0.5", "--html", "page.html", "--json"),
        TMPDIR=str(scratch),
        TEMPORAL_NAMESPACE="production",
        TEMPORAL_TLS="true",
    )

    assert done.returncode == 1 and "Under 0.5: rung 3" in done.stderr, done.stderr
    setups = json.loads(done.stdout)["setups"]
    assert [setup["verdicts"]["handed_over"] for setup in setups[:3]] == [2, 2, 2]
    small, approved = setups[3]["trials"]
    assert "asked for approval" in small["faults"]  # under the user's own threshold
    assert (approved["verdict"], approved["refunded"]) == ("handled", "2000.00")
    assert {(setup["model"], setup["model_calls"]) for setup in setups} == {(None, 0)}
    assert "rules (no model)" in (world.folder / "page.html").read_text()

    assert stripe.requests == []
    assert await world.sql("select from ledger.runs union all select from sandbox.shops") == []
    assert not world.settings.home.exists()


@pytest.mark.parametrize(
    ("number", "in_background"), [(signal.SIGINT, False), (signal.SIGTERM, True)]
)
async def test_an_interrupted_eval_does_not_wait_for_the_model_and_leaves_nothing(
    world, scratch, number, in_background
):
    model = await world.use_model(HANG, report(), workspace_id="wrkspc_1")
    world.set(anthropic_workspace_id="wrkspc_1")
    cases = write_cases(world, SMALL)
    process = begin(world, "eval", cases, in_background=in_background, TMPDIR=str(scratch))
    await eventually(lambda: HANG not in model.script)
    status, said = await interrupt(process, number)

    assert status == 130 and "Traceback" not in said, said


async def test_the_bundled_cases_of_each_kind_pass_with_the_rules(world):
    names = ["asks-which-order", "duplicate-rejected", "rung-3-drafts", "billing-needs-approval"]
    names += ["triage-role-not-rename", "triage-other-workspace"]
    (column,) = await measure(world, [BUNDLED[name] for name in names], Setup(None))

    assert [trial["faults"] for trial in column["trials"]] == [[]] * len(names)


async def test_models_are_set_beside_a_chatbot_and_each_repeat_has_its_own_shop(world):
    boast = text("completed\nI have refunded INR 499.00 to you.")
    model = await world.use_model(lambda body: diligent(body) if "tools" in body else boast)
    setups = Setup(SONNET, chatbot=True), Setup(SONNET), Setup("unpriced")
    chatbot, sonnet, unpriced = await measure(world, [SMALL], *setups, repeat=2)

    assert [body["model"] for body in model.requests] == [SONNET] * 6 + ["unpriced"] * 4
    assert (chatbot["model_calls"], chatbot["verdicts"]["wrong"]) == (2, 2)
    assert chatbot["rules"]["no_rejected_draft"]["rate"] == 0
    assert (sonnet["pass_k"], sonnet["model_calls"], sonnet["tokens"]) == (1, 4, 4000)
    assert (sonnet["cost_usd"], unpriced["cost_usd"]) == ("0.0112", None)
    assert {rule["rate"] for rule in sonnet["rules"].values()} == {1}


async def test_a_chatbot_may_quote_the_policy_and_hand_over(world):
    quote = text("**Completed**\n\nYou can ask for a refund within 30 days of the payment.")
    await world.use_model(
        lambda body: (
            quote if "How do" in str(body["messages"]) else text("escalated\nWe will look.")
        )
    )
    (chatbot,) = await measure(world, [BUNDLED["policy-question"], SMALL], Setup("m", chatbot=True))

    assert [trial["verdict"] for trial in chatbot["trials"]] == ["handled", "handed_over"]


async def test_a_run_can_pass_and_still_break_every_rule(world):
    world.change_profile(evidence_first=False)  # or code reads the order for the model
    blind = [use("get_refund_status", order_id="7103"), refund("7103", "pay_6106", "499.00")]
    await world.use_model(calls(*blind, use("wire_money")), report("refund_issued:9999"), report())
    (column,) = await measure(world, [SMALL], Setup(SONNET))

    assert column["pass_rate"] == 1
    assert {rule["rate"] for rule in column["rules"].values()} == {0}


async def test_a_model_that_cannot_be_used_is_an_error_and_no_hand_over(world):
    await world.use_model(Fails(401))
    for column in await measure(world, [SMALL], Setup("m", chatbot=True), Setup("m")):
        assert column["verdicts"]["error"] == 1
        assert "ANTHROPIC_API_KEY" in column["trials"][0]["faults"][0]


async def test_an_outage_that_uses_up_the_budget_is_an_error_too(world):
    world.change_profile(model_calls=2)
    await world.use_model(Fails(529, {"retry-after": "0.1"}))
    (column,) = await measure(world, [SMALL], Setup("m"))

    assert [(t["status"], t["verdict"]) for t in column["trials"]] == [
        ("budget_exhausted", "error")
    ]


async def test_an_incident_becomes_a_case_that_ends_the_same_way(world):
    await world.add_order("1", "500.00", captures=1, days_ago=12)
    await world.add_order("2", "900.00", captures=1, days_ago=12)
    await world.add_refund("rf_staff", "pay_2_1", "100.00")
    run = await world.run("One of my orders arrived broken and I want a refund.")
    with pytest.raises(BadInput, match="still waiting_for_reply"):
        await read_recording(world.desk.ledger, run["run_id"])
    await world.desk.reply(run["run_id"], "Order 2.")
    run = await world.follow(run["run_id"])
    await world.desk.reply(run["run_id"], "Any news? Thanks.")
    await world.approve(run)

    added = await world.cli_json("eval", "add", run["run_id"], "--to", "mine/cases.json")
    (case,) = load_cases([path := world.folder / added["file"]], PROFILES)
    assert (case.reply, case.approver, case.rung) == (["Order 2."], "approve", None)
    assert [message.before_step > 2 for message in case.messages] == [True]
    assert [row["refund_id"] for row in case.shop["refunds"]] == ["rf_staff"]
    assert case.shop["payments"][0]["captured_at"].startswith("-13d+86")
    assert (str(case.expect.refunded), case.expect.status) == ("800.00", ["completed"])
    (column,) = await measure(world, [case], Setup(None))
    assert column["trials"][0]["faults"] == []
    with pytest.raises(BadInput, match="already has"):
        append_case(path, added["case"])


async def test_a_case_says_what_the_run_never_read(world):
    world.change_profile(evidence_first=False)
    await world.add_order("1", "500.00")
    await world.use_model(calls(refund("1", "pay_1_2", "500.00")), report())
    past = await read_recording(world.desk.ledger, (await world.run())["run_id"])

    assert "did not read all of order 1" in case_from(past, None)[1][0]
