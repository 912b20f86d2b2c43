"""The approval gate: what counts as a person's word, and what it allows."""

import asyncio
import json

import pytest

from refund_agent.agent.signals import take
from refund_agent.ledger import approvers
from refund_ops.desk import ruling_on
from tests.support.fakes.claude import calls, look_ups, refund, report, results_in, use
from tests.support.fakes.stripe import FakeStripe
from tests.support.hooks import After
from tests.support.world import eventually, reset, states


def payload_of(run, **changes):
    named = {key: run["pending_approval"][key] for key in ("intent_id", "payment_id", "amount")}
    return named | {"approver": "asha"} | changes


async def signals_taken(world, run_id, count):
    async def taken():
        run = await world.desk.view(run_id)
        return run if len(run["signals"]) >= count else None

    return await eventually(taken)


@pytest.fixture
async def waiting(world):
    await world.add_order("1", "2000.00")
    run = await world.run()
    assert run["state"] == "waiting_for_approval"
    return run


async def test_above_the_threshold_nothing_moves_until_a_raw_signal_approves(world, waiting):
    assert (waiting["action_taken"], await world.refunded("1")) == ("refund_proposed", [])

    await (await world.handle(waiting["run_id"])).signal("approve_refund", payload_of(waiting))
    run = await world.finished(waiting["run_id"])

    assert (run["status"], run["refunds"][0]["approver"]) == ("completed", "asha")
    assert await world.refunded("1") == ["2000.00"]


async def test_a_wrong_signal_changes_nothing_and_is_recorded_with_its_reason(world, waiting):
    good = payload_of(waiting)
    wrong = [
        ([], "one JSON object"),
        (["yes"], "one JSON object"),
        ([good, good], "one JSON object"),
        ([b"\x00\x01"], "one JSON object"),
        ([json.loads("[" * 199 + "]" * 199)], "one JSON object"),
        ([{}], "malformed"),
        ([good | {"amount": 2000.0}], "malformed"),
        ([good | {"approver": " "}], "malformed"),
        ([good | {"amount": "2000.01"}], "amount"),
        ([good | {"payment_id": "pay_1_1"}], "payment"),
        ([good | {"intent_id": "ri_other"}], "no refund request"),
    ]
    handle = await world.handle(waiting["run_id"])
    for args, _ in wrong:
        await handle.signal("approve_refund", args=args)
    run = await signals_taken(world, waiting["run_id"], len(wrong))

    for receipt, (_, reason) in zip(run["signals"], wrong, strict=True):
        assert not receipt["counted"]
        assert reason in receipt["reason"]
    assert (run["state"], await world.refunded("1")) == ("waiting_for_approval", [])
    assert (await world.approve(run, amount="2000"))["status"] == "completed"


async def test_an_approval_is_used_once(world, waiting):
    receipts = await asyncio.gather(*(world.rule(waiting, approver=name) for name in "abc"))
    await world.finished(waiting["run_id"])
    late = await world.rule(waiting, "reject_refund")

    assert [receipt.counted for receipt in receipts].count(True) == 1
    assert not late.counted
    assert "no longer waiting" in late.reason
    assert await world.refunded("1") == ["2000.00"]


async def test_the_wait_for_a_person_does_not_use_up_the_deadline(world, waiting):
    await world.sql(
        """update ledger.runs set deadline = deadline - interval '2 days',
            clock_stopped_at = clock_stopped_at - interval '2 days'"""
    )
    run = await world.approve(waiting)
    [(left,)] = await world.sql("select deadline - closed_at from ledger.runs")

    assert run["status"] == "completed"
    assert 0 < left.total_seconds() < 120


async def test_a_request_that_nobody_answers_expires_and_is_handed_over(world):
    world.change_profile(approval_hours=1 / 3600)
    await world.add_order("1", "2000.00")
    run = await world.finished(await world.start())

    assert (run["status"], states(run), await world.refunded("1")) == ("escalated", ["expired"], [])


async def test_the_ledgers_clock_refuses_a_late_approval_before_any_timer_fires(world, waiting):
    await world.sql("update ledger.intents set expires_at = now()")
    receipt = await world.rule(waiting)

    assert (receipt.counted, receipt.reason) == (False, "That request has expired.")
    assert await world.refunded("1") == []


async def test_a_rejection_ends_asking_and_forces_approval_in_later_runs(world):
    await world.add_order("1", "2000.00")
    small = calls(refund("1", "pay_1_2", "500.00"))
    await world.use_model(calls(refund("1", "pay_1_2", "2000.00")), small, report(), small)
    run = await world.reject(await world.run())

    assert (states(run), run["status"]) == (["rejected", "denied"], "policy_blocked")
    assert (await world.run())["state"] == "waiting_for_approval"


