"""The HTTP API that a helpdesk calls: tickets and later messages in, runs out.

`guard.py` checks the token, before any route. A run's JSON is in `agent/run_document.py`.
"""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from markupsafe import Markup
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from refund_agent.agent.run_document import Run
from refund_agent.core.attachments import NO_WORDS, GivenFile
from refund_agent.core.documents import Receipt, about
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.record import Json
from refund_agent.core.runs import RunRequest
from refund_agent.core.text import Identifier
from refund_agent.core.tickets import Mail, Subject, Words
from refund_agent.intake.attachments import MAX_FILES
from refund_ops.desk import Desk
from refund_ops.web import health
from refund_ops.web.access import TheDesk, known_run
from refund_ops.web.pages import render

RECEIPT_SECONDS = 5
_PROBLEMS = {
    401: "The token is missing or wrong, or the server has none.",
    404: "There is no such run.",
    409: "The request id was already used with another customer, workspace, profile or text.",
    413: "The body is over 1 MB, or over 150 MB with attachments.",
    422: "A field is missing, wrong or unknown.",
    503: "Postgres or Temporal is not answering, or Postgres takes no writes. Try again.",
}


# Many helpdesks number their tickets and customers.
Id = Annotated[Identifier, BeforeValidator(lambda id: str(id) if type(id) is int else id)]


class WithFiles(BaseModel):
    attachments: list[GivenFile] = Field(
        default_factory=list, max_length=MAX_FILES, description=f"Up to {MAX_FILES} files."
    )

    @model_validator(mode="before")
    @classmethod
    def _a_photo_needs_no_words(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("attachments") and not given.get("subject"):
            return given | {"text": given.get("text") or NO_WORDS}
        return given


class Ticket(Mail, WithFiles):
    """All that a caller may set. Any other key is refused."""

    # Built late, a request's body makes pydantic print a warning about FastAPI's own alias.
    model_config = ConfigDict(extra="forbid", defer_build=False)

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


class NewMessage(WithFiles):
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


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


_bearer = HTTPBearer(auto_error=False, description="The server's REFUND_AGENT_API_TOKEN.")
router = APIRouter(prefix="/api", dependencies=[Depends(_bearer)], responses=_problems(401, 503))
probes = APIRouter()
reference_page = APIRouter()


@router.post(
    "/tickets",
    status_code=202,
    response_model=Run,
    response_description="The run, new or not, as it stands now.",
    responses=_problems(409, 413, 422),
)
async def send_a_ticket(ticket: Ticket, desk: TheDesk) -> Response:
    """Starts the ticket's run and answers at once. Sending it again gives the same run."""
    await desk.check_profile(ticket.profile, None)
    await _require_temporal(desk)
    request = dict(ticket) | {"attachments": await desk.keep_files(ticket.attachments)}
    try:
        run_id = await desk.start(RunRequest(**request))
    except BadInput as error:
        raise HTTPException(409, str(error)) from None
    return JSONResponse(await desk.view(run_id), 202, {"Location": f"/api/runs/{run_id}"})


@router.get(
    "/runs/{run_id}",
    response_model=Run,
    response_description="The run.",
    responses=_problems(404, 422),
)
async def read_a_run(run_id: str, desk: TheDesk) -> Response:
    """The run's state, report, refunds and trace."""
    return JSONResponse(await desk.view((await known_run(desk, run_id)).run_id))


@router.post(
    "/runs/{run_id}/messages",
    response_description="The run has the message.",
    responses=_problems(404, 413, 422)
    | {
        202: {"model": MessageReceipt, "description": "Sent, and no worker has taken it yet."},
        409: {"model": MessageReceipt, "description": "The run has finished, or is full."},
    },
)
async def add_a_message(
    run_id: str, message: NewMessage, desk: TheDesk, response: Response
) -> MessageReceipt:
    """Adds the customer's answer, or any later message. In a thread, one that comes after the run
    has ended starts the next run."""
    await known_run(desk, run_id)
    await _require_temporal(desk)
    file_ids = await desk.keep_files(message.attachments)
    try:
        adding = desk.add_message(run_id, message.text, message.message_id, file_ids)
        run_id, receipt = await asyncio.wait_for(adding, RECEIPT_SECONDS)
    except BadInput as error:
        receipt = Receipt(name="customer_message", counted=False, reason=str(error))
    except TimeoutError:
        await _require_temporal(desk)
        response.status_code = 202
        reason = "No worker has taken it yet. The run's `signals` will say whether it counted."
        return MessageReceipt(run_id=run_id, counted=None, reason=reason)
    response.status_code = 200 if receipt.counted else 409
    return MessageReceipt(run_id=run_id, counted=receipt.counted, reason=receipt.reason)


@probes.get(
    "/healthz",
    response_description="Tickets can be taken.",
    responses={503: {"model": Health, "description": _PROBLEMS[503]}},
)
async def check_health(desk: TheDesk, response: Response) -> Health:
    """For a load balancer or a monitor. It needs no token."""
    postgres, temporal = await asyncio.gather(
        health.postgres_takes_writes(desk), health.temporal_answers(desk)
    )
    worker = temporal and await health.worker_polls(desk)
    response.status_code = 200 if postgres and temporal else 503
    return Health(ok=postgres and temporal, postgres=postgres, temporal=temporal, worker=worker)


async def _require_temporal(desk: Desk) -> None:
    if not await health.temporal_answers(desk):
        raise SetupError(f"Temporal is not answering at {desk.settings.temporal_address}.")


@reference_page.get("/docs")
async def reference(request: Request) -> Response:
    """The OpenAPI document as a page. It shows no data, so it needs no sign-in."""
    base_url = str(request.base_url)
    return render("reference.html", spec=request.app.openapi(), type_of=type_of, base_url=base_url)


def type_of(schema: Json) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return Markup(" | ").join(schema["enum"])
    if "items" in schema:
        return Markup("list of ") + type_of(schema["items"])
    return Markup.escape(schema.get("format") or schema.get("type", "any"))
