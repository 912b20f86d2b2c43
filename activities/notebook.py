"""Keeps notes in Temporal for the ledger, where restoring Postgres cannot remove them.

Each note is a workflow with a long start delay, which no worker ever runs. It stays open, so the
namespace's retention does not delete it. Notes hold only ids, and are not encrypted, because they
have to outlast every history key.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from refund_agent.core.errors import Code, NotSent, ToolError
from refund_agent.ledger import Ledger, notes, restores, runs
from refund_agent.ledger.notes import Note

NOTE_LIFETIME = timedelta(days=3650)
CALL_NOTE_LIFETIME = timedelta(days=35)
RPC_TIMEOUT = timedelta(seconds=5)


class Notebook:
    def __init__(self, client: Client, ledger: Ledger, task_queue: str) -> None:
        self._client = Client(client.service_client, namespace=client.namespace)  # with no codec
        self._ledger = ledger
        self._task_queue = task_queue

    async def exchange(self) -> None:
        """Recover the notes that the ledger has lost, and send Temporal the notes that it lacks.

        Notes are numbered without gaps, and a workflow id can be taken only once. So one read shows
        whether the ledger is behind, and any number of processes can do this at the same time.
        """
        while True:
            async with self._ledger.database.snapshot() as db:
                number, unsent = await notes.next_number(db), await notes.oldest_unnumbered(db)
            # Temporal never sees the installation's id, so nobody there can forge a note's id.
            workflow_id = f"note_{runs.digest_of([self._ledger.installation, number])[:32]}"
            if unsent:
                with suppress(WorkflowAlreadyStartedError):
                    await self._write(workflow_id, unsent.model_dump_json(), NOTE_LIFETIME)
            if not (text := await self._read(workflow_id)):
                return
            async with self._ledger.transaction() as db:
                await restores.recover_note(db, number, Note.model_validate_json(text))

    async def claim_call(self, action_id: str) -> None:
        """Note that an action that is not idempotent is about to get its only call.

        A history shows a call only after it ends, so a failover during the call would leave no
        other trace.
        """
        try:
            await self._write(
                f"{self._task_queue}-called-{action_id}", action_id, CALL_NOTE_LIFETIME
            )
        except WorkflowAlreadyStartedError:
            why = "Temporal has a note of an earlier call, which the ledger has lost."
            raise ToolError(Code.OUTCOME_UNKNOWN, why) from None
        except RPCError:
            raise NotSent(Code.UNAVAILABLE, "Temporal did not take note of the call.") from None

    async def _write(self, workflow_id: str, text: str, lifetime: timedelta) -> None:
        await self._client.start_workflow(
            "LedgerNote",
            id=workflow_id,
            task_queue=f"{self._task_queue}-notes",
            memo={"note": text},
            start_delay=lifetime,
            execution_timeout=timedelta(minutes=1),  # counted from the end of the delay
            static_summary="Kept in case the ledger is restored. Do not terminate it.",
            rpc_timeout=RPC_TIMEOUT,
        )

    async def _read(self, workflow_id: str) -> str | None:
        handle = self._client.get_workflow_handle(workflow_id)
        try:
            described = await handle.describe(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise
        return await described.memo_value("note", type_hint=str)
