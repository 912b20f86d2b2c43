"""A profile is one agent, as a folder: profile.toml, instructions.md, and its own tools, if any."""

from refund_agent.core.errors import ActionRefused, Code, ToolError
from refund_agent.core.facts import Fact, Value, amount, identifier, titled
from refund_agent.profiles.loading import load_profile, load_profiles
from refund_agent.profiles.profile import Profile
from refund_agent.profiles.tools import ActionContext, ToolContext, action, resources, tool

__all__ = [
    "ActionContext", "ActionRefused", "Code", "Fact", "Profile", "ToolContext", "ToolError",
    "Value", "action", "amount", "identifier", "load_profile", "load_profiles", "resources",
    "titled", "tool",
]  # fmt: skip
