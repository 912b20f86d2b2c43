"""Stops a worker from acting on a ledger that may have been restored, until it has been checked."""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic

from temporalio.client import Client
from temporalio.service import RPCError

from activities.boundary import TryAgain
from activities.notebook import Notebook
from activities.recovery import Recovery
from activities.services import Services
from refund_agent.ledger import notes, restores

# How long a check is trusted. Postgres cannot be replaced this quickly, so a busy worker need not
# check before every activity.
FRESH_SECONDS = 0.2


class RestoreGuard:
    def __init__(self, services: Services, client: Client) -> None:
        self._services = services
        self._ledger = services.ledger
        self._client = client
        self._comparing = asyncio.Lock()
        self._checked_life: str | None = None
        self._fresh_until = 0.0

    async def before_activity(self) -> None:
        if monotonic() < self._fresh_until or await self._is_checked():
            return
        with suppress(RPCError):  # the retry compares again
            await self.catch_up()
        # Retry rather than go on: if the comparison has reset or ended this activity's run,
        # Temporal drops the retry.
        raise TryAgain("Postgres was restarted or replaced, so the ledger is checked first.")

    async def keep_up(self) -> None:
        """The periodic check. It covers a worker that is idle, and sends any note that a command
        could not send to Temporal.
        """
        await self.catch_up()
        async with self._ledger.reading() as db:
            has_unsent = await notes.oldest_unnumbered(db)
        if has_unsent:
            await Notebook(
                self._client, self._ledger, self._services.settings.task_queue
            ).exchange()

    async def catch_up(self) -> None:
        """Compare the ledger with Temporal, once after each restart or replacement of Postgres."""
        async with self._comparing:
            if await self._is_checked():
                return
            async with self._ledger.transaction() as db:
                life = await restores.life(db)
                await restores.pause_if_a_copy(db)
            self._ledger.known_terms.clear()
            await Recovery(self._services, self._client, Counter()).recover_what_was_lost()
            async with self._ledger.reading() as db:
                await restores.mark_checked(db, life.current)
            self._checked_life = life.current

    async def _is_checked(self) -> bool:
        if self._services.settings.scratch_only:  # a demo worker has no real queue or gateway
            return True
        asked_at = monotonic()
        async with self._ledger.reading() as db:
            life = await restores.life(db)
        is_checked = life.current == life.checked == self._checked_life
        self._fresh_until = asked_at + FRESH_SECONDS if is_checked else 0
        return is_checked
