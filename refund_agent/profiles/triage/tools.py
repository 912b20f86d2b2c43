"""The tools of an agent that looks into failed jobs. They read `sample.toml`."""

import tomllib
from importlib.resources import files
from typing import Annotated

from pydantic import StringConstraints

from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Json
from refund_agent.core.results import Job, JobAccount, JobStatus, Passages, Services
from refund_agent.ledger import passages
from refund_agent.profiles.tools import ToolContext, tool

Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Query = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


@tool
async def search_docs(context: ToolContext, query: Query) -> Passages:
    """Search the product's documentation, by error code or by a few words."""
    return Passages(passages=await passages.search(context.ledger, context.terms.passages, query))


@tool
async def read_job_status(context: ToolContext, job_id: Id) -> JobStatus:
    """Read one job of this workspace, and the role that the customer's account has now."""
    account_id, workspace = context.principal.customer_id, context.principal.workspace
    role = _sample()["roles"].get(workspace, {}).get(account_id)
    job = next((job for job in _sample()["jobs"] if job["job_id"] == job_id.upper()), None)
    if not role or (job and job["workspace"] != workspace):
        raise ToolError(Code.PERMISSION_DENIED, "This account and workspace may not read that job.")
    if not job:
        raise ToolError(Code.NOT_FOUND, "No job has that id.")
    return JobStatus(
        job=Job(error_code=job.pop("error_code", None), **job),
        account=JobAccount(account_id=account_id, role=role),
    )


@tool
async def read_service_status(context: ToolContext) -> Services:
    """List each service's status now, and when any outage began."""
    return Services(services=_sample()["services"])


def _sample() -> Json:
    return tomllib.loads((files("refund_agent.profiles.triage") / "sample.toml").read_text("utf-8"))
