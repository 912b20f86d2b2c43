"""An approved refund is seen through, and nothing owed is dropped."""

import asyncio
import json
import socket
from datetime import UTC

import asyncpg
import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from activities import boundary
from refund_agent.backends import store
from refund_agent.changes.moves import MAX_SENDS, NEXT_STATES
from refund_agent.core.errors import BadInput, NotSent
from refund_agent.ledger import grant_store as legs
from refund_agent.ledger.database import Database
from refund_ops.desk import ruling_on
from refund_ops.testing.gateway_contract import WHO, ask
from tests.support.exports import EMAIL, WHEN, charge, import_texts, shopify, table
from tests.support.fakes.claude import HANG, calls, look_ups, refund, report, use
from tests.support.fakes.razorpay import FakeRazorpay
from tests.support.fakes.stripe import FakeStripe
from tests.support.hooks import After
from tests.support.webhooks import webhook
from tests.support.world import PATIENCE_SECONDS, error_codes, eventually, open_cases, states

STOP = "Stop, do not refund it. My bank has reversed the charge."


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr(boundary, "MAX_DELAY_SECONDS", 0.5)


@pytest.fixture
async def stripe(world):
    return await world.use_gateway(FakeStripe())


async def waiting_run(world, total="2000.00", **order):
    await world.add_order("1", total, **order)
    run = await world.run()
    assert run["state"] == "waiting_for_approval"
    return run


async def signal(world, run, name, payload):
    """As another program would send it. Returns its receipt."""
    before = len((await world.desk.view(run["run_id"]))["signals"])
    await (await world.handle(run["run_id"])).signal(name, payload)

    async def receipts():
        return (await world.desk.view(run["run_id"]))["signals"][before:]

    return (await eventually(receipts))[0]


def approval(run, **changes):
    named = {key: run["pending_approval"][key] for key in ("intent_id", "payment_id", "amount")}
    return named | {"approver": "asha"} | changes


async def pause(world, paused=True):
    await world.desk.set_paused(paused, "asha", None)


@pytest.mark.parametrize("fake", [FakeStripe, FakeRazorpay])
async def test_throttling_spends_no_send_and_needs_no_person(world, fake):
    gateway = await world.use_gateway(fake())
    gateway.fail_next(*["429"] * MAX_SENDS)
    run = await world.approve(await waiting_run(world))

    assert (run["status"], run["cases"], len(gateway.refunds)) == ("completed", [], 1)
    assert [row["sends"] for row in await world.sql("table ledger.intents")] == [1]


