"""Looking after the whole installation: pausing, reconciling, events and the settings it keeps."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

from activities.messages import Reconciled, ReconcilePass
from refund_agent.ledger import helpdesk, kept_settings, money_lock, outbox
from refund_agent.ledger.kept_settings import KeptSettings
from refund_agent.profiles.loading import replaced_profiles
from refund_ops.desk.temporal import NO_WORKER, require_history_key
from workflows.background import send_again

if TYPE_CHECKING:
    from refund_ops.desk import Desk


async def set_paused(desk: Desk, paused: bool, by: str, note: str | None) -> None:
    async with desk.ledger.transaction() as db:
        await money_lock.set_paused(db, paused, by, note)


async def reconcile(desk: Desk, everything: bool = True) -> Reconciled:
    await require_history_key(desk, has_words=True)  # the result is encrypted
    client = await desk.client()
    if not await desk.is_polled():
        desk.notify(NO_WORKER)
    summary: Reconciled = await client.execute_workflow(
        "Reconcile",
        ReconcilePass(everything=everything),
        id=f"reconcile-{uuid.uuid4().hex[:12]}",
        task_queue=desk.settings.task_queue,
        result_type=Reconciled,
    )
    return summary


async def resend(desk: Desk, only: str | None = None) -> int:
    """Send undelivered events again: to one receiver, or to all. Returns how many."""
    await require_history_key(desk, has_words=False)
    async with desk.ledger.reading() as db:
        events = [
            (receiver, event)
            for receiver, event in await outbox.all_undelivered(db)
            if only in (None, receiver)
        ]
    for receiver, event in events:
        await send_again(await desk.client(), desk.settings.task_queue, receiver, event)
    return len(events)


async def hint(desk: Desk, thread_id: str) -> None:
    """A helpdesk says that the thread's ticket has changed."""
    async with desk.ledger.transaction() as db:
        await helpdesk.hint(db, [thread_id], pushed=True)


async def gateway_in_use(desk: Desk) -> str:
    """The gateway of the last worker to start, whatever these settings say."""
    async with desk.ledger.reading() as db:
        return await kept_settings.gateway_in_use(db)


async def lost_settings(desk: Desk) -> list[str]:
    """Why a worker with these settings would refuse to start."""
    async with desk.ledger.reading() as db:
        return await kept_settings.losses(db, _settings_to_keep(desk))


async def accept_settings(desk: Desk, by: str) -> KeptSettings:
    async with desk.ledger.transaction() as db:
        await kept_settings.accept(db, _settings_to_keep(desk), by)
    return _settings_to_keep(desk)


def _settings_to_keep(desk: Desk) -> KeptSettings:
    return KeptSettings.of(desk.settings, replaced_profiles(desk.settings.profiles))
