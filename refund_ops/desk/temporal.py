"""The desk's dealings with Temporal: connecting, signalling a run, waiting for it, and the notes
that let revocations and erasures survive a restore of the ledger.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.notebook import Notebook
from activities.starting import send_signal, workflow_place
from refund_agent.agent.signals import take
from refund_agent.core.documents import Receipt
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.history_keys import KEY_NEEDED, VARIABLE
from refund_agent.core.record import Json
from refund_agent.core.runs import Run, WaitKind
from refund_agent.ledger import kept_settings, notes, recovery, restores, runs, signals
from refund_agent.ledger.database import DatabaseDown
from refund_agent.temporal import config
from workflows import client as temporal

if TYPE_CHECKING:
    from refund_ops.desk import Desk

T = TypeVar("T")
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 3  # how long a run may make no progress before we look for the reason
KEY_CHECK_SECONDS = 60
NO_WORKER = "No worker is polling, so the run waits. Start one with `refund-agent up` or `worker`."
_DELAYS: dict[WaitKind | None, str] = {
    "pause": "Refunds are paused, so the run waits. `refund-agent resume` lets it go on.",
    "gateway": "The gateway or another service is not answering. The run keeps trying.",
    "worker": "The run waits for a worker that has its profile. Set REFUND_AGENT_PROFILES for one.",
}


async def client(desk: Desk) -> Client:
    desk.temporal_client = desk.temporal_client or await temporal.connect(desk.settings)
    return desk.temporal_client


def temporal_url(desk: Desk, run_id: str) -> str | None:
    base = desk.settings.temporal_ui_url
    namespace = config.namespace(desk.settings.temporal_address)
    path = f"namespaces/{quote(namespace)}/workflows/{quote(run_id, safe='')}"
    return f"{base.rstrip('/')}/{path}" if base else None


async def is_polled(desk: Desk) -> bool:
    return bool(await temporal.pollers(await desk.client(), desk.settings.task_queue))


async def is_lost(desk: Desk, run: Run) -> bool:
    """Whether Temporal has stopped a run that the ledger has as open."""
    try:
        return not (run.status or await _is_running(desk, run))
    except (SetupError, RPCError):
        return False


async def require_history_key(desk: Desk, *, has_words: bool) -> None:
    """Refuse to send text unencrypted if the shop encrypts, or to use a key no worker has."""
    key_id = next(iter(desk.settings.history_keys), None)
    if monotonic() < desk.key_is_good_until or not (key_id or has_words):
        return
    async with desk.ledger.reading() as db:
        in_use = await kept_settings.keys_in_use(db)
    if not key_id:
        if in_use:
            raise SetupError(
                f"This shop's histories are encrypted. Set {VARIABLE} as the workers have it."
            )
        if desk.settings.needs_history_key:
            raise BadInput(KEY_NEEDED)
        return  # not remembered, since a worker may start to encrypt at any moment
    if key_id not in in_use:
        if in_use or await desk.is_polled():
            raise SetupError(
                f"No worker encrypts with the first key in {VARIABLE}. Correct it, or restart "
                "the workers with it first (`refund-agent up`)."
            )
        async with desk.ledger.transaction() as db:  # the first worker will need it
            await kept_settings.use_key(db, key_id)
    desk.key_is_good_until = monotonic() + KEY_CHECK_SECONDS


async def signal_and_wait(
    desk: Desk, run_id: str, name: str, payload: Json, signal_id: str | None = None
) -> Receipt:
    """Send a signal, and wait until the ledger records whether it counted."""
    await desk.run(run_id)
    signal_id = signal_id or uuid.uuid4().hex
    named = payload | {"signal_id": signal_id}
    is_sent = await send_signal(await desk.client(), desk.ledger, run_id, name, named)
    if is_sent and "approver" in payload:
        with suppress(DatabaseDown):  # so that colleagues see it before a worker does
            async with desk.ledger.transaction() as db:
                await signals.note_sent(db, run_id, signal_id, name, payload["approver"])

    async def receipt() -> Receipt | None:
        async with desk.ledger.transaction() as db:
            if not (await runs.get(db, run_id)).status:
                return await signals.receipt_of(db, run_id, signal_id)
            # The workflow has ended, so record the refusal here. Nothing counts on a finished run.
            return await take(db, run_id, signal_id, name, [payload], verify=True)

    return await wait_until(desk, run_id, receipt)


async def wait_until(desk: Desk, run_id: str, ready: Callable[[], Awaitable[T | None]]) -> T:
    """Poll `ready` until it returns a value, and meanwhile say why the run is slow."""
    next_check, said = monotonic() + PATIENCE_SECONDS, ""
    while True:
        try:
            if (result := await ready()) is not None:
                return result
            why = said
            if monotonic() > next_check:
                next_check = monotonic() + PATIENCE_SECONDS
                why = await _why_waiting(desk, run_id)
        except (DatabaseDown, RPCError):
            why = "Postgres or Temporal is not answering. The run is safe; still waiting."
        if why and why != said:
            desk.notify(why)
        said = why
        await asyncio.sleep(POLL_SECONDS)


async def _why_waiting(desk: Desk, run_id: str) -> str:
    run = await desk.run(run_id)
    if not run.status and not await _is_running(desk, run):
        await desk.reconcile(everything=False)
    if run.waiting_for in _DELAYS:
        return _DELAYS[run.waiting_for]
    if not await desk.is_polled():
        return NO_WORKER
    # A worker that has only just stopped is still listed.
    return (
        "" if run.terms_id else "No worker has taken the run yet: none is polling, or all are busy."
    )


async def _is_running(desk: Desk, run: Run) -> bool:
    client = await desk.client()
    try:
        described = await client.get_workflow_handle(run.run_id).describe()
    except RPCError as error:
        just_admitted = not run.terms_id and (run.now - run.received_at).total_seconds() < 30
        if error.status != RPCStatusCode.NOT_FOUND or just_admitted:
            raise
        async with desk.ledger.reading() as db:
            if await recovery.temporal_of(db, run.run_id) == workflow_place(desk.settings).temporal:
                return False
        raise SetupError(
            f"Temporal at {desk.settings.temporal_address} has no workflow {run.run_id} in the "
            f"namespace {client.namespace}. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE."
        ) from None
    return described.close_time is None


async def send_notes(desk: Desk) -> None:
    """Copy the ledger's new notes to Temporal, where a restore of the ledger cannot lose them.

    The change that a note records is already committed. If Temporal is down, a worker sends the
    note later.
    """
    with suppress(SetupError, RPCError):
        async with desk.ledger.reading() as db:
            has_unsent = await notes.oldest_unnumbered(db)
        if has_unsent:
            await _exchange_notes(desk)


async def notice_a_restore(desk: Desk) -> None:
    """Take back any revocation or erasure that the ledger has lost, without waiting for a
    worker. Raises `SetupError` if one may be lost and Temporal cannot say."""
    async with desk.ledger.reading() as db:
        life = await restores.life(db)
    if life.is_a_copy:
        async with desk.ledger.transaction() as db:
            await restores.pause_if_a_copy(db)
    if life.may_have_lost_writes:
        try:
            await _exchange_notes(desk)
        except RPCError as error:
            raise SetupError(
                "Postgres was restarted or restored, and Temporal does not say who has been "
                f"revoked since ({error.message}). Try again when Temporal is up."
            ) from None


async def _exchange_notes(desk: Desk) -> None:
    await Notebook(await desk.client(), desk.ledger, desk.settings.task_queue).exchange()
