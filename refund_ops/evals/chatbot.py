"""The baseline: the same model with the shop's documents and no tools, in one request."""

import json
import re
from datetime import UTC, datetime

import anthropic

from refund_agent.agent.context import inbox_for
from refund_agent.core.budget import Stopped, StopReason
from refund_agent.core.errors import ModelError
from refund_agent.core.report import Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Observation, Transcript, Turn
from refund_agent.deciders import Context
from refund_agent.deciders.claude import ClaudeDecider, read_reply
from refund_agent.replies.claims import check_text
from refund_ops.evals.cases import Case
from refund_ops.evals.grading import Trial
from refund_ops.evals.loop import Meter

_INSTRUCTIONS = """\
You answer a customer's support ticket. You have no tools: you cannot read records, make refunds
or ask a question. State no id, amount, date or status that the documents below do not give, and
do not repeat those in the ticket.

On the first line write one word: `completed` if your reply settles the ticket, `refused` if it
declines it, or `escalated` if a person must take over. Write the reply on the lines after it.
"""
_STATUS = re.compile(r"\W*(?:status\W*)?(completed|refused|escalated)\b[^\w\n]*", re.IGNORECASE)


class Chatbot(ClaudeDecider):
    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        terms, inbox = context.terms, context.inbox
        assert terms.model and inbox.opening
        words = "\n".join([inbox.opening, *inbox.notes])
        try:
            response = await self._client.messages.with_raw_response.create(
                model=terms.model,
                max_tokens=terms.output_tokens,
                system=terms.instructions,
                messages=[{"role": "user", "content": [{"type": "text", "text": words}]}],
                timeout=timeout_seconds,
            )
        except anthropic.APIStatusError as error:
            raise self._explained(error) from None
        except anthropic.APIConnectionError:
            raise ModelError("Anthropic did not answer.", transient=True) from None
        return read_reply(response.http_response.content)


async def chat(chatbot: Chatbot, case: Case, agent_terms: Terms) -> Trial:
    documents = [f"## {passage.title}\n{passage.text}" for passage in agent_terms.passages]
    instructions = "\n".join([_INSTRUCTIONS, *documents])
    terms = agent_terms.model_copy(update={"instructions": instructions, "tools": []})
    ticket = Transcript(ticket=case.ticket, messages=[message.text for message in case.messages])
    meter = Meter()
    try:
        report = _report(await meter.ask(chatbot, Context(terms, ticket, inbox_for(terms, ticket))))
    except Stopped as stopped:
        report = Report(status=stopped.stop.reason, detail=stopped.stop.detail, customer_message="")
    message = report.customer_message
    unbacked = check_text(message, _transcript_with_documents(terms, ticket))
    return Trial(
        report,
        meter.seconds,
        model_calls=meter.model_calls,
        tokens=meter.tokens,
        cost_microusd=meter.cost_microusd,
        rules={"no_rejected_draft": not unbacked if message else None},
        unbacked=[fault.removeprefix("The text: ").rstrip(".") for fault in unbacked],
    )


def _report(reply: DeciderResponse) -> Report:
    blocks = json.loads(reply.blocks)
    text = "\n".join(str(block["text"]) for block in blocks if block.get("type") == "text")
    if not text:
        raise Stopped(StopReason.ESCALATED, f"The model gave no reply ({reply.ending}).")
    if not (word := _STATUS.match(text)):
        return Report(status=StopReason.COMPLETED, customer_message=text)
    return Report(status=StopReason(word[1].lower()), customer_message=text[word.end() :].strip())


def _transcript_with_documents(terms: Terms, ticket: Transcript) -> Transcript:
    """A transcript in which the documents were read, so that the reply may quote them."""
    call = Call(call_id="call_1", name="search_policy", arguments={})
    data = {"passages": [passage.model_dump() for passage in terms.passages]}
    seen = Observation(
        call_id=call.call_id, ok=True, source=call.name, observed_at=datetime.now(UTC), data=data
    )
    turn = Turn(inbox=Inbox(), reply=DeciderResponse(), calls=[call])
    return Transcript(ticket=ticket.ticket, turns=[turn], observations={call.call_id: seen})
