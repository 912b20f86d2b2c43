"""Polling helpdesks and syncing their tickets. `refund_agent.helpdesks.syncing` does the work."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Self

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from activities.boundary import back_off
from activities.messages import TicketSync
from activities.services import Services
from activities.starting import add_to_thread
from refund_agent.core.errors import BadInput, Refused, SetupError, ToolError, without_message
from refund_agent.helpdesks import helpdesks_in_use
from refund_agent.helpdesks.syncing import Syncing
from refund_agent.ledger import helpdesk as store
from refund_agent.ledger import kept_settings

log = logging.getLogger("refund_agent.helpdesk")


class HelpdeskActivities:
    def __init__(self, syncings: list[Syncing]) -> None:
        self._syncings = syncings

    @classmethod
    async def open(cls, client: Client, services: Services, exits: AsyncExitStack) -> Self:
        """Raises `BadInput` if a helpdesk names a profile that no worker has."""
        settings, ledger, syncings = services.settings, services.ledger, []
        add = partial(add_to_thread, client, ledger, settings)
        for account in helpdesks_in_use(settings).values():
            async with ledger.transaction() as db:
                if account.profile not in (profiles := await kept_settings.published(db)):
                    known = ", ".join(sorted(profiles))
                    raise BadInput(f"There is no profile {account.profile}. Choose from {known}.")
                # The first start makes the bookmark. Older comments are never answered.
                await store.bookmark_of(db, account.thread_prefix)
            helpdesk = account.open(ledger)
            exits.push_async_callback(helpdesk.aclose)
            syncings.append(Syncing(account, helpdesk, ledger, add, settings.console_url))
        return cls(syncings)

    @activity.defn
    async def poll_helpdesk(self) -> None:
        """Every poll runs to its end, so a helpdesk that is down does not stop another's."""
        polls = [syncing.poll() for syncing in self._syncings if syncing.settings.poll_seconds]
        with _retried_forever():
            for outcome in await asyncio.gather(*polls, return_exceptions=True):
                if outcome:
                    raise outcome

    @activity.defn
    async def sync_ticket(self, sync: TicketSync) -> None:
        """Does nothing for a thread of an account that the settings no longer name."""
        is_retry = activity.info().attempt > 1
        for syncing in self._syncings:
            if sync.thread_id.startswith(syncing.settings.thread_prefix):
                with _retried_forever():
                    await syncing.sync(sync.thread_id, pushed=sync.pushed, is_retry=is_retry)


@contextmanager
def _retried_forever() -> Iterator[None]:
    """Even a bug is retried. The ticket's hint is gone, so nothing else would come back to it."""
    try:
        yield
    except ToolError as error:
        raise back_off(str(error), error.retry_after_seconds) from None
    except (Refused, SetupError, RPCError) as error:
        raise back_off(str(error)) from None
    except Exception as error:
        log.error("A ticket could not be synced: %s", without_message(error))
        raise back_off(f"It raised {type(error).__name__}. See the worker's log.") from None
