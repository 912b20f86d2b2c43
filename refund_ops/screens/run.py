"""A run in the terminal: its live steps, its trace and its report."""

import json
import shlex
from collections import Counter

from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from refund_agent.agent.run_document import Attempt, RunDocument
from refund_agent.core.grants import Grant
from refund_agent.core.money import format_money
from refund_agent.core.text import clip
from refund_agent.core.transcript import REVIEW
from refund_agent.core.wording import DELIVERIES, label
from refund_agent.ledger.cases import Case
from refund_agent.ledger.staff_refunds import CaseRefund
from refund_ops.desk.history import ListedRun
from refund_ops.screens import bullets, coloured, facts, moment, one_line, out, plain, say, table
from refund_ops.screens.approvals import in_brief

_REFUSED = (
    "INVALID_ARGUMENT", "UNKNOWN_TOOL", "REPORT_REJECTED", "UNSUPPORTED_FIGURE", "OTHER_OUTCOME",
)  # fmt: skip
TRACE_CHARACTERS = 2_000


class LiveSteps:
    """Prints each attempt once, in order, when its outcome is known."""

    def __init__(self) -> None:
        self._shown = 0
        self._introduced = False

    def __call__(self, run: RunDocument) -> None:
        if run.decider and not self._introduced:
            self._introduced = True
            say(f"{run.run_id} · {_who_decides(run)}", "bold")
        for place, attempt in enumerate(run.attempts):
            if attempt.outcome == "dispatched":
                break
            if place == self._shown:
                self._shown += 1
                used = plain(f"  {_budget_used_up_to(run, place)}", "dim")
                line = Text.assemble("  ", _headline(attempt))
                line.truncate(
                    max(30, min(out.width, 110) - len(used)), overflow="ellipsis", pad=True
                )
                out.print(line + used, soft_wrap=True)


def show_trace(run: RunDocument) -> None:
    say(f"{run.run_id} · {_who_decides(run)}", "bold")
    words = [("Ticket", run.ticket), *(("Later", text) for text in run.messages)]
    words += [("Attached", file.describe()) for file in run.attachments]
    out.print(facts([("Customer", run.customer_id), ("Received", moment(run.received_at)), *words]))
    out.print()
    for attempt in run.attempts:
        out.print(_headline(attempt))
        out.print(Padding(facts(_details(attempt)), (0, 0, 0, 4), expand=False))
    for signal in run.signals:
        verdict = "counted" if signal.counted else f"ignored: {signal.reason}"
        sender = f" from {signal.sender}" if signal.sender else ""
        note = f" ({signal.text})" if signal.sender and signal.text else ""
        note += f" (for the customer: {signal.tell})" if signal.tell else ""
        out.print(plain(f"signal  {signal.name}{sender}{note} {verdict}"))
    for letter in run.letters:
        when, delivery = moment(letter.at), DELIVERIES[letter.delivery].lower()
        out.print(plain(f"letter  {letter.kind} by {letter.by}, {when}: {delivery}"))
        if letter.text != run.customer_message:
            out.print(Padding(plain(letter.text), (0, 0, 0, 4), expand=False))


def show_report(run: RunDocument) -> None:
    question = run.pending_question
    found = [f"{finding.claim} [{', '.join(finding.evidence)}]" for finding in run.findings]
    rows = [
        ("Reply" if run.ready_to_send else "Reply (draft)", run.customer_message),
        ("Reply", run.customer_message == "" and "None. The message asks for nothing."),
        ("Urgent", run.urgent and "Yes"),
        ("Suggested (staff)", run.suggested_reply),
        ("Objections", " ".join(run.objections)),
        ("Money", run.statement),
        ("Action", not run.actions and run.action_taken),  # it covers only refunds
        ("Why", run.detail not in run.open_questions and run.detail),
        ("Findings", bullets(found)),
        ("Unproved", bullets(run.hypotheses)),
        ("Open questions", bullets(run.open_questions)),
        *(in_brief(run.waiting) if run.waiting else []),
        ("Question", question and question.text),
        ("Budget", _budget(run)),
    ]
    title = coloured(run.status or run.state)
    out.print(Panel(facts(rows), title=title, title_align="left", width=min(out.width, 110)))
    run_id = shlex.quote(run.run_id)
    if run.waiting:
        say(f"Decide:      refund-agent approve {run_id} --approver NAME   (or reject)")
    if question:
        say(f'Answer:      refund-agent reply {run_id} "TEXT"')
    if run.temporal_url:
        say(f"Temporal UI: {run.temporal_url}")


def show_runs(rows: list[ListedRun]) -> None:
    ticket_width = max(20, out.width - 88)
    lines = (
        [
            row.run.run_id,
            coloured(row.run.status or row.run.state),
            row.run.customer_id,
            one_line(", ".join(row.order_ids), 14),
            "\n".join(part for grant in row.grants for part in _amounts_by_state(grant)),
            one_line(row.run.ticket, ticket_width),
        ]
        for row in rows
    )
    out.print(table(["Run", "State", "Customer", "Order", "Amount", "Ticket"], lines))


