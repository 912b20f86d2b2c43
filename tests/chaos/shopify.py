"""A second installation, whose shop is Shopify. It shares the storm's servers and its upsets."""

import asyncio
import json
from collections import Counter
from functools import partial

from tests.chaos.boutique import ASKS
from tests.chaos.model import unreliable
from tests.chaos.patience import follow, patiently
from tests.support.boutique import edit, move, replace, send_back
from tests.support.fakes.claude import use
from tests.support.fakes.shopify_changes import number_of
from tests.support.goods import claim
from tests.support.on_shopify import with_ids
from tests.support.shops import PUNE, StockedShopify
from tests.support.staff import add_lead
from tests.support.world import open_world

FAULTS = ("drop", "drop", "THROTTLED", 429, "INTERNAL_SERVER_ERROR")
WRITES = ("CreateReturn", "ProcessReturn", "CommitEdit", "CreateOrder", "SetAddress")
WRITES += ("CreateRefund", "SendInvoice")
# Whether the order has been delivered, and what two tickets then ask for at once.
RACES = [
    (True, send_back(L1="S", L2=1), claim(L1=1)),
    (True, replace(L1=1), use("issue_refund", **claim(L1=1)["input"], to="store_credit")),
    (False, edit(L1="S"), move()),
    (True, send_back(L1="XL"), replace(L1=1)),
    (False, edit(L1="XL"), edit(L1="S")),
]


class ShopifyStorm:
    def __init__(self, storm):
        self.storm, self.dice = storm, storm.dice
        self.orders = []

    async def open(self):
        folder = self.storm.world.folder / "shopify"
        folder.mkdir()
        opening = open_world(self.storm.stack.servers(), folder)
        world = self.world = await self.storm.world.exits.enter_async_context(opening)
        world._start = self.storm.world._start
        world.set(send_timeout_seconds=3, heartbeat_seconds=3)
        world.change_profile(daily_total="100000000.00")
        self.shop = await world.use_gateway(StockedShopify())
        for variant in self.shop.goods.values():
            variant["inventoryQuantity"] = 10**6
        self.shop.pick_fault = self._fault
        await world.use_model(partial(unreliable, self.dice, Counter()))
        self.token = await add_lead(world, "asha")
        await world.spawn_worker()

    async def kill_its_worker(self):
        self.world.processes[-1].kill()
        await self.world.spawn_worker()

    async def race(self, case):
        shop, (is_delivered, *calls) = self.shop, RACES[len(self.orders) % len(RACES)]
        goods = [(shop.goods["M"], 1, 6_000), (shop.goods["mug"], 2)]
        order = shop.sell(case.order_id, shop.add_customer(case.customer, "A B", PUNE), goods)
        self.orders.append(order)
        if is_delivered:
            shop.ship(order)
        await asyncio.gather(*(self._ask(order, with_ids(shop, order, call)) for call in calls))

    async def receive_every_return(self):
        for order in self.orders:
            for back in order["returns"]:
                self.shop.receive(back)
        await self._reconcile_and_finish_runs()
        # A fault can leave work for the reconciler's next pass, such as a throttled invoice. So
        # stop the faults and reconcile again: whatever is still undone after that is a violation.
        self.shop.pick_fault = lambda operation: None
        await self._reconcile_and_finish_runs()

    async def _reconcile_and_finish_runs(self):
        await patiently(self.world.desk.reconcile)
        follow_ups = await self.world.sql(
            "select run_id from ledger.runs where follows is not null"
        )
        await asyncio.gather(*(self._see_through(run_id) for (run_id,) in follow_ups))
        await patiently(self.world.desk.reconcile)

    async def _ask(self, order, call):
        text = ASKS + json.dumps([[call["name"], call["input"]]])
        start = partial(self.world.start, text, order["email"], request_id=str(hash(text)))
        await self._see_through(await patiently(start))

    async def _see_through(self, run_id):
        world = self.world
        while (run := await follow(world, run_id))["state"] != "finished":
            if offer := run["pending_question"]:
                await patiently(partial(world.desk.add_message, run_id, "Yes", offer["offer_id"]))
            else:
                await patiently(partial(world.rule, run, token=self.token))

    def _fault(self, operation):
        if self.dice.random() > (0.3 if operation in WRITES else 0.01):
            return None
        self.storm.faults["Shopify fault"] += 1
        return self.dice.choice(FAULTS)

    async def violations(self):
        with_a_case = {case.order_id for case in await self.world.desk.open_cases()}
        for order in self.orders:
            order_id = order["name"].removeprefix("#")
            for fault in self._faults_in(order, order_id in with_a_case):
                yield f"Shopify's order {order_id} {fault}"
        made = await self.world.sql(
            "select name, count(*) from ledger.actions where state = 'succeeded' group by 1"
        )
        mutations = {"start_return": "returnCreate", "edit_order": "orderEditCommit"}
        mutations |= {"replace_items": "orderCreate", "change_address": "orderUpdate"}
        for name, mutation in mutations.items():
            if (ours := dict(map(tuple, made)).get(name, 0)) != self.shop.made[mutation]:
                yield f"the ledger has {ours} of {name}, and Shopify {self.shop.made[mutation]}"

    def _faults_in(self, order, has_a_case):
        """By Shopify's own records."""
        shirt, tag = order["lineItems"][0], f"replaces-{number_of(order)}"
        rows = [row for refund in order["refunds"] for row in refund["refundLineItems"]]
        taken_back = sum(row["quantity"] for row in rows if row["lineItem"] is shirt)
        if taken_back + sum(tag in other["tags"] for other in self.shop.orders) > 1:
            yield "had its shirt made good twice"
        back = sum(one["amount"] for one in order["transactions"] if one["kind"] == "REFUND")
        back += sum(refund["credit"] for refund in order["refunds"])
        invoices = [due for name, due in self.shop.invoices if name == order["name"]]
        if back > shirt["paid"] + 15_000 or len(invoices) > 1:
            yield f"was paid back {back}, and invoiced {invoices}"
        is_open = any(one["status"] == "OPEN" for one in order["returns"])
        if (is_open or order["outstanding"] != sum(invoices)) and not has_a_case:
            yield f"has {order['outstanding']} outstanding or an open return, and no case"
