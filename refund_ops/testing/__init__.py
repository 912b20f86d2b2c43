"""Test your own agent with pytest: `pytest_plugins = ["refund_ops.testing"]`.

It needs the extra `refund-agent[testing]`. It imports neither `workflows` nor `activities`.
"""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from refund_agent.settings import Settings
from refund_ops.testing.claude import calls, picks, text, use
from refund_ops.testing.installation import Installation, new_settings, throwaway_stack
from refund_ops.testing.one_tool import call_tool

__all__ = ["Installation", "call_tool", "calls", "picks", "text", "use"]

pytest.register_assert_rewrite(
    "refund_ops.testing.gateway_contract", "refund_ops.testing.shop_contract"
)


@pytest.fixture(scope="session")
def refund_agent_servers() -> Iterator[Settings]:
    """A Postgres and a Temporal server, removed when the test session ends."""
    with throwaway_stack() as stack:
        yield stack.servers()


@pytest_asyncio.fixture
async def installation(
    refund_agent_servers: Settings, tmp_path: Path
) -> AsyncIterator[Installation]:
    """An installation with its own ledger and task queue."""
    made = Installation(await new_settings(refund_agent_servers, tmp_path), tmp_path)
    async with made.exits:
        try:
            yield made
        finally:
            await made.close()
