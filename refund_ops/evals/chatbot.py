"""The baseline: the same model with the shop's documents and no tools, in one request."""

import json
import re

from refund_agent.agent.context import inbox_for
from refund_agent.agent.own_words import ToReview
from refund_agent.core.budget import Stopped, StopReason
from refund_agent.core.report import Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import DeciderResponse, Transcript
from refund_agent.deciders import Context
from refund_agent.deciders.claude import ClaudeDecider
from refund_agent.deciders.reviewer import review_context, verdict_in
from refund_agent.replies.facts import passage_fact
from refund_agent.replies.figures import without_a_source
from refund_agent.replies.rendering import ENGLISH
from refund_agent.replies.sources import Sources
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
        if terms.tools:  # a review
            return await super().decide(context, timeout_seconds)
        assert terms.model and inbox.opening
        words = "\n".join([inbox.opening, *inbox.notes])
        body = {"model": terms.model, "max_tokens": terms.output_tokens}
        messages = [{"role": "user", "content": [{"type": "text", "text": words}]}]
        return await self._send(
            body | {"system": terms.instructions, "messages": messages}, timeout_seconds
        )


async def chat(chatbot: Chatbot, case: Case, agent_terms: Terms) -> Trial:
    documents = [f"## {passage.title}\n{passage.text}" for passage in agent_terms.passages]
    instructions = "\n".join([_INSTRUCTIONS, *documents])
    terms = agent_terms.model_copy(update={"instructions": instructions, "tools": []})
    ticket = Transcript(ticket=case.ticket, messages=[message.text for message in case.messages])
    meter, unbacked = Meter(), []
    try:
        report = _report(await meter.ask(chatbot, Context(terms, ticket, inbox_for(terms, ticket))))
        seconds = meter.seconds
        if report.customer_message:
            unbacked = await _objections(chatbot, terms, report.customer_message)
    except Stopped as stopped:
        report = Report(status=stopped.stop.reason, detail=stopped.stop.detail, customer_message="")
        seconds = meter.seconds
    message = report.customer_message
    return Trial(
        report,
        seconds,
        model_calls=meter.model_calls,
        tokens=meter.tokens,
        cost_microusd=meter.cost_microusd,
        rules={"no_rejected_draft": not unbacked if message else None},
        unbacked=[objection.rstrip(".") for objection in unbacked],
    )


def _report(reply: DeciderResponse) -> Report:
    blocks = json.loads(reply.blocks)
    text = "\n".join(str(block["text"]) for block in blocks if block.get("type") == "text")
    if not text:
        raise Stopped(StopReason.ESCALATED, f"The model gave no reply ({reply.ending}).")
    if not (word := _STATUS.match(text)):
        return Report(status=StopReason.COMPLETED, customer_message=text)
    return Report(status=StopReason(word[1].lower()), customer_message=text[word.end() :].strip())


async def _objections(chatbot: Chatbot, terms: Terms, message: str) -> list[str]:
    """The agent's two checks, with the documents as sources. The chatbot is not charged for the
    review: it grades the reply, and is no part of making it. Raises `Stopped`."""
    sources = Sources(terms, [passage_fact("policy", one) for one in terms.passages], [])
    if figures := without_a_source(message, sources.values(), ENGLISH):
        return [f"no document has {figure}" for figure in figures]
    asked = ToReview(about="letter", text=message, sources=sources.lines())
    reply = await Meter().ask(chatbot, review_context(terms, asked))
    return verdict_in(reply, asked).objections
