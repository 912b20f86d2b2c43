"""Sending a run a ruling or a customer's message, and waiting for its receipt."""

import uuid
from contextlib import suppress

from activities.starting import send_signal
from refund_agent.agent.signals import take, take_if_unsignalled
from refund_agent.core.approvals import Ruling, Signal, Signed, approves, ruling_for
from refund_agent.core.documents import Receipt
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Message
from refund_agent.ledger import runs, signals
from refund_agent.ledger.database import DatabaseDown
from refund_ops.desk.temporal import TemporalDesk


def ruling_on(
    pending: Json,
    signal: Signal,
    approver: str,
    note: str | None,
    token: str | None,
    messages_seen: int | None = None,
) -> Ruling:
    """A ruling on exactly the request that the approver was shown."""
    _, ruling = ruling_for(pending, approves(signal), approver, note, token, messages_seen)
    assert isinstance(ruling, Ruling), "`ruling_for` takes an action too"
    return ruling


class SignalDesk(TemporalDesk):
    async def rule(self, run_id: str, signal: Signal, ruling: Signed) -> Receipt:
        await self._require_key(has_words=bool(ruling.note))
        return await self._signal(run_id, signal, ruling.model_dump(exclude_none=True))

    async def reply(self, run_id: str, text: str) -> Receipt:
        return await self._message(run_id, checked(Message, text=text).text)

    async def _message(self, run_id: str, text: str, signal_id: str | None = None) -> Receipt:
        signal_id = signal_id or uuid.uuid4().hex
        await self._require_key(has_words=True)
        async with self.ledger.transaction() as db:
            await runs.get(db, run_id)
            answer = await take_if_unsignalled(db, run_id, signal_id, text)
        return answer or await self._signal(run_id, "customer_message", {"text": text}, signal_id)

    async def _signal(
        self, run_id: str, name: str, payload: Json, signal_id: str | None = None
    ) -> Receipt:
        """Send a signal, and wait until the ledger records whether it counted."""
        await self.run(run_id)
        signal_id = signal_id or uuid.uuid4().hex
        named = payload | {"signal_id": signal_id}
        is_sent = await send_signal(await self.client(), self.ledger, run_id, name, named)
        if is_sent and "approver" in payload:
            with suppress(DatabaseDown):  # so that colleagues see it before a worker does
                async with self.ledger.transaction() as db:
                    await signals.note_sent(db, run_id, signal_id, name, payload["approver"])

        async def receipt() -> Receipt | None:
            async with self.ledger.transaction() as db:
                if not (await runs.get(db, run_id)).status:
                    return await signals.receipt_of(db, run_id, signal_id)
                # No workflow is left to take it. A finished run lets nothing count.
                return await take(db, run_id, signal_id, name, [payload], verify=True)

        return await self._until(run_id, receipt)
