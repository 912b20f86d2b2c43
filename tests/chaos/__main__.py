"""python -m tests.chaos [--tickets N] [--seed S] [--without lock|look-up|rounds]"""

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from refund_ops.stack import worker as local_worker
from refund_ops.stack.processes import detach
from refund_ops.testing.installation import throwaway_stack
from tests.chaos.checks import owed_refunds_paid, violations
from tests.chaos.storm import Storm
from tests.support.world import open_world

# A guard's file, its line, and that line with the guard gone.
GUARDS = {
    "lock": (
        "refund_agent/ledger/money_lock.py",
        "from pg_advisory_xact_lock($1)",
        "where $1::bigint > 0",
    ),
    "look-up": (
        "refund_agent/changes/refund/paying.py",
        "records = await _reread(shop, seconds, grant)",
        "records = await _reread(shop, seconds, grant); records.refunds.clear()",
    ),
    "rounds": ("refund_agent/core/approvals.py", "if ruling.round < effect.round:", "if False:"),
}


def workers_without(guard, folder):
    """Have workers run from a copy of the source that lacks one guard."""
    source = local_worker.STARTER.parent
    for name in (
        "activities",
        "workflows",
        "refund_agent",
        "refund_ops",
        "starter.py",
        "worker.py",
    ):
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, folder / name)
    name, line, without = GUARDS[guard]
    text = (folder / name).read_text()
    assert line in text, f"{name} no longer has: {line}"
    (folder / name).write_text(text.replace(line, without))
    local_worker.STARTER = folder / "starter.py"


async def chaos(folder, seed, tickets):
    """Print what happened, and return what must not have."""
    print(f"seed {seed}", flush=True)
    began = time.monotonic()
    with throwaway_stack() as stack:
        async with open_world(stack.servers(), folder) as world:
            world._start = detach  # a forked worker would not run from a copy of the source
            storm = Storm(world, stack, seed, tickets)
            await asyncio.wait_for(storm.run(), 600 + 3 * tickets)
            found = await violations(storm)
            ends = await world.sql(
                "select status, count(*) from ledger.runs group by 1 order by 2 desc"
            )
            left = await world.sql(
                "select state, count(*) from ledger.intents group by 1 order by 2 desc"
            )
            denials = await world.sql(
                "select denial, count(*) from ledger.grants where denial is not null group by 1"
            )
            actions = await world.sql("select state, count(*) from ledger.actions group by 1")
    sent = sum(case.all_tickets for case in storm.cases)
    print(f"{sent} tickets on {len(storm.cases)} orders in {time.monotonic() - began:.0f} s")
    print("faults:", dict(storm.faults))
    print("runs:", dict(map(tuple, ends)))
    print("intents:", dict(map(tuple, left)))
    print("denials:", dict(map(tuple, denials)))
    print("orders that raced the warehouse:", dict(storm.warehouse.ends))
    print("a lead's refunds that raced the agent:", dict(storm.lead.ends))
    print("other changes that were made:", dict(storm.boutique.made))
    print(f"on Shopify: {len(storm.shopify.orders)} orders,", dict(storm.shopify.shop.made))
    print("actions:", dict(map(tuple, actions)))
    print(f"from Zendesk: {len(storm.helpdesk.tickets)}, by mail: {len(storm.mailroom.runs)}")
    print(f"erased for their age: {storm.erased}")
    print(f"webhook posts: {len(storm.helpdesk.receiver.posts)}")
    print("a worker's memory in MB, by the orders done:", storm.memory_mb)
    print(f"model requests: {len(world.model.requests)}, sends: {len(world.gateway.sends)}")
    print("owed refunds paid: {} of {}".format(*owed_refunds_paid(storm)))
    return found


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--tickets", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--without", choices=GUARDS, help="remove a guard, to see the checks fail")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.without:
            workers_without(args.without, Path(folder))
        found = asyncio.run(chaos(Path(folder), args.seed, args.tickets))
    print(*found, f"{len(found)} violations", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
