import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from refund_ops.testing.installation import OUTSIDE
from tests.support.world import execute, migrated_template, open_world

# No test may find its way to a real service through the developer's own settings.
for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
    if name not in (
        "REFUND_AGENT_CACHE",
        "STRIPE_FIXTURES",
        "ANTHROPIC_RECORDINGS",
        "SHOPIFY_SCHEMA",
    ):
        del os.environ[name]


@pytest.fixture(scope="session")
def servers(refund_agent_servers):
    # No test cuts the machine's power, and flushing hundreds of databases takes minutes.
    quick = (
        "alter system set fsync = off",
        "alter system set full_page_writes = off",
        "select pg_reload_conf()",
    )
    aside(execute(refund_agent_servers, *quick))
    return refund_agent_servers


@pytest.fixture(scope="session")
def template(servers):
    return aside(migrated_template(servers))


@pytest.fixture
async def world(servers, template, tmp_path):
    async with open_world(servers, tmp_path, template) as world:
        yield world


def aside(coroutine):
    """On a loop of its own, which leaves the tests' loop alone."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()
