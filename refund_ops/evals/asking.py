"""Calls a decider outside a workflow, and enforces the budget that the ledger would in a run."""

import asyncio
from dataclasses import dataclass, field
from time import monotonic

from refund_agent.core.budget import Spend, Stopped, StopReason, check_budget
from refund_agent.core.errors import ModelError
from refund_agent.core.transcript import DeciderResponse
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

    async def ask(self, decider: Decider, context: Context) -> DeciderResponse:
        """Get the decider's next step, retrying transient errors. Raises `Stopped`."""
        terms, reserved = context.terms, decider.tokens_to_reserve(context)
        debit = Spend(steps=1, model_calls=1, tokens=reserved)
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
        self.steps += 1
        self.tokens += reply.usage.total
        if terms.model:
            cost = cost_microusd(terms.model, reply.usage)
            self.cost_microusd = None if cost is None else (self.cost_microusd or 0) + cost
        return reply
