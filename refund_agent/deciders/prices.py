"""Estimated cost. Every run has a budget in tokens too, which a stale price cannot lift."""

import tomllib
from pathlib import Path

from refund_agent.core.budget import Stopped, StopReason
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Usage

_LIST_PRICES: dict[str, list[float]] = tomllib.loads(
    Path(__file__).with_suffix(".toml").read_text()
)
_CACHE_WRITE_FACTOR = 1.25
_overrides: dict[str, list[float]] = {}
GIVE_A_PRICE = "Give its price in REFUND_AGENT_MODEL_PRICES"


def use_prices(setting: str | None) -> None:
    """Set the prices that override the list prices, for the whole process. `Settings` has already
    checked the setting's form."""
    _overrides.clear()
    for entry in (setting or "").split():
        model, _, prices = entry.partition("=")
        _overrides[model] = [float(price) for price in prices.split(",")]


def cost_microusd(model: str | None, usage: Usage) -> int | None:
    """What this usage costs, or None for a model with no known price."""
    if not model:
        return None
    name = model.rpartition("anthropic.")[2]  # as Bedrock's ids have a prefix
    listed = (prices for known, prices in _LIST_PRICES.items() if name.startswith(known))
    if not (prices := _overrides.get(model) or next(listed, None)):
        return None
    per_input, per_output, per_cache_read = prices
    return round(
        per_input * (usage.input_tokens + _CACHE_WRITE_FACTOR * usage.cache_write_tokens)
        + per_output * usage.output_tokens
        + per_cache_read * usage.cache_read_tokens
    )


def max_cost_microusd(terms: Terms, reserved_tokens: int) -> int | None:
    """The most that one request can cost."""
    input_tokens = reserved_tokens - terms.output_tokens
    usage = Usage(cache_write_tokens=input_tokens, output_tokens=terms.output_tokens)
    return cost_microusd(terms.model, usage)


def check_cost(terms: Terms, spent_microusd: int, *reserved_tokens: int) -> None:
    """Raise `Stopped` unless the run can afford these requests, each at its highest cost."""
    if not (terms.model and (limit := terms.budget.cost_usd)):
        return
    if cost_microusd(terms.model, Usage()) is None:
        why = f"{terms.model} has no known price, so budget.cost_usd cannot be kept."
        raise Stopped(StopReason.FAILED, f"{why} {GIVE_A_PRICE}, or remove the limit.")
    most = spent_microusd + sum(max_cost_microusd(terms, one) or 0 for one in reserved_tokens)
    if most > limit * 1_000_000:
        why = (
            f"Another request could pass the run's limit of USD {limit:g}: {most / 1e6:.4f} in all."
        )
        raise Stopped(StopReason.BUDGET_EXHAUSTED, why)
