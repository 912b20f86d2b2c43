"""A helpdesk as a channel of tickets. Each call raises `ToolError` if it should be tried again."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

# Who wrote a comment, as far as the helpdesk can vouch. `doubted` is the requester's name on
# words that may be someone else's. A `transcript`, as of a chat, has several people's words.
Author = Literal["requester", "doubted", "stranger", "staff", "transcript", "machine"]


@dataclass(frozen=True)
class Comment:
    comment_id: str
    author: Author
    public: bool
    text: str
    created_at: datetime


@dataclass(frozen=True)
class Ticket:
    ticket_id: str
    subject: str | None
    customer_id: str | None  # None if the requester has no address, or is not to be answered
    is_closed: bool  # for good
    version: str
    comments: list[Comment]  # oldest first
    is_solved: bool = False  # by staff. A new comment would have opened it again.


@dataclass(frozen=True)
class Post:
    key: str  # what it is about. One key is posted once.
    text: str
    public: bool = False
    tags: tuple[str, ...] = ()
    run_id: str | None = None


class Helpdesk(Protocol):
    async def read(self, ticket_id: str) -> Ticket | None:
        """Its version is read before its comments."""

    async def checks_senders(self) -> bool:
        """Whether it now refuses mail that is forged in a customer's name."""

    async def comment(self, ticket: Ticket, text: str, public: bool) -> None:
        """Post it as plain text, only if the ticket is still at its version. Raises `Refused` for
        a lasting no."""

    async def tag(self, ticket_id: str, tags: tuple[str, ...]) -> None:
        """Add them to those that it has."""

    def changed(
        self, since: datetime, cursor: str | None
    ) -> AsyncIterator[tuple[list[str], str | None]]:
        """Pages of ticket ids, each with the cursor after it."""
