"""The yardstick: a workflow of seven empty activities, on a worker with default settings."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

QUEUE = "bare"


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class Bare:
    @workflow.run
    async def run(self) -> None:
        for _ in range(7):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))


async def serve(address: str) -> None:
    client = await Client.connect(address)
    await Worker(client, task_queue=QUEUE, workflows=[Bare], activities=[nothing]).run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
