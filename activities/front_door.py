"""Takes what `AgentClient` hands in by a query: files to keep, and tickets for a thread.

The client has only a connection to Temporal, and a query is the one call whose arguments no history
keeps. Both jobs are safe to repeat, so the client asks until some worker has finished.
"""

import asyncio
from base64 import b64decode
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from temporalio.client import Client

from activities.services import Services
from activities.starting import add_to_thread
from refund_agent.core.attachments import File
from refund_agent.core.errors import BadInput
from refund_agent.core.front_door import HandedIn, Taken
from refund_agent.ledger import attachments

WAIT_SECONDS = 1  # Temporal reports a deadlock if a workflow's thread blocks for two seconds
ANSWER_KEPT_SECONDS = 60
_BY_TASK_QUEUE: dict[str, "FrontDoor"] = {}


def answer(task_queue: str, parcel: HandedIn) -> Taken | None:
    """Called on a workflow's thread. None means that the client should ask again."""
    with suppress(Exception):  # it is not done yet, or a server is down
        return _BY_TASK_QUEUE[task_queue].job_for(parcel).result(WAIT_SECONDS)
    return None


class FrontDoor:
    def __init__(self, client: Client, services: Services) -> None:
        self._client, self._services = client, services
        self._loop = asyncio.get_running_loop()
        self._jobs: dict[str, Future[Taken]] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        _BY_TASK_QUEUE[self._services.settings.task_queue] = self
        try:
            yield
        finally:
            _BY_TASK_QUEUE.pop(self._services.settings.task_queue, None)

    def job_for(self, parcel: HandedIn) -> Future[Taken]:
        job = self._jobs.get(parcel.key)
        if not job or (job.done() and job.exception()):
            job = asyncio.run_coroutine_threadsafe(self._take(parcel), self._loop)
            self._jobs[parcel.key] = job
        return job

    async def _take(self, parcel: HandedIn) -> Taken:
        self._loop.call_later(ANSWER_KEPT_SECONDS, self._jobs.pop, parcel.key, None)
        ledger, settings = self._services.ledger, self._services.settings
        if parcel.ticket:
            try:
                [run_id] = await add_to_thread(self._client, ledger, settings, [parcel.ticket])
            except BadInput as error:
                return Taken(refusal=str(error))
            return Taken(id=run_id)
        # The client has made the image small. It is decoded again, as a client can send anything.
        file = await asyncio.to_thread(File.of, parcel.name, b64decode(parcel.jpeg))
        if file.picture and parcel.content_type:
            file = file._replace(content_type=parcel.content_type)
        async with ledger.transaction() as db:
            return Taken(id=(await attachments.keep(db, [file]))[0])
