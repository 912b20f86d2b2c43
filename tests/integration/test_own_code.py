"""A shop's own gateway and tools, and seeing what the model was sent."""

import asyncio
import shutil
from contextlib import suppress

import psutil
import pytest

from refund_agent.core.budget import Spend, Stopped
from refund_agent.core.errors import BadInput
from refund_agent.ledger import attempts
from refund_agent.profiles.code import BUNDLED
from refund_ops.preflight import check_gateway
from tests.support.fakes.claude import Fails, Says, calls, picks, use
from tests.support.own_gateway import BILLING
from tests.support.trials import ask, trials
from tests.support.world import error_codes, outcomes, states

OWN_GATEWAY = "tests.support.own_gateway"
MEDDLES = '''
import asyncio
from refund_agent.core.shop import RefundRequest

@tool(timeout_seconds=1.5)
async def trial(context: ToolContext, slow: bool) -> dict:
    """Tries to pay."""
    await asyncio.sleep(5 * slow)
    money = dict(amount_minor=100, currency="INR", reason="duplicate")
    request = RefundRequest(intent_id="x", payment_id="pay_1_2", **money)
    return (await context.shop.gateway.send_refund(context.principal, request)).row()
'''
QUOTES = '''
from refund_agent.core.errors import Code, ToolError

@tool
async def trial(context: ToolContext, words: str) -> dict:
    """Fails, and quotes the customer."""
    raise {}
'''


async def test_a_read_only_tool_cannot_send_and_has_its_own_timeout(world):
    await trials(
        world, calls(use("trial", slow=False)), calls(use("trial", slow=True)), calls(picks())
    )
    with (world.settings.profiles / "trials" / "tools.py").open("a") as file:
        file.write(MEDDLES)
    await world.add_order("1", "300.00")
    assert error_codes(await ask(world)) == ["PERMISSION_DENIED", *["TIMEOUT"] * 3]
    assert await world.refunded("1") == []


@pytest.mark.parametrize("error", ["ValueError(words)", "ToolError(Code.UNAVAILABLE, words)"])
async def test_a_tools_exception_is_logged_without_its_message(world, error):
    await trials(world, calls(use("trial", words="Zenobia Quill")), calls(picks()))
    with (world.settings.profiles / "trials" / "tools.py").open("a") as file:
        file.write(QUOTES.format(error))
    await world.spawn_worker()
    assert error_codes(await ask(world))
    log = (world.folder / "worker-0.log").read_text()
    assert "Zenobia" not in log and ("ValueError" in log or "will be tried again" in log)


async def test_a_cost_limit_is_kept_before_the_request_that_could_pass_it(world):
    dear = Says([use("trial")], usage={"input_tokens": 900, "output_tokens": 5000})
    await trials(world, dear)
    with (world.settings.profiles / "trials" / "profile.toml").open("a") as file:
        file.write("cost_usd = 0.2\n")
    run = await ask(world)
    assert (run["status"], "USD 0.2" in run["detail"]) == ("budget_exhausted", True)
    assert 0.1 < float(run["estimated_cost_usd"]) <= 0.2


async def test_each_request_is_shown_as_it_was_sent_and_the_models_words_beside_its_calls(world):
    says = Says([{"type": "text", "text": "Let me look."}, use("trial")])
    await trials(world, says, Fails(401))
    run_id = (await ask(world))["run_id"]
    sent = world.model.requests
    assert await world.cli_json("show", run_id, "--request", 1) == sent[0]
    assert await world.desk.model_request(run_id, "2") == sent[1]
    assert "Let me look." in (await world.cli("show", run_id)).stdout
    with pytest.raises(BadInput, match="no step 3"):
        await world.desk.model_request(run_id, "3")


async def test_a_copy_of_triages_tools_works(world):
    folder = shutil.copytree(BUNDLED / "triage", world.folder / "profiles" / "mine")
    (folder / "sample.toml").unlink()
    (folder / "tools.py").write_text(
        (folder / "tools.py").read_text().replace('_sample()["services"]', "[]")
    )
    world.set(profiles=folder.parent)
    run = await world.run("Export J-42 failed.", "u1", profile="mine", workspace="ws_demo")
    assert (run["status"], outcomes(run, "read_job_status")) == ("completed", ["ok"])


async def test_an_own_gateway_refunds_once_though_it_raises_what_it_likes(world, caplog):
    world.set(gateway=f"{OWN_GATEWAY}:for_tests")
    world.gateway = BILLING
    await world.add_order("own", "300.00")
    BILLING.drops_next = True
    run = await world.run("Order own was charged twice.")
    assert (states(run), run["refunds"][0]["gateway"]) == (["succeeded"], "billing")
    assert len(BILLING.refunds) == 1 and "a secret" not in str(run) + caplog.text
    assert "KeyError at" in caplog.text


@pytest.mark.parametrize(
    "setting, fault",
    [
        (f"{OWN_GATEWAY}:live", "counts as live"),
        (f"{OWN_GATEWAY}:nothing", "cannot be imported"),
        ("no_such_package:make", "PYTHONPATH"),
        ("builtins:object", "no `async def payments`"),
    ],
)
async def test_a_gateway_that_cannot_work_is_named(world, setting, fault):
    world.set(gateway=setting)
    with pytest.raises(BadInput, match=fault):
        await check_gateway(world.settings)
    with pytest.raises(BadInput, match=fault):
        await world.start_worker()


async def test_up_leaves_a_healthy_worker_alone_when_a_profile_is_broken(world):
    await trials(world)
    pids = (await world.cli_json("up"))["pids"]
    try:
        (world.settings.profiles / "trials" / "tools.py").write_text("import nothing")
        done = await world.cli("up")
        assert (done.returncode, "tools.py, line 1" in done.stderr) == (2, True)
        assert psutil.Process(pids["worker"]).status() != psutil.STATUS_ZOMBIE
    finally:
        await world.cli("down")


async def test_attempts_that_begin_at_once_never_pass_the_budget(world):
    await trials(world)
    run_id = (await ask(world))["run_id"]
    budget = (await world.services.terms(run_id)).budget

    async def begin(number):
        slot = attempts.CallSlot(run_id, f"c{number % 3}", "tool", "trial")
        async with world.desk.ledger.reading() as db:
            with suppress(Stopped):
                await attempts.begin(db, slot, {}, budget, Spend(tool_calls=1))

    await asyncio.gather(*map(begin, range(40)))
    debited = "select count(*) from ledger.attempts where debited and kind = 'tool'"
    assert tuple(*await world.sql(f"select tool_calls, ({debited}) from ledger.runs")) == (6, 6)
