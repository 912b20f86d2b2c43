"""Deciders propose a run's next calls. They authorise nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from refund_agent.core.terms import Terms
from refund_agent.core.transcript import DeciderResponse, Inbox, Transcript


@dataclass(frozen=True)
class Context:
    terms: Terms
    transcript: Transcript
    inbox: Inbox
    images: Mapping[str, bytes] = field(default_factory=dict)  # as JPEG, by file id

    @property
    def image_ids(self) -> list[str]:
        inboxes = [*(turn.inbox for turn in self.transcript.turns), self.inbox]
        return [image.file_id for inbox in inboxes for image in inbox.images]


class Decider(Protocol):
    def tokens_to_reserve(self, context: Context) -> int: ...

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        """Make at most one request. Raises `ModelError`."""
