"""Tickets for changes on the loopback Shopify."""

from tests.support import boutique
from tests.support.fakes.shopify_changes import number_of

CARA = "cara@example.com"


def with_ids(shop, order, call):
    """`boutique`'s calls name lines as L1 and L2, and variants by size."""
    ids = {f"L{n}": number_of(line) for n, line in enumerate(order["lineItems"], 1)}
    ids |= {name: number_of(variant) for name, variant in shop.goods.items()}
    given = call["input"] | (
        {"order_id": order["name"][1:]} if call["input"].get("order_id") else {}
    )
    items = [{k: ids.get(v, v) for k, v in item.items()} for item in given.get("items") or []]
    return call | {"input": given | ({"items": items} if items else {})}


class OnShopify:
    """Order 101: a shirt for 600, and two mugs for 150 each."""

    def __init__(self, world, shop, token):
        self.world, self.shop, self.token = world, shop, token

    def sell(self, delivered=True, shirts=1, discount=0, **more):
        goods = [(self.shop.goods["M"], shirts, discount), (self.shop.goods["mug"], 2)]
        self.order = self.shop.sell("101", self.shop.cara, goods, **more)
        if delivered:
            self.shop.ship(self.order)
        return self.order

    async def propose(self, call):
        return await boutique.ask_for(
            self.world, with_ids(self.shop, self.order, call), customer=CARA
        )

    async def ask(self, call):
        """The customer agrees, and staff approve."""
        return await self.see_through(await self.propose(call))

    async def see_through(self, run):
        if run["pending_question"]:
            self.offer = run["pending_question"]["text"]
            run = await boutique.answer(self.world, run)
        if run["pending_action"] or run["pending_approval"]:
            run = await self.world.approve(run, token=self.token)
        return run

    async def receive(self):
        return await boutique.receive(self.world, "101", token=self.token)

    async def followed(self):
        await self.world.desk.reconcile()
        runs = [run for run in await self.world.desk.latest_runs(20) if run.follows]
        return [await self.world.follow(run.run_id) for run in reversed(runs)]

    @property
    def paid_back(self):
        """By Shopify's own records."""
        return [refund.amount for refund in self.shop.refunds]

    async def is_balanced(self):
        books = await self.world.desk.books("101")
        assert (books.proved_owed, books.doubts, self.order["outstanding"]) == (0, [], 0)
        assert [case.detail for case in await self.world.desk.open_cases()] == []
        return True
