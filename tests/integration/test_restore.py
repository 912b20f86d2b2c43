"""A restore of Postgres undoes nothing. These use the real pg_dump and pg_restore."""

from contextlib import suppress

import pytest

from activities.notebook import Notebook
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.ledger.money_lock import holds_sends
from refund_ops.compliance import erase_customer
from tests.support.backups import back_up, postgres_tool, restore, tables_with
from tests.support.fakes.stripe import FakeStripe
from tests.support.secrecy import history_bytes
from tests.support.trials import action_states, ask, trials
from tests.support.world import doubts, eventually, open_cases, states

PRIVATE = "Zanzibar"


async def ended(world, run):
    with suppress(Exception):
        await (await world.handle(run["run_id"])).result()
    return run["run_id"]


async def is_paused_with_a_case(world):
    cases = [case for case in await world.desk.open_cases() if case.kind == "restored"]
    return (await world.desk.workload()).paused and ["resume" in c.detail for c in cases] == [True]


async def resume(world):
    await world.desk.set_paused(False, "asha", None)


async def as_after_a_failover(world):
    """A promoted standby has the primary's object ids, so only its start time is new."""
    query = (
        "update ledger.installation set checked_life = split_part(ledger.life(), ' ', 1) || ' 0'"
    )
    await world.sql(query)


async def add_cash_order(world, order_id):
    await world.add_order(order_id, "300.00")
    await world.sql("update sandbox.payments set tender = 'manual' where order_id = $1", order_id)


async def test_a_restore_pauses_once_and_a_restart_of_postgres_does_not(world, servers):
    await world.add_order("1", "300.00")
    await world.start_worker()
    await as_after_a_failover(world)
    assert (await world.run())["action_taken"] == "refund_issued"
    assert not await world.desk.open_cases()

    await restore(world, servers, await back_up(world))
    assert await is_paused_with_a_case(world)
    await resume(world)
    await world.restart_worker()
    assert (await world.desk.workload())[:3] == (False, 0, 0)


async def test_no_send_is_cleared_on_a_ledger_that_has_not_been_compared(world):
    await world.start_worker()
    await world.stop_worker()
    async with world.desk.ledger.reading() as db:
        assert not await holds_sends(db, "main")
        await as_after_a_failover(world)
        assert await holds_sends(db, "main") and not await holds_sends(db, "scratch:demo")


async def test_a_revoked_approver_cannot_sign_in_or_pay_after_a_restore(world, servers):
    world.set(verify_approvers=True)
    tokens = {name: await world.desk.add_approver(name, {"INR": 500_000}) for name in "ab"}
    await world.desk.allow_refunds("b", {"INR": 900_000, "USD": 100})
    await world.add_order("1", "2000.00")
    run = await world.run()
    dump = await back_up(world)
    await world.desk.revoke_approver("a")
    await world.desk.allow_refunds("b", {"INR": 100, "USD": 900})

    await restore(world, servers, dump, start=False)  # a console alone notices too
    assert await is_paused_with_a_case(world)
    a, b = await world.desk.approvers()
    assert (bool(a.revoked_at), b.daily_minor) == (True, {"INR": 100, "USD": 100})
    await world.start_worker()
    await resume(world)
    assert not (await world.rule(run, approver="a", token=tokens["a"])).counted
    assert states(await world.approve(run, approver="b", token=tokens["b"])) == ["processing"]


async def test_a_revocation_holds_while_temporal_is_down_and_its_note_follows(
    world, servers, monkeypatch
):
    token = await world.desk.add_approver("asha", {"INR": 500_000})
    dump, address = await back_up(world), world.settings.temporal_address

    async def down(*_):
        raise SetupError(f"Temporal cannot be reached at {address}.")

    with monkeypatch.context() as patched:
        patched.setattr(Notebook, "exchange", down)
        await world.desk.revoke_approver("asha")
        assert (await world.desk.approvers())[0].revoked_at
        await as_after_a_failover(world)
        with pytest.raises(SetupError):  # it cannot be told whether a token still counts
            await world.desk.sign_in("asha", token, None)
    await world.start_worker()
    await restore(world, servers, dump)
    assert (await world.desk.approvers())[0].revoked_at


async def test_erased_text_stays_erased_and_its_note_names_no_person(world, servers):
    customer = f"{PRIVATE}@example.com"
    await world.use_gateway(FakeStripe())
    for order_id, total in (("1", "300.00"), ("2", "2000.00"), ("3", "300.00")):
        await world.add_order(order_id, total, customer=customer, note=f"For Ms {PRIVATE}")

    async def ticket(order_id):
        text = f"Order {order_id} was charged twice, Ms {PRIVATE}."
        return await world.run(text, customer, request_id=order_id)

    closed, waiting = await ticket("1"), await ticket("2")
    dump = await back_up(world)
    for run in (closed, await world.approve(waiting), await ticket("3")):
        await ended(world, run)
    await erase_customer(world.desk, customer)

    await restore(world, servers, dump)
    assert not await tables_with(world, f"Ms {PRIVATE}")
    assert states(await world.desk.view(waiting["run_id"])) == ["succeeded"]
    assert {row[0] for row in await world.sql("select order_id from ledger.lost_runs")} == {
        "2",
        "3",
    }
    with pytest.raises(BadInput):
        await ticket("3")
    client, queue = await world.desk.client(), f"{world.settings.task_queue}-notes"

    async def listed():
        return [one async for one in client.list_workflows(f"TaskQueue = '{queue}'")]

    for note in await eventually(listed):
        assert note.close_time is None  # so Temporal's retention does not reach it
        assert PRIVATE.lower().encode() not in (await history_bytes(world, note.id)).lower()


