"""A worker that has lost a connection or its retention does not start."""

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.settings import Settings
from worker import open_services

SECRET = "hush" * 8
LOOPBACK = f"http://127.0.0.1:9/{SECRET}"  # nothing here is sent to it
GUARDED = {
    "REFUND_AGENT_WEBHOOK_URL": {"webhook_url": LOOPBACK, "webhook_secret": SECRET},
    "REFUND_AGENT_SLACK_WEBHOOK_URL": {"slack_webhook_url": LOOPBACK},
    "REFUND_AGENT_ORDERS_URL": {"orders_url": LOOPBACK},
    "ZENDESK_SUBDOMAIN": {
        "zendesk_subdomain": "lamps",
        "zendesk_client_id": "id",
        "zendesk_client_secret": SECRET,
    },
    "REFUND_AGENT_RETAIN_DAYS": {"retain_days": 90},
    "REFUND_AGENT_VERIFY_APPROVERS": {"verify_approvers": True},
    "ANTHROPIC_API_KEY": {"anthropic_api_key": SECRET},
}


async def test_a_worker_that_lacks_a_connection_or_retention_refuses_to_start(world):
    world.set(anthropic_base_url=LOOPBACK, zendesk_api_base=LOOPBACK)
    world.set(**{field: value for given in GUARDED.values() for field, value in given.items()})
    whole = world.settings
    async with open_services(whole):
        [kept] = await world.sql("select installation::text from ledger.installation")
    assert SECRET not in kept[0]

    for name, given in GUARDED.items():
        defaults = {field: getattr(Settings(), field) for field in given}
        world.settings = whole.model_copy(update=defaults)
        with pytest.raises(BadInput, match=f"had {name}. Set it again.*accept-settings"):
            await world.start_worker()
        assert len(await world.desk.lost_settings()) == 1

    await world.desk.accept_settings("asha")
    assert not await world.desk.lost_settings()
