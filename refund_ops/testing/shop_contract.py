"""The contract tests that every whole shop must pass. Those of a change that it lacks are skipped.

Subclass `ShopContract` as `Test…`, with a `server` fixture. docs/guides/your-own-shop.md lists the
server's methods, which may be plain or async.
"""

import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import pytest
import pytest_asyncio

from refund_agent.backends.shop import CheckedShop
from refund_agent.books.balance import Books, balance
from refund_agent.books.changed import with_changes
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.changes.order.plan import Situation
from refund_agent.changes.order.planning import PLANNERS, Reading
from refund_agent.core.changes import OrderChange, Progress
from refund_agent.core.customers import Address
from refund_agent.core.effects import State
from refund_agent.core.errors import ToolError
from refund_agent.core.goods import Item, PaidTo
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords, Principal, Reason, made_for
from refund_agent.core.terms import Limits, Policy
from refund_ops.testing.gateway_contract import awaited

CARA = Principal(customer_id="cara@example.com")
HOME = Address(line1="4 Lake Road", city="Pune", postal_code="411001", country="IN")
MILL = Address(line1="18 Mill Lane", city="Mysuru", postal_code="570004", country="IN")
PRICES_MINOR = {"S": 50_000, "M": 60_000, "XL": 75_000}
SECONDS = 30
_POLICY = Policy(
    version="contract",
    window_days=30,
    reasons_without_approval=[],
    store_credit=True,
    limits={"INR": Limits(without_approval="0", cap="100000", daily_total="100000")},
)


@dataclass
class Purchase:
    """Two shirts of size M. This takes the gate's steps on them, with a list as its ledger."""

    shop: CheckedShop
    order_id: str
    variant_ids: dict[str, str]  # by size
    line_id: str = ""
    changes: list[OrderChange] = field(default_factory=list)
    legs: list[Leg] = field(default_factory=list)

    async def books(self) -> Books:
        records = await self.shop.records(CARA, self.order_id)
        return balance(with_changes(records, self.changes), self.legs, _POLICY)

    async def change(self, tool: str, **arguments: object) -> OrderChange:
        asked = PLANNERS[tool][0].model_validate({"order_id": self.order_id} | arguments)
        reading = await Reading.of(tool, asked, self.shop, CARA)
        ids, now = (f"ra_{secrets.token_hex(16)}", "call"), datetime.now(UTC)
        blank = reading.blank_change("run", ids, now, by_staff=False)
        if reading.can.is_by_hand(blank.ability):
            pytest.skip(f"this shop has no {blank.ability}")
        variants = {variant.variant_id: variant for variant in reading.records.variants}
        inputs = self._inputs(reading.records)
        situation = Situation(blank, reading.can, _POLICY, inputs, variants, quote=reading.quote)
        change = situation.change_of(reading.plan(situation))
        if change.ability in reading.can.changes:
            send = await self.shop.prepare_change(SECONDS, change, inputs.records)
            assert not await self.shop.find_change(SECONDS, change), "it shows before it is sent"
            assert not (await send()).differs
            assert await self.shop.find_change(SECONDS, change), "a lost answer would be unknown"
        self.changes.append(change.model_copy(update={"stage": "made", "made_at": now}))
        return change

    def receive(self) -> None:
        """As staff do, with `receive`."""
        progress = Progress(received=[swap.quantity for swap in self.changes[-1].effects.returns])
        self.changes[-1] = self.changes[-1].model_copy(update={"progress": progress})

    async def refund(self, reason: Reason, units: int = 0, to: PaidTo = "original") -> int:
        if to == "store_credit" and not (await self.shop.abilities()).store_credit:
            pytest.skip("this shop has no store credit")
        items = [Item(line_id=self.line_id, quantity=units)] if units else []
        wanted = Request("contract", secrets.token_hex(8), self.shop.account, reason, items=items)
        wanted = replace(wanted, paid_to=to, can_issue_credit=True)
        inputs = self._inputs(await self.shop.records(CARA, self.order_id))
        grant = decide(wanted, _POLICY, inputs, datetime.now(UTC))
        assert isinstance(grant, Grant) and not grant.denial, "the books do not allow the refund"
        leg = grant.legs[0].model_copy(update={"state": State.APPROVED})
        refund = await (await self.shop.prepare_refund(SECONDS, Grant.of([leg])))(leg)
        found = made_for(leg.intent_id, await self.shop.refunds_for(SECONDS, leg))
        assert found and found.refund_id == refund.refund_id, "a lost answer would be unknown"
        assert (found.amount_minor, found.to) == (leg.amount_minor, to)
        paid = {"state": State.SUCCEEDED, "refund_id": refund.refund_id, "sends": 1}
        self.legs.append(leg.model_copy(update=paid))
        return leg.amount_minor

    def one(self, **more: str) -> list[Json]:
        """One shirt, as a call's `items`."""
        return [{"line_id": self.line_id, "quantity": 1} | more]

    def _inputs(self, records: OrderRecords) -> PolicyInputs:
        changed = with_changes(records, self.changes)
        now, changes = datetime.now(UTC), self.changes
        return PolicyInputs("run", now, changed, self.legs, [], customers_changes=changes)


