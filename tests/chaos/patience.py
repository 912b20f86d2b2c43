import asyncio

from temporalio.service import RPCError

from refund_agent.core.errors import SetupError

LOOK_EVERY_SECONDS = 0.5
# Until a worker opens a run, it is deleted if Temporal does not start it, and admitted again later.
IS_THERE_TO_STAY = "(terms_id is not null or status is not null)"


async def patiently(action):
    """As a helpdesk would: try again while a server is down."""
    for _ in range(240):
        try:
            return await action()
        except (SetupError, RPCError, TimeoutError):
            await asyncio.sleep(0.5)
    return await action()


async def until(condition):
    while not (value := await patiently(condition)):
        await asyncio.sleep(LOOK_EVERY_SECONDS)
    return value


async def follow(world, run_id):
    """Until it ends or waits for a person. `Desk.follow` looks too often for a hundred runs."""

    async def at_rest():
        if (await world.desk.run(run_id)).state == "running":
            return None
        run = await world.desk.view(run_id)
        return run if run["state"] != "running" else None

    return await until(at_rest)
