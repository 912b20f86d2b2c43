"""The `decide` activity: asks the decider for a run's next step."""

import asyncio
from contextlib import suppress
from functools import partial

from temporalio import activity

from activities.attempt import FailedAttempt, attempt, outcome_of, try_again
from activities.messages import Decision, PlannedCall, Step, ToolCall
from activities.services import Services
from refund_agent.agent.context import inbox_for
from refund_agent.agent.turns import check_progress, make_turn, refusal_of, within_budget
from refund_agent.core.budget import Spend, Stopped, StopReason, retry_delay
from refund_agent.core.errors import Code, ModelError
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, Transcript, Turn, failed
from refund_agent.deciders import Context, Decider
from refund_agent.deciders.prices import check_cost, cost_microusd, max_cost_microusd
from refund_agent.deciders.wiring import NO_KEY
from refund_agent.ledger import attempts, model_spend
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.ledger.database import DatabaseDown

MODEL_TIMEOUT_SECONDS = 180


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
        planned = [_planned(step.run_id, terms, turn, call) for call in calls]
        return Decision(calls=planned, then_stop=then_stop)

    async def _next_turn(self, step: Step, terms: Terms, transcript: Transcript) -> Turn:
        check_progress(transcript)
        if not (decider := self._services.deciders.get(terms.decider)):
            raise Stopped(StopReason.FAILED, NO_KEY)
        context = Context(terms, transcript, inbox_for(terms, transcript))
        slot = CallSlot(step.run_id, f"step_{step.number}", "model", terms.decider)
        debit = Spend(steps=1, model_calls=1, tokens=decider.tokens_to_reserve(context))
        if terms.budget.cost_usd:
            async with self._services.ledger.reading() as db:
                tried = [a for a in await attempts.of_run(db, step.run_id) if a.kind == "model"]
            unbilled = [
                earlier.tokens for earlier in tried if earlier.outcome in ("dispatched", "unknown")
            ]
            check_cost(
                terms, sum(earlier.cost_microusd or 0 for earlier in tried), *unbilled, debit.tokens
            )
        dispatch = partial(self._ask_within_ceiling, decider, context)
        result = await attempt(self._services.ledger, slot, {}, terms.budget, debit, dispatch)
        return Turn.model_validate_json(result)

    async def _ask_within_ceiling(
        self, decider: Decider, context: Context, started: Started
    ) -> Outcome | FailedAttempt:
        """Ask the decider. If there is a daily spending ceiling, first reserve the request's
        highest possible cost from it.
        """
        ledger, terms = self._services.ledger, context.terms
        ceiling_usd = self._services.settings.daily_model_usd
        if not (ceiling_usd and terms.model):
            return await _ask(decider, context, started)
        reserved = max_cost_microusd(terms, started.reserved_tokens) or 0
        async with ledger.transaction() as db:
            day = await model_spend.reserve(db, reserved, int(ceiling_usd * 1_000_000))
        if not day:
            why = f"Today's model spend is at REFUND_AGENT_DAILY_MODEL_USD ({ceiling_usd})."
            refused = _failed_attempt(started, ModelError(why), Code.UNAVAILABLE).outcome
            return FailedAttempt(refused, Stopped(StopReason.BUDGET_EXHAUSTED, why))
        ended = await _ask(decider, context, started)
        if (outcome := outcome_of(ended)).outcome != "unknown":
            with suppress(DatabaseDown):  # keeping the reservation is better than losing the reply
                async with ledger.transaction() as db:
                    await model_spend.give_back(db, day, reserved - (outcome.cost_microusd or 0))
        return ended


async def _ask(decider: Decider, context: Context, started: Started) -> Outcome | FailedAttempt:
    timeout_seconds = min(MODEL_TIMEOUT_SECONDS, started.run.seconds_left)
    try:
        async with asyncio.timeout(timeout_seconds):
            reply = await decider.decide(context, timeout_seconds + 1)
    except TimeoutError:
        late = ModelError("The model did not answer in time.", transient=True, maybe_billed=True)
        return _failed_attempt(started, late, Code.TIMEOUT)
    except ModelError as error:
        if not (error.retry_after_seconds or error.maybe_billed):
            tries_left = context.terms.budget.model_calls - started.run.model_calls - 1
            error.retry_after_seconds = retry_delay(
                started.attempt, tries_left, started.run.seconds_left
            )
        return _failed_attempt(started, error, Code.UNAVAILABLE)
    turn = make_turn(context.terms, context.transcript, context.inbox, reply)
    cost = cost_microusd(context.terms.model, reply.usage)
    return Outcome("ok", turn, tokens=reply.usage.total, cost_microusd=cost)


def _failed_attempt(started: Started, error: ModelError, code: Code) -> FailedAttempt:
    seen = failed(started.slot.call_id, started.slot.name, code, str(error))
    if error.maybe_billed:
        outcome = Outcome("unknown", seen, final=False)
    else:
        outcome = Outcome("error", seen, final=False, tokens=0)
    if error.transient:
        return FailedAttempt(outcome, try_again(started, str(error), error.retry_after_seconds))
    return FailedAttempt(outcome, Stopped(StopReason.FAILED, str(error)))


def _planned(run_id: str, terms: Terms, turn: Turn, call: Call) -> PlannedCall:
    refusal = refusal_of(terms, turn, call)
    tool = terms.tool(call.name)
    return PlannedCall(
        activity="refuse_call" if refusal else call.name,
        alone=bool(tool and tool.route != "read"),
        call=ToolCall(
            run_id=run_id,
            call_id=call.call_id,
            name=call.name[:64],
            arguments=call.arguments,
            refusal=refusal,
        ),
    )
