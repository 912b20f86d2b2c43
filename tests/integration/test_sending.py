"""One refund through any fault of a real gateway, with its real client."""

import asyncio

import pytest
from temporalio import activity

from refund_agent.backends import store
from refund_agent.changes import gate, sending
from refund_agent.changes.moves import MAX_SENDS
from refund_agent.changes.refund import paying
from refund_agent.ledger.database import DatabaseDown
from tests.support.fakes.claude import calls, refund, report
from tests.support.fakes.localstripe import LocalStripe
from tests.support.fakes.razorpay import FakeRazorpay
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import error_codes, eventually, outcomes, reset, states

both = pytest.mark.parametrize("fake", [FakeStripe, FakeRazorpay])


def sends(run):
    return outcomes(run, "issue_refund", "gate")


def lagging(gateway):
    gateway.hide_new_refunds = gateway.totals_lag = True


@both
async def test_a_lost_reply_is_unknown_until_the_look_up_finds_the_refund(world, fake):
    gateway = await world.use_gateway(fake())
    gateway.fail_next("commit_then_drop")
    await world.add_order("1", "25.00")
    run = await world.run()

    assert (sends(run), len(gateway.sends)) == (["unknown"], 1)
    assert [(one["state"], one["verified"]) for one in run["refunds"]] == [("succeeded", True)]
    assert await world.sql("select from ledger.audit where event = 'refund_unknown'")


@both
async def test_a_refund_that_is_listed_late_is_resent_with_the_same_key_and_body(world, fake):
    world.set(send_timeout_seconds=1)
    gateway = await world.use_gateway(fake())
    lagging(gateway)
    gateway.fail_next("commit_then_drop", "409", "429")
    await world.add_order("1", "300.00")
    run = await world.run()

    assert sends(run) == ["unknown", "unknown", "error", "ok"]
    assert all(send == gateway.sends[0] for send in gateway.sends)
    assert gateway.sends[0].key == run["refunds"][0]["intent_id"]
    assert (len(gateway.refunds), run["budget"]["tool_calls"]["used"]) == (1, 2 + 1)


async def test_a_timeout_a_409_and_a_500_never_mark_a_refund_failed(world):
    world.set(send_timeout_seconds=1)
    razorpay = await world.use_gateway(FakeRazorpay())
    lagging(razorpay)
    razorpay.hang_seconds = 1.5
    razorpay.fail_next("commit_then_hang", "409", "500")
    await world.add_order("1", "300.00")
    run = await world.run()

    assert (states(run), [one.amount for one in razorpay.refunds]) == (["succeeded"], [30000])
    assert all(send == razorpay.sends[0] for send in razorpay.sends)
    assert not await world.sql("select from ledger.audit where event = 'refund_failed'")


