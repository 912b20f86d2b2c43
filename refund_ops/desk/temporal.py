"""What staff ask of Temporal itself, and waiting on a run while saying why it is slow."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar
from urllib.parse import quote

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.messages import Reconciled, ReconcilePass
from activities.starting import workflow_place
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.history_keys import KEY_NEEDED, VARIABLE
from refund_agent.core.runs import Run, WaitKind, WorkflowPlace
from refund_agent.ledger import Ledger, kept_settings, outbox, recovery
from refund_agent.ledger.database import DatabaseDown
from refund_agent.settings import Settings
from refund_agent.temporal import config
from refund_ops.desk.refunds import RefundDesk
from workflows import client as temporal
from workflows.background import send_again

T = TypeVar("T")

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 3  # of no progress, before we look for the reason
KEY_CHECK_SECONDS = 60
NO_WORKER = "No worker is polling, so the run waits. Start one with `refund-agent up` or `worker`."
_DELAYS: dict[WaitKind | None, str] = {
    "pause": "Refunds are paused, so the run waits. `refund-agent resume` lets it go on.",
    "gateway": "The gateway or another service is not answering. The run keeps trying.",
    "worker": "The run waits for a worker that has its profile. Set REFUND_AGENT_PROFILES for one.",
}


class TemporalDesk(RefundDesk):
    def __init__(self, settings: Settings, ledger: Ledger, notify: Callable[[str], None]) -> None:
        super().__init__(settings, ledger)
        self._notify = notify
        self._client: Client | None = None
        self._key_is_good_until = 0.0

    @property
    def _place(self) -> WorkflowPlace:
        return workflow_place(self.settings)

    async def client(self) -> Client:
        self._client = self._client or await temporal.connect(self.settings)
        return self._client

    def temporal_url(self, run_id: str) -> str | None:
        base = self.settings.temporal_ui_url
        namespace = config.namespace(self.settings.temporal_address)
        path = f"namespaces/{quote(namespace)}/workflows/{quote(run_id, safe='')}"
        return f"{base.rstrip('/')}/{path}" if base else None

    async def is_polled(self) -> bool:
        return bool(await temporal.pollers(await self.client(), self.settings.task_queue))

    async def is_lost(self, run: Run) -> bool:
        """Whether Temporal has stopped a run that the ledger has as open."""
        try:
            return not (run.status or await self._is_running(run))
        except (SetupError, RPCError):
            return False

    async def reconcile(self, everything: bool = True) -> Reconciled:
        await self._require_key(has_words=True)  # or its answer could not be read
        client = await self.client()
        if not await self.is_polled():
            self._notify(NO_WORKER)
        summary: Reconciled = await client.execute_workflow(
            "Reconcile",
            ReconcilePass(everything=everything),
            id=f"reconcile-{uuid.uuid4().hex[:12]}",
            task_queue=self.settings.task_queue,
            result_type=Reconciled,
        )
        return summary

    async def resend(self, only: str | None = None) -> int:
        """Send undelivered events again: to one receiver, or to all. Returns how many."""
        await self._require_key(has_words=False)
        async with self.ledger.reading() as db:
            events = [one for one in await outbox.all_undelivered(db) if only in (None, one[0])]
        for receiver, event in events:
            await send_again(await self.client(), self.settings.task_queue, receiver, event)
        return len(events)

    async def _require_key(self, *, has_words: bool) -> None:
        """Refuse to send text unencrypted if the shop encrypts, or to use a key no worker has."""
        key_id = next(iter(self.settings.history_keys), None)
        if monotonic() < self._key_is_good_until or not (key_id or has_words):
            return
        async with self.ledger.reading() as db:
            in_use = await kept_settings.keys_in_use(db)
        if not key_id:
            if in_use:
                raise SetupError(
                    f"This shop's histories are encrypted. Set {VARIABLE} as the workers have it."
                )
            if self.settings.needs_history_key:
                raise BadInput(KEY_NEEDED)
            return  # asked again each time, as a worker may start to encrypt at any moment
        if key_id not in in_use:
            if in_use or await self.is_polled():
                raise SetupError(
                    f"No worker encrypts with the first key in {VARIABLE}. Correct it, or restart "
                    "the workers with it first (`refund-agent up`)."
                )
            async with self.ledger.transaction() as db:  # the first worker will need it
                await kept_settings.use_key(db, key_id)
        self._key_is_good_until = monotonic() + KEY_CHECK_SECONDS

    async def _until(self, run_id: str, ready: Callable[[], Awaitable[T | None]]) -> T:
        next_check, said = monotonic() + PATIENCE_SECONDS, ""
        while True:
            try:
                if (result := await ready()) is not None:
                    return result
                why = said
                if monotonic() > next_check:
                    next_check = monotonic() + PATIENCE_SECONDS
                    why = await self._why_waiting(run_id)
            except (DatabaseDown, RPCError):
                why = "Postgres or Temporal is not answering. The run is safe; still waiting."
            if why and why != said:
                self._notify(why)
            said = why
            await asyncio.sleep(POLL_SECONDS)

    async def _why_waiting(self, run_id: str) -> str:
        run = await self.run(run_id)
        if not run.status and not await self._is_running(run):
            await self.reconcile(everything=False)
        if run.waiting_for in _DELAYS:
            return _DELAYS[run.waiting_for]
        if not await self.is_polled():
            return NO_WORKER
        # A worker that has only just stopped is still listed.
        return (
            ""
            if run.terms_id
            else "No worker has taken the run yet: none is polling, or all are busy."
        )

    async def _is_running(self, run: Run) -> bool:
        client = await self.client()
        try:
            described = await client.get_workflow_handle(run.run_id).describe()
        except RPCError as error:
            just_admitted = not run.terms_id and (run.now - run.received_at).total_seconds() < 30
            if error.status != RPCStatusCode.NOT_FOUND or just_admitted:
                raise
            async with self.ledger.reading() as db:
                if await recovery.temporal_of(db, run.run_id) == self._place.temporal:
                    return False
            raise SetupError(
                f"Temporal at {self.settings.temporal_address} has no workflow {run.run_id} in the "
                f"namespace {client.namespace}. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE."
            ) from None
        return described.close_time is None
