"""Builds a run's document, which `start`, `show`, the API and the console all show."""

import json
from datetime import datetime

from refund_agent.agent import drafts
from refund_agent.agent.report import action_taken, statement
from refund_agent.agent.run_document import Allowance, Attempt, Budget, Letter, RunDocument
from refund_agent.changes.refund.views import approval_view, refund_view
from refund_agent.core.actions import Action, with_actions
from refund_agent.core.budget import Spend
from refund_agent.core.documents import (
    ActionRow,
    ChangeRow,
    PendingAction,
    PendingApproval,
    PendingQuestion,
    Refund,
)
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.grants import Leg, grants_of
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import REVIEW, Turn
from refund_agent.ledger import (
    Ledger,
    action_store,
    attempts,
    cases,
    grant_store,
    letters,
    questions,
    runs,
    signals,
)


async def run_view(ledger: Ledger, run_id: str, temporal_url: str | None = None) -> RunDocument:
    async with ledger.database.snapshot() as db:
        run = await runs.get(db, run_id)
        terms = await runs.terms_of(ledger, db, run)
        tried = await attempts.of_run(db, run_id)
        actions = await action_store.of_run(db, run_id)
        transcript = with_actions(await attempts.transcript_of(db, run_id), actions, run.now)
        legs = await grant_store.of_run(db, run_id)
        receipts = await signals.of_run(db, run_id)
        asked = await questions.of_run(db, run_id)
        sent, untaken = await letters.of_run(db, run_id), await signals.untaken(db, [run_id])
        raised = await cases.of_run(db, run_id)
        report = await drafts.report_now(db, run, terms, transcript, legs)

    waiting_grants = (
        PendingApproval(**approval_view(grant, grant.waiting))
        for grant in grants_of(legs)
        if grant.waiting
    )
    waiting_actions = (
        PendingAction(**action.request())
        for action in actions
        if action.state == State.AWAITING_APPROVAL
    )
    question = None
    if run.state == "waiting_for_reply":
        last, released = asked[-1], letters.find(sent, "question", asked[-1].call_id)
        is_ready = bool(released and released.delivery not in letters.NOT_SENT)
        question = PendingQuestion(
            text=last.text,
            expires_at=last.expires_at,
            ready_to_send=is_ready,
            offer_id=last.call_id if last.is_offer else None,
        )
    costs = [attempt.cost_microusd for attempt in tried if attempt.cost_microusd is not None]
    return RunDocument(
        run_id=run.run_id,
        request_id=run.request_id,
        customer_id=run.customer_id,
        workspace=run.workspace,
        thread_id=run.thread_id,
        ticket=run.ticket,
        profile=run.profile,
        rung=run.rung,
        dry_run=run.dry_run,
        state=run.state,
        waiting_for=run.waiting_for,
        asked_by=run.asked_by,
        received_at=run.received_at,
        closed_at=run.closed_at,
        messages=transcript.messages,
        attachments=transcript.attachments,
        decider=terms.decider if terms else None,
        model=terms.model if terms else None,
        status=report.status if report else run.status,
        detail=report.detail if report else None,
        customer_message=report.customer_message if report else None,
        written_by=report.written_by if report else None,
        language=report.language if report else None,
        suggested_reply=report.suggested_reply if report else None,
        ready_to_send=report.ready_to_send if report else False,
        play_money=report.play_money if report else bool(question and asked[-1].play_money),
        urgent=report.urgent if report else transcript.is_urgent,
        objections=report.objections if report else [],
        findings=report.findings if report else [],
        hypotheses=report.hypotheses if report else [],
        open_questions=report.open_questions if report else [],
        # These two follow the ledger even after the run has closed.
        statement=statement(transcript, legs),
        action_taken=action_taken(legs, transcript),
        pending_approval=next(waiting_grants, None),
        pending_action=next(waiting_actions, None),
        pending_question=question,
        refunds=[Refund(**refund_view(leg)) for leg in legs],
        actions=[ActionRow(**action.row()) for action in actions],
        changes=_changes(legs, actions),
        follows=run.follows,
        budget=_budget(run, terms),
        estimated_cost_usd=f"{sum(costs) / 1e6:.4f}" if costs else None,
        attempts=[_attempt(attempt) for attempt in tried],
        signals=receipts,
        untaken_rulings=untaken,
        questions=asked,
        letters=[Letter.of(letter) for letter in sent],
        staff_replies=letters.by_staff(sent),
        cases=raised,
        temporal_url=temporal_url,
    )


def _changes(legs: list[Leg], actions: list[Action]) -> list[ChangeRow]:
    """An edit that pays a refund is one change. Its state is that of its first unpaid leg."""
    rows: list[tuple[datetime, ChangeRow]] = []
    for grant in grants_of(legs):
        leg = next((leg for leg in grant.legs if leg.state not in ACCEPTED), grant.legs[0])
        kind = "edit_order" if grant.edit_id else leg.kind_name
        row = ChangeRow(change_id=grant.grant_id, kind=kind, order_id=leg.order_id, state=leg.state)
        rows.append((grant.created_at, row))
    for action in actions:
        if not any(leg.edit_id == action.action_id for leg in legs):
            shown = action.model_dump(include={"kind", "order_id", "state"})
            rows.append((action.created_at, ChangeRow(change_id=action.action_id, **shown)))
    return [row for _, row in sorted(rows, key=lambda dated: dated[0])]


def _budget(run: Run, terms: Terms | None) -> Budget:
    """The limits are null until a worker has opened the run."""
    allowances = {
        name: Allowance(
            used=getattr(run, name), limit=getattr(terms.budget, name) if terms else None
        )
        for name in Spend.model_fields
    }
    return Budget(**allowances, deadline=run.deadline.isoformat() if run.deadline else None)


def _attempt(attempt: attempts.Attempt) -> Attempt:
    observation = json.loads(attempt.result) if attempt.result else None
    if (
        observation
        and attempt.kind == "model"
        and attempt.name != REVIEW
        and attempt.outcome == "ok"
    ):
        observation = _turn_in_brief(Turn.model_validate(observation))
    parsed = {"arguments": json.loads(attempt.arguments), "observation": observation}
    return Attempt.model_validate(dict(attempt) | parsed)


def _turn_in_brief(turn: Turn) -> Json:
    blocks = json.loads(turn.reply.blocks)
    return turn.reply.model_dump(mode="json", include={"ending", "model", "usage"}) | {
        "text": "\n".join(block["text"] for block in blocks if block.get("type") == "text"),
        "calls": [call.model_dump(include={"call_id", "name", "arguments"}) for call in turn.calls],
    }
