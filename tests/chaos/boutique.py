"""Every other kind of change, each in a race. The sandbox is their shop."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from functools import partial

from refund_agent.backends import store
from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import count_of
from tests.chaos.patience import follow, patiently
from tests.support import boutique
from tests.support.boutique import PRICES, catalogue, edit, move, replace, send_back
from tests.support.fakes.claude import use
from tests.support.goods import claim

ASKS = "Please make this call: "  # and the model does


class Boutique:
    def __init__(self, world, dice):
        self.world, self.dice = world, dice
        self.races = [
            self._return_received_twice,
            self._refund_against_replacement,
            self._two_after_the_last_unit,
            self._parcel_leaves_during_an_offer,
            self._credit_against_a_price_drop,
        ]
        self.shops = {}  # the ids of each one's orders
        self.said_yes = set()  # runs
        self.shipped_before_the_yes = set()  # shops
        self.made = Counter()

    async def race(self, case):
        shop = f"b{case.order_id}"
        self.shops[shop] = []
        await self.races[(len(self.shops) - 1) % len(self.races)](shop)

    async def _return_received_twice(self, shop):
        await self._place(shop, "1")
        await self._ask(shop, send_back(L1="S", L2=1))
        await asyncio.gather(self._receive(shop), self._receive(shop))

    async def _refund_against_replacement(self, shop):
        await self._place(shop, "1")
        await asyncio.gather(self._ask(shop, claim(L1=1)), self._ask(shop, replace(L1=1)))

    async def _two_after_the_last_unit(self, shop):
        for order_id in "12":
            await self._place(shop, order_id, delivered=False, variants=catalogue(L=1))
        await asyncio.gather(*(self._ask(shop, edit(order_id, L1="L")) for order_id in "12"))

    async def _parcel_leaves_during_an_offer(self, shop):
        async def ship():
            if self.dice.random() < 0.5:
                query = "update sandbox.orders set status = 'shipped' where shop = $1"
                await patiently(lambda: self.world.sql(query, SCRATCH_PREFIX + shop))
                self.shipped_before_the_yes.add(shop)

        await self._place(shop, "1", delivered=False)
        await self._ask(shop, edit(L2=1), move(), before_the_yes=ship)

    async def _credit_against_a_price_drop(self, shop):
        await self._place(shop, "1", variants=catalogue(PRICES | {"M": 50_000}))
        credit = use("issue_refund", **claim(L1=1)["input"], to="store_credit")
        await asyncio.gather(self._ask(shop, credit), self._ask(shop, claim("price_drop", L1=1)))

    async def _place(self, shop, order_id, variants=None, **more):
        async def save():
            records = boutique.order(order_id, customer_id=f"{shop}-{order_id}@example.com", **more)
            async with self.world.desk.ledger.transaction() as db:
                await store.save(db, SCRATCH_PREFIX + shop, boutique.rows_of(records, variants))

        self.shops[shop].append(order_id)
        await patiently(save)

    async def _ask(self, shop, *calls, before_the_yes=None):
        text = ASKS + json.dumps([[one["name"], one["input"]] for one in calls])
        customer = f"{shop}-{calls[0]['input']['order_id']}@example.com"
        request = {"request_id": f"{shop} {hash(text)}", "scratch_shop": shop}
        await self._see_through(
            await patiently(partial(self.world.start, text, customer, **request)), before_the_yes
        )

    async def _receive(self, shop):
        with suppress(BadInput):  # the other came first, or this one's answer was lost
            await patiently(
                partial(self.world.desk.receive, "1", [], "asha", shop_name=SCRATCH_PREFIX + shop)
            )
        query = "select run_id from ledger.runs where follows is not null and customer_id = $1"
        for (run_id,) in await patiently(lambda: self.world.sql(query, f"{shop}-1@example.com")):
            await self._see_through(run_id)

    async def _see_through(self, run_id, before_the_yes=None):
        world = self.world
        while (run := await follow(world, run_id))["state"] != "finished":
            if not (offer := run["pending_question"]):
                signal = "approve_action" if run["pending_action"] else "approve_refund"
                await patiently(partial(world.rule, run, signal))
                continue
            if before_the_yes and run_id not in self.said_yes:
                await before_the_yes()
            self.said_yes.add(run_id)
            await patiently(partial(world.desk.add_message, run_id, "Yes", offer["offer_id"]))

    async def violations(self):
        for shop, order_ids in self.shops.items():
            all_books = [
                await self.world.desk.books(one, SCRATCH_PREFIX + shop) for one in order_ids
            ]
            made = [c for books in all_books for c in books.records.changes if c.stage == "made"]
            self.made.update(change.kind for change in made)
            if sum(change.effects.stock["L"] for change in made) > 1:
                yield f"{shop} gave its last unit twice"
            if made and shop in self.shipped_before_the_yes:
                yield f"{shop} changed an order that had shipped"
            for change in made:
                is_offered = change.kind in ("start_return", "edit_order", "change_address")
                if is_offered and change.run_id not in self.said_yes:
                    yield f"{shop} made {change.kind} without a yes"
            for books in all_books:
                for fault in self._given_twice(books):
                    yield f"{shop}: {fault}"

    def _given_twice(self, books):
        """By the sandbox's own refunds."""
        refunds, resends = books.records.refunds, count_of(books.units.resends)
        self.made.update(f"{one.reason} to {one.to}" for one in refunds)
        for_the_shirt = sum(
            one.amount_minor for one in refunds if one.reason in ("damaged", "price_drop")
        )
        if for_the_shirt > 60_000 or resends["L1"] + bool(for_the_shirt) > 1:
            yield "the shirt was made good twice"
        by_reason = Counter(one.reason for one in refunds)
        if max(by_reason.values(), default=0) > 1:
            yield f"it has the refunds {dict(by_reason)}"
        if by_reason["edited"] and not (resends or books.records.order.removed_minor):
            yield "money went ahead of its edit"