async def _bought(server: Any, *, delivered: bool) -> Purchase:
    ids = await awaited(server.add_product("Shirt", PRICES_MINOR))
    order_id = await awaited(server.add_order(CARA.customer_id, HOME, ids["M"], 2, delivered))
    purchase = Purchase(CheckedShop("contract", server.shop()), order_id, ids)
    [line] = (await purchase.books()).records.order.lines
    return replace(purchase, line_id=line.line_id)


async def _settled(purchase: Purchase, total_minor: int) -> None:
    books = await purchase.books()
    assert (books.records.order.total_minor, books.proved_owed) == (total_minor, 0)
    assert [doubt.detail for doubt in books.doubts if doubt.code != "balance_due"] == []


@pytest.mark.asyncio
class ShopContract:
    @pytest_asyncio.fixture
    async def unshipped(self, server: Any) -> Purchase:
        return await _bought(server, delivered=False)

    @pytest_asyncio.fixture
    async def delivered(self, server: Any) -> Purchase:
        return await _bought(server, delivered=True)

    async def test_an_order_is_read_whole(self, delivered: Purchase) -> None:
        books = await delivered.books()
        order, [line] = books.records.order, books.records.order.lines
        assert (order.address, books.captured, books.units.shipped.total()) == (HOME, 120_000, 2)
        assert (line.variant_id, line.total_minor) == (delivered.variant_ids["M"], 120_000)
        await _settled(delivered, 120_000)

    async def test_an_order_is_only_its_customers(self, delivered: Purchase) -> None:
        shop, stranger = delivered.shop, Principal(customer_id="omar@example.com")
        assert [order.order_id for order in await shop.history(CARA, 20)] == [delivered.order_id]
        assert await shop.history(stranger, 20) == []
        for who, order_id in ((stranger, delivered.order_id), (CARA, f"{delivered.order_id}9")):
            with pytest.raises(ToolError) as caught:
                await shop.records(who, order_id)
            assert caught.value.concealed

    async def test_the_catalogue_has_the_other_versions(self, delivered: Purchase) -> None:
        shop, records = delivered.shop, (await delivered.books()).records
        if not (variants := (await shop.with_catalogue(CARA, records)).variants):
            pytest.skip("this shop has no catalogue")
        prices = {delivered.variant_ids[size]: price for size, price in PRICES_MINOR.items()}
        assert {variant.variant_id: variant.price_minor for variant in variants} == prices
        assert {one.variant_id for one in await shop.find_variants("shirt", 10)} == prices.keys()

    @pytest.mark.parametrize("to", ["original", "store_credit"])
    async def test_a_refund_is_found_and_counts_once(self, delivered: Purchase, to: PaidTo) -> None:
        assert await delivered.refund("damaged", 1, to) == 60_000
        assert (await delivered.books()).refundable == 60_000
        await _settled(delivered, 120_000)

    async def test_an_order_gets_a_new_address(self, unshipped: Purchase) -> None:
        await unshipped.change("change_address", address=MILL.row())
        assert (await unshipped.books()).records.order.address == MILL

    async def test_an_account_gets_a_new_address(self, unshipped: Purchase) -> None:
        await unshipped.change("change_address", order_id=None, address=MILL.row())
        order = (await unshipped.books()).records.order
        assert order.customer and (order.customer.address, order.address) == (MILL, HOME)

    async def test_a_removed_unit_is_owed(self, unshipped: Purchase) -> None:
        await unshipped.change("edit_order", items=unshipped.one())
        assert await unshipped.refund("edited") == 60_000
        await _settled(unshipped, 60_000)

    async def test_a_dearer_swap_leaves_a_balance(self, unshipped: Purchase) -> None:
        larger = unshipped.variant_ids["XL"]
        await unshipped.change("edit_order", items=unshipped.one(swap_for=larger))
        books = await unshipped.books()
        goods = {line.variant_id: line.kept for line in books.records.order.lines}
        assert (goods, books.balance_due) == ({unshipped.variant_ids["M"]: 1, larger: 1}, 15_000)
        await _settled(unshipped, 135_000)

    async def test_a_replacement_raises_no_doubt(self, delivered: Purchase) -> None:
        await delivered.change("replace_items", reason="damaged", items=delivered.one())
        await _settled(delivered, 120_000)
        assert await delivered.refund("damaged", 1) == 60_000

    @pytest.mark.parametrize("to", ["original", "store_credit"])
    async def test_a_return_is_paid_once_it_is_here(self, delivered: Purchase, to: PaidTo) -> None:
        await delivered.change("start_return", items=delivered.one(), to=to)
        assert [row.quantity for row in (await delivered.books()).records.order.returns] == [1]
        await _settled(delivered, 120_000)
        delivered.receive()
        assert await delivered.refund("returned", 1, to) == 60_000
        await _settled(delivered, 120_000)

    async def test_a_cheaper_exchange_is_owed_its_difference(self, delivered: Purchase) -> None:
        smaller = delivered.one(exchange_for=delivered.variant_ids["S"])
        started = await delivered.change("start_return", items=smaller)
        delivered.receive()
        await delivered.change("send_exchange", change_id=started.change_id)
        assert await delivered.refund("edited") == 10_000
        await _settled(delivered, 110_000)
        assert await delivered.refund("damaged", 1) == 60_000
