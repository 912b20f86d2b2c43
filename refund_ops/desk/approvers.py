"""Who may approve, and who is signed in to the console."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from refund_agent.core.approvals import Approver
from refund_agent.ledger import approvers as approver_store
from refund_agent.ledger import signins
from refund_agent.ledger.signins import SignIn

if TYPE_CHECKING:
    from refund_ops.desk import Desk


async def approvers(desk: Desk) -> list[Approver]:
    async with desk.ledger.reading() as db:
        return await approver_store.everyone(db)


async def add_approver(
    desk: Desk, name: str, limits_minor: dict[str, int], actions: Sequence[str] = ()
) -> str:
    """Returns the approver's token, which is not stored."""
    async with desk.ledger.transaction() as db:
        return await approver_store.add(db, name, limits_minor, actions)


async def allow_refunds(desk: Desk, name: str, daily_minor: dict[str, int]) -> None:
    async with desk.ledger.transaction() as db:
        await approver_store.allow_refunds(db, name, daily_minor)
    await desk.send_notes()


async def revoke_approver(desk: Desk, name: str) -> None:
    async with desk.ledger.transaction() as db:
        await approver_store.revoke(db, name)
    await desk.send_notes()


async def sign_in(desk: Desk, name: str, token: str, earlier_key: str | None) -> str | None:
    """The new sign-in's key, if the name and token are a current approver's."""
    await desk.notice_a_restore()  # a restored ledger may have lost a revocation
    async with desk.ledger.transaction() as db:
        key = await signins.begin(db, name, token)
        if key and earlier_key:
            await signins.end(db, earlier_key)
    return key


async def signed_in(desk: Desk, key: str) -> SignIn | None:
    await desk.notice_a_restore()
    async with desk.ledger.reading() as db:
        return await signins.find(db, key)


async def sign_out(desk: Desk, key: str) -> None:
    async with desk.ledger.transaction() as db:
        await signins.end(db, key)
