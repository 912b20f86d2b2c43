"""Runs a decider in one process, with no workflow and no ledger.

`Meter` enforces the budget that the ledger would. `play` is the run's loop, and shares the
workflow's rules, which are in `agent.turns`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

from refund_agent.agent.context import inbox_for
from refund_agent.agent.turns import check_progress, make_turn, refused, stop_after, within_budget
from refund_agent.core.budget import Spend, Stop, Stopped, StopReason, check_budget
from refund_agent.core.errors import ModelError
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, DeciderResponse, Observation, Transcript
from refund_agent.deciders import Context, Decider
from refund_agent.deciders.prices import check_cost, cost_microusd

RETRY_SECONDS = 0.5


@dataclass
class Meter:
    """Counts one conversation's steps, tokens and cost, and enforces its budget and deadline."""

    steps: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost_microusd: int | None = 0
    _started_at: float = field(default_factory=monotonic)

    @property
    def seconds(self) -> float:
        return monotonic() - self._started_at

    async def ask(self, decider: Decider, context: Context, steps: int = 1) -> DeciderResponse:
        """Get the decider's next step, or a review, retrying transient errors. Raises `Stopped`."""
        terms, reserved = context.terms, decider.tokens_to_reserve(context)
        debit = Spend(steps=steps, model_calls=1, tokens=reserved)
        while True:
            seconds_left = terms.budget.deadline_seconds - self.seconds
            check_budget(terms.budget, Spend.model_validate(vars(self)), debit, seconds_left)
            check_cost(terms, self.cost_microusd or 0, reserved)
            self.model_calls += bool(terms.model)
            try:
                reply = await asyncio.wait_for(
                    decider.decide(context, seconds_left + 1), seconds_left
                )
                break
            except TimeoutError:
                self.tokens += reserved
            except ModelError as error:
                self.tokens += reserved * error.maybe_billed
                if not error.transient or self.model_calls >= terms.budget.model_calls:
                    raise Stopped(StopReason.FAILED, str(error)) from None
                await asyncio.sleep(min(error.retry_after_seconds or RETRY_SECONDS, seconds_left))
        self.steps += steps
        self.tokens += reply.usage.total
        if terms.model:
            cost = cost_microusd(terms.model, reply.usage)
            self.cost_microusd = None if cost is None else (self.cost_microusd or 0) + cost
        return reply


async def play(
    terms: Terms,
    transcript: Transcript,
    decide: Callable[[Context], Awaitable[DeciderResponse]],
    answer: Callable[[Call], Awaitable[Observation | None]],
    messages_before: Callable[[int], list[str]],
) -> Stop | Call:
    """Play a run, adding to `transcript`.

    Return why it stopped, or the first call that `answer` has no result for.
    """
    for step in count(1):
        transcript.messages.extend(messages_before(step))
        try:
            check_progress(transcript)
            inbox = inbox_for(terms, transcript)
            reply = await decide(Context(terms, transcript, inbox))
        except Stopped as stopped:
            return stopped.stop
        turn = make_turn(terms, transcript, inbox, reply)
        calls, then_stop = within_budget(terms, transcript, turn)
        transcript.turns.append(turn)
        for call in calls:
            try:
                seen = refused(terms, turn, call) or await answer(call)
            except Stopped as stopped:
                return stopped.stop
            if not seen:
                return call
            transcript.observations[call.call_id] = seen
            if stop := seen.ok and stop_after(call.name, call.arguments):
                return stop
        if then_stop:
            return then_stop
    raise AssertionError("count() does not end")
