"""The API's own JSON. A run's is in `refund_agent.agent.run_document`."""

from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from refund_agent.core.documents import about
from refund_agent.core.text import Identifier
from refund_agent.core.tickets import Mail, Subject, Words

# Many helpdesks number their tickets and customers.
Id = Annotated[Identifier, BeforeValidator(lambda id: str(id) if type(id) is int else id)]


class Ticket(Mail):
    """All that a caller may set. Any other key is refused."""

    model_config = ConfigDict(extra="forbid")

    request_id: Id = about("Your id for the ticket. One id is one run.")
    customer_id: Id = about("Who wrote it, as you verified. The run sees only their records.")
    text: Words = about(
        "The customer's words, plain or HTML: up to 20,000 characters as a person reads them. "
        "Card numbers are masked."
    )
    subject: Subject | None = Field(None, description="The mail's subject. It can stand alone.")
    profile: Identifier = Field("refund", description="Which agent. By default, refund.")
    workspace: Id | None = Field(None, description="The customer's workspace, for triage.")
    language: Id | None = Field(None, description="The language to reply in, such as es or pt-BR.")
    thread_id: Id | None = Field(
        None,
        validation_alias=AliasChoices("thread_id", "thread"),
        description="A conversation. The ticket joins its open run, or starts the next one.",
    )


class NewMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Words = about("The customer's words, read as a ticket's are.")
    message_id: Id | None = Field(None, description="Your id for it. The same id counts once.")


class MessageReceipt(BaseModel):
    run_id: str = about("The run that has it. In a thread, that may be a new one.")
    counted: bool | None = about("Null while no worker has taken it.")
    reason: str


class Problem(BaseModel):
    detail: str = about("The cause and the fix.")


class Health(BaseModel):
    ok: bool = about("Both servers answer.")
    postgres: bool
    temporal: bool
    worker: bool = about("One polled in the last 75 seconds. Without one, tickets wait.")
