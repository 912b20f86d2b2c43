"""A profile is one agent, as a folder: profile.toml, instructions.md, and its own tools, if any."""

from refund_agent.core.facts import Fact
from refund_agent.profiles.loading import load_profile, load_profiles
from refund_agent.profiles.profile import Profile
from refund_agent.profiles.tools import ToolContext, tool

__all__ = ["Fact", "Profile", "ToolContext", "load_profile", "load_profiles", "tool"]
