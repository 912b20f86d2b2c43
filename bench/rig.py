"""An installation with a real worker process, the Claude decider and a durable ledger."""

import asyncio
import shutil
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from bench.model import TICKET, BenchModel
from refund_agent.backends.sample_shop import sample_rows
from tests.support.world import open_world


@asynccontextmanager
async def rig(servers, model_seconds=0.0, **settings):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(servers, Path(folder)) as world:
            model = BenchModel(delay_seconds=model_seconds)
            world.model = await world.exits.enter_async_context(model)
            world.set(**model.settings, **settings)
            add_stepwise_profile(world)
            await world.save(sample_rows())
            yield world


def add_stepwise_profile(world, **budget):
    """The bundled profile with `evidence_first` off, beside the bundled one."""
    world.change_profile(evidence_first=False, **budget)
    folder = world.settings.profiles
    shutil.rmtree(folder / "stepwise", ignore_errors=True)
    (folder / "refund").rename(folder / "stepwise")


async def spawn(world):
    return await world.spawn_worker(heartbeat_seconds=world.settings.heartbeat_seconds)


async def run_job(world, job="sequence", status="completed"):
    """From the starter's first write to the workflow's result."""
    profile = "refund" if job in ("usual", "letter") else "stepwise"
    run_id = await world.start(f"{TICKET} {job}", "cus_204", profile=profile)
    result = await (await world.handle(run_id)).result()
    assert status in (None, result["status"]), result
    return run_id


async def seconds(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def many(action, count, at_once):
    room = asyncio.Semaphore(at_once)

    async def one(number):
        async with room:
            return await action(number)

    return await asyncio.gather(*map(one, range(count)))