async def test_a_stale_approval_does_not_answer_the_next_request(world):
    await world.add_order("1", "2000.00")
    await world.add_order("2", "2000.00")
    await world.use_model(
        calls(refund("1", "pay_1_2", "2000.00")), calls(refund("2", "pay_2_2", "2000.00")), report()
    )
    first = await world.run()
    second = await world.reject(first)

    assert not (await world.rule(first)).counted
    run = await world.desk.view(first["run_id"])
    assert run["pending_approval"] == second["pending_approval"]
    assert [signal["counted"] for signal in run["signals"]] == [True, False]
    assert await world.refunded("1") == await world.refunded("2") == []


async def test_an_approved_amount_is_never_trimmed_to_what_is_left(world, waiting):
    await world.add_refund("rf_staff", "pay_1_2", "1700.00")
    run = await world.approve(waiting)

    assert (states(run), await world.refunded("1")) == (["denied"], [])
    assert run["status"] == "escalated"
    assert "did not go through" in run["customer_message"]


async def test_an_approval_that_beats_the_request_activity_is_kept(world):
    released = asyncio.Event()
    world.interceptors.append(After("issue_refund", released.wait))
    await world.add_order("1", "2000.00")
    run = await world.run()  # the row is visible, and the activity is stalled

    assert (await world.rule(run)).counted
    released.set()
    assert (await world.finished(run["run_id"]))["status"] == "completed"
    assert await world.refunded("1") == ["2000.00"]


async def test_a_rejected_refund_and_a_look_up_in_one_turn_each_get_an_answer(world):
    await world.add_order("1", "2000.00")
    turn = calls(
        use("get_order", "toolu_a", order_id="1"), refund("1", "pay_1_2", "2000", id="toolu_b")
    )
    model = await world.use_model(turn, report())
    run = await world.reject(await world.run())

    answers = model.requests[-1]["messages"][-1]["content"]
    assert [(a["tool_use_id"], a["is_error"]) for a in answers] == [
        ("toolu_a", False),
        ("toolu_b", True),
    ]
    assert results_in(model.requests[-1])[1]["data"]["state"] == "rejected"
    assert (run["status"], await world.refunded("1")) == ("refused", [])


async def test_limits_that_tightened_during_the_wait_bind(world, waiting):
    world.change_profile(cap="1500.00")
    await world.restart_worker()

    assert states(await world.approve(waiting)) == ["denied"]
    assert await world.refunded("1") == []


async def test_a_cancel_during_the_wait_releases_the_money(world, waiting):
    run = await world.desk.cancel(waiting["run_id"])

    assert (run["status"], states(run), run["action_taken"]) == ("cancelled", ["cancelled"], "none")
    assert not (await world.rule(waiting)).counted
    assert (await world.run())["state"] == "waiting_for_approval"


@pytest.mark.parametrize("is_local", [False, True])
async def test_a_cancel_as_a_look_up_completes_stops_everything_after_it(world, is_local):
    """Temporal holds a cancel back during a local activity, so one more step may begin."""

    async def cancel():
        await (await world.handle(await started)).cancel()

    if not is_local:
        await world.use_gateway(FakeStripe())
    started = asyncio.get_running_loop().create_future()
    world.interceptors.append(After("get_order", cancel))
    await world.add_order("1", "500.00")
    model = await world.use_model(
        calls(use("get_order", order_id="1")), calls(refund("1", "pay_1_2", "500"))
    )
    started.set_result(await world.start())
    run = await world.finished(await started)

    assert (run["status"], run["refunds"]) == ("cancelled", [])
    assert len(model.requests) in ((1, 2) if is_local else (1,))


