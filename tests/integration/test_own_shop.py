"""A whole shop of one's own, behind REFUND_AGENT_GATEWAY."""

from contextlib import AsyncExitStack

import pytest

from refund_agent.backends import Abilities
from refund_agent.backends.own_gateway import open_own_gateway
from refund_agent.core.errors import BadInput
from tests.support import shops
from tests.support.boutique import HOME, answer, ask_for, changes_of, edit, move
from tests.support.world import open_cases


@pytest.fixture
def own(world, monkeypatch):
    monkeypatch.setattr(shops, "LITTLE_SHOP", own := shops.LittleShop())
    world.set(gateway="tests.support.shops:little_shop", send_timeout_seconds=0.5)
    shops.LittleShopServer(own).add_order("cus_1", HOME, "M", 1, False)
    return own


async def test_it_makes_the_changes_that_it_lists_and_staff_make_the_rest(world, own):
    run = await answer(world, await ask_for(world, move("101")))
    assert (changes_of(run), own.orders["101"].address.city) == (
        [("change_address", "succeeded")],
        "Mysuru",
    )
    shops.LittleShopServer(own).add_order("cus_1", HOME, "M", 2, False)
    run = await answer(world, await ask_for(world, edit("101", L1=1)))
    assert (list(open_cases(run)), own.refunds_made) == (["by_hand"], {})


@pytest.mark.parametrize("is_made, state", [(True, "succeeded"), (False, "unknown")])
async def test_after_an_exception_it_is_looked_for_and_never_sent_again(world, own, is_made, state):
    make, calls = own.make_change, []

    async def crashing(change):
        calls.append(is_made and await make(change))
        raise OSError("the secret key was refused")

    own.make_change = crashing
    run = await answer(world, await ask_for(world, move("101")))
    assert (changes_of(run), len(calls)) == ([("change_address", state)], 1)
    assert ("unknown" in open_cases(run)) != is_made and "secret" not in str(run)


@pytest.mark.parametrize(
    "can, why",
    [
        (Abilities(changes=frozenset({"teleport"})), "lists the change teleport"),
        (Abilities(store_credit=True), "has no `async def send_credit`"),
    ],
)
async def test_a_shop_that_lacks_what_it_claims_is_refused_with_the_fix(world, own, can, why):
    own.can = can
    with pytest.raises(BadInput, match=why):
        await open_own_gateway(world.settings, AsyncExitStack())
