"""What `AgentClient` hands to a worker outside any history, and the answer."""

from pydantic import Field

from refund_agent.core.record import Record
from refund_agent.core.runs import RunRequest

WORKFLOW, QUERY = "FrontDoor", "hand_in"


class HandedIn(Record):
    """A file, or else a ticket for a thread."""

    key: str  # the same each time that the client asks about it
    name: str = ""
    jpeg: str = ""  # in base64; empty unless the file is an image
    content_type: str | None = Field(None, pattern="^image/[a-z]+$")
    ticket: RunRequest | None = None


class Taken(Record):
    id: str = ""  # of the file, or of the run that has the ticket
    refusal: str | None = None