class TestVerifiedApprovers:
    @pytest.fixture(autouse=True)
    async def tokens(self, world):
        world.set(verify_approvers=True)
        limits = {"asha": 500_000, "junior": 150_000}
        async with world.desk.ledger.transaction() as db:
            return {name: await approvers.add(db, name, {"INR": limits[name]}) for name in limits}

    async def test_only_a_current_approvers_own_proof_within_their_limit_counts(
        self, world, tokens, waiting
    ):
        async with world.desk.ledger.transaction() as db:
            revoked = await approvers.add(db, "left", {"INR": 500_000})
            await approvers.revoke(db, "left")
        tries = [("asha", None), ("asha", "guess"), ("asha", tokens["junior"]), ("left", revoked)]
        for name, token in [*tries, ("nobody", tokens["asha"]), ("junior", tokens["junior"])]:
            assert not (await world.rule(waiting, approver=name, token=token)).counted
        assert await world.refunded("1") == []

        await world.approve(waiting, token=tokens["asha"])
        assert await world.refunded("1") == ["2000.00"]

    async def test_a_proof_read_from_a_history_approves_nothing_else(self, world, tokens, waiting):
        await world.add_order("2", "2000.00")
        other = await world.run("Order 2 was charged twice.")
        options = ("--approver", "asha", "--print-signal")
        token = {"REFUND_AGENT_APPROVER_TOKEN": tokens["asha"]}
        rejection = await world.cli_json("reject", waiting["run_id"], *options, **token)

        handle = await world.handle(waiting["run_id"])
        await handle.signal("approve_refund", rejection)
        stolen = payload_of(other, proof=rejection["proof"])
        await (await world.handle(other["run_id"])).signal("reject_refund", stolen)
        await handle.signal("reject_refund", rejection)
        run = await world.finished(waiting["run_id"])

        assert [signal["counted"] for signal in run["signals"]] == [False, True]
        assert not (await signals_taken(world, other["run_id"], 1))["signals"][0]["counted"]
        kept = (await handle.fetch_history()).to_json() + str(
            await world.sql("table ledger.approvers")
        )
        assert tokens["asha"] not in kept

    async def test_a_personal_limit_binds_in_sum_on_one_order(self, world, tokens):
        await world.add_order("1", "1200.00", captures=3)
        await world.use_model(*(calls(refund("1", f"pay_1_{n}", "1200")) for n in (2, 3)))
        junior = {"approver": "junior", "token": tokens["junior"]}
        second = await world.approve(await world.run(), **junior)

        assert "limit" in (await world.rule(second, **junior)).reason

    async def test_two_approvals_at_once_cannot_pass_a_personal_limit(self, world, tokens):
        await world.add_order("1", "1200.00", captures=3)
        await world.use_model(*(calls(refund("1", f"pay_1_{n}", "1200")) for n in (2, 3)))
        runs = [await world.run(), await world.run()]

        async def approve(run):
            ruling = ruling_on(
                run["pending_approval"], "approve_refund", "junior", None, tokens["junior"]
            )
            async with world.desk.ledger.transaction() as db:
                args = (run["run_id"], "s", "approve_refund", [ruling.model_dump()])
                receipt = await take(db, *args, verify=True)
                await asyncio.sleep(0.3)  # uncommitted while the other is judged
            return receipt.counted

        assert sorted(await asyncio.gather(*map(approve, runs))) == [False, True]

    async def test_a_run_opened_under_verification_keeps_it(self, world, waiting):
        world.set(verify_approvers=False)
        await world.desk.accept_settings("asha")
        await world.restart_worker()

        assert "no proof" in (await world.rule(waiting)).reason


@pytest.mark.parametrize(
    "key",
    [
        {"stripe_api_key": "sk_live_x"},
        {"stripe_api_key": "rk_live_x"},
        {"razorpay_key_id": "rzp_live_x"},
    ],
)
async def test_a_worker_with_a_live_key_refuses_to_start_unverified(world, key):
    world.set(**key, stripe_api_base="http://127.0.0.1:9", razorpay_api_base="http://127.0.0.1:9")
    with pytest.raises(Exception, match="REFUND_AGENT_VERIFY_APPROVERS"):
        await world.start_worker()


async def test_a_pause_holds_an_approved_refund_with_its_clock_stopped_until_resume(world):
    world.change_profile(deadline_seconds=60)
    await world.add_order("1", "500.00")
    await world.use_model(look_ups("1"), calls(refund("1", "pay_1_2", "500")), report())
    assert (await world.cli("pause")).returncode == 0
    run_id = await world.start()

    await eventually(
        lambda: world.sql("select from ledger.runs where clock_stopped_at is not null")
    )
    held = await world.desk.view(run_id)
    assert (held["state"], states(held), await world.refunded("1")) == ("running", ["approved"], [])

    assert (await world.cli("resume")).returncode == 0
    run = await world.finished(run_id)
    assert (run["status"], await world.refunded("1")) == ("completed", ["500.00"])
    assert run["budget"]["deadline"] > held["budget"]["deadline"]
    audited = await world.sql(
        "select event from ledger.audit where run_id is null order by audit_id"
    )
    assert [row["event"] for row in audited] == ["paused", "resumed"]


async def test_a_refund_that_expires_during_a_pause_is_released_and_handed_over(world):
    world.change_profile(approval_hours=2 / 3600)
    await world.add_order("1", "500.00")
    await world.sql("update ledger.installation set paused = true")
    run = await world.finished(await world.start())

    assert (run["status"], states(run), await world.refunded("1")) == ("escalated", ["expired"], [])


async def test_a_reset_past_an_earlier_refund_keeps_the_clock_stopped(world):
    await world.add_order("1", "500.00")
    await world.add_order("2", "2000.00")
    both = calls(refund("1", "pay_1_2", "500")), calls(refund("2", "pay_2_2", "2000"))
    await world.use_model(*both, report())
    before = await world.run()
    await reset(world, before["run_id"])

    async def waits_again():
        history = await (await world.handle(before["run_id"])).fetch_history()
        return "timerStarted" in history.to_json()

    await eventually(waits_again)
    after = await world.desk.view(before["run_id"])
    assert after["state"] == "waiting_for_approval"
    assert after["budget"]["deadline"] == before["budget"]["deadline"]


async def test_a_paused_refund_can_be_cancelled(world):
    await world.add_order("1", "500.00")
    await world.sql("update ledger.installation set paused = true")
    run_id = await world.start()
    await eventually(
        lambda: world.sql("select from ledger.runs where clock_stopped_at is not null")
    )

    run = await world.desk.cancel(run_id)
    assert (run["status"], states(run)) == ("cancelled", ["cancelled"])
