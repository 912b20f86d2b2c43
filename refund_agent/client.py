"""Start and drive runs from Python. It needs a Temporal connection, and nothing else."""

import asyncio
import hashlib
import json
import os
import uuid
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from temporalio.api.common.v1 import Payload
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from refund_agent.core import front_door
from refund_agent.core.approvals import Signal, Signed, ruling_for
from refund_agent.core.attachments import GivenFile, read_files, text_or_placeholder
from refund_agent.core.documents import (
    RECEIPT,
    STATUS,
    Approval,
    PendingAction,
    Receipt,
    RunResult,
    RunStatus,
)
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item
from refund_agent.core.history_keys import VARIABLE, notice_id, read_keys
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import (
    BELONGS_TO,
    IS_OPENED,
    MAX_SIGNALLED,
    TOO_MANY_MESSAGES,
    Message,
    RunRequest,
    is_full,
)
from refund_agent.core.shop import customer_key
from refund_agent.core.text import clip
from refund_agent.temporal.history_codec import HistoryCodec, encrypting, is_encrypted

__all__ = [
    "AgentClient", "Approval", "BadInput", "PendingAction", "Receipt", "RunFailed", "RunHandle",
    "RunResult", "RunStatus",
]  # fmt: skip

FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 2.0
OPENING_SECONDS = 5  # `start` waits so long to learn whether the ledger has the request id
LATE_MESSAGE_CHARACTERS = 1_000
# No worker has answered a query yet.
_UNANSWERED = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
)


class RunFailed(Exception):
    """The workflow ended with no report: it was terminated, or its ids were another run's."""


class _StrictCodec(HistoryCodec):
    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        decoded = await super().decode(payloads)
        if any(map(is_encrypted, decoded)):
            raise BadInput(
                f"The run is encrypted with a key that this client lacks. Give it the workers' "
                f"{VARIABLE}, in the environment or as `history_key`."
            )
        return decoded


