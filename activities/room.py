"""How many runs one worker takes on. The rest of a burst queues before its deadlines start.

Task priorities cannot do this: they act only once slots run out, and CPU runs out first.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio import activity

from activities.boundary import TryAgain
from refund_agent.ledger import Ledger, runs

LOOK_AGAIN_SECONDS = 0.05


class Room:
    def __init__(self, ledger: Ledger, size: int) -> None:
        self._ledger = ledger
        self._size = size
        self._inside: set[str] = set()
        self._queued = 0

    @asynccontextmanager
    async def entering(self, run_id: str) -> AsyncIterator[None]:
        """Take a place, and give it back if the run cannot be opened."""
        if not activity.info().is_local:
            await self._wait_for_a_place(run_id)
        elif self._queued or not await self._has_room():
            raise TryAgain("This worker is full, so the run queues.")
        self._inside.add(run_id)
        try:
            yield
        except BaseException:
            self._inside.discard(run_id)
            raise

    async def _wait_for_a_place(self, run_id: str) -> None:
        self._queued += 1
        try:
            while not (await self._has_room() or await self._has_begun(run_id)):
                if activity.is_worker_shutdown():
                    raise TryAgain("This worker is stopping.")
                await asyncio.sleep(LOOK_AGAIN_SECONDS)
        finally:
            self._queued -= 1

    async def _has_room(self) -> bool:
        if len(self._inside) >= self._size:
            # Another worker may have closed them, so only the ledger knows who has left.
            known = set(self._inside)
            async with self._ledger.reading() as db:
                left = known - await runs.under_way(db, known)
            self._inside -= left
        return len(self._inside) < self._size

    async def _has_begun(self, run_id: str) -> bool:
        """After a crash or a reset, its deadline may be running already."""
        async with self._ledger.reading() as db:
            run = await runs.find(db, run_id)
        return bool(run and (run.terms_id or run.status))
