"""A worker opens no more runs than it has slots."""

from refund_agent.ledger import runs
from refund_agent.ledger.database import DatabaseDown
from tests.support.fakes.claude import A_POLICY, HANG, report
from tests.support.secrecy import history_bytes
from tests.support.world import eventually, reset


async def test_a_full_worker_leaves_new_runs_queued_with_their_deadlines_not_started(world):
    world.set(slots=3)
    model = await world.use_model(HANG, HANG, HANG, report(A_POLICY))
    busy = [await world.start() for _ in range(3)]
    await eventually(lambda: len(model.requests) == 3)
    queued, dropped = await world.start(), await world.start()

    async def waits_to_be_opened():
        return (await (await world.handle(queued)).describe()).raw_description.pending_activities

    assert (await eventually(waits_to_be_opened))[0].activity_type.name == "open_run"
    assert (await world.desk.view(queued))["budget"]["deadline"] is None
    assert (await world.desk.cancel(dropped))["status"] == "cancelled"
    assert (await world.desk.cancel(busy[0]))["status"] == "cancelled"
    model.released.set()
    assert (await world.finished(queued))["status"] == "completed"


async def test_opens_that_failed_hold_no_place(world, monkeypatch):
    world.set(slots=2)
    refused = set()

    async def refuse(ledger, run_id, *_):
        refused.add(run_id)
        raise DatabaseDown("Postgres is read-only.")

    with monkeypatch.context() as patch:
        patch.setattr(runs, "open_run", refuse)
        started = [await world.start("Hello") for _ in range(2)]
        await eventually(lambda: len(refused) == 2)

    for run_id in started:
        assert (await world.finished(run_id))["attempts"]


async def test_a_run_that_has_begun_does_not_queue_again_after_a_reset(world):
    world.set(slots=3)
    await world.add_order("1", "2000.00")
    model = await world.use_model(HANG)
    begun = await world.run(decider="rules")
    for _ in range(3):
        await world.start("Hello")
    await eventually(lambda: len(model.requests) == 3)
    await reset(world, begun["run_id"])

    async def is_past_the_door():
        return b"fetch_order_history" in await history_bytes(world, begun["run_id"])

    assert await eventually(is_past_the_door)
    assert len(await world.sql("select from ledger.runs where status is null")) == 4
