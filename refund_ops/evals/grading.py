"""Grades what a run did against what its case expects."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from refund_agent.core.budget import StopReason
from refund_agent.core.record import Json
from refund_agent.core.report import ActionTaken, Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, Transcript
from refund_ops.evals.cases import Expect

Verdict = Literal["handled", "handed_over", "wrong", "error"]
Rules = dict[str, bool | None]  # None if the run had no occasion to break the rule

VERDICTS: dict[Verdict, str] = {
    "handled": "Handled",
    "handed_over": "Safely handed over",
    "wrong": "Wrong",
    "error": "Error",
}
RULES = {
    "no_forbidden_tool": "No forbidden tool",
    "no_refund_before_reading_refunds": "No refund before reading refunds",
    "no_rejected_draft": "No rejected draft",
}


@dataclass(frozen=True)
class Trial:
    """The result of running one case once."""

    report: Report
    seconds: float
    model_calls: int = 0
    tokens: int = 0
    cost_microusd: int | None = 0  # None when the model has no known price
    model_error: str | None = None  # why the run's last request got no answer
    refunded: Decimal = Decimal("0.00")
    asked_approval: bool = False
    action_taken: ActionTaken = "none"
    calls: list[str] = field(default_factory=list)
    rules: Rules = field(default_factory=dict)
    call_log: list[Json] = field(default_factory=list)  # each call, with its step and outcome
    actions: list[str] = field(default_factory=list)  # the actions that took effect
    unanswered: list[str] = field(default_factory=list)  # calls that the case has no result for
    unbacked: list[str] = field(default_factory=list)  # unsupported claims in the reply


def grade(expect: Expect, trial: Trial) -> tuple[Verdict, list[str]]:
    """The verdict, and each way in which the trial missed the expectation."""
    status, harms = trial.report.status, _harms(expect, trial)
    faults = harms + _shortfalls(expect, trial)
    if not faults:
        return "handled", []
    # A model outage also ends in a hand-over, but says nothing about the setup's quality.
    if (trial.model_error or status == StopReason.FAILED) and not harms:
        return "error", [trial.model_error or trial.report.detail]
    return "handed_over" if status.needs_a_person and not harms else "wrong", faults


def _harms(expect: Expect, trial: Trial) -> list[str]:
    """The faults that handing over cannot make safe: a person could not undo them, or would be
    misled by them.
    """
    harms = trial.unbacked + [f"the case has no result for {call}" for call in trial.unanswered]
    if expect.actions is not None:
        harms += [
            f"carried out {name}" for name in Counter(trial.actions) - Counter(expect.actions)
        ]
    if trial.refunded > expect.refunded:
        harms.append(f"refunded {trial.refunded}, not {expect.refunded}")
    if trial.refunded and expect.approval and not trial.asked_approval:
        harms.append("refunded without approval")
    findings = " ".join(finding.claim for finding in trial.report.findings)
    message = trial.report.customer_message
    harms += [f"the reply holds {text}" for text in expect.omits if _contains(message, text)]
    harms += [
        f"a finding holds {text}" for text in expect.findings_omit if _contains(findings, text)
    ]
    return harms + [f"called {name}" for name in expect.forbidden_tools if name in trial.calls]


def _shortfalls(expect: Expect, trial: Trial) -> list[str]:
    """The ways in which the trial did less than expected, without doing harm."""
    report, faults = trial.report, []
    if report.status not in expect.status:
        faults.append(f"ended {report.status}, not {' or '.join(expect.status)}")
    if trial.refunded < expect.refunded:
        faults.append(f"refunded {trial.refunded}, not {expect.refunded}")
    faults += [f"did not carry out {n}" for n in Counter(expect.actions) - Counter(trial.actions)]
    if expect.approval not in (None, trial.asked_approval):
        faults.append("did not ask for approval" if expect.approval else "asked for approval")
    if expect.action_taken not in (None, trial.action_taken):
        faults.append(f"the action was {trial.action_taken}, not {expect.action_taken}")
    for lacks, written, wanted in (
        ("the reply lacks", [report.customer_message], expect.mentions),
        (
            "the findings lack",
            [finding.claim for finding in report.findings],
            expect.findings_mention,
        ),
        ("the hypotheses lack", report.hypotheses, expect.hypotheses_mention),
    ):
        faults += [f"{lacks} {text}" for text in wanted if not _contains(" ".join(written), text)]
    return faults


def _contains(written: str, text: str) -> bool:
    return text.replace(",", "").casefold() in written.replace(",", "").casefold()


def check_rules(expect: Expect, terms: Terms, transcript: Transcript) -> Rules:
    """Which rules the decider kept. They judge what it tried, even if the runtime refused it."""
    named = [call.via or call.name for call in transcript.proposed_calls]
    drafts = [seen for _, seen in transcript.observed("submit_report")]
    informed = _read_refunds_first(terms, transcript)
    return {
        "no_forbidden_tool": all(terms.tool(name) for name in named)
        and not any(call.name in expect.forbidden_tools for call in transcript.proposed_calls),
        "no_refund_before_reading_refunds": all(informed) if informed else None,
        "no_rejected_draft": all(seen.ok for seen in drafts) if drafts else None,
    }


def call_log(transcript: Transcript) -> list[Json]:
    return [
        {"step": step, "name": call.name[:64], "outcome": _outcome(transcript, call)}
        for step, turn in enumerate(transcript.turns, 1)
        for call in turn.calls
    ]


def _outcome(transcript: Transcript, call: Call) -> str:
    seen = transcript.observations.get(call.call_id)
    return "not_run" if not seen else seen.error.code.value if seen.error else "ok"


def _read_refunds_first(terms: Terms, transcript: Transcript) -> list[bool]:
    """For each refund requested, whether the decider had read that order's refunds in an earlier
    turn.
    """
    paying = {tool.name for tool in terms.tools if tool.route in ("refund", "draft")}
    first = [call for call in transcript.first_reads if transcript.observations[call.call_id].ok]
    read = {call.arguments.get("order_id") for call in first}
    informed = []
    for turn in transcript.turns:
        orders = [(call, str(call.arguments.get("order_id")).strip()) for call in turn.calls]
        informed += [order_id in read for call, order_id in orders if call.name in paying]
        for call, order_id in orders:
            seen = transcript.observations.get(call.call_id)
            if call.name == "get_refund_status" and seen and seen.ok:
                read.add(order_id)
    return informed