async def test_a_refusal_of_the_only_send_is_a_failure_and_forces_approval_next_time(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("refuse")
    await world.add_order("1", "300.00")
    run = await world.run()

    assert (run["status"], states(run), run["action_taken"]) == ("escalated", ["failed"], "none")
    assert (await world.run())["state"] == "waiting_for_approval"


async def test_a_refusal_of_a_resend_keeps_the_money_reserved(world):
    stripe = await world.use_gateway(FakeStripe())
    lagging(stripe)
    stripe.honours_keys = False
    stripe.fail_next("commit_then_drop", "refuse")
    await world.add_order("1", "300.00")
    run = await world.run()

    assert (run["status"], run["action_taken"]) == ("escalated", "refund_unknown")
    assert (await world.run())["refunds"] == []
    assert len(stripe.refunds) == 1


async def test_a_stored_500_is_resent_a_bounded_number_of_times_and_stays_unknown(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("500")
    await world.add_order("1", "300.00")
    run = await world.run()

    assert (states(run), len(stripe.sends)) == (["unknown"], MAX_SENDS)
    assert {case["kind"] for case in run["cases"]} == {"unknown"}


async def test_an_empty_budget_neither_stops_a_resend_nor_hides_the_refund(world):
    world.change_profile(tool_calls=3)  # the two reads that code makes first, and the refund
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("commit_then_drop", "html")
    for order_id in "12":
        await world.add_order(order_id, "300.00")
    await world.use_model(calls(refund("1")), report(), calls(refund("2")), report())

    assert [states(await world.run()) for _ in range(2)] == [["succeeded"]] * 2
    assert len(stripe.sends) == 3


async def test_a_failed_ledger_write_after_the_send_finds_the_refund_though_its_key_expired(
    world, monkeypatch
):
    stripe = await world.use_gateway(FakeStripe())

    async def fail(*_):
        stripe.expire_keys()
        raise DatabaseDown(OSError("connection lost"))

    monkeypatch.setattr(gate, "record_answer", fail)
    await world.add_order("1", "12.00")
    run = await world.run()

    assert (states(run), sends(run), len(stripe.sends)) == (["succeeded"], ["unknown"], 1)


async def test_nothing_is_resent_after_twelve_hours(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("hang_then_commit")
    world.set(send_timeout_seconds=2)
    await world.add_order("1", "12.00")
    run_id = await world.start()
    await stripe.wait_for_send()
    await world.sql("update ledger.intents set first_sent_at = now() - interval '13 hours'")

    assert (states(await world.finished(run_id)), len(stripe.sends)) == (["unknown"], 1)


@pytest.mark.parametrize("notices", [True, False])
async def test_a_stalled_attempt_makes_no_second_refund_and_overwrites_nothing(
    world, monkeypatch, notices
):
    """One that froze before its last glance at the clock does not send. Otherwise the key holds."""
    stripe = await world.use_gateway(FakeStripe())
    world.set(send_timeout_seconds=2, heartbeat_seconds=2)
    await world.add_order("1", "300.00")
    real_send, thaw = sending.answer_to, asyncio.Event()

    async def freeze_once(*args):
        monkeypatch.setattr(sending, "answer_to", real_send)
        with monkeypatch.context() as frozen:
            frozen.setattr(activity, "heartbeat", lambda: None)
            await thaw.wait()
        return await real_send(*args[:-1], args[-1] if notices else float("inf"))

    monkeypatch.setattr(sending, "answer_to", freeze_once)
    run = await world.run()
    assert sends(run) == ["unknown", "ok"]
    stripe.set_refund_status(stripe.refunds[0].refund_id, "failed")
    await world.desk.reconcile()
    thaw.set()
    unreported = "select from ledger.attempts having count(finished_at) = count(*)"
    await eventually(lambda: world.sql(unreported))

    run = await world.desk.view(run["run_id"])
    assert (sends(run)[0], len(stripe.sends)) == (("error", 1) if notices else ("ok", 2))
    assert (states(run), len(stripe.refunds)) == (["failed"], 1)


async def test_money_left_unpaid_goes_to_a_person_whatever_the_model_reports(world):
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("refuse", "refuse")
    one, two, three = [
        calls(refund(n, (await world.add_order(n, "300.00"))[1], "300")) for n in "123"
    ]
    await world.use_model(one, report(status="refused"), two, three, report())

    assert [(await world.run())["status"] for _ in range(2)] == ["escalated"] * 2


@pytest.mark.parametrize(
    ("fake", "currency", "total", "amount", "on_the_wire"),
    [(FakeStripe, "JPY", "45000", "300", 300), (FakeRazorpay, "KWD", "12.000", "4.250", 4250)],
)
async def test_the_approver_the_ledger_and_the_gateway_agree_on_units(
    world, fake, currency, total, amount, on_the_wire
):
    world.change_profile(without_approval="0", cap="1000", daily_total="0")
    toml = world.folder / "profiles" / "refund" / "profile.toml"
    toml.write_text(toml.read_text().replace("limits.INR", f"limits.{currency}"))
    gateway = await world.use_gateway(fake())
    [payment] = await world.add_order("1", total, captures=1, currency=currency)
    await world.use_model(calls(refund("1", payment, amount, "customer_request")), report())
    waiting = await world.run()
    run = await world.approve(waiting)

    assert waiting["pending_approval"]["amount"] == run["refunds"][0]["amount"] == amount
    assert [one.amount for one in gateway.refunds] == [on_the_wire]


async def test_a_staff_refund_during_the_wait_stops_ours(world):
    stripe = await world.use_gateway(FakeStripe())
    twin, _ = await world.add_order("1", "2000.00")
    waiting = await world.run()
    stripe.add_refund(twin, 200_000)

    assert (states(await world.approve(waiting)), stripe.sends) == (["denied"], [])


async def test_a_duplicate_that_the_shop_never_recorded_is_refunded_though_search_then_fails(world):
    stripe = await world.use_gateway(FakeStripe())
    await world.add_order("1", "2000.00", captures=1)
    unrecorded = stripe.add_payment("1", 200_000, "INR")
    waiting = await world.run()
    stripe.search_down = True
    await world.approve(waiting)

    assert [one.payment_id for one in stripe.refunds] == [unrecorded]


async def test_a_gateway_that_cannot_be_read_is_unavailable_and_never_no_refunds(world):
    stripe = await world.use_gateway(FakeStripe())
    await world.add_order("1", "300.00")
    stripe.reads_down = True
    run = await world.run()

    assert set(error_codes(run, "get_refund_status")) == {"UNAVAILABLE"}
    assert (run["status"], stripe.sends) == ("escalated", [])


async def test_a_changed_gateway_setting_sends_an_open_intent_nowhere(world):
    stripe = await world.use_gateway(FakeStripe())
    await world.add_order("1", "2000.00")
    waiting = await world.run()
    razorpay = await world.use_gateway(FakeRazorpay())
    await world.restart_worker()
    run = await world.approve(waiting)

    assert (states(run), stripe.sends, razorpay.sends) == (["denied"], [], [])
    assert "no longer stripe" in run["refunds"][0]["detail"]


async def test_play_money_from_the_sandbox_does_not_count_at_a_real_gateway(world):
    await world.add_order("1", "300.00")
    await world.run()
    await world.use_gateway(FakeStripe())
    async with world.desk.ledger.transaction() as db:
        await store.drop_shop(db, store.MAIN_SHOP)
    await world.add_order("1", "300.00")
    await world.restart_worker()

    assert states(await world.run()) == ["succeeded"]


async def test_a_server_with_no_idempotency_and_no_ceiling_still_gets_one_refund(
    world, monkeypatch
):
    async def lose_the_reply(*_):
        raise DatabaseDown(OSError("connection lost"))

    monkeypatch.setattr(gate, "record_answer", lose_the_reply)
    server = await world.use_gateway(LocalStripe())
    await world.add_order("1", "300.00")
    await world.start_worker()
    await asyncio.gather(*(world.run() for _ in range(4)))

    assert [one.amount for one in server.refunds] == [30_000]


class TestDuringASend:
    @pytest.fixture
    async def run_id(self, world):
        stripe = await world.use_gateway(FakeStripe())
        stripe.honours_keys = stripe.has_ceiling = False
        stripe.fail_next("hang_then_commit")
        await world.add_order("1", "300.00")
        run_id = await world.start()
        await stripe.wait_for_send()
        return run_id

    async def test_a_cancel_waits_for_the_reply(self, world, run_id):
        await (await world.handle(run_id)).cancel()
        await eventually(lambda: world.sql("select from ledger.runs where stopping"))
        world.gateway.release()
        run = await world.finished(run_id)

        assert (run["status"], run["action_taken"], sends(run)) == (
            "cancelled",
            "refund_issued",
            ["ok"],
        )
        assert run["refunds"][0]["refund_id"] in run["customer_message"]

    async def test_a_terminated_run_is_closed_and_its_late_reply_is_kept(self, world, run_id):
        await (await world.handle(run_id)).terminate()
        assert (await world.desk.reconcile()).runs_closed == 1
        assert (await world.desk.view(run_id))["action_taken"] == "refund_unknown"
        assert (await world.run())["refunds"] == []

        world.gateway.release()
        await eventually(lambda: world.sql("select from ledger.intents where state = 'succeeded'"))
        assert len(world.gateway.refunds) == 1

    async def test_a_reset_does_nothing_twice_then_or_after_the_run_has_closed(self, world, run_id):
        await reset(world, run_id)
        await eventually(lambda: world.sql("select from ledger.attempts where outcome = 'unknown'"))
        world.gateway.release()
        await (await world.handle(run_id)).result()
        run = await world.desk.view(run_id)
        await reset(world, run_id)
        await (await world.handle(run_id)).result()

        assert (run["status"], len(world.gateway.sends)) == ("completed", 1)
        assert await world.desk.view(run_id) == run


async def after_the_second_send(world, monkeypatch, happening):
    """Runs a ticket on four duplicate charges. Returns it, and how often its grant was judged."""
    real_send, real_judge, sent, judged = sending.answer_to, paying.judge_again, [], []

    async def send(*args):
        sent.append(await real_send(*args))
        if len(sent) == 2 and happening:
            await world.tamper(happening)
        return sent[-1]

    monkeypatch.setattr(sending, "answer_to", send)
    monkeypatch.setattr(paying, "judge_again", lambda *args: judged.append(1) or real_judge(*args))
    await world.add_order("1", "100.00", captures=5)
    return await world.run(), len(judged)


async def test_one_judgement_covers_every_leg_while_nothing_else_happens(world, monkeypatch):
    run, judged = await after_the_second_send(world, monkeypatch, None)
    assert (states(run), judged) == (["processing"] * 4, 1)


@pytest.mark.parametrize(
    ("happening", "state"),
    [
        (
            "insert into ledger.lost_runs (run_id, order_id) values ('run_lost', '1')",
            "awaiting_approval",
        ),
        ("update ledger.intents set expires_at = now() where state = 'approved'", "expired"),
        ("update ledger.runs set stopping = true", "cancelled"),
    ],
)
async def test_what_happens_between_two_legs_stops_the_rest(world, monkeypatch, happening, state):
    run, _ = await after_the_second_send(world, monkeypatch, happening)
    assert states(run) == ["processing", "processing", state, state]


async def test_an_approver_who_is_revoked_between_two_legs_pays_no_third(world, monkeypatch):
    real_send, token = sending.answer_to, await world.desk.add_approver("asha", {"INR": 500_000})

    async def send(*args):
        answer = await real_send(*args)
        if len(await world.refunded("1")) == 2:
            await world.tamper("update ledger.approvers set last_revoked_at = now()")
        return answer

    monkeypatch.setattr(sending, "answer_to", send)
    await world.add_order("1", "500.00", captures=5)
    run = await world.approve(await world.run(), token=token)
    assert states(run) == ["processing"] * 2 + ["awaiting_approval"] * 2
