"""Estimated cost. A run's budget is in tokens, so a stale price cannot lift it."""

import tomllib
from pathlib import Path

from refund_agent.core.transcript import Usage

_PRICES: dict[str, list[float]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
_CACHE_WRITE_FACTOR = 1.25


def cost_microusd(model: str | None, usage: Usage) -> int | None:
    """None for a model with no known price."""
    for known, (per_input, per_output, per_cache_read) in _PRICES.items():
        if model and model.startswith(known):
            return round(
                per_input * (usage.input_tokens + _CACHE_WRITE_FACTOR * usage.cache_write_tokens)
                + per_output * usage.output_tokens
                + per_cache_read * usage.cache_read_tokens
            )
    return None
