import os

import pytest

from tests.support.servers import throwaway_stack
from tests.support.world import OUTSIDE, open_world

# No test may find its way to a real service through the developer's own settings.
for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
    if name not in ("REFUND_AGENT_CACHE", "STRIPE_FIXTURES", "ANTHROPIC_RECORDINGS"):
        del os.environ[name]


@pytest.fixture(scope="session")
def servers():
    with throwaway_stack() as stack:
        yield stack.servers()


@pytest.fixture
async def world(servers, tmp_path):
    async with open_world(servers, tmp_path) as world:
        yield world
