"""The agent loop. It knows no particular agent, and holds no facts: those are the ledger's."""

import asyncio
from collections.abc import Sequence
from itertools import count, groupby
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from workflows import display
from workflows.gate import see_through, wait_for_person
from workflows.signals import SignalQueue
from workflows.steps import Steps

with workflow.unsafe.imports_passed_through():
    from activities.messages import STOPPED, PlannedCall, ToolResult
    from refund_agent.core.budget import Stop, StopReason
    from refund_agent.core.documents import (
        RECEIPT,
        SIGNALS_WAITING,
        STATUS,
        Receipt,
        RunResult,
        RunStatus,
    )
    from refund_agent.core.runs import IS_OPENED, RunRequest


# Raised by an input that is wrong or missing, which no retry can mend.
@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class AgentRun:
    def __init__(self) -> None:
        self.steps = Steps()
        self.signals = SignalQueue(self.steps)
        self.result: RunResult | None = None

    @workflow.run
    async def run(self, request: RunRequest) -> RunResult:
        display.started(request.profile)
        try:
            reads = (await self.steps.open_run(request)).first_reads
            self.signals.open()
            while reads:
                reads = await self.read_side_by_side(reads)
            stop = await self.work()
        except (Exception, asyncio.CancelledError) as error:
            stop = stop_for(error)

        closed = self.result = await self.steps.close_run(stop)
        display.closed(closed)
        await self.signals.emptied()
        if closed.status == StopReason.CANCELLED and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if closed.status == StopReason.FAILED:
            raise ApplicationError(closed.detail, type="RunFailed", non_retryable=True)
        return closed

    async def work(self) -> Stop:
        """Ends with a report, or when the ledger refuses a step."""
        for number in count(1):
            decision = await self.steps.decide(number)
            for alone, calls in groupby(decision.calls, key=lambda planned: planned.alone):
                if not alone:
                    await self.read_side_by_side(list(calls))
                    continue
                for planned in calls:
                    if stop := await self.act(planned):
                        return stop
            if decision.then_stop:
                return decision.then_stop
        raise AssertionError("count() does not end")

    async def read_side_by_side(self, calls: list[PlannedCall]) -> list[PlannedCall]:
        """Returns the reads that code makes next. All finish, as each was paid for."""
        then = []
        for result in await asyncio.gather(*map(self.steps.call, calls), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            then += result.first_reads
        return then

    async def act(self, planned: PlannedCall) -> Stop | None:
        result = ToolResult(again=True)
        while result.again:  # an offer comes before its call
            taken = self.signals.taken
            result = await self.steps.call(planned)
            if result.to_review:
                result = await self.steps.review(planned.call)
            if result.wait:
                result = await wait_for_person(
                    self.steps, self.signals, planned.call, result, taken
                )
        if result.reserved:
            await see_through(self.steps, self.signals, result.gate, planned.call)
        return result.stop

    # The handlers take anything: a typed one would wedge the run on a missing argument, and drop
    # a wrong payload without a trace.
    @workflow.signal(description="Approve the refund that this run is waiting for.")
    def approve_refund(self, *args: Any) -> None:
        self.signals.put("approve_refund", args)

    @workflow.signal(description="Reject the refund that this run is waiting for.")
    def reject_refund(self, *args: Any) -> None:
        self.signals.put("reject_refund", args)

    @workflow.signal(description="Approve a lower amount, or fewer items: lower_to, items.")
    def approve_less(self, *args: Any) -> None:
        self.signals.put("approve_less", args)

    @workflow.signal(description="Reject the refund, and open a case for the ticket.")
    def take_over(self, *args: Any) -> None:
        self.signals.put("take_over", args)

    @workflow.signal(description="Approve the action that this run is waiting for.")
    def approve_action(self, *args: Any) -> None:
        self.signals.put("approve_action", args)

    @workflow.signal(description="Reject the action that this run is waiting for.")
    def reject_action(self, *args: Any) -> None:
        self.signals.put("reject_action", args)

    @workflow.signal(description='Add a message from the customer: {"text": "..."}.')
    def customer_message(self, *args: Any) -> None:
        self.signals.put("customer_message", args)

    @workflow.signal(description='Say that the customer is shown the offer: {"offer_id": "..."}.')
    def offer_shown(self, *args: Any) -> None:
        self.signals.put("offer_shown", args)

    @workflow.query(name=STATUS, description="Its state, what it waits for, and its result.")
    def status(self) -> RunStatus:
        return display.status(self.signals.waiting_for, self.signals.messages, self.result)

    @workflow.query(name=RECEIPT, description="Whether the signal with this signal_id counted.")
    def receipt(self, signal_id: str) -> Receipt | None:
        return self.signals.receipts.get(signal_id)

    @workflow.query(name=SIGNALS_WAITING, description="How many signals are still to be judged.")
    def signals_waiting(self) -> int:
        return len(self.signals)

    @workflow.query(name=IS_OPENED, description="Whether the ledger has taken it as a run.")
    def is_opened(self) -> bool:
        return self.signals.is_open

    @workflow.signal(dynamic=True)
    def any_other_signal(self, name: str, args: Sequence[RawValue]) -> None:
        self.signals.put(name, ())


def stop_for(error: BaseException) -> Stop:
    if is_cancelled_exception(error):
        return Stop(reason=StopReason.CANCELLED, detail="A person cancelled the run.")
    cause = error.cause if isinstance(error, ActivityError) else error
    if isinstance(cause, ApplicationError) and cause.type == STOPPED:
        return Stop(reason=cause.details[0], detail=cause.message)
    return Stop(reason=StopReason.FAILED, detail=f"{type(cause).__name__}: {str(cause)[:500]}")
