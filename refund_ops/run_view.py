"""A run as JSON: what `start`, `show`, the API and the console all show."""

import json
from typing import TYPE_CHECKING

from refund_agent.agent import closing
from refund_agent.agent.report import action_taken, statement
from refund_agent.changes.refund.views import approval_view, refund_view
from refund_agent.core.actions import with_actions
from refund_agent.core.budget import Spend
from refund_agent.core.effects import State
from refund_agent.core.grants import grants_of, total_minor
from refund_agent.core.money import to_major
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Turn
from refund_agent.ledger import (
    Ledger,
    action_store,
    attempts,
    cases,
    grant_store,
    questions,
    replies,
    runs,
    signals,
)
from refund_agent.ledger.attempts import Attempt
from refund_ops import run_document

if TYPE_CHECKING:
    from refund_ops.desk.history import ListedRun

_NO_REPORT: Json = {
    **dict.fromkeys(["detail", "customer_message", "written_by", "language", "suggested_reply"]),
    **{name: [] for name in ("findings", "hypotheses", "open_questions", "objections")},
    "ready_to_send": False,
}


async def run_view(ledger: Ledger, run_id: str, temporal_url: str | None = None) -> Json:
    async with ledger.database.snapshot() as db:
        run = await runs.get(db, run_id)
        terms = await runs.terms_of(ledger, db, run)
        tried = await attempts.of_run(db, run_id)
        actions = await action_store.of_run(db, run_id)
        transcript = with_actions(await attempts.transcript_of(db, run_id), actions, run.now)
        refunds = await grant_store.of_run(db, run_id)
        receipts = await signals.of_run(db, run_id)
        asked = await questions.of_run(db, run_id)
        written, untaken = await replies.of_run(db, run_id), await signals.untaken(db, [run_id])
        raised = await cases.of_run(db, run_id)
        closed = await closing.report_now(db, run, terms, transcript, refunds)

    report = closed.model_dump(mode="json", exclude={"say", "told"}) if closed else _NO_REPORT
    waiting = [grant for grant in grants_of(refunds) if grant.waiting]
    question = asked[-1] if run.state == "waiting_for_reply" else None
    costs = [attempt.cost_microusd for attempt in tried if attempt.cost_microusd is not None]
    fields = {
        **run_summary(run),
        "decider": terms and terms.decider,
        "model": terms and terms.model,
        **report,
        # These two follow the ledger even after the run has closed.
        "statement": statement(transcript, refunds),
        "action_taken": action_taken(refunds, transcript),
        "messages": transcript.messages,
        "pending_approval": approval_view(waiting[0], waiting[0].waiting) if waiting else None,
        "pending_action": next(
            (a.request() for a in actions if a.state == State.AWAITING_APPROVAL), None
        ),
        "actions": [action.row() for action in actions],
        "pending_question": question
        and question.model_dump(mode="json", include={"text", "expires_at"}),
        "refunds": [refund_view(intent) for intent in refunds],
        "budget": _budget(run, terms),
        "estimated_cost_usd": f"{sum(costs) / 1e6:.4f}" if costs else None,
        "attempts": [_attempt(attempt) for attempt in tried],
        "signals": receipts,
        "untaken_rulings": untaken,
        "questions": asked,
        "staff_replies": written,
        "cases": raised,
        "temporal_url": temporal_url,
    }
    return run_document.Run.model_validate(fields).model_dump(mode="json")


def run_summary(run: Run) -> Json:
    facts = {"run_id", "request_id", "profile", "rung", "customer_id", "workspace", "ticket"}
    facts |= {"dry_run", "state", "waiting_for", "status", "received_at", "closed_at"}
    facts |= {"asked_by", "thread_id"}
    return run.model_dump(mode="json", include=facts)


def listed_summary(row: "ListedRun") -> Json:
    amounts = [
        {"amount": to_major(total_minor(one.legs), one.currency), "currency": one.currency}
        for one in row.grants
    ]
    return run_summary(row.run) | {"order_ids": row.order_ids, "amounts": amounts}


def _budget(run: Run, terms: RunConfig | None) -> Json:
    """The limits are null until a worker has opened the run."""
    lines = {
        name: {"used": getattr(run, name), "limit": terms and getattr(terms.budget, name)}
        for name in Spend.model_fields
    }
    return lines | {"deadline": run.deadline and run.deadline.isoformat()}


def _attempt(attempt: Attempt) -> Json:
    observation = attempt.result and json.loads(attempt.result)
    if attempt.kind == "model" and attempt.outcome == "ok" and observation:
        turn = Turn.model_validate(observation)
        observation = turn.reply.model_dump(include={"ending", "model", "usage"})
        blocks = json.loads(turn.reply.blocks)
        observation["text"] = "\n".join(b["text"] for b in blocks if b.get("type") == "text")
        observation["calls"] = [
            call.model_dump(include={"call_id", "name", "arguments"}) for call in turn.calls
        ]
    shown = attempt.model_dump(mode="json", exclude={"attempt_id", "result", "final"})
    return shown | {"arguments": json.loads(attempt.arguments), "observation": observation}
