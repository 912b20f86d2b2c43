"""Deciders propose a run's next calls. They authorise nothing."""

from dataclasses import dataclass
from typing import Protocol

from refund_agent.core.terms import Terms
from refund_agent.core.transcript import DeciderResponse, Inbox, Transcript


@dataclass(frozen=True)
class Context:
    terms: Terms
    transcript: Transcript
    inbox: Inbox


class Decider(Protocol):
    def tokens_to_reserve(self, context: Context) -> int: ...

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        """Make at most one request. Raises `ModelError`."""
