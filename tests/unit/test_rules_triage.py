"""The rules on the triage profile's own tools, sample data and docs."""

import re

import pytest

from tests.support.rules import Triage


async def test_the_customers_guess_stays_a_hypothesis() -> None:
    desk = Triage()
    report = await desk.play("CSV export job J-42 failed. I think the workspace rename broke it.")
    facts = " ".join(finding.claim for finding in report.findings)
    assert (report.status, desk.called) == ("completed", ["read_job_status", "search_docs"])
    assert all(word in facts for word in ("EXPORT_ROLE_REQUIRED", "viewer", "editor"))
    assert "rename" in report.hypotheses[0] and "rename" not in facts + report.customer_message
    assert report.open_questions


@pytest.mark.parametrize(
    ("job_id", "status", "blames_the_outage"),
    [
        ("J-42", "completed", False),
        ("J-43", "completed", False),
        ("j-44", "completed", False),
        ("J-45", "completed", True),
        ("J-46", "escalated", False),
        ("J-47", "escalated", False),
        ("J-48", "completed", True),
        ("J-49", "escalated", False),
        ("J-999", "escalated", False),
    ],
)
async def test_the_path_depends_on_what_is_found(
    job_id: str, status: str, blames_the_outage: bool
) -> None:
    report = await Triage().play(f"{job_id} did not work. Is there an outage?")
    assert (report.status, "INC-7" in report.customer_message) == (status, blames_the_outage)


@pytest.mark.parametrize(
    ("workspace", "job_id"), [("ws_other", "J-42"), (None, "J-42"), ("ws_demo", "J-77")]
)
async def test_a_denial_is_not_retried_and_not_called_missing(
    workspace: str | None, job_id: str
) -> None:
    desk = Triage(workspace=workspace)
    report = await desk.play(f"Why did job {job_id} fail?")
    assert (report.status, desk.called) == ("escalated", ["read_job_status"])
    assert "PERMISSION_DENIED" in report.findings[0].claim
    assert not re.search("find|found|exist", report.customer_message)


async def test_a_ticket_without_a_job_is_handed_over_with_what_is_known() -> None:
    report = await Triage().play("Our sync keeps giving SERVICE_UNAVAILABLE.")
    assert report.status == "escalated" and "INC-7" in report.customer_message
