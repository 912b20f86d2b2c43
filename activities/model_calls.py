"""One request to a model, within the run's budget and the day's ceiling on spend."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from activities.attempt import FailedAttempt, attempt, outcome_of, try_again
from activities.services import Services
from refund_agent.core.budget import Spend, Stopped, StopReason, retry_delay
from refund_agent.core.errors import Code, ModelError
from refund_agent.core.record import Json
from refund_agent.core.transcript import DeciderResponse, Turn, Verdict, failed
from refund_agent.deciders import Context, Decider
from refund_agent.deciders.prices import check_cost, cost_microusd, max_cost_microusd
from refund_agent.deciders.wiring import NO_KEY
from refund_agent.ledger import attempts, model_spend
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.ledger.database import DatabaseDown


@dataclass(frozen=True)
class Patience:
    """How long a call is worth waiting for. The run's budget and deadline always apply too."""

    timeout_seconds: float  # of one request
    max_tries: int | None = None
    max_delay_seconds: float | None = None  # between two tries


# Without a verdict the run goes on the safe way, so a review is not worth a long wait.
PATIENCE_WITH_A_REVIEW = Patience(timeout_seconds=45, max_tries=3, max_delay_seconds=3)


@dataclass(frozen=True)
class ModelCall:
    services: Services
    slot: CallSlot
    context: Context
    read: Callable[[DeciderResponse], Turn | Verdict]  # makes the reply into the call's result
    patience: Patience

    async def make(self, arguments: Json, *, steps: int) -> str:
        """Make one attempt, and return the call's stored result. Raises `TryAgain` or `Stopped`."""
        ledger, terms = self.services.ledger, self.context.terms
        tokens = self._decider.tokens_to_reserve(self.context)
        if terms.budget.cost_usd:
            async with ledger.reading() as db:
                tried = await attempts.of_run(db, self.slot.run_id)
            unbilled = [
                earlier.tokens
                for earlier in tried
                if earlier.kind == "model" and earlier.outcome in ("dispatched", "unknown")
            ]
            spent = sum(earlier.cost_microusd or 0 for earlier in tried)
            check_cost(terms, spent, *unbilled, tokens)
        debit = Spend(steps=steps, model_calls=1, tokens=tokens)
        return await attempt(
            ledger, self.slot, arguments, terms.budget, debit, self._ask_within_ceiling
        )

    @property
    def _decider(self) -> Decider:
        if not (decider := self.services.deciders.get(self.context.terms.decider)):
            raise Stopped(StopReason.FAILED, NO_KEY)
        return decider

    async def _ask_within_ceiling(self, started: Started) -> Outcome | FailedAttempt:
        """If there is a daily ceiling, first reserve the request's highest possible cost."""
        ledger, terms = self.services.ledger, self.context.terms
        ceiling_usd = self.services.settings.daily_model_usd
        if not (ceiling_usd and terms.model):
            return await self._ask(started)
        reserved = max_cost_microusd(terms, started.reserved_tokens) or 0
        async with ledger.transaction() as db:
            day = await model_spend.reserve(db, reserved, int(ceiling_usd * 1_000_000))
        if not day:
            why = f"Today's model spend is at REFUND_AGENT_DAILY_MODEL_USD ({ceiling_usd})."
            refused = self._failed(started, ModelError(why), Code.UNAVAILABLE).outcome
            return FailedAttempt(refused, Stopped(StopReason.BUDGET_EXHAUSTED, why))
        ended = await self._ask(started)
        if (outcome := outcome_of(ended)).outcome != "unknown":
            with suppress(DatabaseDown):  # keeping the reservation is better than losing the reply
                async with ledger.transaction() as db:
                    await model_spend.give_back(db, day, reserved - (outcome.cost_microusd or 0))
        return ended

    async def _ask(self, started: Started) -> Outcome | FailedAttempt:
        terms = self.context.terms
        timeout_seconds = min(self.patience.timeout_seconds, started.run.seconds_left)
        try:
            async with asyncio.timeout(timeout_seconds):
                reply = await self._decider.decide(self.context, timeout_seconds + 1)
        except TimeoutError:
            why = "The model did not answer in time."
            late = ModelError(why, transient=True, maybe_billed=True)
            return self._failed(started, late, Code.TIMEOUT)
        except ModelError as error:
            if not (error.retry_after_seconds or error.maybe_billed):
                tries_left = terms.budget.model_calls - started.run.model_calls - 1
                error.retry_after_seconds = retry_delay(
                    started.attempt, tries_left, started.run.seconds_left
                )
            return self._failed(started, error, Code.UNAVAILABLE)
        cost = cost_microusd(terms.model, reply.usage)
        return Outcome("ok", self.read(reply), tokens=reply.usage.total, cost_microusd=cost)

    def _failed(self, started: Started, error: ModelError, code: Code) -> FailedAttempt:
        seen = failed(self.slot.call_id, self.slot.name, code, str(error))
        if error.maybe_billed:
            outcome = Outcome("unknown", seen, final=False)
        else:
            outcome = Outcome("error", seen, final=False, tokens=0)
        patience, delay = self.patience, error.retry_after_seconds
        if not error.transient or (patience.max_tries and started.attempt >= patience.max_tries):
            return FailedAttempt(outcome, Stopped(StopReason.FAILED, str(error)))
        if delay and patience.max_delay_seconds:
            delay = min(delay, patience.max_delay_seconds)
        return FailedAttempt(outcome, try_again(started, str(error), delay))
