"""Each change on Shopify happens once, whatever becomes of its requests or of the worker."""

import asyncio
from collections import Counter

import pytest

from tests.support.boutique import changes_of, edit, move, replace, send_back
from tests.support.fakes.claude import use
from tests.support.goods import claim
from tests.support.world import eventually, open_cases, states

WRITES = ("CreateReturn", "ProcessReturn", "CommitEdit", "CreateOrder", "SetAddress")
WRITES += ("AddAddress", "CreateRefund")
STAGING = ("BeginEdit", "SetQuantity", "AddVariant", "AddDiscount")


async def every_change(on):
    order = on.sell(delivered=False, shirts=3, discount=3_000)
    for call in (move(), move(None), edit(L1="S")):
        await on.ask(call)
    on.shop.ship(order)
    credit = use("issue_refund", **claim(L2=1)["input"], to="store_credit")
    for call in (replace(L2=1), credit, send_back(L1="S", L3=1)):
        await on.ask(call)
    await on.see_through(await on.receive())

    made = {"orderUpdate": 1, "customerAddressCreate": 1, "orderEditCommit": 1, "orderCreate": 1}
    assert on.shop.made == made | {"returnCreate": 1, "returnProcess": 2}
    assert sorted(on.paid_back) == [10_000, 10_000, 49_000] and await on.is_balanced()
    assert sum(refund["credit"] for refund in order["refunds"]) == 15_000
    await on.ask(claim(L1=1))
    assert on.paid_back[-1] == 59_000 and await on.is_balanced()


@pytest.mark.parametrize("fault", ["drop", "INTERNAL_SERVER_ERROR", "THROTTLED", "expired token"])
async def test_every_change_is_made_once(on, fault):
    seen = Counter()
    on.shop.passes_notes_on = fault != "drop"

    def every_other_write(name):
        seen[name] += 1
        if name not in WRITES:
            return "THROTTLED" if name in STAGING and seen[name] == 1 else None
        return fault if fault != "THROTTLED" or seen[name] % 2 else None

    if fault == "expired token":
        on.shop.after = lambda name: on.shop.tokens.clear()
    else:
        on.shop.pick_fault = every_other_write
    await every_change(on)


@pytest.mark.parametrize("call", [replace(L1=1), edit(L2=1)])
async def test_a_change_that_cannot_be_found_is_unknown_and_is_not_sent_again(on, call):
    on.world.set(send_timeout_seconds=1)
    on.shop.pick_fault = lambda name: 502 if name in WRITES else None
    on.sell(delivered=call["name"] == "replace_items")
    run = await on.ask(call)
    assert "unknown" in open_cases(run) and "cannot confirm" in run["customer_message"]
    assert sum(name in WRITES for name in on.shop.operations) == 1


async def test_a_returns_refund_that_cannot_be_found_is_not_sent_again(on):
    on.sell()
    await on.ask(send_back(L2=1))
    on.shop.faults.append(502)
    run = await on.receive()
    assert (states(run), list(open_cases(run))) == (["unknown"], ["unknown"])
    assert (on.shop.operations.count("ProcessReturn"), on.shop.sends) == (1, [])


async def test_a_replacement_that_the_search_shows_late_is_settled_by_the_reconciler(on):
    on.world.set(send_timeout_seconds=1)
    on.sell()
    on.shop.search_lags = True
    on.shop.faults.append("drop")
    run = await on.ask(replace(L1=1))
    assert changes_of(run) == [("replace_items", "unknown")]
    on.shop.search_lags = False
    await on.world.desk.reconcile()
    assert on.shop.made == {"orderCreate": 1} and await on.is_balanced()


async def test_every_change_is_made_once_though_the_worker_is_killed_at_each_step(on):
    """It dies once Shopify has run an operation, and before it has the answer."""
    world, killed = on.world, []
    world.set(heartbeat_seconds=1, send_timeout_seconds=2)

    def kill(name):
        if name in WRITES or (name in STAGING and name not in killed):
            killed.append(name)
            world.processes[-1].kill()

    async def keep_one_alive():
        while True:
            await eventually(lambda: world.processes[-1].poll() is not None)
            await world.spawn_worker()

    on.shop.after = kill
    await on.world.use_model(None)
    await world.spawn_worker()
    reviving = asyncio.create_task(keep_one_alive())
    try:
        await every_change(on)
    finally:
        reviving.cancel()
    assert {*killed} == {*WRITES, *STAGING}