@dataclass(frozen=True)
class AgentClient:
    temporal: Client
    task_queue: str = "refund-agent"
    history_key: str | None = field(default=None, repr=False)  # None: REFUND_AGENT_HISTORY_KEY

    @cached_property
    def _client(self) -> Client:
        """The same connection with our codec, so that the caller's own workflows do not get it."""
        given = os.environ.get(VARIABLE) if self.history_key is None else self.history_key
        try:
            keys = read_keys(given)
        except ValueError as error:
            raise BadInput(f"The history key is wrong: {error}.") from None
        if not keys and self.temporal.data_converter.payload_codec:
            return self.temporal
        config = self.temporal.config(active_config=True)
        config["data_converter"] = encrypting(config["data_converter"], _StrictCodec(keys))
        config["plugins"] = []  # already applied to this config
        return Client(**config)

    async def _require_key(self) -> None:
        """Refuse to send in clear to workers that encrypt."""
        codec = self._client.data_converter.payload_codec
        if codec and is_encrypted((await codec.encode([Payload()]))[0]):
            return
        try:
            await self.temporal.get_schedule_handle(notice_id(self.task_queue)).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return
            raise
        raise BadInput(
            "This installation encrypts its histories, and this client has no key, so nothing was "
            f"sent. Give it the workers' {VARIABLE}, in the environment or as `history_key`. On "
            "the local stack, `refund-agent env` exports the key."
        )

    async def start(
        self,
        text: str,
        *,
        customer_id: str,
        subject: str | None = None,
        request_id: str | None = None,
        profile: str = "refund",
        rung: int | None = None,
        decider: Literal["claude", "rules"] | None = None,
        workspace: str | None = None,
        language: str | None = None,
        dry_run: bool = False,
        thread_id: str | None = None,
        attachments: Sequence[Mapping[str, str | bytes]] = (),
    ) -> "RunHandle":
        """Start a run, or find the one that `request_id` has. In a thread it may join the open run
        instead. With a thread or attachments, this waits for a worker. Raises `BadInput`."""
        request = checked(
            RunRequest,
            thread_id=thread_id,
            text=text if subject else text_or_placeholder(text, attachments),
            subject=subject,
            customer_id=customer_id,
            request_id=request_id or uuid.uuid4().hex,
            profile=profile,
            rung=rung,
            decider=decider,
            workspace=workspace,
            language=language,
            dry_run=dry_run,
        )
        run_id = "run_" + _hash([self.task_queue, request.request_id])[:16]
        customer = customer_key(request.customer_id)
        ticket = _hash([customer, request.workspace, request.ticket, profile, dry_run])
        await self._require_key()
        request = request.model_copy(update={"attachments": await self._keep(attachments)})
        if thread_id:
            return self.run(await self._hand_in(ticket=request))
        try:
            await self._client.start_workflow(
                "AgentRun",
                request.model_dump(mode="json", exclude_none=True),
                id=run_id,
                task_queue=self.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                memo={"ticket_hash": ticket},
                static_summary=f"A ticket for the `{request.profile}` agent",
            )
        except WorkflowAlreadyStartedError:
            earlier = await self._client.get_workflow_handle(run_id).describe()
            if await earlier.memo_value("ticket_hash", ticket) != ticket:
                raise BadInput(
                    f"The request id {request.request_id} was already used with another customer, "
                    f"profile or text, by {run_id}. Give each ticket an id of its own."
                ) from None
        run = self.run(run_id)
        if request_id and await self._has_worker():
            await run._wait_until_opened()
        return run

    def run(self, run_id: str) -> "RunHandle":
        """Any run, however it was started."""
        return RunHandle(self._client.get_workflow_handle(run_id), self)

    async def _keep(self, attachments: Sequence[Mapping[str, str | bytes]]) -> list[str]:
        """Have a worker keep the files, and return their ids."""
        given, file_ids = [checked(GivenFile, **one) for one in attachments], []
        for file in await asyncio.to_thread(read_files, given) if given else []:
            image = {}
            if file.picture:
                image = {"jpeg": b64encode(file.picture.jpeg).decode()}
                image["content_type"] = file.content_type
            file_ids.append(await self._hand_in(name=file.name, **image))
        return file_ids

    async def _hand_in(self, **parcel: Any) -> str:
        """By a query, whose arguments no history keeps."""
        await self._require_key()
        door = await self._client.start_workflow(
            front_door.WORKFLOW,
            id=f"{self.task_queue}-front-door",
            task_queue=self.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        given = front_door.HandedIn(key=uuid.uuid4().hex, **parcel).model_dump(mode="json")
        seconds = FIRST_POLL_SECONDS
        while not (answer := await _query(door, front_door.QUERY, given)):
            seconds = await _pause(seconds)
        if (taken := front_door.Taken.model_validate(answer)).refusal:
            raise BadInput(taken.refusal)
        return taken.id

    async def _has_worker(self) -> bool:
        queue = await self._client.workflow_service.describe_task_queue(
            DescribeTaskQueueRequest(
                namespace=self._client.namespace, task_queue=TaskQueue(name=self.task_queue)
            )
        )
        return bool(queue.pollers)


@dataclass(eq=False)
class RunHandle:
    """Each call waits for a worker, for as long as it takes. Bound it with `asyncio.timeout`.

    The API and the commands give a request id another run id than this client does. If they had
    the request first, the client's workflow ends by naming their run, and the handle moves to it.
    """

    workflow: WorkflowHandle[Any, Any]
    _agent: AgentClient | None = field(default=None, repr=False)
    _offers_shown: set[str] = field(default_factory=set, repr=False)

    @property
    def run_id(self) -> str:
        return self.workflow.id

    async def status(self) -> RunStatus:
        """As it is now. An offer that this returns counts as put to the customer."""
        status = await self._status()
        offer_id = status.pending_question.offer_id if status.pending_question else None
        if offer_id and offer_id not in self._offers_shown:
            await self._signal("offer_shown", {"offer_id": offer_id})
            self._offers_shown.add(offer_id)
        return status

    async def _status(self) -> RunStatus:
        has_ended = await self._has_ended()
        status = RunStatus.model_validate(await _query(self.workflow, STATUS))
        return (
            RunStatus(state="finished", result=status.result)
            if has_ended and not status.result
            else status
        )

    async def wait(self) -> RunStatus:
        """Until the run ends, or waits for a person."""
        seconds = FIRST_POLL_SECONDS
        while (status := await self.status()).state == "running":
            seconds = await _pause(seconds)
        return status

    async def reply(
        self, text: str, *, attachments: Sequence[Mapping[str, str | bytes]] = ()
    ) -> Receipt:
        """Add a message from the customer."""
        message = checked(Message, text=text_or_placeholder(text, attachments))
        earlier = len((await self._status()).messages)
        if is_full(earlier):
            return Receipt(name="customer_message", counted=False, reason=TOO_MANY_MESSAGES)
        # The client can only signal, and Temporal terminates a run whose history grows too large.
        is_cut = earlier >= MAX_SIGNALLED and len(message.text) > LATE_MESSAGE_CHARACTERS
        text = clip(message.text, LATE_MESSAGE_CHARACTERS) if is_cut else message.text
        payload: Json = {"text": text}
        if attachments:
            assert self._agent, "`AgentClient.run` makes a handle that can send files"
            payload["attachments"] = await self._agent._keep(attachments)
        receipt = await self._signal("customer_message", payload)
        if is_cut and receipt.counted:
            why = f"Only its first {LATE_MESSAGE_CHARACTERS:,} characters were added to the run."
            return receipt.model_copy(update={"reason": f"{why} The API takes it whole."})
        return receipt

    async def approve(
        self,
        pending: Approval | PendingAction,
        *,
        approver: str,
        note: str | None = None,
        token: str | None = None,
        messages_seen: int | None = None,
        amount: str | None = None,
        items: Mapping[str, int] | None = None,
        tell: str | None = None,
    ) -> Receipt:
        """`token` is a verified approver's, and only its proof is sent. `messages_seen` is how many
        of the status's `messages` they have read. To approve less, give a lower `amount`, the
        units to keep by line as `items`, or both. `tell` goes into the customer's letter, and
        `note` never does."""
        kept = None
        if items is not None:
            kept = [checked(Item, line_id=line, quantity=units) for line, units in items.items()]
        shown = _shown(pending)
        ruled = ruling_for(
            shown,
            True,
            approver,
            note,
            token,
            messages_seen,
            lower_to=amount,
            items=kept,
            tell=tell,
        )
        return await self._rule(ruled)

    async def reject(
        self,
        pending: Approval | PendingAction,
        *,
        approver: str,
        note: str | None = None,
        token: str | None = None,
        take_over: bool = False,
        tell: str | None = None,
    ) -> Receipt:
        """With `take_over` a case opens, and the reply says that a colleague will be in touch."""
        ruled = ruling_for(
            _shown(pending), False, approver, note, token, take_over=take_over, tell=tell
        )
        return await self._rule(ruled)

    async def cancel(self) -> RunResult:
        """Stop the run. What is on its way is seen through first."""
        await self._wait_until_opened()
        if not await self._has_ended():
            await self.workflow.cancel()
        return await self.result()

    async def result(self) -> RunResult:
        """Until the run ends, in whatever status. Raises `RunFailed` if it left no report."""
        try:
            result = RunResult.model_validate(await self.workflow.result())
        except WorkflowFailureError as error:
            if self._move_to_the_run_named_in(error):
                return await self.result()
            if not (reported := (await self._status()).result):
                raise RunFailed(f"{self.run_id} left no report. {_root_of(error)}") from error
            result = reported
        return result.model_copy(update={"run_id": self.run_id})

    async def _rule(self, ruled: tuple[Signal, Signed]) -> Receipt:
        signal, ruling = ruled
        return await self._signal(signal, ruling.model_dump(exclude_none=True))

    async def _signal(self, name: str, payload: Json) -> Receipt:
        signal_id, seconds, sent_to = uuid.uuid4().hex, FIRST_POLL_SECONDS, self.run_id
        if self._agent:
            await self._agent._require_key()
        try:
            await self.workflow.signal(name, payload | {"signal_id": signal_id})
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        while True:
            has_ended = await self._has_ended()
            if self.run_id != sent_to:
                return await self._signal(name, payload)
            if receipt := await _query(self.workflow, RECEIPT, signal_id):
                return Receipt.model_validate(receipt)
            if has_ended:
                return Receipt(name=name, counted=False, reason="The run has finished.")
            seconds = await _pause(seconds)

    async def _wait_until_opened(self) -> None:
        """Briefly, since every later call moves the handle too. An older worker lacks the query."""
        seconds = FIRST_POLL_SECONDS
        with suppress(TimeoutError, WorkflowQueryFailedError):
            async with asyncio.timeout(OPENING_SECONDS):
                while not (await _query(self.workflow, IS_OPENED) or await self._has_ended()):
                    seconds = await _pause(seconds)

    def _move_to_the_run_named_in(self, error: WorkflowFailureError) -> bool:
        why = str(_root_of(error))
        if not self._agent or BELONGS_TO not in why:
            return False
        run_id = why.rpartition(BELONGS_TO)[2].removesuffix(".")
        self.workflow = self._agent.run(run_id).workflow
        return True

    async def _has_ended(self) -> bool:
        try:
            described = await self.workflow.describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise BadInput(f"Temporal has no run {self.run_id} in this namespace.") from None
            raise
        if described.status == WorkflowExecutionStatus.FAILED:
            try:
                await self.workflow.result()
            except WorkflowFailureError as error:
                if self._move_to_the_run_named_in(error):
                    return await self._has_ended()
        return described.close_time is not None


async def _query(workflow: WorkflowHandle[Any, Any], name: str, *args: object) -> Any:
    while True:
        try:
            return await workflow.query(name, args=args)
        except RPCError as error:
            if error.status not in _UNANSWERED:
                raise
        await asyncio.sleep(LONGEST_POLL_SECONDS)


def _root_of(error: BaseException) -> BaseException:
    return _root_of(error.__cause__) if error.__cause__ else error


def _shown(pending: Approval | PendingAction) -> Json:
    if not isinstance(pending, Approval | PendingAction):
        raise BadInput("Give the `pending_approval` or `pending_action` that `wait` returned.")
    return pending.model_dump()


async def _pause(seconds: float) -> float:
    """Returns the next one. Temporal Cloud bills each query."""
    await asyncio.sleep(seconds)
    return min(seconds * 1.5, LONGEST_POLL_SECONDS)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
