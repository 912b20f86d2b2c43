"""Which deciders the settings allow."""

from contextlib import AsyncExitStack

from refund_agent.deciders import Decider
from refund_agent.deciders.rules import RulesDecider
from refund_agent.settings import Settings

NO_KEY = "The Claude decider needs ANTHROPIC_API_KEY. Set it and restart the worker."


def open_deciders(settings: Settings, exits: AsyncExitStack) -> dict[str, Decider]:
    deciders: dict[str, Decider] = {"rules": RulesDecider()}
    if settings.anthropic_api_key:
        from refund_agent.deciders.claude import ClaudeDecider  # the SDK is slow to import

        key = settings.anthropic_api_key.get_secret_value()
        deciders["claude"] = claude = ClaudeDecider(key, settings.anthropic_base_url)
        exits.push_async_callback(claude.aclose)
    return deciders
