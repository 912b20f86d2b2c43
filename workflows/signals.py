"""Signals, handed to the ledger one by one as they come, whatever the loop is doing."""

import asyncio
import json
from collections import deque
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError

from workflows import display
from workflows.steps import Steps

with workflow.unsafe.imports_passed_through():
    from activities.messages import Incoming, Undecoded, Wait
    from refund_agent.core.documents import Receipt
    from refund_agent.core.record import is_nested_too_deeply
    from refund_agent.core.text import printable, storable
    from refund_agent.core.tickets import cleaned_text
    from refund_agent.intake.cards import mask_cards

MAX_SIGNAL_CHARACTERS = 250_000
_FIRST_NAMES = ("approve_refund", "reject_refund", "customer_message")  # 0.1.0 dropped the rest
_DROPPED = "A signal could not be recorded, and was dropped."


class SignalQueue:
    def __init__(self, steps: Steps) -> None:
        self.taken = 0  # signals that counted
        self.receipts: dict[str, Receipt] = {}  # by signal id
        self.messages: list[str] = []
        self._wait: tuple[int, Wait] | None = None
        self._steps = steps
        self._queue: deque[Incoming] = deque()
        self._arrived = 0
        self._reader: asyncio.Task[None] | None = None

    def put(self, name: str, args: tuple[Any, ...]) -> None:
        undecoded = any(isinstance(arg, Undecoded) for arg in args)
        if (undecoded or name not in _FIRST_NAMES) and not workflow.patched("record-every-signal"):
            return
        self._arrived += 1
        name, args = printable(name)[:64], tuple(map(_decoded, args))
        try:
            fits = len(json.dumps(args)) <= MAX_SIGNAL_CHARACTERS and not is_nested_too_deeply(
                list(args)
            )
        except TypeError:  # a binary payload
            fits = False
        plain = storable(list(args)) if fits else []
        if name == "customer_message":
            plain = [_without_cards(arg) for arg in plain]
        else:
            plain = [_with_masked_words(arg) for arg in plain]
        # A sender who wants a receipt names the signal. Otherwise its place in the history does.
        own_id = plain[0].get("signal_id") if plain and isinstance(plain[0], dict) else None
        signal_id = str(own_id or f"{workflow.info().run_id}/{self._arrived}")[:100]
        self._queue.append(
            Incoming(run_id=self._steps.run_id, signal_id=signal_id, name=name, args=plain)
        )

    def __len__(self) -> int:
        return len(self._queue)

    def open(self) -> None:
        self._reader = asyncio.create_task(self._read())

    @property
    def is_open(self) -> bool:
        return self._reader is not None

    @property
    def waiting_for(self) -> Wait | None:
        """Unless a signal that may have ended the wait has come."""
        return self._wait[1] if self._wait and self._wait[0] == self.taken and not self else None

    async def news_since(self, taken: int, wait: Wait) -> None:
        self._steps.raise_if_cancelled()
        self._wait = taken, wait
        try:
            await workflow.wait_condition(
                lambda: self.taken > taken,
                timeout=max(wait.seconds_left, 0.1),
                timeout_summary=display.summary_of_wait(wait),
            )
        finally:
            self._wait = None

    async def emptied(self) -> None:
        """So that a late signal is recorded too."""
        if self._reader:
            await workflow.wait_condition(lambda: not self._queue)

    async def _read(self) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._queue))
            incoming = self._queue[0]
            try:
                receipt = await self._steps.take_signal(incoming)
            except ActivityError:
                workflow.logger.error(_DROPPED)
                receipt = Receipt(name=incoming.name, counted=False, reason=_DROPPED)
            is_new = self.receipts.get(incoming.signal_id) is None
            if is_new and receipt.counted and receipt.name == "customer_message":
                self.messages.append(receipt.text or "")
            self.receipts[incoming.signal_id] = receipt
            self.taken += receipt.counted and receipt.name != "offer_shown"  # it ends no wait
            self._queue.popleft()


def _decoded(arg: Any) -> Any:
    """Python reads some JSON that the converter does not, such as half an emoji."""
    try:
        return json.loads(arg.data.decode(errors="replace")) if isinstance(arg, Undecoded) else arg
    except (ValueError, RecursionError):
        return None


def _with_masked_words(ruling: Any) -> Any:
    """A proof covers these, so signed words stay as they are. `ruling_for` masks them first."""
    if not isinstance(ruling, dict) or ruling.get("proof"):
        return ruling
    return ruling | {key: _without_cards(ruling[key]) for key in ("note", "tell") if key in ruling}


def _without_cards(value: Any, key: str = "") -> Any:
    """The signal itself holds a card number for good, but its copies need not."""
    if isinstance(value, dict):
        return {name: _without_cards(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_cards(inner) for inner in value]
    if not isinstance(value, str) or key == "signal_id":
        return value
    try:
        return cleaned_text(value) if key == "text" else mask_cards(value)  # markup can hide one
    except ValueError:
        return mask_cards(value)
