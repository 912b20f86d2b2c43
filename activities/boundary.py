"""The interceptor around every activity.

It sends heartbeats, lets the activity finish even if it is cancelled, and has Temporal retry only
transient faults.
"""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.messages import STOPPED
from refund_agent.core.budget import Stopped, StopReason
from refund_agent.core.errors import BadInput, without_message
from refund_agent.ledger.database import DatabaseDown

log = logging.getLogger("refund_agent.activity")

MAX_HEARTBEAT_INTERVAL_SECONDS = 2.0
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 600

Check = Callable[[], Awaitable[None]]


class TryAgain(ApplicationError):
    """Asks Temporal to retry the activity.

    Temporal sets no limit: the run's budget and deadline, in the ledger, end the retries.
    """

    may_be_logged = True

    def __init__(self, why: str, after_seconds: float | None = None) -> None:
        super().__init__(
            why,
            type="TryAgain",
            next_retry_delay=timedelta(seconds=after_seconds) if after_seconds else None,
            category=ApplicationErrorCategory.BENIGN,
        )


def back_off(why: str, at_least_seconds: float | None = None) -> TryAgain:
    """A retry with exponential back-off, for a wait that may last days.

    Temporal Cloud bills each retry.
    """
    seconds = min(
        FIRST_DELAY_SECONDS * 2 ** min(activity.info().attempt - 1, 10), MAX_DELAY_SECONDS
    )
    # Add jitter, so that the runs that waited through an outage do not all retry at once.
    seconds *= random.uniform(1, 1.2)
    return TryAgain(why, max(seconds, min(at_least_seconds or 0, MAX_RETRY_AFTER_SECONDS)))


class Boundary(Interceptor):
    def __init__(self, grace_seconds: float = 25, first: Check | None = None) -> None:
        """`first` is awaited before each activity, and may raise the same exceptions."""
        self._grace_seconds = grace_seconds
        self._first = first

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._grace_seconds, self._first)


class _Inbound(ActivityInboundInterceptor):
    def __init__(
        self, next: ActivityInboundInterceptor, grace_seconds: float, first: Check | None
    ) -> None:
        super().__init__(next)
        self._first = first
        self._grace_seconds = grace_seconds

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        work = asyncio.create_task(self._with_typed_failures(input))
        timeout = activity.info().heartbeat_timeout
        beat_seconds = min(
            timeout.total_seconds() / 4 if timeout else math.inf, MAX_HEARTBEAT_INTERVAL_SECONDS
        )
        give_up_at = math.inf
        while True:
            # Ignore cancellation: a request in flight cannot be recalled, so its outcome must still
            # be recorded. Every request has its own timeout.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work], timeout=beat_seconds)
            if work.done():
                return work.result()
            if activity.is_worker_shutdown():
                give_up_at = min(give_up_at, monotonic() + self._grace_seconds)
            if monotonic() > give_up_at:  # the next worker recovers as from a crash
                work.cancel()
                await asyncio.wait([work], timeout=beat_seconds)
                raise TryAgain("This worker is stopping.")
            if timeout:
                activity.heartbeat()

    async def _with_typed_failures(self, input: ExecuteActivityInput) -> Any:
        try:
            if self._first:
                await self._first()
            return await self.next.execute_activity(input)
        except (TryAgain, DatabaseDown) as error:
            why = error.message if isinstance(error, TryAgain) else str(error)
            is_private = isinstance(error, TryAgain) and not error.may_be_logged
            logged_reason = "the Temporal UI says why." if is_private else why
            log.info("%s will be tried again: %s", activity.info().activity_type, logged_reason)
            if isinstance(error, DatabaseDown):
                raise TryAgain(why) from None
            raise
        except Stopped as error:
            stopped = error
        except BadInput as error:
            stopped = Stopped(StopReason.FAILED, str(error))
        except Exception as error:
            # Retrying does not fix a bug. The error's text may hold secrets, so it is left out.
            log.error("Unexpected error: %s", without_message(error))
            name = activity.info().activity_type
            why = f"{name} raised {type(error).__name__}. See the worker's log."
            stopped = Stopped(StopReason.FAILED, why)
        raise ApplicationError(
            stopped.stop.detail,
            stopped.stop.reason.value,
            type=STOPPED,
            non_retryable=True,
            category=ApplicationErrorCategory.BENIGN,
        )
