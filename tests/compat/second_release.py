"""Run with 0.2.0 on the path, and with its own test kit: leaves a run in every state.

It prints their ids and the approvals that it signed, and then works on until it is killed.
"""

import asyncio
import itertools
import json
import os
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from refund_agent.core.approvals import ruling_for
from refund_agent.settings import read_settings
from refund_ops.desk import open_desk
from tests.support.fakes.claude import calls, refund
from tests.support.histories import runs_in_each_state
from tests.support.world import World


async def a_models_run_in_each_mode(world):
    """Both wait for approval. Returns their ids, and the turns that the model's server signed."""
    world.change_profile(replies="prose", evidence_first=False)
    shutil.copytree(world.settings.profiles / "refund", world.settings.profiles / "prose")
    world.change_profile(replies="facts", evidence_first=True)
    model = await world.use_model(calls(refund("4001")), calls(refund("4002")), prose=False)
    model._ids = itertools.count(10_000)  # the next server counts from 1
    ids = {}
    for mode, profile, order_id in (("facts", "refund", "4001"), ("prose", "prose", "4002")):
        await world.add_order(order_id, "2000.00", customer=mode)
        run = await world.run(f"Order {order_id} was charged twice.", mode, profile=profile)
        ids[mode] = run["run_id"]
    await world.stop_worker()
    return ids, model._turns


async def main(folder):
    async with AsyncExitStack() as exits, open_desk(read_settings(os.environ)) as desk:
        world = World(desk, folder, exits)
        world.change_profile(cap="4999.00")
        ids, turns = await a_models_run_in_each_mode(world)
        ids |= await runs_in_each_state(world)
        token = await desk.add_approver("omar", {"INR": 500_000}, ["extend_trial"])
        signed = {}
        for name in ("waiting_for_approval", "action_waiting"):
            run = await desk.view(ids[name])
            pending = run["pending_approval"] or run["pending_action"]
            signal, ruling = ruling_for(pending, True, "omar", None, token)
            signed[name] = signal, ruling.model_dump(mode="json")
        print(json.dumps({"ids": ids, "signed": signed, "turns": turns}), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
