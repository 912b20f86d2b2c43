"""What the console and the command line offer and ask when an approver lowers a request."""

import re

import pytest

from tests.support.browser import send, signed_in_client
from tests.support.fakes.claude import calls, picks
from tests.support.goods import add_goods, claim


@pytest.fixture
async def smashed(world):
    """A request for every unit of the order."""
    await add_goods(world)
    await world.use_model(calls(claim(L1=1, L2=1, L3=3), picks()), calls(picks()))
    return (await world.run("Order 1 arrived smashed."))["run_id"]


async def paid_for(world, run_id):
    paid = (await world.finished(run_id))["refunds"][-1]
    return paid["amount"], paid["items"]


async def test_the_console_does_not_offer_to_lower_a_request_that_cancels_an_order(world):
    await add_goods(world, parcels=())
    run, console = await world.run("Please cancel order 1."), await signed_in_client(world)
    page = await console.get(f"/runs/{run['run_id']}")
    assert 'value="approve_refund"' in page.text and "approve_less" not in page.text


async def test_the_form_asks_which_units_a_lower_amount_is_for(world, smashed):
    console = await signed_in_client(world)
    page = await console.get(f"/runs/{smashed}")
    units = dict(re.findall(r'name="(units:\w+)"[^>]* value="(\d*)"', page.text))
    assert units == {"units:L1": "", "units:L2": "", "units:L3": ""}
    less = units | {"signal": "approve_less", "lower_to": "390", "confirmed": "true"}

    assert "Say which units" in await send(console, page, "/runs/", **less)
    assert "and it counted" in await send(console, page, "/runs/", **less | {"units:L1": "1"})
    assert await paid_for(world, smashed) == ("390.00", [{"line_id": "L1", "quantity": 1}])


async def test_the_command_asks_which_units_a_lower_amount_is_for(world, smashed):
    approve = ("approve", smashed, "--approver", "asha", "--amount", "390")
    unanswered = await world.cli(*approve)
    assert unanswered.returncode == 2 and "--item L3=3" in " ".join(unanswered.stderr.split())
    assert (await world.cli(*approve, input="1\n0\n0\ny\n")).returncode == 0
    assert await paid_for(world, smashed) == ("390.00", [{"line_id": "L1", "quantity": 1}])
