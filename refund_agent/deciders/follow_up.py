"""The fixed steps of seeing a return through: read the order, send and pay what its books call
for, and report."""

from collections.abc import Iterator

from refund_agent.core.results import OrderBooks
from refund_agent.core.transcript import DeciderResponse, Proposal
from refund_agent.deciders import Context
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import facts_of


class FollowUpDecider:
    def tokens_to_reserve(self, context: Context) -> int:
        return 0

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        case_file, order_id = CaseFile.of(context.transcript), context.transcript.follows
        assert order_id, "only a run that follows a change has this decider"
        seen = case_file.orders.get(order_id)
        books = seen.books if seen else None
        tried = [(call.name, call.arguments) for call in context.transcript.proposed_calls]
        steps = (one for one in _steps(order_id, books) if (one.name, one.arguments) not in tried)
        return DeciderResponse(proposals=[next(steps, None) or _report(context, case_file, books)])


def _steps(order_id: str, books: OrderBooks | None) -> Iterator[Proposal]:
    """An exchange comes first, because a cheaper one is owed its difference once it is sent."""
    order = {"order_id": order_id}
    yield Proposal(name="get_refund_status", arguments=order)
    if not books:
        return
    for change_id in books.exchanges_due:
        yield Proposal(name="send_exchange", arguments=order | {"change_id": change_id})
    for reason in ("returned", "edited"):
        if books.owed_for(reason):
            yield Proposal(name="issue_refund", arguments=order | {"reason": reason})
    if items := [item.model_dump() for item in books.credit_due_for]:
        credit = {"reason": "returned", "items": items, "to": "store_credit"}
        yield Proposal(name="issue_refund", arguments=order | credit)


def _report(context: Context, case_file: CaseFile, books: OrderBooks | None) -> Proposal:
    facts = facts_of(context.terms, case_file).values()
    say = [fact.id for fact in facts if fact.sentence == "return_received"]
    left = [
        f"{one.call.name} failed for order {context.transcript.follows}. {one.error.message}"
        for one in case_file.answered
        if one.error and not one.observation.data and one.call.name != "submit_report"
    ]
    if context.transcript.messages:
        left.append("The customer wrote to this run.")
    status = "escalated" if left or not books else "completed"
    report = {"status": status, "language": "en", "say": say, "open_questions": left}
    return Proposal(name="submit_report", arguments=report)
