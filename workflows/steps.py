"""Each activity of a run, with its timeouts, its queue and its line in the Temporal UI."""

import asyncio
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError
from temporalio.workflow import ActivityCancellationType

from workflows import display

with workflow.unsafe.imports_passed_through():
    from activities.messages import (
        MODEL_QUEUE,
        OPEN_QUEUE,
        CloseRequest,
        Decision,
        Incoming,
        Opened,
        Opening,
        PlannedCall,
        Step,
        ToolCall,
        ToolResult,
    )
    from refund_agent.agent.signals import NAMES
    from refund_agent.core.budget import Stop
    from refund_agent.core.documents import Receipt, RunResult
    from refund_agent.core.effects import FormName
    from refund_agent.core.runs import RunRequest

T = TypeVar("T")

# No maximum: the ledger ends the retries, as only it can count an attempt that never reported.
RETRIES = RetryPolicy(
    initial_interval=timedelta(seconds=0.25),
    maximum_interval=timedelta(seconds=5),
    non_retryable_error_types=["NotFoundError", "PayloadsTooLarge"],
)
# A backstop. Each dispatch has a shorter timeout, and a dead worker misses its heartbeat.
LONGEST_ACTIVITY = timedelta(minutes=10)
LONGEST_LOCAL_ACTIVITY = timedelta(seconds=5)
_VERIFYING = {"money": "verify_refund", "action": "verify_action"}
_SENDING = {
    "money": ("send_refund", "If approved: look at the gateway, check policy again, send"),
    "action": ("perform_action", "If approved: check again, and call it once"),
}


class Steps:
    def __init__(self) -> None:
        self.run_id = workflow.info().workflow_id
        self._heartbeat = timedelta(seconds=10)
        self._model_queue: str | None = None
        self._unopened: RunRequest | None = None
        self._closed: RunResult | None = None
        self._began_sending: FormName | None = None

    async def open_run(self, request: RunRequest) -> Opened:
        self._unopened = request
        opening = Opening(run_id=self.run_id, request=request)
        summary = "Freeze the prompt, tools, policy and budget"
        opened = await self._try_here("open_run", opening, Opened, summary)
        if not opened:
            self.raise_if_cancelled()
            queue = workflow.info().task_queue + OPEN_QUEUE
            opened = await self._start("open_run", opening, Opened, summary, queue)
        self._unopened = None
        self._heartbeat = timedelta(seconds=opened.heartbeat_seconds)
        self._model_queue = workflow.info().task_queue + MODEL_QUEUE if opened.throttled else None
        return opened

    async def decide(self, number: int) -> Decision:
        self.raise_if_cancelled()
        step = Step(run_id=self.run_id, number=number)
        summary = f"Step {number}: choose the next calls"
        return await self._start("decide", step, Decision, summary, queue=self._model_queue)

    async def call(self, planned: PlannedCall) -> ToolResult:
        self.raise_if_cancelled()
        job = (planned.activity, planned.call, ToolResult, display.summary_of(planned.call))
        # A call has a timeout of its own. Giving up on it sooner would debit a second attempt.
        result = await self._try_here(*job, LONGEST_ACTIVITY) if planned.is_short else None
        if not result:
            self.raise_if_cancelled()
            result = await self._start(*job)
        self._closed = result.closed
        return result

    async def review(self, call: ToolCall) -> ToolResult:
        self.raise_if_cancelled()
        summary = "May the model's own words go to the customer?"
        if call.name not in ("ask_customer", "submit_report"):
            summary = "Is the customer's answer a yes to the offer?"
        result = await self._start(
            "review_own_words", call, ToolResult, summary, queue=self._model_queue
        )
        self._closed = result.closed
        return result

    async def check_wait(self, call: ToolCall) -> ToolResult:
        return await self._start("check_wait", call, ToolResult, "Is the wait over?")

    async def take_signal(self, incoming: Incoming) -> Receipt:
        name = incoming.name if incoming.name in NAMES else "this signal"
        return await self._start("take_signal", incoming, Receipt, f"Does {name} count?")

    def start_sending(self, gate: FormName, call: ToolCall) -> workflow.ActivityHandle[ToolResult]:
        self.raise_if_cancelled()
        name, summary = _SENDING[gate]
        self._began_sending = gate
        # A cancel ends the back-off between attempts at once, and waits for one that is running.
        on_cancel = ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        return self._start(name, call, ToolResult, summary, on_cancel=on_cancel)

    async def mark_stopping(self, call: ToolCall) -> None:
        await self._start("mark_stopping", call, type(None), "Cancelled: start no new send")

    async def verify(self, gate: FormName, call: ToolCall) -> None:
        await self._start(_VERIFYING[gate], call, ToolResult, f"Read what became of the {gate}")

    async def close_run(self, stop: Stop) -> RunResult:
        if self._closed:
            return self._closed

        async def close() -> RunResult:
            closing = CloseRequest(
                run_id=self.run_id,
                stop=stop,
                unopened=self._unopened,
                began_sending=self._began_sending,
            )
            job = ("close_run", closing, RunResult, "Write the report")
            return await self._try_here(*job) or await self._start(*job)

        closed = asyncio.create_task(close())
        try:
            return await asyncio.shield(closed)
        except asyncio.CancelledError:  # too late to matter
            return await closed

    def raise_if_cancelled(self) -> None:
        """The SDK swallows a cancel that arrives together with an activity's result."""
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError

    async def _try_here(
        self,
        name: str,
        arg: Any,
        result_type: type[T],
        summary: str,
        longest: timedelta = LONGEST_LOCAL_ACTIVITY,
    ) -> T | None:
        """Short work that is safe to repeat gets one try with no trip to the server."""
        try:
            result: T = await workflow.execute_local_activity(
                name,
                arg,
                result_type=result_type,
                summary=summary,
                retry_policy=RetryPolicy(maximum_attempts=1),
                start_to_close_timeout=longest,
            )
        except FailureError:
            return None
        return result

    def _start(
        self,
        name: str,
        arg: Any,
        result_type: type[T],
        summary: str,
        queue: str | None = None,
        on_cancel: ActivityCancellationType = ActivityCancellationType.TRY_CANCEL,
    ) -> workflow.ActivityHandle[T]:
        return workflow.start_activity(
            name,
            arg,
            result_type=result_type,
            summary=summary,
            task_queue=queue,
            retry_policy=RETRIES,
            start_to_close_timeout=LONGEST_ACTIVITY,
            heartbeat_timeout=self._heartbeat,
            cancellation_type=on_cancel,
        )
