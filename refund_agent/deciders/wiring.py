"""Which deciders the settings allow."""

from contextlib import AsyncExitStack

from refund_agent.core.errors import BadInput
from refund_agent.core.terms import FOLLOW_UP, STAFF
from refund_agent.core.transcript import Usage
from refund_agent.deciders import Decider
from refund_agent.deciders.follow_up import FollowUpDecider
from refund_agent.deciders.prices import GIVE_A_PRICE, cost_microusd, use_prices
from refund_agent.deciders.rules import RulesDecider
from refund_agent.deciders.staff import StaffDecider
from refund_agent.settings import Settings

NO_KEY = "The Claude decider needs ANTHROPIC_API_KEY. Set it and restart the worker."


def load_prices(settings: Settings) -> bool:
    """Returns whether the model has a price. Raises `BadInput` if it needs one."""
    use_prices(settings.model_prices)
    is_priced = cost_microusd(settings.model, Usage()) is not None
    if settings.daily_model_usd and not is_priced:
        raise BadInput(
            f"{settings.model} has no known price, so REFUND_AGENT_DAILY_MODEL_USD cannot be "
            f"kept. {GIVE_A_PRICE}, or unset the ceiling."
        )
    return is_priced


def check_provider(settings: Settings) -> None:
    """Raises `BadInput` if a cloud's packages or settings are missing."""
    if settings.model_provider != "anthropic":
        from refund_agent.deciders.providers import open_provider

        open_provider(settings)


def open_deciders(settings: Settings, exits: AsyncExitStack) -> dict[str, Decider]:
    deciders: dict[str, Decider] = {"rules": RulesDecider(), STAFF: StaffDecider()}
    deciders[FOLLOW_UP] = FollowUpDecider()
    if settings.has_model:
        from refund_agent.deciders.claude import ClaudeDecider  # the SDK is slow to import
        from refund_agent.deciders.providers import open_provider

        load_prices(settings)
        claude = deciders["claude"] = ClaudeDecider(open_provider(settings))
        exits.push_async_callback(claude.aclose)
    return deciders
