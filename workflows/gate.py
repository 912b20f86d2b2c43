"""Waiting for a person, and seeing a refund or an action through."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError

from workflows import display
from workflows.signals import SignalQueue
from workflows.steps import Steps

with workflow.unsafe.imports_passed_through():
    from activities.messages import ToolCall, ToolResult
    from refund_agent.core.effects import FormName


async def wait_for_person(
    steps: Steps, signals: SignalQueue, call: ToolCall, result: ToolResult, taken: int
) -> ToolResult:
    """Sleep until a signal counts or the time is up, then ask the ledger whether the wait is over.

    `taken` was counted before the call, so an answer that came at once is not missed.
    """
    assert result.wait
    display.waiting(result.wait)
    while result.wait:
        with suppress(TimeoutError):
            await signals.news_since(taken, result.wait)
        taken = signals.taken
        result = await steps.check_wait(call)
    display.running()
    return result


async def see_through(steps: Steps, signals: SignalQueue, gate: FormName, call: ToolCall) -> None:
    """Send what the ledger holds as approved, and read it back. An approval that is voided on the
    way is waited for again."""
    while True:
        taken = signals.taken
        result = await _send(steps, gate, call)
        if not result.wait:
            break
        await wait_for_person(steps, signals, call, result, taken)
    await steps.verify(gate, call)


async def _send(steps: Steps, gate: FormName, call: ToolCall) -> ToolResult:
    sending = steps.start_sending(gate, call)
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        # A send in flight cannot be called back. Start no other, and wait to learn how it ended.
        await steps.mark_stopping(call)
        if workflow.patched("cancel-ends-the-back-off"):
            sending.cancel()
        with suppress(ActivityError):
            await sending
        await steps.verify(gate, call)
        raise
