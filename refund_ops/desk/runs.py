"""The whole `Desk`, and what staff do with runs: start, follow and cancel them."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from temporalio.service import RPCError, RPCStatusCode

from activities.starting import add_to_thread, start_admitted
from refund_agent.agent import threads
from refund_agent.agent.run_document import RunDocument
from refund_agent.agent.run_view import run_view
from refund_agent.core.documents import Receipt
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Message, RunRequest
from refund_agent.ledger import Ledger, kept_settings, lifecycle, runs, schema
from refund_agent.ledger.database import Database
from refund_agent.profiles import load_profile
from refund_agent.profiles.loading import profile_folders
from refund_agent.profiles.profile import check_rung
from refund_agent.settings import Settings
from refund_ops.desk.restores import RestoreDesk
from workflows import client as temporal
from workflows.upgrade import open_ledger


@asynccontextmanager
async def open_desk(
    settings: Settings,
    notify: Callable[[str], None] = lambda _: None,
    *,
    while_upgrading: Callable[[str], None] | None = None,
    may_set_up: bool = True,
) -> AsyncIterator["Desk"]:
    """`settings` must name both servers. With `while_upgrading`, it waits for old workers."""
    assert settings.database_url
    database = await Database.connect(settings.database_url.get_secret_value())
    try:
        if not may_set_up:
            async with database.reading() as db:
                await schema.require_ledger(db)
        ledger = await open_ledger(settings, database, while_upgrading)
        desk = Desk(settings, ledger, notify)
        with suppress(SetupError):  # `pause` and `revoke` must work while Temporal is down
            await desk.notice_a_restore()
        yield desk
    finally:
        await database.aclose()


class Desk(RestoreDesk):
    def __init__(self, settings: Settings, ledger: Ledger, notify: Callable[[str], None]) -> None:
        super().__init__(settings, ledger, notify)
        self._can_start = False
        self._rungs: dict[str, list[int]] = {}

    async def start(self, request: RunRequest) -> str:
        """Start the request's run, or find the one that it has. In a thread it may join the open
        run instead. Returns the run id."""
        request = request.model_copy(update={"request_id": request.request_id or uuid.uuid4().hex})
        if request.thread_id and not request.staff:
            return (await self.add_to_thread([request]))[0]
        await self._get_ready(request)
        async with self.ledger.reading() as db:
            run = await runs.admit(
                db, runs.run_id_of(self.ledger, request.request_id or ""), request, self._place
            )
        await start_admitted(await self.client(), self.ledger, self.settings, run, request)
        return run.run_id

    async def add_to_thread(self, messages: list[RunRequest]) -> list[str]:
        """Together, so that no run acts on the first before it has the rest. Safe to repeat."""
        for message in messages:
            await self._get_ready(message)
        return await add_to_thread(await self.client(), self.ledger, self.settings, messages)

    async def add_message(
        self, run_id: str, text: str, message_id: str | None = None
    ) -> tuple[str, Receipt]:
        """Returns the id of the run that took it, which in a thread may be a later one."""
        run, words = await self.run(run_id), checked(Message, text=text)
        if not run.thread_id:
            signal_id = threads.signal_id_of(message_id) if message_id else None
            return run_id, await self._message(run_id, words.text, signal_id)
        same = run.model_dump(
            include={"customer_id", "workspace", "profile", "dry_run", "thread_id"}
        )
        # A message's id need be unique only within its thread.
        own_id = message_id and f"message:{runs.digest_of([run.thread_id, message_id])[:32]}"
        run_id = await self.start(
            checked(RunRequest, **same, text=text, rung=run.rung, request_id=own_id)
        )
        return run_id, Receipt(name="customer_message", counted=True, reason="Added to the thread.")

    async def check_profile(self, name: str, rung: int | None) -> None:
        if name not in self._rungs:
            async with self.ledger.reading() as db:
                self._rungs |= await kept_settings.published(db)
            folders = profile_folders(self.settings.profiles)
            if name in folders:
                self._rungs[name] = list(load_profile(folders[name]).file.rungs)
                async with self.ledger.reading() as db:  # so that its runs wait for a worker
                    await kept_settings.publish(db, {name: self._rungs[name]})
            elif name not in self._rungs:
                known = ", ".join(sorted({*folders, *self._rungs}))
                raise BadInput(f"There is no profile {name}. Choose from {known}.")
        check_rung(name, self._rungs[name], rung)

    async def document(self, run_id: str) -> RunDocument:
        return await run_view(self.ledger, run_id, self.temporal_url(run_id))

    async def view(self, run_id: str) -> Json:
        """`document`, as JSON."""
        return (await self.document(run_id)).as_json()

    async def watch(
        self, run_id: str, show: Callable[[RunDocument], None] | None = None
    ) -> RunDocument:
        """Wait until the run ends or needs a person, passing each look at it to `show`."""

        async def look() -> RunDocument | None:
            if not show and (await self.run(run_id)).state == "running":
                return None
            document = await self.document(run_id)
            if show:
                show(document)
            return document if document.state != "running" else None

        return await self._until(run_id, look)

    async def follow(self, run_id: str, show: Callable[[Json], None] | None = None) -> Json:
        """`watch`, as JSON."""
        show_document = (lambda document: show(document.as_json())) if show else None
        return (await self.watch(run_id, show_document)).as_json()

    async def cancel(self, run_id: str) -> Json:
        """`stop`, as JSON."""
        return (await self.stop(run_id)).as_json()

    async def stop(self, run_id: str) -> RunDocument:
        """Cancel the run, and wait until it has ended."""
        if status := (await self.run(run_id)).status:
            raise BadInput(f"{run_id} has already finished as {status}.")
        try:
            await (await self.client()).get_workflow_handle(run_id).cancel()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        # Ahead of a send that is due a retry, and of a reconciler that would start its workflow.
        async with self.ledger.transaction() as db:
            await lifecycle.mark_stopping(db, run_id)

        async def finished() -> RunDocument | None:
            return await self.document(run_id) if (await self.run(run_id)).status else None

        return await self._until(run_id, finished)

    async def _get_ready(self, request: RunRequest) -> None:
        await self.check_profile(request.profile, request.rung)
        await self._require_key(has_words=True)
        client = await self.client()
        if not self._can_start:
            await temporal.register_search_attributes(client)
            self._can_start = True
