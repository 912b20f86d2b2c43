"""The CPU that each everyday command takes, against importing the two drivers that all need.

Each is a real process, against a real worker. The commands and the baseline take turns, so that a
busy machine slows both alike.
"""

import asyncio
import os
import subprocess
import sys
from statistics import median

from bench.model import TICKET
from bench.rig import rig, spawn
from refund_ops.stack.worker import STARTER

BASELINE = ("-c", "import temporalio.client, asyncpg")
ROUNDS = 5  # after one that is not counted, which compiles the bytecode


def cpu_seconds(world, *arguments):
    """The user and system time of `python ARGUMENTS`, which must succeed."""
    child = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=world.folder,
        env=world.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, arguments
    return usage.ru_utime + usage.ru_stime


async def everyday_commands(world, number):
    """Each command's arguments, with a new request to approve and a new order to refund."""
    waiting, refundable = str(1000 + number), str(2000 + number)
    await world.add_order(waiting, "2000.00", customer=f"cus_{waiting}")
    await world.add_order(refundable, "200.00", customer=f"cus_{refundable}")
    ticket = f"Order {waiting} was charged twice."
    request = await world.run(ticket, f"cus_{waiting}", decider="rules")
    answered = await world.run(TICKET, "cus_204", decider="rules")
    return {
        "list": ["list"],
        "show": ["show", answered["run_id"]],
        "order": ["order", "8472"],
        "approve": ["approve", request["run_id"], "--approver", "asha", "--yes"],
        "refund": ["refund", refundable, "--by", "asha", "--reason", "duplicate", "--yes"],
        "start": ["start", TICKET, "--customer", "cus_204", "--decider", "rules"],
    }


async def commands(servers):
    async with rig(servers) as world:
        await spawn(world)
        rounds = []
        for number in range(1 + ROUNDS):
            took = {"baseline": await asyncio.to_thread(cpu_seconds, world, *BASELINE)}
            for name, arguments in (await everyday_commands(world, number)).items():
                took[name] = await asyncio.to_thread(cpu_seconds, world, STARTER, *arguments)
            rounds.append(took)
    seconds = {name: median(took[name] for took in rounds[1:]) for name in rounds[0]}
    ratios = {name: seconds[name] / seconds["baseline"] for name in seconds if name != "baseline"}
    return {
        "slowest_command_ratio": max(ratios.values()),
        "command_ratios": ratios,
        "command_cpu_seconds": seconds,
    }
