"""Sending a run a ruling or a customer's message, and waiting for its receipt."""

import uuid
from contextlib import suppress

from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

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
        if await self._send(run_id, name, payload, signal_id) and "approver" in payload:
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

    async def _send(self, run_id: str, name: str, payload: Json, signal_id: str) -> bool:
        """Returns whether a workflow was there to take it. Temporal drops an exact repeat, by its
        request id, so that retries do not swell the run's history."""
        client, named = await self.client(), payload | {"signal_id": signal_id}
        request = SignalWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run_id),
            signal_name=name,
            input=Payloads(payloads=await client.data_converter.encode([named])),
            identity=client.identity,
            request_id=self._request_id(name, named),
        )
        try:
            await client.workflow_service.signal_workflow_execution(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return False
        return True

    def _request_id(self, name: str, payload: Json) -> str:
        """Temporal stores it in clear, so it is salted: a short text can be guessed from a hash."""
        return runs.digest_of([self.ledger.installation, name, payload])
