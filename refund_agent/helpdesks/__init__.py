"""What the agent needs from a helpdesk. `syncing` does the rest, in the same way for all of them.

To add a helpdesk, make a folder with a `HelpdeskSettings` and a `Helpdesk`, and list the settings
in `connectors.py`. Every command imports this module, so it must import nothing slow.
"""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

from refund_agent.connectors import HELPDESKS
from refund_agent.core.errors import BadInput
from refund_agent.settings import ConnectorSettings, Settings, connector_classes

if TYPE_CHECKING:
    from refund_agent.ledger import Ledger

# Who wrote a comment, as far as the helpdesk can vouch.
Author = Literal[
    "requester",
    "doubted",  # in the requester's name, but the words may be someone else's
    "stranger",
    "staff",
    "transcript",  # several people's words, as from a chat
    "machine",
]


@dataclass(frozen=True)
class Comment:
    comment_id: str
    author: Author
    public: bool
    text: str
    created_at: datetime
    attachments: tuple[str, ...] = ()  # what `Helpdesk.keep_files` needs to get each file
    is_unconfirmed: bool = False  # a post of ours that may never have left


@dataclass(frozen=True)
class Ticket:
    ticket_id: str
    subject: str | None
    customer_id: str | None  # None if the requester has no address, or must not be answered
    is_closed: bool  # for good: nothing more can be posted
    version: str  # changes whenever the ticket does
    comments: list[Comment]  # oldest first
    is_solved: bool = False  # by staff, and nobody has written since


class Helpdesk(Protocol):
    """Each method raises `ToolError` for a fault that may pass, and `Refused` for a lasting one."""

    def changed(
        self, since: datetime, cursor: str | None
    ) -> AsyncIterator[tuple[list[str], str | None]]:
        """Pages of the ids of changed tickets, each with the cursor for the next poll. The first
        poll has no cursor, and starts at `since`."""

    async def read(self, ticket_id: str) -> Ticket | None:
        """Read the version before the comments, so that a comment in between makes it stale."""

    async def checks_senders(self) -> bool:
        """Whether the helpdesk now refuses mail that is forged in a customer's name."""

    async def comment(self, ticket: Ticket, text: str, public: bool) -> None:
        """Post plain text, only if the ticket is still at `ticket.version`. From then on, `read`
        must show the comment as staff's, or a retry would post it again."""

    async def keep_files(self, comment: Comment) -> list[str]:
        """Put the comment's files into the ledger, and return their ids. A file that cannot be had
        is kept as unreadable."""

    async def tag(self, ticket_id: str, tags: tuple[str, ...]) -> None:
        """Add tags, and keep those that the ticket has."""

    async def aclose(self) -> None: ...


class Unsigned(Exception):
    """A call to a webhook did not prove that it came from the helpdesk."""


class HelpdeskSettings(ConnectorSettings):
    """A helpdesk's settings, and the way to its code. Import that code inside each method, so that
    an installation without this helpdesk never loads it."""

    # Whether it has private notes. Without them, staff find drafts and cases only in the console.
    has_notes: ClassVar[bool] = True

    @property
    @abstractmethod
    def brings_tickets(self) -> bool:
        """Whether this helpdesk is set up."""

    @property
    @abstractmethod
    def thread_prefix(self) -> str:
        """Names the helpdesk and the account. A thread's id is this, and then the ticket's id."""

    @property
    @abstractmethod
    def poll_seconds(self) -> float:
        """How often to ask for changed tickets. 0 means never."""

    @property
    def profile(self) -> str:
        """The profile that answers the tickets."""
        return "refund"

    @abstractmethod
    def open(self, ledger: "Ledger") -> Helpdesk: ...

    @abstractmethod
    async def problems(self) -> list[str]:
        """For `doctor`: what is wrong, and how to mend it. This must change nothing."""

    async def connect(self, hook_url: str) -> dict[str, str]:
        """For `connect`: have the helpdesk call `hook_url`. Returns the variables to set."""
        raise BadInput("This helpdesk has no webhook. Workers poll it, so there is nothing to do.")

    def ticket_in_webhook(self, headers: Mapping[str, str], body: bytes) -> str:
        """The id of the ticket that a webhook call names. Raises `Unsigned` or `BadInput`."""
        raise Unsigned("This helpdesk has no webhook.")


def hook_path(name: str) -> str:
    return f"/hooks/{name}"


def helpdesk_named(settings: Settings, name: str) -> HelpdeskSettings:
    helpdesk = settings.of(connector_classes()[name])
    assert isinstance(helpdesk, HelpdeskSettings)
    return helpdesk


def helpdesks_in_use(settings: Settings) -> dict[str, HelpdeskSettings]:
    listed = {name: helpdesk_named(settings, name) for name in HELPDESKS}
    return {name: helpdesk for name, helpdesk in listed.items() if helpdesk.brings_tickets}
