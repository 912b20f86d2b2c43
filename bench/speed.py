"""The cost of a run, against a bare workflow on the same server."""

import asyncio
import base64
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from statistics import median

import psutil
from temporalio.client import Client

from bench import bare
from bench.rig import add_stepwise_profile, many, rig, run_job, seconds, spawn
from bench.timeline import timeline_ms

ROUNDS, ALONE, TOGETHER, AT_ONCE = 5, 20, 100, 20


async def against_bare(servers):
    client = await Client.connect(servers.temporal_address)
    async with rig(servers) as world:
        ours = await spawn(world)
        yardstick = subprocess.Popen([sys.executable, bare.__file__, servers.temporal_address])
        world.processes.append(yardstick)

        async def run_bare(_):
            handle = await client.start_workflow("Bare", id=uuid.uuid4().hex, task_queue=bare.QUEUE)
            await handle.result()
            return handle.id

        sides = {"agent": (ours, lambda _: run_job(world)), "bare": (yardstick, run_bare)}
        sides["usual"] = (ours, lambda _: run_job(world, "usual"))
        sides["letter"] = (ours, lambda _: run_job(world, "letter"))
        for _, job in sides.values():
            await many(job, 2 * AT_ONCE, AT_ONCE)  # to warm up
        rounds = []
        for number in range(ROUNDS):
            order = sorted(sides, reverse=bool(number % 2))
            rounds.append({side: await _round(*sides[side]) for side in order})
        samples = [{side: await job(0) for side, (_, job) in sides.items()} for _ in range(ALONE)]
        assert (await world.desk.view(samples[0]["letter"]))["written_by"] != "code"

    figures = {
        f"{side}_timeline_ms": await timeline_ms(client, [one[side] for one in samples])
        for side in sides
    }
    for name, unit in (("latency", "ms"), ("throughput", "runs_per_second"), ("cpu", "ms")):
        for side in ("agent", "usual", "letter"):
            key = f"{side}_{name}_ratio".removeprefix("agent_")
            ratios = sorted(one[side][name] / one["bare"][name] for one in rounds)
            figures |= {key: median(ratios), f"{key}_range": [ratios[0], ratios[-1]]}
        figures |= {
            f"{side}_{name}_{unit}": median(one[side][name] for one in rounds) for side in sides
        }
    return figures


async def encrypted(servers):
    """Two installations side by side, of which one has a history key."""
    key = base64.b64encode(os.urandom(32)).decode()
    async with rig(servers) as plain, rig(servers, history_key=key) as keyed:
        sides = [(await spawn(world), world) for world in (plain, keyed)]
        for _, world in sides:
            await many(lambda _, world=world: run_job(world), 2 * AT_ONCE, AT_ONCE)
        ratios = []
        for _ in range(ROUNDS):  # at the same time, so that both meet the same load
            without, with_key = await asyncio.gather(*(_cpu_seconds(*side) for side in sides))
            ratios.append(with_key / without)
    return {
        "encrypted_cpu_ratio": median(ratios),
        "encrypted_cpu_ratio_range": [min(ratios), max(ratios)],
    }


async def _cpu_seconds(process, world):
    before = sum(psutil.Process(process.pid).cpu_times()[:2])
    await many(lambda _: run_job(world), TOGETHER, AT_ONCE // 2)
    return sum(psutil.Process(process.pid).cpu_times()[:2]) - before


async def _round(process, job):
    latency = median([await seconds(job(0)) for _ in range(ALONE)])
    cpu_before = sum(psutil.Process(process.pid).cpu_times()[:2])
    took = await seconds(many(job, TOGETHER, AT_ONCE))
    cpu = sum(psutil.Process(process.pid).cpu_times()[:2]) - cpu_before
    return {"latency": latency * 1000, "throughput": TOGETHER / took, "cpu": cpu * 1000 / TOGETHER}


async def history(servers):
    async with rig(servers) as world:
        add_stepwise_profile(world, steps=40, model_calls=40, tool_calls=40)
        await world.add_order("long", "1.00", customer="cus_204", note="x" * 2000)
        await spawn(world)
        figures = {}
        for calls, job in ((4, "sequence"), (40, "long")):
            events = (await (await world.handle(await run_job(world, job))).fetch_history()).events
            figures[f"history_kb_at_{calls}"] = sum(event.ByteSize() for event in events) / 1000
            figures[f"history_events_at_{calls}"] = len(events)
        return figures


async def parallel(servers):
    async with rig(servers, model_seconds=1.2, sandbox_delay_seconds=0.15) as world:
        await spawn(world)
        await run_job(world, "parallel")
        jobs = ("parallel", "usual", "sequence")
        rounds = [{job: await seconds(run_job(world, job)) for job in jobs} for _ in range(3)]
        return {
            key: median(one[job] / one["sequence"] for one in rounds)
            for job, key in (("parallel", "parallel_ratio"), ("usual", "usual_wait_ratio"))
        }


async def help_time(_):
    def took(*command):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    script = Path(sys.executable).with_name("refund-agent")
    imports = (sys.executable, "-c", "import anthropic, temporalio")
    return {"help_ratio": median(took(script, "--help") / took(*imports) for _ in range(9))}
