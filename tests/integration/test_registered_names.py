"""A registered approver's name needs their token, though approvers are not verified."""

import pytest

from refund_agent.core.errors import BadInput
from tests.support.staff import add_lead, lower, request_of, run_request
from tests.support.trials import ask, trials

SPELLINGS = ("Asha Rao", "asha rao", "ASHA  RAO", "AshaRao", "Asha\u200b Rao")


async def test_an_approver_cannot_escape_their_limit_by_leaving_out_their_token(world):
    await world.add_order("1", "4000.00")
    token, run = await add_lead(world, "Asha Rao", limit=10_000), await world.run()

    for name in SPELLINGS:
        assert "registered approver" in (await world.rule(run, approver=name)).reason
    assert not (await world.rule(run, "reject_refund", approver="Asha Rao")).counted
    assert not (await lower(world, run, "50", approver="Asha Rao")).counted
    assert "limit" in (await world.rule(run, approver="Asha Rao", token=token)).reason
    respelt = await lower(world, run, "100", approver="asha rao", token=token)
    assert "as it is registered" in respelt.reason
    await world.desk.revoke_approver("Asha Rao")
    assert "revoked" in (await world.rule(run, approver="asha rao")).reason

    assert await world.refunded("1") == []
    assert (await world.rule(run, approver="ben")).counted  # nobody has registered that name


async def test_a_registered_name_needs_its_token_for_an_action(world):
    service = await trials(world)
    await add_lead(world, "asha")
    assert "registered approver" in (await world.rule(await ask(world), approver="Asha")).reason
    assert service.calls == []


async def test_a_registered_name_needs_its_token_to_start_a_refund(world):
    await world.add_order("1", "4000.00", captures=1)
    unsigned = await request_of(world, "3000", by="ASHA RAO")
    await add_lead(world, "Asha Rao", limit=10_000)

    for name in SPELLINGS:
        with pytest.raises(BadInput, match="REFUND_AGENT_APPROVER_TOKEN"):
            await request_of(world, "3000", by=name)
    assert (await run_request(world, unsigned))["refunds"][0]["denial"] == "not_allowed"
