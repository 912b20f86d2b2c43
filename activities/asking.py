"""Putting a question to the customer, and waiting for the answer."""

from collections.abc import Callable

from activities.messages import ToolCall, ToolResult, Wait
from activities.services import Services
from refund_agent.agent import closing
from refund_agent.agent.questions import Question, stop_for_unsent
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.ledger import order_changes, questions, runs
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import CaseFile

_NO_ROOM = "The run can take no more messages, so it did not ask the customer this:"


async def ask(
    services: Services, call: ToolCall, worded: Callable[[Terms, CaseFile], Question]
) -> Stop | None:
    """Returns why the run has to end instead, if it does. After a retry or a reset, the question
    that went out stands."""
    terms = await services.terms(call.run_id)
    async with services.ledger.transaction() as db:
        if any(one.call_id == call.call_id for one in await questions.of_run(db, call.run_id)):
            return None
        case_file = await closing.case_file_now(db, call.run_id, terms)
        question = worded(terms, case_file)
        if stop := stop_for_unsent(question):
            return stop
        if not await questions.can_take_an_answer(db, call.run_id):
            return Stop(reason=StopReason.ESCALATED, detail=f"{_NO_ROOM} {question.letter.text}")
        await questions.ask(
            db,
            call.run_id,
            call.call_id,
            question.letter.text,
            case_file.transcript.messages_seen,
            terms.reply_hours,
            draft=not question.may_go_unread,
            send_replies=terms.send_replies,
            play_money=question.letter.play_money,
        )
        await order_changes.release_offered(db, call.run_id, call.call_id)
    return None


async def unanswered(db: Connection, run: Run, terms: Terms, call: ToolCall) -> ToolResult | None:
    """What a locked run does while the call's question has no answer. None once it has one."""
    question = next(q for q in await questions.of_run(db, run.run_id) if q.call_id == call.call_id)
    if await runs.count_messages(db, run.run_id) > question.messages_heard:
        return None
    seconds_left = (question.expires_at - run.now).total_seconds()
    if seconds_left <= 0 or run.status:
        detail = f"The customer did not answer in time. The question was: {question.text}"
        return ToolResult(stop=Stop(reason=StopReason.ESCALATED, detail=detail))
    wait = Wait(
        state="waiting_for_reply",
        seconds_left=seconds_left,
        expires_at=question.expires_at,
        request=question.model_dump(mode="json", include={"text", "expires_at"})
        | {"ready_to_send": terms.send_replies and not question.draft},
    )
    return ToolResult(wait=wait)
