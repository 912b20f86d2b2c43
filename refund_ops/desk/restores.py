"""The desk's part in surviving a restore: sending each note at once, and accepting no token from a
ledger that may have lost its revocation."""

from contextlib import suppress
from typing import Any

from temporalio.service import RPCError

from activities.notebook import Notebook
from refund_agent.core.errors import SetupError
from refund_agent.core.grants import Leg
from refund_agent.core.record import Json
from refund_agent.ledger import notes, restores
from refund_agent.ledger.signins import SignIn
from refund_ops.desk.signals import SignalDesk


class RestoreDesk(SignalDesk):
    async def send_notes(self) -> None:
        """The change that a note records is already committed. If Temporal is down, a worker
        sends the note later."""
        with suppress(SetupError, RPCError):
            async with self.ledger.reading() as db:
                has_unsent = await notes.oldest_unnumbered(db)
            if has_unsent:
                await self._exchange_notes()

    async def notice_a_restore(self) -> None:
        """Take back any revocation or erasure that the ledger has lost, without waiting for a
        worker. Raises `SetupError` if one may be lost and Temporal cannot say."""
        async with self.ledger.reading() as db:
            life = await restores.life(db)
        if life.is_a_copy:
            async with self.ledger.transaction() as db:
                await restores.pause_if_a_copy(db)
        if life.may_have_lost_writes:
            try:
                await self._exchange_notes()
            except RPCError as error:
                raise SetupError(
                    "Postgres was restarted or restored, and Temporal does not say who has been "
                    f"revoked since ({error.message}). Try again when Temporal is up."
                ) from None

    async def sign_in(self, name: str, token: str, earlier_key: str | None) -> str | None:
        await self.notice_a_restore()
        return await super().sign_in(name, token, earlier_key)

    async def signed_in(self, key: str) -> SignIn | None:
        await self.notice_a_restore()
        return await super().signed_in(key)

    async def revoke_approver(self, name: str) -> None:
        await super().revoke_approver(name)
        await self.send_notes()

    async def allow_refunds(self, name: str, daily_minor: dict[str, int]) -> None:
        await super().allow_refunds(name, daily_minor)
        await self.send_notes()

    async def resolve(self, *args: Any, **options: Any) -> Leg:
        leg = await super().resolve(*args, **options)
        await self.send_notes()
        return leg

    async def resolve_any(self, *args: Any, **options: Any) -> tuple[Json, str]:
        answer = await super().resolve_any(*args, **options)
        await self.send_notes()
        return answer

    async def _exchange_notes(self) -> None:
        await Notebook(await self.client(), self.ledger, self.settings.task_queue).exchange()
