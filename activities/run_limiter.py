"""Limits how many runs one worker has open. The rest of a burst queues before its deadlines start.

Temporal's task priorities cannot do this: they apply only once a worker's slots run out, and its
CPU runs out first.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio import activity

from activities.boundary import TryAgain
from refund_agent.ledger import Ledger, runs

POLL_SECONDS = 0.05


class RunLimiter:
    def __init__(self, ledger: Ledger, size: int) -> None:
        self._ledger = ledger
        self._size = size
        self._admitted: set[str] = set()
        self._queued = 0

    @asynccontextmanager
    async def entering(self, run_id: str) -> AsyncIterator[None]:
        """Count the run against the limit, and release its place if it cannot be opened."""
        if not activity.info().is_local:
            await self._wait_for_capacity(run_id)
        elif self._queued or not await self._has_capacity():
            raise TryAgain("This worker is full, so the run queues.")
        self._admitted.add(run_id)
        try:
            yield
        except BaseException:
            self._admitted.discard(run_id)
            raise

    async def _wait_for_capacity(self, run_id: str) -> None:
        self._queued += 1
        try:
            while not (await self._has_capacity() or await self._has_begun(run_id)):
                if activity.is_worker_shutdown():
                    raise TryAgain("This worker is stopping.")
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._queued -= 1

    async def _has_capacity(self) -> bool:
        if len(self._admitted) >= self._size:
            # Another worker may have closed some of these runs, so ask the ledger.
            known = set(self._admitted)
            async with self._ledger.reading() as db:
                ended = known - await runs.under_way(db, known)
            self._admitted -= ended
        return len(self._admitted) < self._size

    async def _has_begun(self, run_id: str) -> bool:
        """A run that was opened before a crash or a reset must not queue: its
        deadline is running.
        """
        async with self._ledger.reading() as db:
            run = await runs.find(db, run_id)
        return bool(run and (run.terms_id or run.status))
