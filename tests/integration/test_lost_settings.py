"""A worker that has lost a setting pays nothing, and loses no work."""

import pytest

from activities import boundary
from refund_agent.core.errors import BadInput
from tests.support.fakes.claude import A_POLICY, HANG, calls, report, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import eventually, outcomes, states

OWN_TOOL = '''
from refund_agent.profiles import ToolContext, tool

@tool
async def track(context: ToolContext) -> dict:
    """Find the parcel."""
    return {}
'''


@pytest.mark.parametrize("lost", ["REFUND_AGENT_PROFILES", "REFUND_AGENT_GATEWAY"])
async def test_a_worker_does_not_fall_back_until_a_person_accepts_it(world, lost):
    world.change_profile(without_approval="0")
    await world.use_gateway(FakeStripe())
    await world.start_worker()
    await world.stop_worker()
    world.set(**{"profiles": None} if "PROFILES" in lost else {"gateway": "sandbox"})

    with pytest.raises(BadInput, match=f"{lost}.*accept-settings"):
        await world.start_worker()
    doctor = await world.cli("doctor", "--json")
    assert (doctor.returncode, lost in doctor.stdout) == (1, True)

    await world.cli_json("accept-settings", "--by", "asha")
    await world.restart_worker()
    assert await world.sql("select from ledger.audit where event = 'settings_accepted'")


async def test_the_demos_worker_needs_no_settings_and_touches_no_real_ticket(world):
    await world.use_gateway(FakeStripe())
    await world.start_worker()
    world.set(gateway="sandbox", scratch_only=True)
    await world.restart_worker()

    assert "demo alone" in (await world.run())["detail"]
    assert len(await world.desk.lost_settings()) == 1


async def test_work_waits_for_a_worker_that_has_its_profile(world, monkeypatch):
    monkeypatch.setattr(boundary, "MAX_DELAY_SECONDS", 0.5)
    world.change_profile()
    folder = (world.folder / "profiles" / "refund").rename(world.folder / "profiles" / "own")
    toml = folder / "profile.toml"
    toml.write_text(toml.read_text().replace('"issue_refund", ', '"issue_refund", "track", '))
    (folder / "tools.py").write_text(OWN_TOOL)
    (folder / "instructions.md").write_text("## Tool: track\nCall it once.")
    await world.add_order("1", "2000.00")
    model = await world.use_model(HANG, calls(use("track")), report(A_POLICY))
    approved = await world.run(profile="own", decider="rules")
    await world.desk.set_paused(True, "asha", None)
    await world.rule(approved)
    await world.stop_worker()

    world.set(profiles=None)
    await world.desk.set_paused(False, "asha", None)
    await world.start_worker()
    new = await world.start("Hello", profile="own")
    for run_id in (approved["run_id"], new):
        await world.waits_for(run_id, "worker")

    world.set(profiles=folder.parent)
    await world.restart_worker()
    assert states(await world.finished(approved["run_id"])) == ["processing"]

    # The next one loses the profile between deciding on a tool and running it.
    await eventually(lambda: model.requests)
    with_profile = world.services.profiles.pop("own")
    model.released.set()
    await world.waits_for(new, "worker")
    world.services.profiles["own"] = with_profile
    run = await world.finished(new)
    assert (run["status"], outcomes(run, "track")) == ("completed", ["ok"])