def _amounts_by_state(grant: Grant) -> list[str]:
    amounts: Counter[str] = Counter()
    for leg in grant.legs:
        amounts[label(leg.state).lower()] += leg.amount_minor
    return [f"{format_money(minor, grant.currency)}\n{state}" for state, minor in amounts.items()]


def show_cases(cases: list[Case], refunds_by_case: dict[int, CaseRefund]) -> None:
    for case in cases:
        run = f" · {case.run_id}" if case.run_id else ""
        subject = f" · {case.subject}" if case.subject != case.run_id else ""
        urgent = " · urgent" if case.urgent else ""
        say(f"Case {case.case_id} · {case.kind}{urgent}{run}{subject}", "bold")
        say(f"  {case.detail}")
        if left_out := case.follow_up_count - len(case.follow_ups):
            say(f"  {left_out} more: refund-agent list --search 'case {case.case_id}'")
        for later in case.follow_ups:
            say(f"  Later, {later.run_id} · {later.status}: {' '.join(later.ticket.split())}")
            if later.detail:
                say(f"    {later.detail}")
        if refund := refunds_by_case.get(case.case_id):
            say(f"  {refund.words} See {refund.run_id}.")


def _who_decides(run: RunDocument) -> str:
    decider = {"rules": "rule-based decider (no model)", None: "not opened yet"}
    decider["staff"] = f"a {'change' if run.actions else 'refund'} by {run.asked_by} (no model)"
    decider["follow_up"] = f"seeing order {run.follows} through (no model)"
    rung = f", rung {run.rung}" if run.rung else ""
    dry = " · dry run" if run.dry_run else ""
    return f"{run.profile}{rung} · {decider.get(run.decider) or run.model}{dry}"


def _headline(attempt: Attempt) -> Text:
    seen = attempt.observation or {}
    data, name = seen.get("data") or {}, attempt.name
    if attempt.kind == "model":
        name = REVIEW if name == REVIEW else "decide"
    elif attempt.kind == "gate" and name == "issue_refund":
        name = "send refund"
    if "calls" in seen:
        gist = ", ".join(call["name"] for call in seen["calls"]) or seen["ending"]
    elif "objections" in seen:
        gist = " ".join(seen["objections"]) or "passes"
    elif seen.get("error"):
        gist = f"{seen['error']['code']}: {seen['error']['message']}"
    elif "legs" in data:
        states = Counter(leg["state"] for leg in data["legs"])
        gist = ", ".join(f"{count} {state}" for state, count in states.items())
    elif attempt.kind == "gate" or "state" in data:
        state = data.get("state") or data.get("status")
        gist = " ".join(filter(None, [data.get("refund_id"), state]))
        if not gist and not seen:
            gist = "never reported"
    else:
        gist = " ".join(str(v) for v in attempt.arguments.values() if len(str(v)) < 40 and v)
    retry = f" #{attempt.attempt}" if attempt.attempt > 1 else ""
    outcome = coloured(attempt.outcome)
    outcome.align("left", 8)
    return Text.assemble(
        plain(f"{attempt.call_id:<7} {name + retry:<18} "), outcome, one_line(gist, 200)
    )


def _details(attempt: Attempt) -> list[tuple[str, object]]:
    seen = attempt.observation or {}
    if "usage" in seen:
        usage = ", ".join(
            f"{n:,} {kind.removesuffix('_tokens')}" for kind, n in seen["usage"].items()
        )
        cost = attempt.cost_microusd
        return [
            ("said" if "calls" in seen else "read", clip(seen.get("text", ""), TRACE_CHARACTERS)),
            *(("proposed", f"{c['name']} {_json(c['arguments'])}") for c in seen.get("calls", [])),
            ("model", seen["model"]),
            ("tokens", seen["model"] and usage.replace("_", " ")),
            ("est. cost", cost is not None and f"USD {cost / 1e6:.4f}"),
        ]
    error = seen.get("error")
    refused = error and error["code"] in _REFUSED
    return [
        ("validation", attempt.kind == "tool" and seen and ("refused" if refused else "passed")),
        ("observed", seen.get("data") and _json(seen["data"])),
        ("error", error and f"{error['code']}: {error['message']}"),
        ("tokens", attempt.tokens and f"{attempt.tokens:,} stay reserved"),
    ]


def _budget_used_up_to(run: RunDocument, place: int) -> str:
    so_far = [attempt for attempt in run.attempts[: place + 1] if attempt.debited]
    steps = len({one.call_id for one in so_far if one.kind == "model" and one.name != REVIEW})
    tools = sum(attempt.kind != "model" for attempt in so_far)
    limits, tokens = run.budget, sum(attempt.tokens for attempt in so_far)
    used = f"steps {steps}/{limits.steps.limit} tools {tools}/{limits.tool_calls.limit}"
    return used + (f" tokens {tokens:,}" if tokens else "")


def _budget(run: RunDocument) -> str:
    parts = [
        f"{allowance.used:,}/{allowance.limit:,} {name.replace('_', ' ')}"
        for name, allowance in run.budget.allowances(has_model=bool(run.model)).items()
        if allowance.limit
    ]
    if run.estimated_cost_usd:
        parts.append(f"about USD {run.estimated_cost_usd}")
    return " · ".join(parts)


def _json(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), TRACE_CHARACTERS)
