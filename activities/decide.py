"""The `decide` activity: asks the decider for a run's next step."""

from dataclasses import replace
from functools import partial

from temporalio import activity

from activities.messages import Decision, PlannedCall, Step, ToolCall
from activities.model_calls import ModelCall, Patience
from activities.services import Services
from refund_agent.agent.context import inbox_for
from refund_agent.agent.turns import check_progress, make_turn, refusal_of, within_budget
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, Transcript, Turn
from refund_agent.deciders import Context
from refund_agent.ledger import attachments
from refund_agent.ledger.attempts import CallSlot
from refund_agent.ledger.memory import memory_of

PATIENCE_WITH_A_STEP = Patience(timeout_seconds=180)


class DecideActivities:
    def __init__(self, services: Services) -> None:
        self._services = services

    @activity.defn
    async def decide(self, step: Step) -> Decision:
        terms = await self._services.terms(step.run_id)
        transcript = await self._services.transcript(step.run_id)
        # after a retry or a reset, the step is already recorded
        if step.number <= len(transcript.turns):
            turn = transcript.turns[step.number - 1]
        else:
            turn = await self._next_turn(step, terms, transcript)

        before = transcript.model_copy(update={"turns": transcript.turns[: step.number - 1]})
        calls, then_stop = within_budget(terms, before, turn)
        planned = [self._planned(step.run_id, terms, turn, call) for call in calls]
        return Decision(calls=planned, then_stop=then_stop)

    async def _next_turn(self, step: Step, terms: Terms, transcript: Transcript) -> Turn:
        check_progress(transcript)
        if terms.model and not transcript.turns:
            async with self._services.ledger.reading() as db:
                memory = await memory_of(db, step.run_id)
            transcript = transcript.model_copy(update={"memory": memory})
        inbox = inbox_for(terms, transcript)
        slot = CallSlot(step.run_id, f"step_{step.number}", "model", terms.decider)
        context, read = (
            Context(terms, transcript, inbox),
            partial(make_turn, terms, transcript, inbox),
        )
        if terms.model and context.image_ids:
            async with self._services.ledger.reading() as db:
                context = replace(context, images=await attachments.images(db, context.image_ids))
        request = ModelCall(self._services, slot, context, read, PATIENCE_WITH_A_STEP)
        return Turn.model_validate_json(await request.make({}, steps=1))

    def _planned(self, run_id: str, terms: Terms, turn: Turn, call: Call) -> PlannedCall:
        refusal = refusal_of(terms, turn, call)
        tool = terms.tool(call.name)
        return PlannedCall(
            activity="refuse_call" if refusal else call.name,
            alone=bool(tool and tool.route != "read"),
            is_short=self._services.is_short(terms, call.name),
            call=ToolCall(
                run_id=run_id,
                call_id=call.call_id,
                name=call.name[:64],
                arguments=call.arguments,
                refusal=refusal,
            ),
        )
