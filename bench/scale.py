"""Bursts, long waits, a large ledger, and more workers."""

import asyncio
import subprocess
import sys
import uuid
from statistics import median

import psutil

from activities.messages import ReconcilePass
from bench.rig import many, rig, run_job, seconds, spawn
from refund_agent.ledger import grant_store, runs

RUNS_PER_DAY = 250  # in the seeded history, so a larger ledger is an older one


async def burst(servers):
    """Beside a process that keeps one core busy."""
    async with rig(servers, model_seconds=1.2, sandbox_delay_seconds=0.15) as world:
        await spawn(world)
        world.processes.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        await many(lambda _: run_job(world, status=None), 1000, at_once=1000)
        [row] = await world.sql(
            """select count(*) filter (where status = 'timed_out'),
                count(*) filter (where status = 'completed'),
                extract(epoch from max(closed_at - deadline) + interval '120 seconds')::float
            from ledger.runs"""
        )
        names = ("burst_timeouts", "burst_completed", "burst_slowest_open_to_close_seconds")
        return dict(zip(names, row, strict=True))


async def waiting(servers):
    async with rig(servers) as world:
        worker, sizes, begun = psutil.Process((await spawn(world)).pid), [], 0

        async def one_more(number):
            order_id = f"w{begun + number}"
            await world.add_order(order_id, "2000.00")
            assert (await world.run(f"Refund {order_id}"))["pending_approval"]

        for total in (200, 2000):
            await many(one_more, total - begun, at_once=20)
            begun = total
            await asyncio.sleep(3)
            sizes.append(worker.memory_info().rss / 1e6)
        return {"waiting_rss_ratio": sizes[1] / sizes[0], "waiting_rss_mb": sizes}


async def ledger_growth(servers):
    async with rig(servers) as small, rig(servers) as large:
        for world, attempts in ((small, 100_000), (large, 1_000_000)):
            await spawn(world)
            await _seed(world, attempts)
        jobs = {
            "run": (run_job, 30),
            "list": (lambda world: _read(world, runs.newest, 50), 300),
            "approvals": (lambda world: _read(world, grant_store.awaiting_approval), 300),
            "reconcile": (_scheduled_pass, 30),
        }
        ratios = {
            name: median(
                [await seconds(job(large)) / await seconds(job(small)) for _ in range(times)]
            )
            for name, (job, times) in jobs.items()
        }
        [(size,)] = await large.sql("select pg_database_size(current_database()) / 125000")
        return {
            "ledger_growth_ratio": max(ratios.values()),
            "ledger_growth_ratios": ratios,
            "ledger_kb_per_run": size / 1000,
        }


async def _read(world, query, *args):
    async with world.desk.ledger.reading() as db:
        assert await query(db, *args)


async def _scheduled_pass(world):
    client, queue = await world.desk.client(), world.settings.task_queue
    await client.execute_workflow(
        "Reconcile", ReconcilePass(), id=uuid.uuid4().hex, task_queue=queue
    )


async def _seed(world, attempts):
    """Copies of one real run of eight attempts. Every third has a settled refund."""
    original = await run_job(world)
    for number in range(20):
        await world.add_order(f"w{number}", "2000.00")
        waits = await world.run(f"Refund w{number}")
    age = f"now() - n * interval '1 day' / {RUNS_PER_DAY}"
    granted = {"grant_id": "'old' || n", "order_id": "'old' || n", "created_at": age}
    settled = {"intent_id": "'old' || n", "grant_id": "'old' || n", "payment_id": "'old' || n"}
    settled |= {"state": "'succeeded'", "sends": "1", "approver": "'staff'"}
    settled |= {"moved_at": age, "checked_at": "now()"}
    copies = {
        "runs": (original, 1, {"request_id": "'old' || n", "received_at": age}),
        "attempts": (original, 1, {}),
        "audit": (original, 1, {}),
        "grants": (waits["run_id"], 3, granted),
        "intents": (waits["refunds"][0]["grant_id"], 3, settled),
    }
    async with world.desk.ledger.reading() as db:
        await db.execute("set session_replication_role = replica")  # past the triggers
        for table, (source, every, changes) in copies.items():
            row = await db.fetchrow(f"select * from ledger.{table} limit 1")
            columns = [name for name in dict(row) if name not in ("attempt_id", "audit_id")]
            values = [({"run_id": "'old' || n"} | changes).get(name, name) for name in columns]
            await db.execute(
                f"""insert into ledger.{table} ({", ".join(columns)}) select {", ".join(values)}
                from generate_series(1, {attempts // 8}, {every}) n, ledger.{table}
                where {"grant_id" if table == "intents" else "run_id"} = $1""",
                source,
                timeout=900,
            )
        await db.execute("reset session_replication_role")
        await db.execute("vacuum analyze", timeout=900)
        await db.execute("checkpoint", timeout=900)


async def scale_out(servers):
    """Four slots a worker and a model of 1.2 s, so that slots are what is scarce."""
    async with rig(servers, model_seconds=1.2, slots=4) as world:
        took = []
        for _ in range(2):
            await spawn(world)
            await many(lambda _: run_job(world, "parallel"), 8, at_once=8)
            took.append(await seconds(many(lambda _: run_job(world, "parallel"), 48, at_once=24)))
        return {"two_workers_ratio": took[0] / took[1]}


async def rate_limit(servers):
    async with rig(servers, model_requests_per_second=4) as world:
        await asyncio.gather(spawn(world), spawn(world))
        await many(lambda _: run_job(world), 40, at_once=20)
        steady = world.model.requests[20:]  # after the limiter's first burst
        return {"requests_per_second_at_limit_4": (len(steady) - 1) / (steady[-1] - steady[0])}
