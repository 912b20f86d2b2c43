"""Run with 0.1.0 on the path, and with its own test kit: leaves a run in every state.

It prints their ids, and then works on until it is killed.
"""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from refund_agent.settings import read_settings
from refund_ops.desk import open_desk
from tests.histories import runs_in_each_state
from tests.world import World


async def main(folder):
    async with AsyncExitStack() as exits, open_desk(read_settings(os.environ)) as desk:
        world = World(desk, folder, exits)
        world.change_profile(cap="4999.00")
        await world.cli_json("import", "orders.csv", "charges.csv")
        await world.add_order("3001", "2000.00", captures=3)
        ids = {"first of two": (await world.run("Order 3001 was charged three times."))["run_id"]}
        await (await world.handle(ids["first of two"])).signal("approve", {"approver": "asha"})
        await world.stop_worker()
        print(json.dumps(ids | await runs_in_each_state(world)), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
