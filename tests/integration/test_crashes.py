"""A real worker process gets SIGKILL at the worst moments."""

from tests.support.fakes.claude import HANG, Says, calls, diligent, refund, report, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import attempts_of, eventually, outcomes


async def kill_and_replace(world, run_id):
    """Returns the run as it stood when its worker died."""
    world.processes[-1].kill()
    before = await world.desk.view(run_id)
    await world.spawn_worker()
    return before


async def test_killed_during_a_model_call(world):
    await world.add_order("1", "500.00")
    model = await world.use_model(HANG, diligent)
    await world.spawn_worker()
    run_id = await world.start()
    await eventually(lambda: model.requests)
    before = await kill_and_replace(world, run_id)
    run = await world.finished(run_id)

    assert outcomes(run, kind="model") == ["unknown", "ok", "ok"]
    assert len(model.requests) == run["budget"]["model_calls"]["used"] == 3
    assert run["budget"]["tokens"]["used"] == before["budget"]["tokens"]["used"] + 2000
    assert run["budget"]["deadline"] == before["budget"]["deadline"]
    assert await world.refunded("1") == ["500.00"]


async def test_killed_during_a_look_up_that_follows_a_refund_in_the_same_turn(world):
    await world.add_order("1", "2000.00")
    folder = world.folder / "profiles" / "refund"
    world.change_profile()
    toml = (
        (folder / "profile.toml").read_text().replace('"issue_refund",', '"issue_refund", "slow",')
    )
    (folder / "profile.toml").write_text(toml)
    (folder / "instructions.md").write_text("## Tool: slow\nCall it once.")
    (folder / "tools.py").write_text(STALLS_ONCE)
    model = await world.use_model(calls(refund("1", "pay_1_2", "2000.00"), use("slow")), report())
    await world.spawn_worker()
    waiting = await world.run()
    await world.rule(waiting)
    await eventually((folder / "tools.stalled").exists)
    before = await kill_and_replace(world, waiting["run_id"])
    run = await world.finished(waiting["run_id"])

    assert outcomes(run, "slow") == ["unknown", "ok"]
    assert (run["budget"]["tool_calls"]["used"], len(model.requests)) == (5, 2)  # code read twice
    assert run["budget"]["deadline"] == before["budget"]["deadline"]
    assert (len(run["refunds"]), await world.refunded("1")) == (1, ["2000.00"])


STALLS_ONCE = '''
import asyncio, pathlib
from refund_agent.profiles import ToolContext, tool

@tool
async def slow(context: ToolContext) -> dict:
    """Stalls the first time."""
    mark = pathlib.Path(__file__).with_suffix(".stalled")
    if not mark.exists():
        mark.touch()
        await asyncio.sleep(60)
    return {"done": True}
'''


async def test_killed_during_the_approval_wait(world):
    await world.add_order("1", "2000.00")
    thoughts = [
        {"type": "thinking", "thinking": "A duplicate.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
    ]
    model = await world.use_model(Says([*thoughts, refund("1", "pay_1_2", "2000.00")]), report())
    await world.spawn_worker()
    waiting = await world.run()
    world.change_profile(steps=5)  # a deploy during the wait must not change the conversation
    await kill_and_replace(world, waiting["run_id"])

    assert await world.desk.view(waiting["run_id"]) == waiting
    run = await world.approve(waiting)
    assert model.requests[1]["messages"][1]["content"][1:3] == thoughts
    assert (run["status"], await world.refunded("1")) == ("completed", ["2000.00"])


async def test_killed_after_the_gateway_took_the_refund(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.honours_keys = stripe.has_ceiling = False  # only the look-up can save us
    stripe.fail_next("commit_then_hang")
    await world.add_order("1", "500.00")
    await world.spawn_worker()
    run_id = await world.start()
    await eventually(lambda: stripe.refunds)
    before = await kill_and_replace(world, run_id)
    run = await world.finished(run_id)

    assert before["action_taken"] == "refund_unknown"
    assert outcomes(run, "issue_refund", "gate") == ["unknown"]
    assert (len(stripe.sends), len(stripe.refunds), run["status"]) == (1, 1, "completed")
    assert run["budget"]["deadline"] == before["budget"]["deadline"]


async def test_killed_before_the_send_arrived_so_it_is_resent_from_its_own_allowance(world):
    await world.add_order("1", "500.00")
    world.set(send_timeout_seconds=4)
    await world.spawn_worker(sandbox_fault="stall_before_refund", send_timeout_seconds=60)
    run_id = await world.start()
    await eventually(lambda: world.sql("select from ledger.intents where state = 'dispatched'"))
    await kill_and_replace(world, run_id)
    run = await world.finished(run_id)

    sends = attempts_of(run, "issue_refund", "gate")
    assert [(one["outcome"], one["debited"]) for one in sends] == [
        ("unknown", False),
        ("ok", False),
    ]
    assert (run["budget"]["tool_calls"]["used"], await world.refunded("1")) == (3, ["500.00"])


async def test_a_killed_triage_run_keeps_its_six_attempts_and_its_deadline(world):
    read = calls(use("read_job_status", job_id="J-42"))
    model = await world.use_model(calls(*read.blocks * 4), HANG, calls(*read.blocks * 4))
    await world.spawn_worker()
    run_id = await world.start("J-42 failed", "u1", profile="triage", workspace="ws_demo")
    await eventually(lambda: len(model.requests) == 2)
    before = await kill_and_replace(world, run_id)
    run = await world.finished(run_id)

    assert (run["status"], run["budget"]["tool_calls"]) == (
        "budget_exhausted",
        {"used": 6, "limit": 6},
    )
    assert run["budget"]["deadline"] == before["budget"]["deadline"]
    [(allowed,)] = await world.sql(
        "select deadline - at from ledger.runs, ledger.audit where event = 'run_opened'"
    )
    assert round(allowed.total_seconds()) in (44, 45)


async def test_sigterm_lets_a_send_in_flight_finish(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("hang_then_commit")
    await world.add_order("1", "500.00")
    process = await world.spawn_worker()
    run_id = await world.start()
    await stripe.wait_for_send(1)
    process.terminate()
    await eventually(lambda: "Stopping" in (world.folder / "worker-0.log").read_text())
    stripe.release()
    await eventually(lambda: process.poll() is not None)

    run = await world.desk.view(run_id)
    assert (process.returncode, outcomes(run, "issue_refund", "gate")) == (0, ["ok"])
    assert run["action_taken"] == "refund_issued"
