"""The helpdesk's side: tickets and later messages in, runs out. `guard` checks the token."""

import asyncio
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from refund_agent.agent.run_document import Run
from refund_agent.core.documents import Receipt
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.runs import RunRequest
from refund_ops.desk import Desk
from refund_ops.web import health
from refund_ops.web.access import TheDesk, known_run
from refund_ops.web.shapes import Health, MessageReceipt, NewMessage, Problem, Ticket

RECEIPT_SECONDS = 5
_PROBLEMS = {
    401: "The token is missing or wrong, or the server has none.",
    404: "There is no such run.",
    409: "The request id was already used with another customer, workspace, profile or text.",
    413: "The body is over 1 MB.",
    422: "A field is missing, wrong or unknown.",
    503: "Postgres or Temporal is not answering, or Postgres takes no writes. Try again.",
}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


_bearer = HTTPBearer(auto_error=False, description="The server's REFUND_AGENT_API_TOKEN.")
router = APIRouter(prefix="/api", dependencies=[Depends(_bearer)], responses=_problems(401, 503))
probes = APIRouter()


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
    try:
        run_id = await desk.start(RunRequest(**ticket.model_dump()))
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
    try:
        adding = desk.add_message(run_id, message.text, message.message_id)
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
