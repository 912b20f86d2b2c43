"""Run with 0.2.0 on the path, and with its own test kit: leaves a run in every state.

It prints their ids and the approvals that it signed, and then works on until it is killed.
"""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from refund_agent.core.approvals import ruling_for
from refund_agent.settings import read_settings
from refund_ops.desk import open_desk
from tests.support.histories import runs_in_each_state
from tests.support.world import World


async def main(folder):
    async with AsyncExitStack() as exits, open_desk(read_settings(os.environ)) as desk:
        world = World(desk, folder, exits)
        world.change_profile(cap="4999.00")
        ids = await runs_in_each_state(world)
        token = await desk.add_approver("omar", {"INR": 500_000}, ["extend_trial"])
        signed = {}
        for name in ("waiting_for_approval", "action_waiting"):
            run = await desk.view(ids[name])
            pending = run["pending_approval"] or run["pending_action"]
            signal, ruling = ruling_for(pending, True, "omar", None, token)
            signed[name] = signal, ruling.model_dump(mode="json")
        print(json.dumps({"ids": ids, "signed": signed}), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