@pytest.mark.parametrize("fake", [FakeStripe, FakeRazorpay])
async def test_a_gateway_that_never_connects_was_certainly_not_asked(fake):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with fake() as server:
            gateway = server.gateway(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
            with pytest.raises(NotSent):
                await gateway.send_refund(WHO, ask("pi_1"))


async def test_reads_that_fail_past_the_deadline_send_nothing_and_lose_nothing(world, stripe):
    waiting = await waiting_run(world)
    stripe.reads_down = True
    await world.rule(waiting)
    await world.waits_for(waiting["run_id"], "gateway")
    await world.sql(
        """update ledger.runs set deadline = deadline - interval '1 day',
            clock_stopped_at = clock_stopped_at - interval '1 day'"""
    )
    looks = len(stripe.requests)
    await eventually(lambda: len(stripe.requests) > looks + 2)
    assert stripe.sends == []

    stripe.reads_down = False
    run = await world.finished(waiting["run_id"])
    assert (run["status"], run["cases"], len(stripe.refunds)) == ("completed", [], 1)


async def test_an_approval_that_expires_in_an_outage_opens_one_case(world, stripe):
    waiting = await waiting_run(world, captures=3)
    stripe.reads_down = True
    await world.rule(waiting)
    await world.sql("update ledger.intents set expires_at = now()")
    run = await world.finished(waiting["run_id"])

    assert (run["status"], states(run)) == ("escalated", ["expired"] * 2)
    assert [case["kind"] for case in run["cases"]] == ["unpaid"]
    assert "INR 4,000.00" in open_cases(run)["unpaid"]


async def test_a_long_wait_retries_a_minute_apart_and_can_still_be_cancelled(world, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(boundary, "FIRST_DELAY_SECONDS", 1_000)  # as after many attempts
    await world.add_order("1", "500.00")
    await pause(world)
    run_id = await world.start()
    handle = await world.handle(run_id)

    async def retry():
        pending = (await handle.describe()).raw_description.pending_activities
        return [one for one in pending if one.last_failure.message.startswith("Refunds are paused")]

    [due] = await eventually(retry)
    assert (
        60 <= due.next_attempt_schedule_time.seconds - due.last_attempt_complete_time.seconds <= 73
    )
    await handle.cancel()
    run = await world.finished(run_id)
    assert (run["status"], states(run), "unpaid" in open_cases(run)) == (
        "cancelled",
        ["cancelled"],
        True,
    )
    assert (
        len(
            await world.sql(
                "select from ledger.runs where closed_at < $1",
                due.next_attempt_schedule_time.ToDatetime(UTC),
            )
        )
        == 1
    )


async def test_one_leg_failing_leaves_the_others_standing_and_a_case_for_the_rest(world, stripe):
    stripe.fail_next("refuse")
    await world.add_order("1", "300.00", captures=3)
    run = await world.run()

    assert (run["status"], states(run)) == ("escalated", ["failed", "succeeded"])
    assert list(open_cases(run)) == ["failed"] and "INR 300.00" in open_cases(run)["failed"]


class TestMessages:
    async def test_one_that_comes_while_the_model_thinks_holds_back_a_grant(self, world):
        await world.add_order("1", "500.00")
        model = await world.use_model(HANG, calls(refund("1")), report(status="escalated"))
        run_id = await world.start()
        await eventually(lambda: model.requests)
        assert (await world.desk.reply(run_id, STOP)).counted
        model.released.set()
        run = await world.finished(run_id)

        assert (error_codes(run), run["refunds"]) == (["UNREAD_MESSAGE"], [])
        assert STOP in json.dumps(model.requests[-1])

    async def test_an_approval_that_could_not_see_one_does_not_count(self, world):
        waiting = await waiting_run(world)
        await world.stop_worker()
        await (await world.handle(waiting["run_id"])).signal("customer_message", {"text": STOP})
        approving = asyncio.create_task(
            world.cli("approve", waiting["run_id"], "--approver", "a", "-y")
        )

        async def signalled():
            history = await (await world.handle(waiting["run_id"])).fetch_history()
            return "approve_refund" in str(history.events[-3:])

        await eventually(signalled)
        await world.start_worker()
        assert "wrote again" in (await approving).stderr
        assert states(await world.desk.view(waiting["run_id"])) == ["awaiting_approval"]

        assert (
            await world.cli("approve", waiting["run_id"], "--approver", "a", "-y")
        ).returncode == 0
        await world.finished(waiting["run_id"])
        assert await world.refunded("1") == ["2000.00"]

    @pytest.mark.parametrize("text", [STOP, "Any news? Thank you."])
    async def test_a_signal_of_the_first_release_counts_and_the_decider_reads_first(
        self, world, text
    ):
        waiting = await waiting_run(world)
        await world.desk.reply(waiting["run_id"], text)
        assert (await signal(world, waiting, "approve_refund", approval(waiting)))["counted"]
        run = await world.finished(waiting["run_id"])

        assert error_codes(run, "verify_refund") == ["UNREAD_MESSAGE"]
        [leg] = run["refunds"]
        if text == STOP:
            assert (leg["state"], await world.refunded("1")) == ("cancelled", [])
            assert "wrote again" in open_cases(run)["unpaid"]
        else:
            assert (leg["state"], leg["approver"], run["status"]) == (
                "processing",
                "asha",
                "completed",
            )

    async def test_a_retry_does_not_overtake_one_that_came_while_the_worker_was_dead(self, world):
        await world.add_order("1", "500.00")
        await pause(world)
        doomed = await world.spawn_worker()
        run_id = await world.start()
        await world.waits_for(run_id, "pause")
        doomed.kill()
        await (await world.handle(run_id)).signal("customer_message", {"text": STOP})
        await pause(world, False)
        await world.start_worker()

        assert (states(await world.finished(run_id)), await world.refunded("1")) == (
            ["cancelled"],
            [],
        )

    async def test_an_approval_does_not_carry_over_to_another_refund(self, world):
        await world.use_model(calls(refund("1")), calls(refund("1", "pay_1_2", "1500")), report())
        waiting = await waiting_run(world)
        await world.desk.reply(waiting["run_id"], "I only need 1500 back.")
        run = await world.approve(waiting)

        assert (states(run), list(open_cases(run))) == (
            ["cancelled", "awaiting_approval"],
            ["unpaid"],
        )

    async def test_a_proof_covers_what_the_approver_saw(self, world):
        token = await world.desk.add_approver("asha", {"INR": 500_000})
        waiting = await waiting_run(world)
        ruling = ruling_on(waiting["pending_approval"], "approve_refund", "asha", None, token, 0)
        await world.desk.reply(waiting["run_id"], STOP)

        for seen in (1, None):
            forged = ruling.model_copy(update={"messages_seen": seen})
            assert (
                "proof"
                in (await world.desk.rule(waiting["run_id"], "approve_refund", forged)).reason
            )


@pytest.mark.parametrize(
    "script",
    [
        [look_ups("1")],
        [calls(use("get_payments", order_id="1"))],
        [calls(refund("1", "pay_1_2", "100"))],
        [look_ups("1"), calls(refund("1", reason="customer_request"))],
    ],
    ids=["asks for nothing", "reads half", "asks for too little", "asks for another reason"],
)
async def test_no_run_closes_over_money_that_is_proved_owed(world, script):
    world.change_profile(reasons_without_approval=["duplicate", "customer_request"])
    await world.add_order("1", "500.00")
    await world.use_model(*script, report())
    run = await world.run()

    assert (run["status"], "owed INR" in open_cases(run)["handed_over"]) == ("escalated", True)


async def test_rejecting_one_refund_does_not_excuse_another_that_is_owed(world):
    await world.use_model(calls(refund("1", reason="customer_request")), report(status="refused"))
    run = await world.reject(await waiting_run(world, "500.00"))
    assert (run["status"], "owed INR 500.00" in open_cases(run)["handed_over"]) == (
        "escalated",
        True,
    )


async def test_a_revoked_approvers_refund_waits_for_another(world):
    receiver = await webhook(world)
    world.set(verify_approvers=True)
    tokens = {
        name: await world.desk.add_approver(name, {"INR": 500_000}) for name in ("asha", "ben")
    }
    waiting = await waiting_run(world, captures=3)
    await pause(world)
    await world.rule(waiting, token=tokens["asha"])
    await world.desk.revoke_approver("asha")
    await world.desk.add_approver("asha", {"INR": 500_000})
    await pause(world, False)
    again = await world.waits_for(waiting["run_id"], "approval")

    assert ("revoked" in again["pending_approval"]["verdict"], await world.refunded("1")) == (
        True,
        [],
    )
    run = await world.approve(again, approver="ben", token=tokens["ben"])
    assert [(one["state"], one["approver"]) for one in run["refunds"]] == [
        ("processing", "ben")
    ] * 2
    await eventually(lambda: receiver.bodies("run.finished"))
    asked = [body["data"] for body in receiver.bodies("approval.needed")]
    assert [(one["amount"], len(one["legs"]), one["gateway"]) for one in asked] == [
        ("4000.00", 2, "sandbox")
    ] * 2


async def test_the_daily_total_holds_through_a_long_pause(world):
    world.change_profile(daily_total="2000.00")
    await pause(world)
    run_ids = []
    for order_id in "123":
        await world.add_order(order_id, "1000.00")
        run_ids.append(await world.start(f"Order {order_id} was charged twice."))
        await world.waits_for(run_ids[-1], "approval" if order_id == "3" else "pause")
        await world.tamper("update ledger.intents set moved_at = moved_at - interval '25 hours'")
        await world.tamper("update ledger.grants set created_at = created_at - interval '25 hours'")

    world.change_profile(daily_total="1000.00")
    await world.restart_worker()
    await pause(world, False)
    ended = [(await world.follow(run_id))["state"] for run_id in run_ids[:2]]
    assert sorted(ended) == ["finished", "waiting_for_approval"]


@pytest.mark.parametrize("key", ["sk_test_another", "sk_live_another"])
async def test_a_refund_in_another_account_does_not_count(world, stripe, key):
    await world.add_order("1", "900.00")
    await world.run()
    async with world.desk.ledger.transaction() as db:
        await store.drop_shop(db, store.MAIN_SHOP)
    other = await world.use_gateway(FakeStripe(key))
    if "test" in key:  # only between modes may the ids be the same
        for _ in range(9):
            other.add_payment(None, 1, "INR")
    world.set(verify_approvers=True)
    await world.add_order("1", "900.00")
    await world.restart_worker()

    assert (states(await world.run()), len(other.refunds)) == (["succeeded"], 1)


async def test_a_stand_in_that_is_replaced_while_its_refund_waits_gives_a_case(world):
    cancelled = shopify(Total="2000", **{"Cancelled at": f"{WHEN} +0000"})
    await import_texts(world, cancelled)
    waiting = await world.run("Order 1001 was cancelled. Please refund it.", EMAIL)
    await import_texts(world, table(charge(Amount="2000")))
    run = await world.approve(waiting)

    assert (run["status"], "INR 2,000.00" in open_cases(run)["unpaid"]) == ("escalated", True)


class TestResolve:
    @pytest.fixture
    async def unknown(self, world, stripe):
        stripe.fail_next("html", "refuse")
        await world.add_order("1", "300.00")
        run = await world.run()
        assert (states(run), [case["kind"] for case in run["cases"]]) == (["unknown"], ["unknown"])
        return run

    async def resolve(self, world, run, made, by, note):
        await world.desk.resolve(run["refunds"][0]["intent_id"], made, by, note)
        return await world.desk.view(run["run_id"])

    async def test_the_one_case_closes_under_their_name_and_not_made_says_unpaid(
        self, world, unknown
    ):
        run = await self.resolve(world, unknown, False, "asha", "Not in the dashboard.")
        with pytest.raises(BadInput, match="already handled by asha"):
            await world.desk.mark_handled(run["cases"][0]["case_id"], "ben", "Overwritten.")

        assert (run["cases"][0]["handled_by"], run["cases"][0]["note"]) == (
            "asha",
            "Not in the dashboard.",
        )
        assert list(open_cases(run)) == ["failed"] and "not been paid" in open_cases(run)["failed"]

    async def test_made_by_mistake_is_noticed_and_can_be_undone(self, world, stripe, unknown):
        assert open_cases(await self.resolve(world, unknown, True, "asha", "I think so.")) == {}
        await world.desk.reconcile(everything=False)
        run = await world.desk.view(unknown["run_id"])
        assert "asha resolved it as made" in open_cases(run)["unknown"]
        assert "completed" not in (await world.run())["customer_message"]

        assert states(await self.resolve(world, unknown, False, "ben", "It is not there.")) == [
            "failed"
        ]
        await world.approve(await world.run())
        assert len(stripe.refunds) == 1

    async def test_a_person_who_insists_is_believed_and_can_still_correct_it(self, world, unknown):
        for _ in range(2):
            await self.resolve(world, unknown, True, "asha", "Paid by bank transfer.")
            await world.desk.reconcile()
        assert open_cases(await world.desk.view(unknown["run_id"])) == {}
        run = await self.resolve(world, unknown, False, "ben", "The transfer bounced.")
        assert (run["cases"][-2]["note"], list(open_cases(run))) == (
            "The transfer bounced.",
            ["failed"],
        )


async def test_the_second_of_two_tickets_reports_the_refund_under_way_and_opens_no_case(world):
    both_have_read = asyncio.Barrier(2)
    world.interceptors.append(After("get_refund_status", both_have_read.wait))
    await world.add_order("1", "500.00")
    await world.start_worker()
    runs = await asyncio.gather(world.run(), world.run())

    assert [(run["status"], run["cases"]) for run in runs] == [("completed", [])] * 2
    assert sorted(len(run["refunds"]) for run in runs) == [0, 1]
    assert all("₹500.00" in run["customer_message"] for run in runs)


async def test_a_signal_that_contradicts_itself_or_is_misnamed_is_refused_and_recorded(world):
    waiting = await waiting_run(world)
    details = await (await world.handle(waiting["run_id"])).query("__temporal_workflow_metadata")
    offered = json.loads(details.current_details.split("`")[-4])
    for name, payload, reason in [
        ("approve_refund", approval(waiting, approved=False), '"approved"'),
        ("approve_refund", approval(waiting, decision="reject"), '"decision"'),
        ("reject_refund", approval(waiting, decision="approve"), '"decision"'),
        ("approve_refund", approval(waiting, currency="USD"), "in INR"),
        ("approve_refund", offered, "your own name"),
        ("approve", approval(waiting), "no such signal"),
        (
            "approve_refund",
            RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{oops")),
            "JSON",
        ),
        ("approve_refund", approval(waiting, amount="1", signal_id="s1"), "amount"),
        ("reject_refund", approval(waiting, signal_id="s1"), "signal_id"),
    ]:
        receipt = await signal(world, waiting, name, payload)
        assert (receipt["name"], receipt["counted"], reason in receipt["reason"]) == (
            name,
            False,
            True,
        )

    half_an_emoji = Payload(
        metadata={"encoding": b"json/plain"}, data=b'{"text": "Thanks \\ud83d"}'
    )
    receipt = await signal(world, waiting, "customer_message", RawValue(half_an_emoji))
    assert (receipt["counted"], receipt["text"]) == (True, "Thanks \ufffd")
    extras = approval(waiting, approved=True, currency="inr", ticket=7, messages_seen=1)
    assert (await signal(world, waiting, "approve_refund", extras))["counted"]


async def test_a_request_id_that_comes_again_with_another_profile_is_refused(world):
    run = await world.run(request_id="t-1")
    with pytest.raises(BadInput, match="profile"):
        await world.start(request_id="t-1", profile="billing")
    assert await world.start(request_id="t-1") == run["run_id"]


@pytest.mark.parametrize("twin", [5, 30])
async def test_two_hundred_equal_captures_are_one_grant_or_a_case_for_all(world, twin):
    world.set(sandbox_settle_seconds=3600)  # settled legs would be told apart from the others
    await world.add_order("1", f"{twin}.00", captures=200)
    # Each of the 199 sends is cleared against all the others.
    run = await asyncio.wait_for(world.desk.follow(await world.start()), 3 * PATIENCE_SECONDS)

    assert len({one["grant_id"] for one in run["refunds"]}) == 1
    if twin == 5:
        assert (run["status"], len(await world.refunded("1"))) == ("completed", 199)
        assert "₹995.00" in run["customer_message"]
    else:
        assert "INR 5,970.00" in open_cases(run)["handed_over"]


async def test_looks_at_a_refund_that_stays_processing_back_off(world, stripe):
    stripe.new_refund_status = "processing"
    await world.add_order("1", "300.00")
    await world.run()
    looks = 0
    async with world.desk.ledger.transaction() as db:
        for _ in range(3 * 24 * 12):  # three days of passes, five minutes apart
            await db.execute(
                """update ledger.intents set moved_at = moved_at - interval '5 minutes',
                    checked_at = checked_at - interval '5 minutes'"""
            )
            due = await legs.to_watch(
                db, await db.fetchval("select now()"), everything=False, limit=9
            )
            await legs.mark_checked(db, due)
            looks += len(due)
    assert 10 < looks < 25


async def test_the_ledger_reads_what_is_committed_whatever_the_databases_default(world):
    [(name,)] = await world.sql("select current_database()")
    await world.sql(f"alter database {name} set default_transaction_isolation = 'repeatable read'")
    database = await Database.connect(world.settings.database_url.get_secret_value())
    for way in (database.transaction, database.reading):
        async with way() as db:
            assert await db.fetchval("show transaction_isolation") == "read committed"
    await database.aclose()


async def test_a_column_that_a_later_version_adds_stops_nobody(world):
    await world.add_order("2", "500.00")
    waiting = await waiting_run(world)
    await world.run("Order 2 was charged twice.")
    tables = "select schemaname, tablename from pg_tables where schemaname in ('ledger', 'sandbox')"
    for schema, name in await world.sql(tables):
        await world.sql(f"alter table {schema}.{name} add column {name}_later integer")

    assert (await world.approve(waiting))["status"] == "completed"


class TestPostgres:
    async def test_refuses_what_the_gate_would_never_write(self, world):
        await waiting_run(world)
        for change in [
            "update ledger.intents set amount_minor = amount_minor + 1",
            "update ledger.intents set payment_id = 'pay_1_1'",
            "update ledger.intents set intent_id = 'ri_other'",
            "update ledger.intents set needs_approval = false",
            "update ledger.intents set state = 'approved'",
            "update ledger.intents set state = 'succeeded', sends = 1, approver = 'x'",
            "update ledger.intents set state = 'dispatched', sends = 1, approver = 'x'",
            "update ledger.grants set order_id = '2'",
            "update ledger.grants set total_minor = 1",
            "delete from ledger.intents",
            """insert into ledger.intents (intent_id, grant_id, position, payment_id, amount_minor,
                gateway, state, needs_approval, verdict, expires_at)
            select 'ri_2', grant_id, 1, 'p', 1, 'g', 'approved', false, '', now()
            from ledger.grants""",
        ]:
            with pytest.raises(asyncpg.CheckViolationError):
                await world.sql(change)

    async def test_has_the_same_moves_as_the_machine(self, world):
        moves = {(state, to) for state, allowed in NEXT_STATES.items() for to in allowed}
        assert set(map(tuple, await world.sql("table ledger.moves"))) == moves
