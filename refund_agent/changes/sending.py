"""Look, clear, send, record: how each step of a change takes effect at most once.

No transaction spans a call to the outside. All of it is safe to repeat, and to run twice at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, NamedTuple

from refund_agent.changes import gate
from refund_agent.changes.gate import Send
from refund_agent.changes.kind import Kind, Look, Runtime
from refund_agent.changes.moves import Hold
from refund_agent.core.effects import ACCEPTED, E, to_send
from refund_agent.core.errors import Code, NotSent, Refused, ToolError
from refund_agent.ledger import attempts, lifecycle

_STOPPING = Hold("gateway", "This worker is stopping, so another will send it.", 0.2, brief=True)


class Interruptions(NamedTuple):
    """What can keep the next send from beginning."""

    # Whether the run has been sent a signal that the ledger has not taken yet. It may say "stop".
    has_new_signal: Callable[[], Awaitable[bool]]
    worker_is_stopping: Callable[[], bool]


async def settle(
    runtime: Runtime, kind: Kind[E], plan: list[E], interruptions: Interruptions
) -> Hold | None:
    """Send what can be sent now. With a `Hold` the run waits, and its clock stands still."""
    hold = await _send_all(runtime, kind, plan, interruptions)
    async with runtime.ledger.reading() as db:
        if hold and hold.waits_for != "run":
            await lifecycle.wait(db, plan[0].run_id, hold.waits_for)
        else:
            await lifecycle.resume(db, plan[0].run_id, *lifecycle.DELAYS)
    return hold


async def _send_all(
    runtime: Runtime, kind: Kind[E], plan: list[E], interruptions: Interruptions
) -> Hold | None:
    while True:
        async with runtime.ledger.transaction() as db:
            review = await gate.review(db, kind.form, plan)
            if any(step.sends for step in review.plan):  # a send may never have reported back
                await attempts.mark_unknown(db, plan[0].run_id, plan[0].call_id)
        if review.hold or not to_send(review.plan):
            return review.hold
        if await interruptions.has_new_signal():
            return Hold("gateway", "The run has a signal to take first.", 0.2, brief=True)
        look = await kind.look(runtime, review.plan, review.now)
        if isinstance(look, Hold):
            return look
        if look and (ended := await _send_while_fresh(runtime, kind, look, interruptions)):
            return None if ended == "all_answered" else ended


async def _send_while_fresh(
    runtime: Runtime, kind: Kind[E], look: Look[E], interruptions: Interruptions
) -> Hold | Literal["all_answered"] | None:
    """Send one step after another while the look is fresh. None calls for another look."""
    last_key = to_send(look.plan)[-1].key
    # By the wall clock, which goes on while a machine is suspended.
    stale_at = time.time() + look.timeout_seconds
    accepted: Send[E] | None = None
    while time.time() < stale_at - look.timeout_seconds / 2:
        if interruptions.worker_is_stopping():
            return _STOPPING
        async with runtime.ledger.transaction() as db:
            following = accepted and await gate.clear_next(db, kind.form, look, accepted)
            send = following or await gate.clear(db, kind.form, look)
        if not isinstance(send, Send):
            return send
        answer = await answer_to(partial(look.send, send.step), look.timeout_seconds, stale_at)
        async with runtime.ledger.transaction() as db:
            step = await gate.record_answer(db, kind.form, send, answer)
        if isinstance(answer, ToolError):
            lead = "It was not made." if isinstance(answer, NotSent) else "It may have been made."
            return Hold("gateway", f"{lead} {answer}", answer.retry_after_seconds)
        if step.key == last_key:
            return None if step.is_to_send else "all_answered"
        accepted = send if step.state in ACCEPTED else None
    return None


async def answer_to(
    send: Callable[[], Awaitable[object]], timeout_seconds: float, stale_at: float
) -> object:
    """The other side's answer, or else the `Refused` or `ToolError` that took its place."""
    if time.time() > stale_at:
        return NotSent(Code.TIMEOUT, "The worker stalled, so its look was too old to use.")
    try:
        async with asyncio.timeout(timeout_seconds):
            return await send()
    except TimeoutError:
        return ToolError(Code.TIMEOUT, "No answer came in time.")
    except (Refused, ToolError) as error:
        return error
