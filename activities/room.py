"""How many runs one worker takes on. The rest of a burst queues before its deadlines start.

Task priorities cannot do this: they act only once slots run out, and CPU runs out first.
"""

import asyncio

from temporalio import activity

from activities.boundary import TryAgain
from refund_agent.ledger import Ledger, runs

LOOK_AGAIN_SECONDS = 0.05


class Room:
    def __init__(self, ledger: Ledger, size: int) -> None:
        self._ledger = ledger
        self._size = size
        self._inside: set[str] = set()

    async def enter(self, run_id: str) -> None:
        """A local activity is turned away when there is no room. One from the queue waits."""
        while not await self._has_room():
            if activity.info().is_local or activity.is_worker_shutdown():
                raise TryAgain("This worker is full, so the run queues.")
            await asyncio.sleep(LOOK_AGAIN_SECONDS)
        self._inside.add(run_id)

    async def _has_room(self) -> bool:
        if len(self._inside) >= self._size:
            # Another worker may have closed them, so only the ledger knows who has left.
            known = set(self._inside)
            async with self._ledger.reading() as db:
                left = known - await runs.under_way(db, known)
            self._inside -= left
        return len(self._inside) < self._size
