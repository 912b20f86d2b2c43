"""Look, clear, send, record: how a refund or an action takes effect at most once.

No transaction spans a call to the outside. All of it is safe to repeat, and to run twice at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from refund_agent.changes.moves import Conditions, E, Hold
from refund_agent.core.effects import UNCONFIRMED, Effect
from refund_agent.core.errors import BadInput, Code, NotSent, Refused, ToolError
from refund_agent.core.runs import TOO_MANY_MESSAGES, Run, is_full
from refund_agent.ledger import Ledger, attempts, cases, lifecycle, runs
from refund_agent.ledger.attempts import CallSlot, Started
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import holds_sends

L = TypeVar("L")  # a look: a fresh read of the other side, made just before a send
A = TypeVar("A")  # an accepted send's answer

UNREAD = "The customer has written again. Read their message before you ask for this."

# Whether the run has been sent a signal that the ledger has not taken yet. It may say "stop".
SignalCheck = Callable[[], Awaitable[bool]]
_STOPPING = Hold("gateway", "This worker is stopping, so another will send it.", 0.2, brief=True)


class Interruptions(NamedTuple):
    """What can keep the next send from beginning."""

    has_new_signal: SignalCheck
    worker_is_stopping: Callable[[], bool]


@dataclass(frozen=True)
class Review(Generic[E]):
    """Whether there is anything to send, as far as the ledger alone can tell."""

    effects: list[E]
    now: datetime
    hold: Hold | None

    @property
    def to_send(self) -> list[E]:
        return [effect for effect in self.effects if effect.is_to_send]


@dataclass(frozen=True)
class Send(Generic[E]):
    """One request, recorded before it is made."""

    effect: E
    attempt: Started


class Sendable(Protocol[E, L, A]):
    """A grant or an action. Each method with a `db` is one transaction."""

    @property
    def run_id(self) -> str: ...
    @property
    def timeout_seconds(self) -> float: ...

    async def review(self, db: Connection) -> Review[E]: ...

    async def look(self, review: Review[E]) -> L | Hold | None:
        """Read the other side afresh. None means that the ledger has changed for it."""

    async def clear(self, db: Connection, look: L) -> Send[E] | Hold | None:
        """Record one send, or say why not now. None calls for another look."""

    async def send(self, effect: E) -> A:
        """Make exactly one request. Raises `Refused` or `ToolError`."""

    async def record(self, db: Connection, send: Send[E], answer: A | Refused | ToolError) -> E: ...


async def settle(
    ledger: Ledger, it: Sendable[E, L, A], interruptions: Interruptions
) -> Hold | None:
    """Send what can be sent now. With a `Hold` the run waits, its clock stopped."""
    hold = await _send_all(ledger, it, interruptions)
    async with ledger.reading() as db:
        if hold and hold.waits_for != "run":
            await lifecycle.wait(db, it.run_id, hold.waits_for)
        else:
            await lifecycle.resume(db, it.run_id, *lifecycle.DELAYS)
    return hold


async def conditions_of(
    db: Connection, run: Run, now: datetime, messages_seen: int, revoked: frozenset[str]
) -> Conditions:
    messages = await runs.count_messages(db, run.run_id)
    return Conditions(
        now=now,
        run_is_ending=bool(run.status or run.stopping),
        paused=await holds_sends(db, run.shop),
        unread_message=messages > messages_seen or is_full(messages),
        revoked=revoked,
    )


async def require_current(db: Connection, run: Run, slot: CallSlot, messages_seen: int) -> None:
    """Raises `ToolError` if a request on a locked run has been overtaken."""
    if run.status or await attempts.has_result(db, slot):
        raise ToolError(Code.TOOL_FAILED, "The run went on without this attempt.")
    messages = await runs.count_messages(db, run.run_id)
    if is_full(messages):
        raise ToolError(Code.TOOL_FAILED, TOO_MANY_MESSAGES)
    if messages > messages_seen:
        raise ToolError(Code.UNREAD_MESSAGE, UNREAD)


async def close_for_resolving(
    db: Connection, run: Run, effect: Effect, described: str, by: str, note: str
) -> None:
    """Close the effect's case under a person's name, unless its run may yet send it."""
    if effect.state in UNCONFIRMED and not run.status:
        raise BadInput(
            f"{run.run_id} is still open and may yet send it. "
            "Wait for it to end, or cancel it first."
        )
    if not await cases.close_about(db, effect.key, by, note):  # a correction, of a closed case
        await cases.raise_case(db, "unknown", run.run_id, effect.key, described)
        await cases.close_about(db, effect.key, by, note)


async def _send_all(
    ledger: Ledger, it: Sendable[E, L, A], interruptions: Interruptions
) -> Hold | None:
    while True:
        async with ledger.transaction() as db:
            review = await it.review(db)
            if any(effect.sends for effect in review.effects):  # one may never have reported
                await attempts.mark_unknown(db, it.run_id, review.effects[0].call_id)
        if review.hold or not review.to_send:
            return review.hold
        if await interruptions.has_new_signal():
            return Hold("gateway", "The run has a signal to take first.", 0.2, brief=True)
        look = await it.look(review)
        if isinstance(look, Hold):
            return look
        if look is None:
            continue
        if ended := await _send_on(ledger, it, look, review.to_send[-1].key, interruptions):
            return None if ended == "all_answered" else ended


async def _send_on(
    ledger: Ledger, it: Sendable[E, L, A], look: L, last_key: str, interruptions: Interruptions
) -> Hold | Literal["all_answered"] | None:
    """Send one effect after another while the look is fresh. None calls for another look."""
    # By the wall clock, which goes on while a machine is suspended.
    stale_at = time.time() + it.timeout_seconds
    while time.time() < stale_at - it.timeout_seconds / 2:
        if interruptions.worker_is_stopping():
            return _STOPPING
        async with ledger.transaction() as db:
            send = await it.clear(db, look)
        if not isinstance(send, Send):
            return send
        answer = await _send(it, send, stale_at)
        async with ledger.transaction() as db:
            effect = await it.record(db, send, answer)
        if isinstance(answer, ToolError):
            lead = "It was not made." if isinstance(answer, NotSent) else "It may have been made."
            return Hold("gateway", f"{lead} {answer}", answer.retry_after_seconds)
        if effect.key == last_key:
            return None if effect.is_to_send else "all_answered"
    return None


async def _send(it: Sendable[E, L, A], send: Send[E], stale_at: float) -> A | Refused | ToolError:
    if time.time() > stale_at:
        return NotSent(Code.TIMEOUT, "The worker stalled, so its look was too old to use.")
    try:
        async with asyncio.timeout(it.timeout_seconds):
            return await it.send(send.effect)
    except TimeoutError:
        return ToolError(Code.TIMEOUT, "No answer came in time.")
    except (Refused, ToolError) as error:
        return error