@pytest.mark.parametrize("backup_has_it", [False, True])
async def test_a_cash_refund_that_was_paid_is_not_ordered_again(world, servers, backup_has_it):
    await add_cash_order(world, "1")
    dump = await back_up(world)
    run = await world.run()
    await ended(world, run)
    dump = await back_up(world) if backup_has_it else dump
    await world.desk.resolve(run["refunds"][0]["intent_id"], True, "asha", "Paid at the till.")

    await restore(world, servers, dump, [run["run_id"]])
    assert await is_paused_with_a_case(world)
    after = await world.desk.view(run["run_id"])
    assert states(after) == ["succeeded"] and "by_hand" not in open_cases(after)
    await resume(world)
    assert (await world.run())["refunds"] == []


async def test_a_lost_ticket_that_sent_nothing_runs_again_with_its_later_messages(world, servers):
    for order_id in "12":
        await world.add_order(order_id, "2000.00")
    dump = await back_up(world)
    waiting, rejected = await world.run(), await world.run("Order 2 was charged twice.")
    await world.desk.reply(waiting["run_id"], "Please hurry.")
    await ended(world, await world.reject(rejected))

    await restore(world, servers, dump, [waiting["run_id"], rejected["run_id"]])
    again = await world.waits_for(waiting["run_id"], "approval")
    assert not open_cases(again) and doubts(again["pending_approval"]) == []
    assert await world.desk.count_messages(waiting["run_id"]) == 1
    [case] = (await world.desk.view(rejected["run_id"]))["cases"]  # a person's no stands
    assert (case["order_id"], "order 2" in case["detail"]) == ("2", True)
    await resume(world)
    assert (await world.approve(again, messages_seen=1))["action_taken"] == "refund_issued"


async def test_the_daily_total_and_an_approvers_limit_count_refunds_that_were_lost(world, servers):
    world.change_profile(daily_total="1000.00")
    stripe = await world.use_gateway(FakeStripe())
    for order_id, total in (("1", "700.00"), ("2", "700.00"), ("3", "2000.00")):
        await world.add_order(order_id, total, customer=f"cus_{order_id}")
    dump = await back_up(world)
    lost = [
        await world.run(),
        await world.approve(await world.run("Order 3 was charged twice.", "cus_3")),
    ]
    stripe.hide_new_refunds = True

    await restore(world, servers, dump, [await ended(world, run) for run in lost])
    await resume(world)
    for run in lost:
        [before], [after] = run["refunds"], (await world.desk.view(run["run_id"]))["refunds"]
        same = ("intent_id", "refund_id", "amount", "state", "approver", "needs_approval")
        assert [after[key] for key in same] == [before[key] for key in same]
    assert states(await world.run("Order 2 was charged twice.", "cus_2")) == ["awaiting_approval"]


async def test_a_send_that_had_no_answer_stays_reserved_after_a_restore(world, servers):
    world.set(send_timeout_seconds=1)
    stripe = await world.use_gateway(FakeStripe())
    stripe.hide_new_refunds = stripe.totals_lag = True
    stripe.fail_next("commit_then_hang")
    await world.add_order("1", "300.00")
    dump = await back_up(world)
    run_id = await world.start()
    await eventually(lambda: stripe.sends)

    await restore(world, servers, dump, [run_id])
    after = await world.desk.view(run_id)
    assert (states(after), "unknown" in open_cases(after)) == (["unknown"], True)
    await resume(world)
    assert ((await world.run())["refunds"], len(stripe.refunds)) == ([], 1)


async def test_a_worker_that_is_not_restarted_notices_and_calls_no_action_twice(world, servers):
    service = await trials(world)
    run = await ask(world)
    dump = await back_up(world)
    run = await world.approve(run) if run["pending_action"] else run
    await ended(world, run)

    url = world.settings.database_url.get_secret_value()
    await postgres_tool(world, "pg_restore", "--clean", "-1", f"--dbname={url}", dump)
    await eventually(lambda: is_paused_with_a_case(world))
    after = await world.finished(run["run_id"])
    assert "may have carried out an action" in after["statement"] and len(service.calls) == 1


async def test_an_action_is_not_called_again_when_only_the_record_of_its_call_is_lost(world):
    service = await trials(world)
    run = await ask(world)
    notebook = Notebook(await world.desk.client(), world.desk.ledger, world.settings.task_queue)
    await notebook.claim_call(run["pending_action"]["action_id"])  # as the lost call did
    after = await world.approve(run)
    assert (service.calls, "unknown" in open_cases(after)) == ([], True)


async def test_a_refund_on_the_order_of_a_lost_run_needs_a_person(world, servers):
    await world.use_gateway(FakeStripe())
    await world.add_order("1", "300.00")
    await world.add_order("2", "300.00")
    dump = await back_up(world)
    run_id = await ended(world, await world.run())

    await restore(world, servers, dump, [run_id])
    await resume(world)
    await world.add_order("1", "300.00", captures=3)
    run = await world.run()
    assert "restored" in doubts(run["pending_approval"])
    assert (await world.run("Order 2 was charged twice."))["action_taken"] == "refund_issued"


async def test_an_action_that_was_resolved_is_resolved_again(world, servers):
    service = await trials(world)
    service.faults, service.lists = ["error"], False
    run = await world.approve(await ask(world))
    await ended(world, run)
    dump = await back_up(world)
    await world.desk.resolve_any(run["actions"][0]["action_id"], True, "asha", "I looked.")

    await restore(world, servers, dump)
    after = await world.desk.view(run["run_id"])
    assert (action_states(after), "unknown" in open_cases(after)) == (["succeeded"], False)
